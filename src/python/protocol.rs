//! What the server and a worker say to each other.
//!
//! Each line is a job's number, a space and a message. The server sends an [`Order`], [`STORED`] or
//! [`CANCEL`]; the worker sends [`Frame`]s or [`STOPPED`], after one [`Greeting`] as job 0.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use uuid::Uuid;

use crate::{
    event::{Body, Error, Interrupt, Origin},
    graph::{Begin, Change, Controls, GraphInfo, NextTask},
};

/// Answers the oldest frame that asked to be confirmed.
pub const STORED: &[u8] = b"stored";
/// Stops a job. No more of its frames are read.
pub const CANCEL: &[u8] = b"cancel";
/// Answers [`CANCEL`]. Until then the job counts as load, since its node may be blocking the worker.
pub const STOPPED: &[u8] = b"stopped";

/// A worker's first message.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Greeting {
    Ready(Vec<Described>),
    /// Why the project cannot be loaded.
    Refused(String),
}

/// A graph that a worker has loaded.
#[derive(Deserialize)]
pub struct Described {
    pub info: GraphInfo,
    /// Whether its input has no schema, so that any key may be set.
    pub open_input: bool,
    pub recursion_limit: Option<u32>,
    /// What its author should know.
    pub notices: Vec<String>,
}

/// A job, with all that the worker needs of its thread.
#[derive(Serialize)]
pub struct Order<'a, State> {
    pub graph: &'a str,
    pub run_id: Uuid,
    /// What the graph knows the thread by. Graphs key their own data on it, so a browser does not get to choose it.
    pub thread_id: &'a str,
    pub thread_name: &'a str,
    pub owner: &'a str,
    pub begin: &'a Begin,
    pub recursion_limit: u32,
    pub traceparent: Option<&'a str>,
    pub controls: Option<&'a Controls>,
    /// The `opaque` of the head, and of each record after it.
    pub head: Option<&'a RawValue>,
    pub records: Vec<&'a RawValue>,
    pub state: State,
}

/// The `event`, `record` and `checkpoint` of one frame are stored together or not at all.
#[derive(Deserialize)]
pub struct Frame {
    pub event: Option<Body>,
    pub record: Option<Record>,
    pub checkpoint: Option<Advance>,
    /// A task that starts again.
    pub retry: Option<Origin>,
    /// What the graph's author should know.
    pub notice: Option<String>,
    /// Whether the worker waits to hear that this frame is stored.
    #[serde(default)]
    pub confirm: bool,
    /// Only on a job's last frame.
    pub ending: Option<Ending>,
}

/// What a task, or a subgraph within one, has come to since the head.
#[derive(Deserialize)]
pub struct Record {
    pub task: Arc<str>,
    pub opaque: Box<RawValue>,
}

/// The thread's next checkpoint.
#[derive(Deserialize)]
pub struct Advance {
    pub changes: Vec<Change>,
    pub next: Vec<NextTask>,
    pub opaque: Box<RawValue>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Completed,
    Interrupted(Vec<Interrupt>),
    Failed { error: Error, for_browsers: Option<Box<str>>, traceback: Option<String> },
}

pub fn bytes(opaque: Box<RawValue>) -> Vec<u8> {
    Box::<str>::from(opaque).into_boxed_bytes().into()
}
