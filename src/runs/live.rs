//! A run that this instance holds: what it has yet to store, and the newest of what is stored.

use std::{
    collections::{HashSet, VecDeque},
    future::poll_fn,
    mem,
    pin::Pin,
    sync::{Arc, Weak},
};

use bytestring::ByteString;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{
    finish::Finish,
    registry::Slot,
    signals::{Signals, when},
    transcript::Transcript,
};
use crate::{
    event::{Body, Envelope, Origin, Retry, Status, json, now_ms},
    graph::{Entry, Head, Journal, State, TaskRecord},
    store::{Append, Chunk, Closing, Lease, Run, Source, Store},
};

/// A run with more than this waiting to be stored waits for the store.
const ROOM_BYTES: usize = 256 << 10;
/// A reader that is further behind than this reads from the store.
const TAIL_BYTES: usize = 32 << 10;

/// Room for a short event, so that writing it does not grow the buffer bit by bit.
const LINE_BYTES: usize = 256;

/// The graph records into it, the store's writer takes from it, and readers see what the writer settles.
pub struct Live {
    pub run: Arc<Run>,
    pub epoch: u64,
    pub signals: Signals,
    store: Arc<Store>,
    this: Weak<Self>,
    /// Never held across an `await`.
    log: Mutex<Log>,
    /// Wakes readers and tasks after each commit.
    settled: Notify,
}

#[derive(Default)]
struct Log {
    /// The events of `pending`.
    lines: Vec<u8>,
    pending: Append,
    pending_bytes: usize,
    /// Whether there is a reason to append, and whether it is more than tokens.
    dirty: bool,
    urgent: bool,
    writer: Writer,
    /// Set while the graph is being polled, so that all it does in one go shares a commit.
    corked: bool,
    recorded_seq: u64,
    stored_seq: u64,
    appends_taken: u64,
    appends_stored: u64,
    checkpoints_stored: u64,
    /// Whether the thread has open questions, which the first progress of this run closes.
    paused: bool,
    transcript: Transcript,
    tail: VecDeque<Chunk>,
    tail_bytes: usize,
    /// Set from when the ending is recorded; readers get it once `slot` is given up.
    finish: Option<Arc<Finish>>,
    /// `None` once the run has ended or left this instance.
    slot: Option<Slot<Live>>,
}

/// What the store's writer is doing for this run.
#[derive(Clone, Copy, Default, PartialEq)]
enum Writer {
    #[default]
    Idle,
    Asked,
    Hurried,
    Committing,
}

/// What a reader finds after its cursor.
pub enum Tail {
    /// The events after it, and the ending if that follows them.
    Fresh(Vec<Chunk>, Option<Arc<Finish>>),
    /// Older events than are kept here.
    Behind,
    /// The run is no longer this instance's.
    Gone,
}

/// One event as a line of a [`Chunk`].
pub fn write_line(lines: &mut Vec<u8>, event: Envelope) {
    json::write(lines, &event);
    lines.push(b'\n');
}

pub fn chunk(first_seq: u64, last_seq: u64, lines: Vec<u8>) -> Chunk {
    Chunk { first_seq, last_seq, lines: ByteString::try_from(lines).expect("JSON is UTF-8") }
}

impl Live {
    /// `newest` is the last chunk stored, if the caller has it.
    pub fn new(store: Arc<Store>, run: Arc<Run>, lease: &Lease, slot: Slot<Self>, newest: Option<Chunk>) -> Arc<Self> {
        let log = Log {
            recorded_seq: lease.seq,
            stored_seq: lease.seq,
            tail_bytes: newest.as_ref().map_or(0, |chunk| chunk.lines.len()),
            tail: newest.into_iter().collect(),
            slot: Some(slot),
            ..Log::default()
        };
        let (signals, epoch) = (Signals::new(lease), lease.epoch);
        Arc::new_cyclic(|this| Self {
            run,
            epoch,
            signals,
            store,
            this: this.clone(),
            log: log.into(),
            settled: Notify::new(),
        })
    }

    /// Polls `work`, leaving what it records to wait a moment for whatever else it records before it yields.
    pub fn corked<T>(&self, mut work: Pin<&mut impl Future<Output = T>>) -> impl Future<Output = T> {
        poll_fn(move |context| {
            self.log.lock().corked = true;
            let polled = work.as_mut().poll(context);
            let mut log = self.log.lock();
            log.corked = false;
            self.ask_writer(&mut log);
            polled
        })
    }

    fn ask_writer(&self, log: &mut Log) {
        let urgent = log.urgent && !log.corked;
        match (log.writer, self.this.upgrade()) {
            (Writer::Idle, Some(this)) if log.dirty && log.slot.is_some() => self.store.append(this, urgent),
            (Writer::Asked, _) if urgent => self.store.hurry(),
            _ => return,
        }
        log.writer = if urgent { Writer::Hurried } else { Writer::Asked };
    }

    pub fn note_pause(&self) {
        self.log.lock().paused = true;
    }

    pub fn with_transcript<T>(&self, work: impl FnOnce(&mut Transcript) -> T) -> T {
        work(&mut self.log.lock().transcript)
    }

    /// Records the ending, and gives it its `seq`. Whatever is recorded later is dropped.
    pub fn end(&self, mut closing: Closing, state: Arc<State>) {
        let mut log = self.log.lock();
        // A run that has left can store no ending, so its readers must not get one.
        if log.slot.is_none() {
            return;
        }
        closing.ending.seq = log.recorded_seq + 1;
        log.finish = Some(Finish::new(self.run.id, closing.ending.clone(), state));
        // A pause takes the place of the one before it, whose log would otherwise be kept for ever.
        log.pending.unpauses |= log.paused && closing.ending.status == Status::Interrupted;
        log.pending.ending = Some(closing);
        (log.dirty, log.urgent) = (true, true);
        self.ask_writer(&mut log);
    }

    /// Has the store check the lease, and let go of the run if it has been lost.
    pub fn check_lease(&self) {
        let mut log = self.log.lock();
        log.dirty |= log.finish.is_none();
        self.ask_writer(&mut log);
    }

    /// Lets go of a run that has not ended. Its readers turn to the store.
    pub fn leave(&self) {
        let mut log = self.log.lock();
        (log.finish, log.slot) = (None, None);
        drop(log);
        self.signals.lose();
        self.settled.notify_waiters();
    }

    /// The `seq` of the last event stored, and whether that is `end`.
    pub fn stored_seq(&self) -> (u64, bool) {
        let log = self.log.lock();
        match (&log.slot, &log.finish) {
            (None, Some(finish)) => (finish.ending.seq, true),
            _ => (log.stored_seq, false),
        }
    }

    /// How many checkpoints the run has stored from this instance.
    pub fn stored_checkpoints(&self) -> u64 {
        self.log.lock().checkpoints_stored
    }

    pub async fn stored_checkpoints_beyond(&self, count: u64) {
        self.when(|log| (log.checkpoints_stored > count).then_some(())).await;
    }

    /// Waits until there is something after `cursor`.
    pub async fn tail(&self, cursor: u64) -> Tail {
        let is_only_reader = self.signals.readers() == 1;
        self.when(|log| {
            // Whoever comes later can read these from the store.
            while let Some(read) = log.tail.pop_front_if(|chunk| is_only_reader && chunk.last_seq <= cursor) {
                log.tail_bytes -= read.lines.len();
            }
            let finish = log.finish.clone().filter(|_| log.slot.is_none());
            if log.slot.is_none() && finish.is_none() {
                return Some(Tail::Gone);
            }
            if cursor < log.stored_seq && log.tail.front().is_none_or(|oldest| oldest.first_seq > cursor + 1) {
                return Some(Tail::Behind);
            }
            let fresh = log.tail.range(log.tail.partition_point(|chunk| chunk.last_seq <= cursor)..);
            (fresh.len() > 0 || finish.is_some()).then(|| Tail::Fresh(fresh.cloned().collect(), finish))
        })
        .await
    }

    fn when<T>(&self, check: impl Fn(&mut Log) -> Option<T>) -> impl Future<Output = T> {
        when(&self.log, &self.settled, check)
    }

    fn push(&self, log: &mut Log, Entry { event, task, checkpoint }: Entry) {
        if log.finish.is_some() || log.slot.is_none() {
            return;
        }
        log.dirty = true;
        log.urgent |= !matches!(event, Some(Body::Token(_)));
        if let Some(mut event) = event {
            if let Body::Retry(retry) = &mut event {
                // A graph counts afresh after a takeover, but the log's attempts only go up.
                retry.attempt = retry.attempt.max(log.transcript.attempt_of(&retry.origin.task).0 + 1);
            }
            log.transcript.observe(&event);
            log.recorded_seq += 1;
            log.lines.reserve(LINE_BYTES);
            write_line(
                &mut log.lines,
                Envelope { run_id: self.run.id, seq: log.recorded_seq, at: now_ms(), body: event },
            );
        }
        if task.is_some() || checkpoint.is_some() {
            log.pending.unpauses |= mem::take(&mut log.paused);
        }
        if let Some(task) = task {
            log.pending_bytes += task.opaque.len();
            log.pending.tasks.push(task);
        }
        if let Some(checkpoint) = checkpoint {
            log.pending_bytes += checkpoint.changes.len() + checkpoint.mark.opaque.len();
            log.pending.checkpoints.push(checkpoint, log.recorded_seq, now_ms());
        }
        self.ask_writer(log);
    }
}

impl Journal for Live {
    fn record(&self, entry: Entry) {
        self.push(&mut self.log.lock(), entry);
    }

    fn retry(&self, origin: &Origin, attempt: u32) {
        let mut log = self.log.lock();
        let retry = Retry { origin: origin.clone(), attempt, void: log.transcript.attempt_of(&origin.task).1 };
        self.push(&mut log, Entry { event: Some(Body::Retry(retry)), ..Entry::default() });
    }

    fn retry_cut_off(&self, head: &Head, records: &[TaskRecord], parallel: usize) {
        let mut cut_off: Vec<Origin> = self.with_transcript(|transcript| transcript.unfinished().cloned().collect());
        let rested: HashSet<_> = records.iter().map(|record| &record.task).collect();
        let next = head.mark.iter().filter(|mark| mark.run == self.run.id).flat_map(|mark| &mark.next);
        for next in next.filter(|next| !rested.contains(&next.task)).take(parallel) {
            if !cut_off.iter().any(|origin| origin.task == next.task) {
                cut_off.push(Origin { node: next.node.clone(), task: next.task.clone(), ns: Vec::new() });
            }
        }
        cut_off.iter().for_each(|origin| self.retry(origin, 2));
    }

    fn stored(&self) -> BoxFuture<'_, ()> {
        let mut log = self.log.lock();
        // Even an empty append proves the lease, which only a shared store can take away.
        log.dirty |= self.store.is_shared() && log.finish.is_none();
        log.urgent |= log.dirty;
        self.ask_writer(&mut log);
        let needed = log.appends_taken + u64::from(log.dirty);
        Box::pin(self.when(move |log| (log.appends_stored >= needed && log.slot.is_some()).then_some(())))
    }

    fn has_room(&self) -> bool {
        let log = self.log.lock();
        log.lines.len() + log.pending_bytes < ROOM_BYTES
    }
}

impl Source for Live {
    fn run(&self) -> &Run {
        &self.run
    }

    fn epoch(&self) -> u64 {
        self.epoch
    }

    fn take(&self) -> Append {
        let mut log = self.log.lock();
        (log.writer, log.dirty, log.urgent, log.pending_bytes) = (Writer::Committing, false, false, 0);
        log.appends_taken += 1;
        let (after, last_seq, lines) = (log.stored_seq, log.recorded_seq, mem::take(&mut log.lines));
        let pending = mem::take(&mut log.pending);
        drop(log);
        Append { after, events: (last_seq > after).then(|| chunk(after + 1, last_seq, lines)), ..pending }
    }

    fn settle(self: Arc<Self>, append: Append, stored: bool) {
        if !stored {
            return self.leave();
        }
        let mut log = self.log.lock();
        log.writer = Writer::Idle;
        log.appends_stored += 1;
        log.checkpoints_stored += append.checkpoints.count();
        if let Some(chunk) = append.events {
            log.stored_seq = chunk.last_seq;
            while log.tail_bytes > TAIL_BYTES {
                log.tail_bytes -= log.tail.pop_front().map_or(0, |oldest| oldest.lines.len());
            }
            log.tail_bytes += chunk.lines.len();
            log.tail.push_back(chunk);
        }
        if append.ending.is_some() {
            // Freed before readers wake, so that one who has seen `end` is not counted as still running.
            log.slot = None;
        }
        self.ask_writer(&mut log);
        drop(log);
        self.settled.notify_waiters();
    }
}
