//! Which messages a browser may write. What the user and the assistant say is the user's to edit, but a
//! graph acts on system messages, tool calls and tool results, so those are the graph's alone.

use std::{collections::HashMap, mem};

use serde::Deserialize;
use serde_json::{Value, json};
use uuid::Uuid;

use super::Runner;
use crate::{
    auth::{Caller, Grant},
    event::{Code, Error, Object, Result, json::items, message},
    graph::{Begin, GraphInfo, Reducer, State},
};

/// Providers also write calls and results as parts of a message's content, so a part must be one of these.
const PLAIN_PARTS: [&str; 19] = [
    "text",
    "text-plain",
    "input_text",
    "output_text",
    "refusal",
    "thinking",
    "redacted_thinking",
    "reasoning",
    "image",
    "image_url",
    "input_image",
    "audio",
    "input_audio",
    "video",
    "video_url",
    "media",
    "file",
    "input_file",
    "document",
];

/// The messages that the holder of a ticket or a JWT may write.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BrowserMessages {
    /// User and assistant messages with no tool calls.
    #[default]
    Text,
    /// Also the result of a call that is open in the thread, for tools that run in the browser.
    ToolResults,
    /// Any, as with a key.
    Any,
}

/// Whether a message says something and does nothing.
fn is_plain(message: &Value) -> bool {
    // LangChain reads calls and roles from several fields, and moves those that it does not know into `additional_kwargs`.
    let acts = |(name, value): (&String, &Value)| {
        let is_empty = value.is_null() || value.as_array().is_some_and(Vec::is_empty);
        !is_empty && ["tool", "function", "role"].iter().any(|word| name.contains(word))
    };
    let mut fields = [message, &message["additional_kwargs"]].into_iter().filter_map(Value::as_object).flatten();
    let mut parts = message["content"].as_array().into_iter().flatten();
    (message["type"] == "human" || message["type"] == "ai")
        && !fields.any(acts)
        && parts.all(|part| part.is_string() || PLAIN_PARTS.iter().any(|plain| part["type"] == *plain))
}

/// Whether LangChain may read as a message what [`message::normalize_all`] does not.
fn passes_for_message(item: &Value) -> bool {
    const ROLES: [&str; 9] =
        ["human", "user", "ai", "assistant", "system", "developer", "tool", "function", "constructor"];
    let has_body = item.get("content").or(item.get("kwargs")).is_some();
    has_body && ROLES.iter().any(|role| item["role"] == *role || item["type"] == *role)
}

/// Whether it could say or do anything as a message in a plain list. A record such as `{"role": "developer"}` could not.
fn has_message_shape(item: &Value) -> bool {
    const FIELDS: [&str; 7] =
        ["content", "data", "kwargs", "additional_kwargs", "tool_calls", "tool_call_id", "function_call"];
    item[0].is_string() || FIELDS.iter().any(|field| item.get(field).is_some())
}

/// LangGraph takes either form as an order to skip a key's reducer, and replace all that the key holds.
fn refuse_overwrite(value: &Value) -> Result<()> {
    const OVERWRITE: &str = "__overwrite__";
    match value.get(OVERWRITE).is_some() || value["type"] == OVERWRITE {
        true => Err(Code::Forbidden.error(format!("`{OVERWRITE}` edits the state, which needs an API key."))),
        false => Ok(()),
    }
}

fn answers(begin: &Begin) -> impl Iterator<Item = &Value> {
    let (bound, early) = match begin {
        Begin::Answers(answers) => (Some(answers), &[][..]),
        Begin::Command(command) => (Some(&command.answers), &command.early_answers[..]),
        _ => (None, &[][..]),
    };
    bound.into_iter().flat_map(Object::values).chain(early)
}

fn refuse(place: &str, at: usize, why: &str) -> Error {
    Code::Forbidden.error(format!(
        "The message at index {at} of {place} {why}. With a ticket or a JWT, send only user and assistant messages \
         with no tool calls. For more, use an API key, or set `browser_messages` on the server."
    ))
}

/// The messages that a thread holds.
struct Held<'a> {
    by_id: HashMap<&'a str, &'a Value>,
    /// By its id, each tool call and whether it has no result yet.
    calls: HashMap<&'a str, (&'a Value, bool)>,
}

impl<'a> Held<'a> {
    fn under(keys: impl IntoIterator<Item = &'a String>, state: &'a State) -> Self {
        let (mut by_id, mut calls) = (HashMap::new(), HashMap::new());
        for message in keys.into_iter().filter_map(|key| state.get(key)?.as_array()).flatten() {
            by_id.extend(message["id"].as_str().map(|id| (id, message)));
            let asked = message["tool_calls"].as_array().into_iter().flatten();
            calls.extend(asked.filter_map(|call| Some((call["id"].as_str()?, (call, true)))));
            if let Some((_, is_open)) = message["tool_call_id"].as_str().and_then(|id| calls.get_mut(id)) {
                *is_open = false;
            }
        }
        Self { by_id, calls }
    }

    /// A message of the graph's own that `message` would replace or remove.
    fn displaced_by(&self, message: &Value) -> Option<&'a Value> {
        match message["id"].as_str()? {
            message::REMOVE_ALL => self.by_id.values().copied().find(|held| !is_plain(held)),
            id => self.by_id.get(id).copied().filter(|held| !is_plain(held)),
        }
    }

    /// Why `message` may not be written as it is.
    fn objection(&self, message: &Value) -> Option<&'static str> {
        match message["type"].as_str() {
            _ if self.displaced_by(message).is_some() => {
                Some("would replace or remove a system message, a tool call or a tool result")
            }
            Some("system") => Some("is a system message"),
            Some("tool") => Some("is a tool result"),
            Some("remove") => None,
            _ if is_plain(message) => None,
            _ => Some("holds a tool call, or something else that is not text or media"),
        }
    }

    /// For a value that no reducer is known to read, but which a node may take for messages.
    fn vet_loosely(&self, place: &str, value: &Value) -> Result<()> {
        self.vet_items(place, value, |item| item.is_object() || item.is_array())
    }

    fn vet_items(&self, place: &str, value: &Value, is_suspect: fn(&Value) -> bool) -> Result<()> {
        for (at, item) in items(value).iter().enumerate().filter(|(_, item)| is_suspect(item)) {
            let objection = match message::normalize_all(json!([item])).as_deref() {
                Ok([message]) => self.objection(message),
                _ => passes_for_message(item).then_some("is not in a form that can be checked"),
            };
            objection.map_or(Ok(()), |why| Err(refuse(place, at, why)))?;
        }
        Ok(())
    }
}

impl BrowserMessages {
    /// Refuses what a browser may not write to a thread in `state`. Doing it twice is the same as doing it once.
    pub(super) fn vet(self, graph: &GraphInfo, begin: &mut Begin, state: &State) -> Result<()> {
        let Begin::Input(input) = begin else {
            let held = Held::under(graph.input.keys().chain(&graph.output), state);
            return answers(begin).try_for_each(|answer| {
                refuse_overwrite(answer)?;
                held.vet_loosely("an answer", answer)?;
                // A node may also put it in a list, where `[role, text]` is one message.
                held.vet_loosely("an answer", &json!([answer]))
            });
        };
        input.values().try_for_each(refuse_overwrite)?;
        input.iter_mut().try_for_each(|(key, value)| match (graph.input.get(key), value) {
            (Some(Reducer::Messages), Value::Array(messages)) => {
                self.vet_list(key, messages, &Held::under([key], state))
            }
            (_, value) if key == "messages" => Held::under([key], state).vet_loosely("`messages`", value),
            (Some(Reducer::Append), value) => {
                Held::under([key], state).vet_items(&format!("`{key}`"), value, has_message_shape)
            }
            _ => Ok(()),
        })
    }

    fn vet_list(self, key: &str, messages: &mut Vec<Value>, held: &Held) -> Result<()> {
        let last_said = messages.iter().rposition(|message| message["type"] == "human");
        for (at, sent) in mem::take(messages).into_iter().enumerate() {
            let Some(why) = held.objection(&sent) else {
                messages.push(sent);
                continue;
            };
            let call =
                sent["tool_call_id"].as_str().filter(|_| sent["type"] == "tool").and_then(|id| held.calls.get(id));
            let result = |call: &Value, content: &Value, failed: bool| {
                let status = if failed { "error" } else { "success" };
                json!({"type": "tool", "id": sent["id"], "content": content, "tool_call_id": call["id"], "name": call["name"], "status": status})
            };
            // Chat clients make up a result for each open call before the user's next message, since models
            // refuse a call with none. That closes the call, but in our words.
            let moves_on = Some(at) < last_said;
            match (held.displaced_by(&sent), call) {
                // A transcript that is sent again. The thread's own copy stays.
                (Some(kept), _) if kept["type"] == sent["type"] && message::text(kept) == message::text(&sent) => {}
                (None, Some((call, true))) if self == Self::ToolResults => {
                    messages.push(result(call, &sent["content"], sent["status"] == "error"));
                }
                (None, Some((call, true))) if moves_on => messages.push(result(call, &message::ABANDONED.into(), true)),
                (None, Some((_, false))) if moves_on => {}
                _ => return Err(refuse(&format!("`{key}`"), at, why)),
            }
        }
        Ok(())
    }
}

/// Whether `begin` may name a message or a call of its thread.
fn may_name_messages(begin: &Begin) -> bool {
    let names = |item: &Value| !item["id"].is_null() || !item["tool_call_id"].is_null() || item["data"].is_object();
    match begin {
        Begin::Input(input) => input.values().flat_map(items).any(names),
        _ => answers(begin).flat_map(items).any(names),
    }
}

impl Runner {
    /// Vets what a browser begins a run with, against its thread's head or the checkpoint `from`. Says whether the
    /// verdict rests on the thread, which may have moved by the time that the run has its turn.
    pub(super) async fn vet(
        &self,
        caller: &Caller,
        graph: &GraphInfo,
        (thread_id, from): (Option<&str>, Option<Uuid>),
        begin: &mut Begin,
    ) -> Result<bool> {
        if caller.grant == Grant::Key || self.browser_messages == BrowserMessages::Any {
            return Ok(false);
        }
        let (thread_id, mut state) = (thread_id.filter(|_| may_name_messages(begin)), Default::default());
        if let Some(name) = thread_id {
            // Boxed, so that other starts do not carry its state.
            let reading = Box::pin(async {
                let Some(thread) = self.find_thread(caller, name).await? else { return Ok(Default::default()) };
                self.state_at(thread.key, from.or(thread.head)).await
            });
            state = reading.await?;
        }
        self.browser_messages.vet(graph, begin, &state).map(|()| thread_id.is_some())
    }
}
