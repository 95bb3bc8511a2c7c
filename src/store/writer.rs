//! The one writer: it commits the work of all runs in groups, and outlasts a store that is down.

use std::{
    collections::VecDeque,
    mem,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use parking_lot::{Condvar, Mutex};
use tokio::sync::oneshot;

use super::{
    Append, Source, Topic,
    db::{Backend, Db, DbError, DbResult, Tx},
    watch::Watchers,
};
use crate::memory;

/// Bounds the locks that a transaction holds, and how long it holds them.
const MAX_GROUP: usize = 512;
/// Commits that hold only tokens are at least this far apart. Far below what a reader can notice,
/// it lets busy streams share a sync. Anything else is committed at once.
const TOKEN_SPACING: Duration = Duration::from_millis(5);
/// After a commit that served this many, the next waits for `BUSY_SPACING`, so that more share its sync.
const BUSY_GROUP: usize = 3;
const BUSY_SPACING: Duration = Duration::from_millis(2);
/// Work that follows a busy group and a pause tends to come all at once, so its first piece waits this long.
const BURST_LENGTH: Duration = Duration::from_micros(500);
/// The wait before appends are offered again to a store that was unavailable.
const RETRY_PAUSE: Duration = Duration::from_millis(200);

/// Work that has a caller waiting. It may be run more than once.
pub(super) trait Task: Send {
    fn locks(&self) -> &[Topic];
    fn run(&mut self, tx: &mut Tx) -> DbResult<()>;
    fn settle(self: Box<Self>, committed: DbResult<()>);
}

pub(super) struct Call<F, T> {
    pub locks: Vec<Topic>,
    pub work: F,
    pub value: Option<T>,
    pub reply: oneshot::Sender<DbResult<T>>,
}

impl<F: FnMut(&mut Tx) -> DbResult<T> + Send, T: Send> Task for Call<F, T> {
    fn locks(&self) -> &[Topic] {
        &self.locks
    }

    fn run(&mut self, tx: &mut Tx) -> DbResult<()> {
        self.value = Some((self.work)(tx)?);
        Ok(())
    }

    fn settle(self: Box<Self>, committed: DbResult<()>) {
        let Self { value, reply, .. } = *self;
        if let Some(outcome) = committed.map(|()| value).transpose() {
            let _ = reply.send(outcome);
        }
    }
}

pub(super) enum Work {
    Task(Box<dyn Task>),
    Append(Arc<dyn Source>),
}

#[derive(Default)]
struct Waiting {
    work: VecDeque<Work>,
    urgent: bool,
    /// Whether the last group was a busy one.
    busy: bool,
    closed: bool,
}

#[derive(Default)]
pub(super) struct Queue {
    waiting: Mutex<Waiting>,
    arrived: Condvar,
    /// Set while appends cannot be committed.
    pub stuck: AtomicBool,
}

impl Queue {
    /// With no `work`, this only makes what is waiting urgent.
    pub fn push(&self, work: Option<Work>, urgent: bool) {
        let mut waiting = self.waiting.lock();
        if waiting.closed {
            return;
        }
        let wakes = waiting.work.is_empty() || (urgent && !waiting.urgent);
        waiting.work.extend(work);
        waiting.urgent |= urgent;
        drop(waiting);
        if wakes {
            self.arrived.notify_one();
        }
    }

    pub fn close(&self) {
        self.waiting.lock().closed = true;
        self.arrived.notify_one();
    }

    /// The next group, which is empty if `give_up_at` came first. `None` once closed.
    fn take(&self, last_commit: Instant, give_up_at: Option<Instant>) -> Option<Vec<Work>> {
        let mut waiting = self.waiting.lock();
        if waiting.busy && waiting.work.len() < MAX_GROUP {
            // Asleep rather than waiting, so that those who add work need not wake it.
            parking_lot::MutexGuard::unlocked(&mut waiting, || {
                std::thread::sleep(BUSY_SPACING.saturating_sub(last_commit.elapsed()))
            });
        }
        let idle = |waiting: &mut Waiting| waiting.work.is_empty() && !waiting.closed;
        let expects_burst = waiting.busy && idle(&mut waiting);
        match give_up_at {
            Some(deadline) => drop(self.arrived.wait_while_until(&mut waiting, idle, deadline)),
            None if self.arrived.wait_while_for(&mut waiting, idle, memory::PAUSE).timed_out() => {
                parking_lot::MutexGuard::unlocked(&mut waiting, memory::release);
                self.arrived.wait_while(&mut waiting, idle);
            }
            None => {}
        }
        if expects_burst {
            parking_lot::MutexGuard::unlocked(&mut waiting, || std::thread::sleep(BURST_LENGTH));
        }
        self.arrived.wait_while_until(&mut waiting, |waiting| !waiting.urgent, last_commit + TOKEN_SPACING);
        if waiting.closed && waiting.work.is_empty() {
            return None;
        }
        let count = waiting.work.len().min(MAX_GROUP);
        (waiting.urgent, waiting.busy) = (count < waiting.work.len(), count >= BUSY_GROUP);
        Some(waiting.work.drain(..count).collect())
    }
}

type Taken = (Arc<dyn Source>, Append);

pub(super) struct Writer {
    pub db: Option<Box<dyn Db>>,
    pub backend: Arc<dyn Backend>,
    pub queue: Arc<Queue>,
    pub watchers: Arc<Watchers>,
}

impl Writer {
    pub fn run(mut self) {
        let (mut last_commit, mut held, mut retry_at) = (Instant::now(), Vec::new(), Instant::now());
        while let Some(group) = self.queue.take(last_commit, (!held.is_empty()).then_some(retry_at)) {
            last_commit = Instant::now();
            let (mut tasks, mut appends) = (Vec::new(), Vec::new());
            for work in group {
                match work {
                    Work::Task(task) => tasks.push(task),
                    Work::Append(source) => {
                        let append = source.take();
                        appends.push((source, append));
                    }
                }
            }
            if held.is_empty() && self.commit(&mut tasks, &mut appends).is_ok() {
                continue;
            }
            // Tasks go on their own, so that erasing can free a store that is too full for the appends.
            self.retry_tasks(tasks);
            held.append(&mut appends);
            if Instant::now() >= retry_at {
                held = self.retry_appends(held);
                retry_at = Instant::now() + if held.is_empty() { Duration::ZERO } else { RETRY_PAUSE };
            }
            match (self.queue.stuck.swap(!held.is_empty(), Relaxed), held.is_empty()) {
                (false, false) => tracing::error!("The store cannot be written. Runs wait, and new ones are refused."),
                (true, true) => tracing::info!("The store can be written again."),
                _ => {}
            }
        }
    }

    fn retry_tasks(&mut self, mut tasks: Vec<Box<dyn Task>>) {
        match self.commit(&mut tasks, &mut Vec::new()) {
            Ok(()) => {}
            Err(DbError::Fault(_)) if tasks.len() > 1 => {
                tasks.into_iter().for_each(|task| self.retry_tasks(vec![task]))
            }
            Err(error) => tasks.into_iter().for_each(|task| task.settle(Err(error.clone()))),
        }
    }

    /// Returns those that must wait for the store. One that the store will never take stops its run alone.
    fn retry_appends(&mut self, mut appends: Vec<Taken>) -> Vec<Taken> {
        while !appends.is_empty() {
            let rest = appends.split_off(appends.len().min(MAX_GROUP));
            let mut group = mem::replace(&mut appends, rest);
            match self.commit(&mut Vec::new(), &mut group) {
                Ok(()) => {}
                Err(DbError::Unavailable(_)) => return group.into_iter().chain(appends).collect(),
                Err(DbError::Fault(_)) if group.len() > 1 => {
                    let unlucky: Vec<_> = group.into_iter().flat_map(|taken| self.retry_appends(vec![taken])).collect();
                    if !unlucky.is_empty() {
                        return unlucky.into_iter().chain(appends).collect();
                    }
                }
                Err(DbError::Fault(_)) => group.into_iter().for_each(|(source, append)| source.settle(append, false)),
            }
        }
        appends
    }

    /// On success, settles and removes all of the work.
    fn commit(&mut self, tasks: &mut Vec<Box<dyn Task>>, appends: &mut Vec<Taken>) -> DbResult<()> {
        if tasks.is_empty() && appends.is_empty() {
            return Ok(());
        }
        let outcome = self.transact(tasks, appends);
        let (accepted, mut changed) = outcome.inspect_err(|error| {
            if !self.queue.stuck.load(Relaxed) {
                tracing::warn!("A write to the store failed: {error}");
            }
        })?;
        for ((source, append), accepted) in appends.drain(..).zip(accepted) {
            changed.extend(append.ending.is_some().then(|| source.run().topic));
            source.settle(append, accepted);
        }
        for task in tasks.drain(..) {
            changed.extend(task.locks());
            task.settle(Ok(()));
        }
        self.watchers.wake(changed);
        Ok(())
    }

    fn transact(&mut self, tasks: &mut [Box<dyn Task>], appends: &[Taken]) -> DbResult<(Vec<bool>, Vec<Topic>)> {
        let mut db = self.db.take().map_or_else(|| self.backend.connect(), Ok)?;
        // Every lock is taken first and in one order, so the groups of two instances cannot deadlock.
        let mut topics: Vec<_> = appends.iter().map(|(source, _)| source.run().topic).collect();
        topics.extend(tasks.iter().flat_map(|task| task.locks()));
        topics.sort_unstable();
        topics.dedup();
        db.begin_write(&topics)?;
        let mut tx = Tx::new(&mut *db);
        let accepted = tx.append_all(appends)?;
        tasks.iter_mut().try_for_each(|task| task.run(&mut tx))?;
        let changed = tx.changed;
        topics.extend(&changed);
        db.commit(&topics)?;
        self.db = Some(db);
        Ok((accepted, changed))
    }
}
