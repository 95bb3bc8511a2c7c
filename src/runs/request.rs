//! What a caller asks for, the same on every transport.

use std::sync::Arc;

use aws_lc_rs::digest;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;

use super::Limits;
use crate::{
    event::{Code, Interrupt, Kind, Object, Result, json},
    graph::{Agent, Begin, Controls},
    store::Idempotency,
};

const MAX_NAME_BYTES: usize = 255;

/// A request to start a run. It needs one of `input`, `answers` and `resume`.
#[derive(Clone, Debug, Default, Deserialize, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RunRequest {
    /// The graph to run. By default the thread's, or else the first one served.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub graph: Option<String>,
    /// Values for the graph's input keys; other keys are ignored.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<HashMap<String, Value>>, example = json!({"user_input": "今日は晴れ。散歩をした。"}))]
    pub input: Option<Object>,
    /// Answers to the thread's open interrupts, by their ids.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<HashMap<String, Value>>)]
    pub answers: Option<Object>,
    /// The answer to the thread's only open interrupt. `false` and `null` are answers.
    #[serde(default, deserialize_with = "null_is_a_value", skip_serializing_if = "Option::is_none")]
    pub resume: Option<Value>,
    /// The thread, which is made on first use. With none, the run gets a temporary one.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(min_length = 1, max_length = 255)]
    pub thread_id: Option<String>,
    /// The most supersteps that the run may take, the input included. By default a Python graph's own limit, or else 30.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(minimum = 1)]
    pub recursion_limit: Option<u32>,
    /// The types of event that this reader gets; all by default. `start`, `retry` and `end` always come.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub events: Option<Vec<Kind>>,
    /// `false` leaves the state out of `end`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output: Option<bool>,
    /// What to do if the thread has a run in progress; `reject` by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub if_busy: Option<IfBusy>,
    /// What to do when the run has no reader; `continue` by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub on_disconnect: Option<OnDisconnect>,
    /// A repeat joins the first run. Over HTTP, the `Idempotency-Key` header sets this.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(min_length = 1, max_length = 255)]
    pub idempotency_key: Option<String>,
    /// The W3C trace context to pass on to models and HTTP calls.
    #[serde(skip)]
    pub traceparent: Option<String>,
}

fn null_is_a_value<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(deserializer).map(Some)
}

/// What a start does if its thread has a run in progress.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum IfBusy {
    /// Fails with `thread_busy`.
    #[default]
    Reject,
    /// Waits its turn.
    Queue,
    /// Cancels the runs ahead of it.
    Cancel,
}

/// What happens to a run that has no reader.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnDisconnect {
    /// It goes on.
    Continue,
    /// It is cancelled unless a reader is back within a few seconds.
    Cancel,
}

/// What a reader wants of a run's log.
#[derive(Clone, Copy, Debug)]
pub struct Filter {
    kinds: u8,
    /// Whether `end` holds the state.
    pub output: bool,
}

impl Filter {
    pub const ALL: Self = Self { kinds: u8::MAX, output: true };

    pub fn new(events: Option<&[Kind]>, output: Option<bool>) -> Self {
        let wanted = |kinds: &[Kind]| {
            kinds.iter().chain(&[Kind::Start, Kind::Retry, Kind::End]).fold(0, |set, kind| set | 1 << *kind as u8)
        };
        Self { kinds: events.map_or(u8::MAX, wanted), output: output.unwrap_or(true) }
    }

    pub(super) fn passes(self, kind: Kind) -> bool {
        self.kinds & 1 << kind as u8 != 0
    }
}

/// A request as it is stored: all that another instance needs to go on with the run.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Plan {
    pub begin: Begin,
    pub recursion_limit: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub traceparent: Option<Arc<str>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub controls: Option<Arc<Controls>>,
    /// Whether `begin` is a browser's, and must be vetted again against the thread that the run finds.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub vet_again: bool,
}

/// Refuses a name that cannot be stored, or be a segment of a URL.
pub fn check_name(field: &str, name: &str) -> Result<()> {
    if name.len() > MAX_NAME_BYTES || name.contains(char::is_control) || matches!(name.trim(), "" | "." | "..") {
        return Err(Code::InvalidRequest
            .error(format!("`{field}` must be 1 to {MAX_NAME_BYTES} bytes of text with no control characters.")));
    }
    Ok(())
}

pub(super) fn check_depth<'a>(values: impl IntoIterator<Item = &'a Value>) -> Result<()> {
    let checked = values.into_iter().try_for_each(json::check_depth);
    checked.map_err(|why| Code::InvalidRequest.error(format!("A value was refused: {why}.")))
}

/// The question that an answer with no id is for.
pub(super) fn only_question(open: &[Interrupt]) -> Result<&Interrupt> {
    match open {
        [only] => Ok(only),
        [] => Err(Code::UnknownInterrupt.error("The thread has no open interrupt to answer.")),
        _ => Err(Code::UnknownInterrupt
            .error(format!("The thread has {} open interrupts. Send answers keyed by their ids.", open.len()))),
    }
}

impl RunRequest {
    pub(crate) fn filter(&self) -> Filter {
        Filter::new(self.events.as_deref(), self.output)
    }

    /// Checks all that can be checked without the graph or the store.
    pub(super) fn check(&self, limits: &Limits) -> Result<()> {
        let refuse = |why: &str| Err(Code::InvalidRequest.error(why));
        self.check_frame(limits)?;
        match (&self.input, &self.answers, &self.resume) {
            (Some(_), None, None) => {}
            (None, None, None) => return refuse("Send `input`, which may be `{}`, or else `answers` or `resume`."),
            (None, Some(answers), None) if answers.is_empty() => return refuse("`answers` holds no answer."),
            (None, Some(_), None) | (None, None, Some(_)) if self.thread_id.is_some() => {}
            (None, Some(_), None) | (None, None, Some(_)) => return refuse("An answer needs the pause's `thread_id`."),
            _ => return refuse("Send only one of `input`, `answers` and `resume`."),
        }
        check_depth(self.answers.iter().flat_map(Object::values).chain(&self.resume))
    }

    /// The same, for all but what the run begins with.
    pub(super) fn check_frame(&self, limits: &Limits) -> Result<()> {
        self.thread_id.iter().try_for_each(|name| check_name("thread_id", name))?;
        self.idempotency_key.iter().try_for_each(|key| check_name("Idempotency-Key", key))?;
        if self.recursion_limit.is_some_and(|asked| !(1..=limits.recursion_limit).contains(&asked)) {
            let most = limits.recursion_limit;
            return Err(Code::InvalidRequest.error(format!("`recursion_limit` must be from 1 to {most}.")));
        }
        Ok(())
    }

    /// The run may take `usual` supersteps if neither the request nor the graph says how many.
    pub(super) fn plan(&mut self, begin: Begin, graph: &dyn Agent, usual: u32, limits: &Limits) -> Plan {
        let recursion_limit =
            self.recursion_limit.or(graph.recursion_limit()).unwrap_or(usual).min(limits.recursion_limit);
        Plan {
            begin,
            recursion_limit,
            traceparent: self.traceparent.take().map(Into::into),
            controls: None,
            vet_again: false,
        }
    }

    /// The key, with a hash of what a repeat must also ask for. The order of fields does not count.
    pub(super) fn idempotency(&self, graph: &str) -> Option<Idempotency> {
        let key = self.idempotency_key.clone()?;
        let mut asked = json!([graph, self.thread_id, self.input, self.answers, self.resume.as_slice()]);
        asked.sort_all_objects();
        let fingerprint = digest::digest(&digest::SHA256, json::to_string(&asked).as_bytes());
        Some(Idempotency { key, fingerprint: fingerprint.as_ref().into() })
    }
}
