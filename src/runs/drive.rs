//! Driving one run on this instance: its turn, its graph, and its ending or its hand-back.

use std::{panic::AssertUnwindSafe, pin::pin, sync::Arc, time::Duration};

use futures_util::FutureExt;

use super::{Runner, heads, live::Live, request::Plan};
use crate::{
    auth::is_user,
    event::{Code, Error, Result, Status, now_ms},
    graph::{Agent, Begin, Head, Job, Journal, Outcome, TaskRecord},
    store::{Cancel, Closing, Ending, Lease, Thread},
};

/// A run that is cut off this often without finishing a task may be what kills its server.
const MAX_CRASHES: u64 = 5;
/// The same, counting instances that were only starved of CPU.
const MAX_TAKEOVERS: u64 = 25;
/// How long a temporary thread waits for an answer.
const PAUSE_MS: i64 = 30 * 24 * 60 * 60 * 1000;

/// How this instance came by a run.
pub enum Outset {
    /// It accepted the run, and found its thread like this.
    New { graph: Arc<dyn Agent>, plan: Plan, thread: Arc<Thread> },
    /// It took the run over.
    Recovered(Lease),
}

/// The one task that works on a live run.
pub struct Driver {
    pub runner: Arc<Runner>,
    pub live: Arc<Live>,
}

/// Why a graph stopped running.
enum Stop {
    Rested(Outcome),
    Cancelled,
}

impl Driver {
    /// A task holds the largest state of its future for as long as it lives, so rare and passing parts are boxed.
    pub async fn drive(self, outset: Box<Outset>) {
        // The graph is dropped before a hand-back: left unpolled, it would keep its turn to read from the store.
        let released = {
            let work = pin!(self.run_to_end(outset));
            tokio::select! {
                biased;
                () = self.live.signals.released() => true,
                () = self.live.corked(work) => false,
            }
        };
        if released {
            Box::pin(self.hand_back()).await;
        }
    }

    async fn hand_back(&self) {
        let (run, epoch) = (self.live.run.clone(), self.live.epoch);
        let handing = async {
            self.live.stored().await;
            self.runner.store.write(vec![run.topic], move |tx| tx.hand_back(&run, epoch)).await
        };
        tokio::select! {
            biased;
            () = self.live.signals.lost() => {
                let run = self.live.run.clone();
                drop(self.runner.store.write(vec![run.topic], move |tx| tx.deny_crash(&run, epoch)));
            }
            // If this fails, the lease lapses instead.
            _ = handing => self.live.leave(),
        }
    }

    async fn run_to_end(&self, outset: Box<Outset>) {
        let (mut head, mut temporary) = (Head::default(), false);
        // A driver that died would leave its run with no end, and its thread busy.
        let stop = AssertUnwindSafe(self.run(outset, &mut head, &mut temporary))
            .catch_unwind()
            .await
            .unwrap_or_else(|_| Err(Code::NodeFailed.error("The graph panicked. The server's log has the cause.")));
        let (status, interrupts, error) = match stop {
            Ok(Stop::Rested(Outcome::Completed)) => (Status::Completed, Vec::new(), None),
            Ok(Stop::Rested(Outcome::Interrupted(interrupts))) => (Status::Interrupted, interrupts, None),
            Ok(Stop::Cancelled) => (Status::Cancelled, Vec::new(), None),
            Err(error) => {
                // The message may quote what a user wrote.
                tracing::warn!(run_id = %self.live.run.id, code = ?error.code, "A run failed.");
                (Status::Failed, Vec::new(), Some(error))
            }
        };
        let keys = self.runner.output_keys(&self.live.run.graph).to_vec();
        let answer = self.live.with_transcript(|transcript| {
            let partial = if status == Status::Cancelled { transcript.partials().pop() } else { None };
            partial.map(|partial| partial.text).or_else(|| transcript.answer(&head.state, &keys))
        });
        let at = now_ms();
        let kept_from = match status {
            Status::Interrupted => temporary.then(|| at + (PAUSE_MS - self.runner.limits.retention_ms as i64).max(0)),
            _ => Some(at),
        };
        let mut browser_error = error.as_ref().and_then(|error| Some(error.code.error(error.for_browsers.clone()?)));
        let error = browser_error.take_if(|_| is_user(&self.live.run.owner)).or(error);
        let (checkpoint, browser_error) = (head.id(), browser_error.map(Box::new));
        let ending = Ending { seq: 0, at, status, checkpoint, keys, answer, interrupts, error, browser_error };
        if !temporary || status == Status::Interrupted {
            self.runner.heads.put(self.live.run.thread, head.clone());
        }
        self.live.end(Closing { ending, kept_from }, head.state);
    }

    /// Leaves `head` at the last checkpoint recorded, however the run stops.
    async fn run(&self, outset: Box<Outset>, head: &mut Head, temporary: &mut bool) -> Result<Stop> {
        let (runner, run) = (&self.runner, &self.live.run);
        let (graph, plan, thread, recovered) = match *{ outset } {
            Outset::New { graph, plan, thread } if !self.live.signals.is_queued() => (Ok(graph), plan, thread, None),
            Outset::New { graph, plan, .. } => (Ok(graph), plan, Box::pin(self.wait_for_turn()).await?, None),
            Outset::Recovered(lease) => {
                let (plan, thread) =
                    Box::pin(async { Ok::<_, Error>((self.reread().await?, self.wait_for_turn().await?)) }).await?;
                (runner.graph(Some(&run.graph)).cloned(), plan, thread, Some(lease))
            }
        };
        *temporary = thread.temporary;
        if !thread.interrupts.is_empty() {
            self.live.note_pause();
        }
        let mut records = Vec::new();
        if thread.head.is_some() {
            let resumes = recovered.is_some() || !matches!(plan.begin, Begin::Input(_));
            (*head, records) = Box::pin(self.load(&thread, resumes)).await?;
        }
        drop(thread);

        let Plan { mut begin, recursion_limit, traceparent, controls, vet_again } = plan;
        let job = |begin, records| Job {
            run_id: run.id,
            thread_id: run.thread_id.clone(),
            thread_key: run.thread,
            owner: run.owner.clone(),
            for_browser: is_user(&run.owner),
            begin,
            recursion_limit,
            traceparent: traceparent.clone(),
            controls: controls.clone(),
            limits: runner.limits.of_graph(),
            records,
            journal: self.live.clone(),
        };
        let working = async {
            let graph = graph.as_ref().map_err(Error::clone)?;
            if self.live.signals.is_queued() {
                return std::future::pending().await;
            }
            if vet_again && head.mark.as_ref().is_none_or(|mark| mark.run != run.id) {
                runner.browser_messages.vet(graph.info(), &mut begin, &head.state)?;
            }
            if let Some(lease) = &recovered {
                self.announce_retries(lease, head, &records)?;
            }
            graph.run(job(begin, records), head).await
        };
        let cancel = tokio::select! {
            biased;
            cancel = self.cancelled() => cancel,
            outcome = working => return outcome.map(Stop::Rested),
            late = self.deadline() => return Err(late),
        };
        let partials = self.live.with_transcript(|transcript| transcript.partials());
        if let (Cancel::KeepPartial, Ok(graph), false) = (cancel, &graph, partials.is_empty()) {
            graph.run(job(Begin::KeepPartial(partials), Vec::new()), head).await?;
        }
        Ok(Stop::Cancelled)
    }

    fn cancelled(&self) -> impl Future<Output = Cancel> {
        self.live.signals.cancelled(self.runner.limits.disconnect_grace(), self.runner.store.is_shared())
    }

    async fn deadline(&self) -> Error {
        let left = self.runner.deadline_of(self.live.run.id) - now_ms();
        tokio::time::sleep(Duration::from_millis(left.try_into().unwrap_or(0))).await;
        let limit = self.runner.limits.run_deadline_ms;
        Code::DeadlineExceeded
            .error(format!("The run did not end within {limit} ms, which is `limits.run_deadline_ms`."))
    }

    /// The thread once the runs ahead have ended, or as it is when this one is cancelled or out of time.
    async fn wait_for_turn(&self) -> Result<Arc<Thread>> {
        let mut changes = self.runner.store.watch(self.live.run.topic);
        loop {
            let run = self.live.run.clone();
            let reading =
                self.runner.read_patiently(move |tx| Ok((tx.run(run.id)?, tx.thread(&run.owner, &run.thread_id)?)));
            let (Some((_, progress)), Some(thread)) = reading.await? else {
                return Err(Code::ThreadNotFound.error("The thread was deleted."));
            };
            if progress.status() == Status::Queued {
                tokio::select! {
                    () = changes.changed() => continue,
                    _ = self.cancelled() => {}
                    _ = self.deadline() => {}
                }
            } else {
                self.live.signals.take_turn();
            }
            return Ok(thread.into());
        }
    }

    /// The thread's head, and if the run `resumes` from it, what its tasks have come to.
    async fn load(&self, thread: &Thread, resumes: bool) -> Result<(Head, Vec<TaskRecord>)> {
        let (key, checkpoint) = (thread.key, thread.head);
        let head = match heads::load(&self.runner.store, key, checkpoint, self.runner.heads.take(key)).await {
            Ok(head) => head,
            Err(_) => self.runner.read_patiently(move |tx| tx.head(key, checkpoint)).await?,
        };
        let Some(id) = checkpoint.filter(|_| resumes) else { return Ok((head, Vec::new())) };
        Ok((head, self.runner.read_patiently(move |tx| tx.task_records(key, id)).await?))
    }

    /// Reads back what the run was asked, and what it has said.
    async fn reread(&self) -> Result<Plan> {
        let (id, mut cursor) = (self.live.run.id, 0);
        while cursor < self.live.stored_seq().0 {
            let chunks = self.runner.read_patiently(move |tx| tx.chunks_after(id, cursor)).await?;
            let Some(last_seq) = chunks.last().map(|chunk| chunk.last_seq) else { break };
            for event in chunks.iter().flat_map(|chunk| chunk.events_after(cursor)) {
                let body = event.parse()?.body;
                self.live.with_transcript(|transcript| transcript.observe(&body));
            }
            cursor = last_seq;
        }
        self.runner.read_patiently(move |tx| tx.request(id)).await
    }

    /// Says that the tasks which were cut off run again, unless that has happened too often.
    fn announce_retries(&self, lease: &Lease, head: &Head, records: &[TaskRecord]) -> Result<()> {
        if lease.crashes >= MAX_CRASHES || lease.takeovers >= MAX_TAKEOVERS {
            return Err(Code::RunCrashed.error(format!(
                "The run's server stopped {} times without finishing a step, so it is not tried again.",
                lease.takeovers
            )));
        }
        self.live.retry_cut_off(head, records, self.runner.limits.parallel_tasks);
        Ok(())
    }
}
