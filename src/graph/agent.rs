//! The seam between a graph of any kind and the runner that serves it.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Checkpoint, Command, Controls, Edit, GraphInfo, Head, TaskRecord};
use crate::event::{Body, Interrupt, Object, Origin, Result};

/// A graph that can be served.
pub trait Agent: Send + Sync + 'static {
    /// Its name, shape and keys.
    fn info(&self) -> &GraphInfo;

    /// The `recursion_limit` that its author gave it, for a request that names none.
    fn recursion_limit(&self) -> Option<u32> {
        None
    }

    /// Checks a caller's input before anything starts, and drops the keys that it may not set.
    fn accept(&self, input: Object) -> Result<Object>;

    /// Runs from `head` until the graph ends, pauses or fails.
    ///
    /// The runner drops the future to cancel it, so at every `await` `head` must be the last
    /// checkpoint recorded. After a crash the same job comes again, with the head and the task
    /// records that were stored: a head whose `run` is this job's has already taken `begin`.
    fn run<'a>(&'a self, job: Job, head: &'a mut Head) -> BoxFuture<'a, Result<Outcome>>;
}

/// One run, as its graph sees it.
pub struct Job {
    /// The run.
    pub run_id: Uuid,
    /// The caller's name for the thread, which another owner may use too.
    pub thread_id: String,
    /// The id of the thread, which no other has.
    pub thread_key: Uuid,
    /// Whose thread it is: empty, `key:NAME`, `ticket:SUBJECT` or `jwt:SUBJECT`.
    pub owner: Arc<str>,
    /// Whether the owner holds a ticket or a JWT, and so is not trusted.
    pub for_browser: bool,
    /// What it starts with.
    pub begin: Begin,
    /// How many supersteps it may take, counting the input.
    pub recursion_limit: u32,
    /// The server's bounds.
    pub limits: Limits,
    /// Tasks after the head that have already finished or paused.
    pub records: Vec<TaskRecord>,
    /// The W3C trace context that its model and HTTP calls carry.
    pub traceparent: Option<Arc<str>>,
    /// Its breakpoints and configuration, if it has any.
    pub controls: Option<Arc<Controls>>,
    /// Where its events and checkpoints go.
    pub journal: Arc<dyn Journal>,
}

/// What a run starts with.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Begin {
    /// An input that passed [`Agent::accept`]. Unfinished tasks of the thread are dropped.
    Input(Object),
    /// Answers, by the ids of open interrupts.
    Answers(Object),
    /// Go on from the head, perhaps with an update or a jump.
    Command(Box<Command>),
    /// Change the state, and run no node.
    Edit(Box<Edit>),
    /// The run was cancelled: add these unfinished messages to the thread, and run no node.
    #[serde(skip_deserializing)]
    KeepPartial(Vec<Partial>),
}

impl Begin {
    /// The ids of the interrupts that it answers.
    pub fn answered(&self) -> Vec<String> {
        match self {
            Self::Answers(answers) => answers.keys().cloned().collect(),
            Self::Command(command) => command.answers.keys().cloned().collect(),
            _ => Vec::new(),
        }
    }
}

/// A message that a task was still streaming.
#[derive(Clone, Debug, Serialize)]
pub struct Partial {
    /// The task.
    pub origin: Origin,
    /// The message.
    pub message_id: Arc<str>,
    /// Its text so far.
    pub text: String,
}

/// Bounds on what one run may do.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The largest state, in bytes of JSON.
    pub state_bytes: usize,
    /// The most tasks that `each` edges may make in one superstep.
    pub each_items: usize,
    /// The most tasks that run at once.
    pub parallel_tasks: usize,
}

/// How a run came to rest.
#[derive(Debug)]
pub enum Outcome {
    /// No task is left.
    Completed,
    /// Tasks are waiting for these answers.
    Interrupted(Vec<Interrupt>),
}

/// Things that are stored together or not at all.
#[derive(Debug, Default)]
pub struct Entry {
    /// The next event.
    pub event: Option<Body>,
    /// What a task came to.
    pub task: Option<TaskRecord>,
    /// The thread's new head.
    pub checkpoint: Option<Checkpoint>,
}

/// A run's end of its log. Entries are stored in order, and shown only once stored.
pub trait Journal: Send + Sync {
    /// Queues an entry without waiting for it to be stored.
    fn record(&self, entry: Entry);

    /// Records that a task runs again, and voids the tokens that it has streamed.
    fn retry(&self, origin: &Origin, attempt: u32);

    /// After a crash, records that the tasks which were cut off run again: those that have streamed, and up to
    /// `parallel` of those after `head` that have no record.
    fn retry_cut_off(&self, head: &Head, records: &[TaskRecord], parallel: usize);

    /// Waits until all that is recorded is stored, which also shows that the run is still ours.
    /// If it is not, this never returns and the runner drops the run.
    fn stored(&self) -> BoxFuture<'_, ()>;

    /// Whether little enough is queued to record more without waiting.
    fn has_room(&self) -> bool;
}

impl dyn Journal {
    /// Waits while the store is behind, and lets other runs have their turn.
    pub async fn room(&self) {
        tokio::task::coop::consume_budget().await;
        if !self.has_room() {
            self.stored().await;
        }
    }
}
