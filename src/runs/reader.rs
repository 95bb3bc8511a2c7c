//! Reading a run from a cursor: from memory while it is live here and the reader keeps up, else from the store.

use std::sync::Arc;

use futures_util::{Stream, TryStreamExt, stream};
use tokio::time::Instant;
use uuid::Uuid;

use super::{
    Filter, Runner,
    finish::Finish,
    live::{Live, Tail},
    recover::Claimant,
};
use crate::{
    auth::{Caller, Grant},
    event::{Code, Event, Result, Status},
    store::{Chunk, Lease, Progress, Run, Watch},
};

/// A cursor on a run's log. It never holds the run up.
pub struct Reader {
    pub run: Arc<Run>,
    /// The last `seq` that was stored when it was opened.
    pub opened_at: u64,
    /// The run's status then.
    pub opened_as: Status,
    runner: Arc<Runner>,
    filter: Filter,
    for_browser: bool,
    cursor: u64,
    done: bool,
    live: Option<Attached>,
    /// Set while the run is not live here.
    changes: Option<Watch>,
    /// Whether it has read all that was stored since it last waited for `changes`.
    caught_up: bool,
    last_tended: Option<Instant>,
}

/// A live run, which counts this as one of its readers.
struct Attached(Arc<Live>);

impl Attached {
    fn new(live: Arc<Live>) -> Self {
        live.signals.reader_came();
        Self(live)
    }
}

impl Drop for Attached {
    fn drop(&mut self) {
        self.0.signals.reader_left();
    }
}

/// The events that a reader gets in one go, and the `seq` that it has read through.
pub struct Batch {
    pub events: Vec<Event>,
    pub cursor: u64,
}

impl Runner {
    /// A reader of the events after `after`.
    pub async fn subscribe(self: &Arc<Self>, caller: &Caller, id: Uuid, after: u64, filter: Filter) -> Result<Reader> {
        let live = self.live.get(id).filter(|live| caller.may_read(&live.run.owner, id));
        let found = live.as_ref().map(|live| (live, live.stored_seq()));
        // On a shared store a live run may be one that another instance has since taken further.
        let (run, seq, status) = match found.filter(|(_, (seq, ended))| after <= *seq && !ended) {
            Some((live, (seq, _))) => (live.run.clone(), seq, status_of(live)),
            None => self.find_run(caller, id).await.map(|(run, now)| (run.into(), now.seq(), now.status()))?,
        };
        if after > seq {
            return Err(Code::InvalidCursor.error(format!("The cursor {after} is past the run's last event, {seq}.")));
        }
        let mut reader = Reader::new(self.clone(), run, seq, status, filter);
        (reader.cursor, reader.done) = (after, after == seq && status.has_ended());
        (reader.live, reader.for_browser) = (live.map(Attached::new), caller.grant != Grant::Key);
        Ok(reader)
    }
}

fn status_of(live: &Live) -> Status {
    if live.signals.is_queued() { Status::Queued } else { Status::Running }
}

impl Reader {
    fn new(runner: Arc<Runner>, run: Arc<Run>, opened_at: u64, opened_as: Status, filter: Filter) -> Self {
        let (live, changes, last_tended) = (None, None, None);
        Self {
            run,
            opened_at,
            opened_as,
            runner,
            filter,
            for_browser: false,
            cursor: 0,
            done: false,
            live,
            changes,
            caught_up: false,
            last_tended,
        }
    }

    pub(super) fn at_start(runner: Arc<Runner>, live: Arc<Live>, filter: Filter) -> Self {
        let reader = Self::new(runner, live.run.clone(), 1, status_of(&live), filter);
        Self { live: Some(Attached::new(live)), ..reader }
    }

    /// Whether the cursor is at `end`.
    pub fn is_done(&self) -> bool {
        self.done
    }

    /// The rest of the log, through `end`. After an error the run may be rejoined from the same cursor.
    pub fn batches(self) -> impl Stream<Item = Result<Batch>> {
        stream::try_unfold(self, async |mut reader| {
            if reader.done {
                return Ok(None);
            }
            Ok(Some((reader.next_batch().await?, reader)))
        })
    }

    /// The same, one event at a time.
    pub fn events(self) -> impl Stream<Item = Result<Event>> {
        self.batches().map_ok(|batch| stream::iter(batch.events.into_iter().map(Ok))).try_flatten()
    }

    /// Dropping the future loses nothing.
    pub(super) async fn next_batch(&mut self) -> Result<Batch> {
        let (chunks, finish) = self.read().await?;
        Ok(self.advance(&chunks, finish))
    }

    pub(super) fn live(&self) -> Option<&Arc<Live>> {
        self.live.as_ref().map(|attached| &attached.0)
    }

    fn advance(&mut self, chunks: &[Chunk], finish: Option<Arc<Finish>>) -> Batch {
        let events = chunks.iter().flat_map(|chunk| chunk.events_after(self.cursor));
        let mut events: Vec<_> = events.filter(|event| self.filter.passes(event.kind)).collect();
        self.cursor = chunks.last().map_or(self.cursor, |chunk| chunk.last_seq);
        if let Some(finish) = finish {
            events.push(finish.event(self.filter.output, self.for_browser).clone());
            (self.cursor, self.done, self.live) = (finish.ending.seq, true, None);
        }
        Batch { events, cursor: self.cursor }
    }

    /// Waits for chunks after the cursor, or the ending, or both.
    async fn read(&mut self) -> Result<(Vec<Chunk>, Option<Arc<Finish>>)> {
        loop {
            if let Some(Attached(live)) = &self.live {
                (self.changes, self.caught_up) = (None, false);
                match live.tail(self.cursor).await {
                    Tail::Fresh(chunks, finish) => return Ok((chunks, finish)),
                    Tail::Behind => {}
                    Tail::Gone => self.live = None,
                }
            }
            // Boxed, so that a reader of a live run does not carry the state of one that is not.
            let closing = self.runner.closing.clone();
            match Box::pin(closing.run_until_cancelled(self.read_stored())).await {
                Some(Ok(Some(found))) => return Ok(found),
                Some(Ok(None)) => {}
                Some(Err(error)) => return Err(error),
                None => return Err(Code::ShuttingDown.error("This instance is stopping. Rejoin the run.")),
            }
        }
    }

    /// Reads a page from the store. `None` if there is none yet, and then the next call waits until there may be.
    async fn read_stored(&mut self) -> Result<Option<(Vec<Chunk>, Option<Arc<Finish>>)>> {
        let (runner, id, cursor) = (self.runner.clone(), self.run.id, self.cursor);
        if self.live.is_none() {
            let changes = self.changes.get_or_insert_with(|| runner.store.watch(self.run.topic));
            let follows = self.caught_up;
            if follows {
                let _ = tokio::time::timeout(runner.limits.lookout(), changes.changed()).await;
                self.caught_up = false;
            }
            self.live = runner.live.get(id).map(Attached::new);
            if self.live.is_some() {
                return Ok(None);
            }
            if follows
                && runner.store.is_shared()
                && let Some(glance) = runner.store.glance(&self.run, cursor, runner.limits.lease()).await
                && glance.is_held
            {
                if glance.needs_readers && self.is_time_to_tend() {
                    self.report();
                }
                self.caught_up = true;
                return Ok((!glance.chunks.is_empty()).then_some((glance.chunks, None)));
            }
        }
        let (found, chunks) = runner.read_patiently(move |tx| Ok((tx.run(id)?, tx.chunks_after(id, cursor)?))).await?;
        let read_through = chunks.last().map_or(cursor, |chunk| chunk.last_seq);
        match found.map(|(_, progress)| progress) {
            None => return Err(Code::RunNotFound.error("The run was erased while it was being read.")),
            Some(Progress::Ended(ending)) if read_through + 1 >= ending.seq => {
                let checkpoint = ending.checkpoint.filter(|_| self.filter.output);
                let head = runner.head_at(self.run.thread, checkpoint).await?;
                return Ok(Some((chunks, Some(Finish::new(id, ending, head.state)))));
            }
            Some(progress) if chunks.is_empty() && cursor < progress.seq() => {
                tracing::error!(run_id = %id, cursor, "Events are missing from a stored log.");
                return Err(Code::Internal.error("Events are missing from the run's stored log."));
            }
            Some(Progress::Active(lease)) if self.live.is_none() => {
                self.tend(&lease).await;
                self.caught_up = read_through >= lease.seq;
            }
            Some(_) => {}
        }
        Ok((!chunks.is_empty()).then_some((chunks, None)))
    }

    /// Tells a run elsewhere that it has a reader, and takes it over if its instance has gone silent.
    async fn tend(&mut self, lease: &Lease) {
        if !self.is_time_to_tend() {
            return;
        }
        if lease.sightings.is_some() {
            self.report();
        }
        if self.runner.store.is_shared() && !self.runner.is_alive(lease.instance).await {
            self.runner.claim(self.run.clone(), lease, Claimant::Reader);
        }
    }

    fn is_time_to_tend(&mut self) -> bool {
        let is_time = self.last_tended.is_none_or(|at| at.elapsed() >= self.runner.limits.lookout() / 2);
        if is_time {
            self.last_tended = Some(Instant::now());
        }
        is_time
    }

    fn report(&self) {
        let run = self.run.clone();
        drop(self.runner.store.write(vec![run.topic], move |tx| tx.report_reader(&run)));
    }
}
