//! A Python graph as an [`Agent`]: a job goes to a worker, and its frames go into the journal.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use indexmap::IndexMap;
use uuid::Uuid;

use super::{
    pool::Pool,
    protocol::{self, Advance, Described, Ending, Frame, Order, STORED},
    worker::Worker,
};
use crate::{
    event::{Code, Error, Object, Result, json},
    graph::{
        Agent, Begin, Checkpoint, Entry, GraphInfo, Head, Job, Mark, Outcome, TaskRecord, foreign_thread, node_gone,
    },
};

/// A run whose worker dies this often while it finishes no task is moved to a spare worker.
const SUSPECT_AFTER: u32 = 2;
/// And after this many it fails.
const MAX_DEATHS: u32 = 5;

pub struct PythonGraph {
    info: GraphInfo,
    open_input: bool,
    recursion_limit: Option<u32>,
    pool: Arc<Pool>,
}

impl PythonGraph {
    pub fn new(Described { info, open_input, recursion_limit, .. }: Described, pool: Arc<Pool>) -> Self {
        Self { info, open_input, recursion_limit, pool }
    }

    /// LangGraph would pass over a task whose node has gone, and call the run complete.
    fn check_fit(&self, head: &Head) -> Result<()> {
        let mut next = head.mark.iter().flat_map(|mark| &mark.next);
        match next.find(|next| !self.info.nodes.iter().any(|node| *node.name == *next.node)) {
            Some(gone) => Err(node_gone(&gone.node)),
            None => Ok(()),
        }
    }
}

impl Agent for PythonGraph {
    fn info(&self) -> &GraphInfo {
        &self.info
    }

    fn recursion_limit(&self) -> Option<u32> {
        self.recursion_limit
    }

    fn accept(&self, input: Object) -> Result<Object> {
        if !self.open_input {
            return self.info.accept(input);
        }
        let checked = input.values().try_for_each(json::check_depth);
        checked.map(|()| input).map_err(|why| Code::InvalidInput.error(format!("Bad input: {why}.")))
    }

    fn run<'a>(&'a self, mut job: Job, head: &'a mut Head) -> BoxFuture<'a, Result<Outcome>> {
        Box::pin(async move {
            if !matches!(job.begin, Begin::Input(_)) {
                self.check_fit(head)?;
            }
            let records = job.records.drain(..).map(|record| (record.task.clone(), record)).collect();
            let mut relay = Relay { graph: &self.info.name, job, head, records, deaths: 0 };
            loop {
                let worker = if relay.deaths < SUSPECT_AFTER { self.pool.least_busy() } else { self.pool.spare() };
                if let Some(outcome) = relay.attempt(worker).await? {
                    return Ok(outcome);
                }
                relay.note_death()?;
            }
        })
    }
}

/// One run, across the workers that it takes.
struct Relay<'a> {
    graph: &'a str,
    job: Job,
    head: &'a mut Head,
    /// The records after the head, for the next worker if this one dies.
    records: IndexMap<Arc<str>, TaskRecord>,
    /// Since a task last finished.
    deaths: u32,
}

impl Relay<'_> {
    /// `None` if the worker died.
    async fn attempt(&mut self, worker: Arc<Worker>) -> Result<Option<Outcome>> {
        let mut assignment = worker.assign(&self.order()?);
        let journal = self.job.journal.clone();
        while let Some(frame) = assignment.frames.recv().await {
            let Frame { event, record, checkpoint, retry, notice, confirm, ending } = serde_json::from_slice(&frame)
                .map_err(|why| {
                    Code::InvalidUpdate
                        .error(format!("The graph made a value that is nested too deeply, or cannot be read: {why}."))
                })?;
            if let Some(notice) = notice {
                tracing::warn!(graph = self.graph, "{notice}");
            }
            if let Some(origin) = retry {
                journal.retry(&origin, 2);
            }
            let task = record.zip(self.head.id()).map(|(record, checkpoint)| TaskRecord {
                checkpoint,
                task: record.task,
                opaque: protocol::bytes(record.opaque),
            });
            self.records.extend(task.iter().map(|record| (record.task.clone(), record.clone())));
            let checkpoint = checkpoint.map(|advance| self.advance(advance)).transpose()?;
            if event.is_some() && (task.is_some() || checkpoint.is_some()) {
                self.deaths = 0;
            }
            if event.is_some() || task.is_some() || checkpoint.is_some() {
                journal.record(Entry { event, task, checkpoint });
            }
            if let Some(ending) = ending {
                assignment.ended = true;
                return self.outcome(ending).map(Some);
            }
            if confirm {
                journal.stored().await;
                assignment.send(STORED);
            } else {
                journal.room().await;
            }
        }
        Ok(None)
    }

    fn order(&self) -> Result<Vec<u8>> {
        let raw = |opaque| serde_json::from_slice(opaque).map_err(|_| foreign_thread());
        let key = self.job.for_browser.then(|| self.job.thread_key.to_string());
        let order = Order {
            graph: self.graph,
            run_id: self.job.run_id,
            thread_id: key.as_ref().unwrap_or(&self.job.thread_id),
            thread_name: &self.job.thread_id,
            owner: &self.job.owner,
            begin: &self.job.begin,
            recursion_limit: self.job.recursion_limit,
            traceparent: self.job.traceparent.as_deref(),
            controls: self.job.controls.as_deref(),
            head: self.head.mark.as_ref().map(|mark| raw(&mark.opaque)).transpose()?,
            records: self.records.values().map(|record| raw(&record.opaque)).collect::<Result<_>>()?,
            state: self.head.state.view(None),
        };
        Ok(json::to_string(&order).into_bytes())
    }

    fn advance(&mut self, Advance { changes, next, opaque }: Advance) -> Result<Checkpoint> {
        let (run, depth, opaque) = (self.job.run_id, self.head.next_depth(), protocol::bytes(opaque));
        self.records.clear();
        self.head.advance(changes, self.job.limits.state_bytes, |_| Mark {
            id: Uuid::now_v7(),
            run,
            depth,
            next,
            opaque,
        })
    }

    fn outcome(&self, ending: Ending) -> Result<Outcome> {
        match ending {
            Ending::Completed => Ok(Outcome::Completed),
            Ending::Interrupted(interrupts) => Ok(Outcome::Interrupted(interrupts)),
            Ending::Failed { error, for_browsers, traceback } => {
                if let Some(traceback) = traceback {
                    tracing::error!(run_id = %self.job.run_id, "A Python graph raised an exception.\n{traceback}");
                }
                Err(Error { for_browsers, ..error })
            }
        }
    }

    fn note_death(&mut self) -> Result<()> {
        self.deaths += 1;
        if self.deaths == MAX_DEATHS {
            return Err(Code::RunCrashed.error(format!(
                "The run's Python worker died {MAX_DEATHS} times without finishing a step, so it is not tried again. \
                 The server's log has the cause."
            )));
        }
        let records: Vec<_> = self.records.values().cloned().collect();
        self.job.journal.retry_cut_off(self.head, &records, self.job.limits.parallel_tasks);
        Ok(())
    }
}
