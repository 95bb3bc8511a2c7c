//! Our values in LangGraph's words.

use actix_web::HttpResponse;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use time::OffsetDateTime;
use uuid::Uuid;

use super::call::invalid;
use crate::{
    event::{Code, Error, Interrupt, Object, Result, Step, json, suggest},
    graph::{END, START},
    store::Waypoint,
};

const ENDS: [(&str, &str); 2] = [(START, "__start__"), (END, "__end__")];

pub fn their_node(name: &str) -> &str {
    ENDS.iter().find(|(ours, _)| *ours == name).map_or(name, |(_, theirs)| theirs)
}

pub fn our_node(name: String) -> String {
    ENDS.iter().find(|(_, theirs)| *theirs == name).map_or(name, |(ours, _)| (*ours).into())
}

pub fn timestamp(unix_ms: i64) -> String {
    let at = OffsetDateTime::UNIX_EPOCH.saturating_add(time::Duration::milliseconds(unix_ms));
    let ((year, month, day), (hour, minute, second, milli)) = (at.to_calendar_date(), at.to_hms_milli());
    format!("{year}-{:02}-{day:02}T{hour:02}:{minute:02}:{second:02}.{milli:03}+00:00", u8::from(month))
}

/// A failure under the name of the exception that LangGraph would raise.
pub fn failure(error: &Error) -> Value {
    // A Python graph says "Node `a` failed: ValueError: why".
    let raised = error.message.split_once(" failed: ").map(|(_, rest)| rest.split_once(": ").unwrap_or((rest, "")));
    let is_class = |name: &str| name.starts_with(char::is_uppercase) && name.chars().all(char::is_alphanumeric);
    if let Some((name, message)) = raised.filter(|(name, _)| error.code == Code::NodeFailed && is_class(name)) {
        return json!({"error": name, "message": message});
    }
    let name = match error.code {
        Code::RecursionLimit => "GraphRecursionError".into(),
        Code::ConflictingWrites | Code::InvalidUpdate => "InvalidUpdateError".into(),
        code => format!("{code:?}"),
    };
    json!({"error": name, "message": error.message})
}

/// To these clients a breakpoint is no interrupt: they see it in `next`.
pub fn questions(open: &[Interrupt]) -> Vec<&Interrupt> {
    open.iter().filter(|interrupt| !interrupt.is_breakpoint()).collect()
}

pub fn interrupts(questions: &[&Interrupt]) -> Value {
    questions.iter().map(|interrupt| json!({"id": interrupt.id, "value": interrupt.value})).collect()
}

pub fn checkpoint(thread_id: &str, id: Option<Uuid>) -> Value {
    json!({"thread_id": thread_id, "checkpoint_ns": "", "checkpoint_id": id})
}

pub fn source(point: &Waypoint, is_edit: bool) -> &'static str {
    match (is_edit, point.is_opening()) {
        (true, _) => "update",
        (false, true) => "input",
        (false, false) => "loop",
    }
}

pub fn task_result(step: &Step) -> Value {
    json!({"id": step.origin.task, "name": step.origin.node, "error": null, "result": step.update, "interrupts": []})
}

/// The messages that a step added. One that returns the whole conversation added those after the last human one.
pub fn new_messages(update: &Object) -> impl Iterator<Item = &Value> {
    update.values().flat_map(|value| {
        let since_human = json::items(value).rsplit(|item| item["type"] == "human").next().unwrap_or_default();
        since_human.iter().filter(|item| (item["type"] == "ai" || item["type"] == "tool") && !item["content"].is_null())
    })
}

pub fn tool_calls(message: &Value) -> &[Value] {
    message["tool_calls"].as_array().map_or(&[], Vec::as_slice)
}

/// A state, with the questions that its run is paused on.
#[derive(Serialize)]
pub struct Paused<Values> {
    #[serde(flatten)]
    pub values: Values,
    #[serde(rename = "__interrupt__", skip_serializing_if = "Option::is_none")]
    pub interrupts: Option<Value>,
}

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
pub enum SortOrder {
    Asc,
    Desc,
}

/// The fields that a caller asked for; all of them if it named none.
#[derive(Clone, Default)]
pub struct Select(Vec<String>);

impl Select {
    pub fn new(asked: Option<Vec<String>>, known: &[&str]) -> Result<Self> {
        let asked = asked.unwrap_or_default();
        let is_known = |name: &str| known.contains(&name) || (known.contains(&"values") && name.starts_with("values."));
        match asked.iter().find(|name| !is_known(name)) {
            Some(name) => {
                Err(invalid(format!("`select` has an unknown field. {}", suggest(name, known.iter().copied()))))
            }
            None => Ok(Self(asked)),
        }
    }

    fn has(&self, field: &str) -> bool {
        self.0.is_empty() || self.0.iter().any(|asked| asked == field)
    }

    /// Which of the `visible` keys of the state are wanted, if `values` is.
    pub fn keys(&self, visible: &[String]) -> Option<Vec<String>> {
        let named: Vec<_> = self.0.iter().filter_map(|asked| asked.strip_prefix("values.")).collect();
        let wanted = visible.iter().filter(|key| self.has("values") || named.contains(&key.as_str()));
        (self.has("values") || !named.is_empty()).then(|| wanted.cloned().collect())
    }

    pub fn pick(&self, mut fields: Value) -> Value {
        fields.as_object_mut().into_iter().for_each(|fields| fields.retain(|name, _| self.has(name)));
        fields
    }
}

/// An object of `fields`, and of `values` if there are any, which are not copied.
pub fn with_values(fields: &Value, values: Option<impl Serialize>) -> Vec<u8> {
    #[derive(Serialize)]
    struct Both<'a, Values> {
        #[serde(skip_serializing_if = "Option::is_none")]
        values: Option<Values>,
        #[serde(flatten)]
        fields: &'a Value,
    }
    let mut out = Vec::new();
    json::write(&mut out, &Both { values, fields });
    out
}

pub fn json_reply(body: Vec<u8>) -> HttpResponse {
    HttpResponse::Ok().content_type("application/json").body(body)
}

pub fn list_reply(items: &[Vec<u8>]) -> HttpResponse {
    json_reply([b"[", &items.join(&b',')[..], b"]"].concat())
}
