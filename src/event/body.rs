//! The fields of each type of event.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;
use uuid::Uuid;

use super::{Code, Error, Object, Result};

/// An event: its place in a run's log, then its `type` and that type's fields.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Event)]
pub struct Envelope {
    /// The run whose log holds this event.
    pub run_id: Uuid,
    /// 1, 2, 3, ... with no gaps.
    pub seq: u64,
    /// Unix milliseconds.
    pub at: i64,
    /// The type and its fields.
    #[serde(flatten)]
    pub body: Body,
}

/// What an event says.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
#[schema(as = EventBody)]
pub enum Body {
    /// The run is stored. Always `seq` 1.
    Start(Start),
    /// A piece of a model's reply.
    Token(Token),
    /// A node finished.
    Step(Step),
    /// A node reported something of its own.
    Custom(Custom),
    /// A node runs again.
    Retry(Retry),
    /// The run is over. Always the last event.
    End(End),
}

/// The `type` of an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = EventType)]
#[allow(missing_docs, reason = "each is described on `Body`")]
pub enum Kind {
    Start,
    Token,
    Step,
    Custom,
    Retry,
    End,
}

impl Body {
    /// Its `type`.
    pub fn kind(&self) -> Kind {
        match self {
            Self::Start(_) => Kind::Start,
            Self::Token(_) => Kind::Token,
            Self::Step(_) => Kind::Step,
            Self::Custom(_) => Kind::Custom,
            Self::Retry(_) => Kind::Retry,
            Self::End(_) => Kind::End,
        }
    }
}

/// The task that an event comes from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Origin {
    /// The node's name.
    pub node: Arc<str>,
    /// Tells the tasks of a run apart, parallel tasks of one node included.
    pub task: Arc<str>,
    /// The path to the subgraph that holds the node; absent at the top level.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ns: Vec<String>,
}

/// The fields of a `start` event.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Start {
    /// The graph being run.
    pub graph: String,
    /// The thread that it runs on.
    pub thread_id: String,
}

/// The fields of a `token` event.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Token {
    /// The task that is streaming.
    #[serde(flatten)]
    pub origin: Origin,
    /// The message that this piece belongs to.
    pub message_id: Arc<str>,
    /// Text to append to the message; empty when the piece is of another sort.
    pub text: String,
    /// A piece of the model's reasoning.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reasoning: Option<String>,
    /// Pieces of tool calls.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tool_calls: Vec<ToolCallPiece>,
}

/// A piece of a tool call in a `token` event.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ToolCallPiece {
    /// Which of the message's calls this continues.
    pub index: u32,
    /// The call's id, on its first piece.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// The tool's name, on the first piece.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// Text to append to the call's JSON arguments.
    pub args: String,
}

/// The fields of a `step` event.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Step {
    /// The task that finished.
    #[serde(flatten)]
    pub origin: Origin,
    /// Counts from 1 in each run; tasks that ran side by side share one.
    pub superstep: u32,
    /// What the node wrote, of the keys that a caller may see.
    #[schema(value_type = HashMap<String, Value>)]
    pub update: Object,
}

/// The fields of a `custom` event.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Custom {
    /// The task that is reporting.
    #[serde(flatten)]
    pub origin: Origin,
    /// Any JSON.
    pub data: Value,
}

/// The fields of a `retry` event.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Retry {
    /// The task that runs again.
    #[serde(flatten)]
    pub origin: Origin,
    /// The attempt that now begins; the first retry is 2.
    pub attempt: u32,
    /// Ids of the messages whose tokens to discard.
    pub void: Vec<Arc<str>>,
}

/// The fields of an `end` event.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct End {
    /// How the run ended.
    pub status: Status,
    /// The state, of the keys that a caller may see; absent if the reader asked for none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<HashMap<String, Value>>)]
    pub output: Option<Object>,
    /// The text of the run's last AI message; partial if the run was cancelled.
    #[schema(required)]
    pub answer: Option<String>,
    /// The questions that the run is paused on.
    pub interrupts: Vec<Interrupt>,
    /// Why the run failed.
    #[schema(required)]
    pub error: Option<Error>,
}

/// A question that a node is waiting to have answered.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Interrupt {
    /// The key to answer it under, in `answers`.
    pub id: String,
    /// The node that asks.
    pub node: String,
    /// What it asks.
    pub value: Value,
}

impl Interrupt {
    const BREAKPOINT: &str = "breakpoint-";

    /// A pause before `task` that asks nothing.
    pub fn breakpoint(task: &str, node: &str) -> Self {
        Self { id: format!("{}{task}", Self::BREAKPOINT), node: node.into(), value: Value::Null }
    }

    /// Whether it asks nothing.
    pub fn is_breakpoint(&self) -> bool {
        self.id.starts_with(Self::BREAKPOINT)
    }

    /// Refuses an answer to a breakpoint that may mean "no", since nothing would read it and the run would go on.
    pub(crate) fn check_answer(id: &str, answer: &Value) -> Result<()> {
        if id.starts_with(Self::BREAKPOINT) && !matches!(answer, Value::Null | Value::Bool(true)) {
            return Err(Code::InvalidRequest.error(
                "This pause is a breakpoint, which reads no answer. Answer `true` to go on, or send a new `input` instead.",
            ));
        }
        Ok(())
    }
}

/// Where a run stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    /// Waiting for an earlier run on its thread.
    Queued,
    /// In progress.
    Running,
    /// Reached the end of the graph.
    Completed,
    /// Paused on questions; answering them starts a new run.
    Interrupted,
    /// Stopped by an error.
    Failed,
    /// Stopped on request.
    Cancelled,
}

impl Status {
    /// Whether the run's log is complete.
    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Queued | Self::Running)
    }
}
