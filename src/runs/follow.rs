//! Following a run's state along with its events, and a thread from one run to the next.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
};

use uuid::Uuid;

use super::{
    Filter, Labels, Reader, Runner,
    live::Live,
    run_not_found,
    threads::{thread_not_found, unless_missing},
};
use crate::{
    auth::Caller,
    event::{Envelope, Event, Kind, Result, now_ms},
    graph::{Change, State},
    store::{Progress, Run, Topic, Waypoint},
};

/// A client that names no cursor is also sent the runs that ended this recently, since it may have been cut off.
const REPLAY_MS: i64 = 60_000;
const REPLAY_RUNS: u64 = 10;
/// How many checkpoints' changes are read in one go.
const READ_AHEAD: usize = 32;

/// What comes next in a run. Every follower of a run meets the same ones in the same order.
pub enum Moment {
    Event(Envelope),
    /// It comes after the last event that was recorded before it.
    Checkpoint(Waypoint),
}

/// Where a thread's latest runs are, by position.
#[derive(Default)]
pub struct Recent {
    /// The earliest that is unfinished or has only just ended, or else the last.
    pub first: u64,
    pub last: u64,
    /// Whether there are runs, and all have ended.
    pub has_ended: bool,
}

/// A reader that also meets a run's checkpoints, and works out the state at one only when asked.
pub struct Follower {
    pub run: Arc<Run>,
    runner: Arc<Runner>,
    reader: Reader,
    events: VecDeque<Event>,
    checkpoints: VecDeque<Waypoint>,
    /// The `seq` of the last event given out.
    seq: u64,
    /// The depth of the first checkpoint that has not been read.
    depth: u64,
    /// The live run, and how many checkpoints it had stored, at the last look for them.
    looked: Option<(Arc<Live>, u64)>,
    /// The last checkpoint given out, or the one that a run which made none ended at.
    at: Option<Uuid>,
    /// The state at an earlier checkpoint, and those given out since.
    known: Option<(Arc<State>, Vec<Uuid>)>,
    changes: HashMap<Uuid, Vec<Change>>,
}

impl Runner {
    /// Follows a run from its start.
    pub async fn follow(self: &Arc<Self>, caller: &Caller, id: Uuid) -> Result<Follower> {
        Ok(self.follower(self.subscribe(caller, id, 0, Filter::new(None, Some(false))).await?))
    }

    /// `reader` must be at the start of its run, and let every type of event through.
    pub fn follower(self: &Arc<Self>, reader: Reader) -> Follower {
        let (run, runner, events, checkpoints) = (reader.run.clone(), self.clone(), VecDeque::new(), VecDeque::new());
        Follower {
            run,
            runner,
            reader,
            events,
            checkpoints,
            seq: 0,
            depth: 0,
            looked: None,
            at: None,
            known: None,
            changes: HashMap::new(),
        }
    }

    pub async fn recent_runs(&self, caller: &Caller, name: &str) -> Result<Recent> {
        let reading = self.with_thread(caller, name, |tx, thread| {
            let is_recent = |progress: &Progress| match progress {
                Progress::Active(_) => true,
                Progress::Ended(ending) => ending.at > now_ms() - REPLAY_MS,
            };
            let recent = tx.runs_of(thread.key, REPLAY_RUNS)?.into_iter().filter(|(_, progress)| is_recent(progress));
            let (running, last) = (tx.active_runs_of(thread.key)?, thread.last_position);
            let first = recent.map(|(run, _)| run.position).chain(running.iter().map(|(run, _)| run.position)).min();
            Ok(Recent { first: first.unwrap_or(last), last, has_ended: last > 0 && running.is_empty() })
        });
        Ok(unless_missing(reading.await)?.unwrap_or_default())
    }

    /// Waits for the thread to have a run at or after `position`. With a `key`, it must still be that thread.
    pub async fn next_run(
        &self,
        caller: &Caller,
        name: &str,
        key: Option<Uuid>,
        position: u64,
    ) -> Result<(Run, Labels)> {
        let mut changes = self.store.watch(Topic::thread(&caller.owner, name));
        loop {
            let finding = self.with_thread(caller, name, move |tx, thread| {
                let Some((run, _)) = tx.run_from(thread.key, position)? else { return Ok((thread.key, None)) };
                let labels = tx.labels(run.id)?.unwrap_or_default();
                Ok((thread.key, Some((run, labels))))
            });
            match unless_missing(finding.await)?.unzip() {
                (found, _) if key.is_some() && key != found => return Err(thread_not_found()),
                (_, Some(Some(next))) => return Ok(next),
                _ => self.until_closing(changes.changed()).await?,
            }
        }
    }
}

impl Follower {
    /// `None` after `end`.
    pub async fn next(&mut self) -> Result<Option<Moment>> {
        loop {
            if let Some(point) = self.checkpoints.pop_front_if(|point| point.seq <= self.seq) {
                self.at = Some(point.id);
                self.known.iter_mut().for_each(|(_, since)| since.push(point.id));
                return Ok(Some(Moment::Checkpoint(point)));
            }
            if let Some(event) = self.events.pop_front() {
                self.seq = event.seq;
                return event.parse().map(|event| Some(Moment::Event(event)));
            }
            if self.reader.is_done() {
                return Ok(None);
            }
            self.read().await?;
        }
    }

    /// Whether [`Self::next`] would not wait for the run.
    pub fn has_more(&self) -> bool {
        !self.events.is_empty() || self.checkpoints.front().is_some_and(|point| point.seq <= self.seq)
    }

    async fn read(&mut self) -> Result<()> {
        // An input is stored with no event, and is not left to wait for the first.
        let more_checkpoints = async {
            match &self.looked {
                Some((live, stored)) if self.depth == 0 => live.stored_checkpoints_beyond(*stored).await,
                _ => std::future::pending().await,
            }
        };
        tokio::select! {
            biased;
            batch = self.reader.next_batch() => self.events.extend(batch?.events),
            () = more_checkpoints => {}
        }
        // Counted before the look, and after the events, so no checkpoint among those is missed.
        let now = self.reader.live().map(|live| (live.clone(), live.stored_checkpoints()));
        let unchanged = match (&now, &self.looked) {
            (Some((live, stored)), Some((earlier, seen))) => Arc::ptr_eq(live, earlier) && stored == seen,
            _ => false,
        };
        self.looked = now;
        if unchanged { Ok(()) } else { self.look_for_checkpoints().await }
    }

    async fn look_for_checkpoints(&mut self) -> Result<()> {
        let (run, depth) = (self.run.clone(), self.depth);
        let looking = self.runner.read_patiently(move |tx| {
            let tip = match tx.run(run.id)? {
                Some((_, Progress::Ended(ending))) => ending.checkpoint,
                Some(_) => tx.thread(&run.owner, &run.thread_id)?.and_then(|thread| thread.head),
                None => None,
            };
            Ok((tip, tip.map(|tip| tx.trail(&run, tip, depth)).transpose()?.unwrap_or_default()))
        });
        let (tip, trail) = looking.await?;
        self.depth = trail.last().map_or(depth, |last| last.depth + 1);
        self.checkpoints.extend(trail);
        if self.depth == 0 && self.events.back().is_some_and(|event| event.kind == Kind::End) {
            self.at = tip;
        }
        Ok(())
    }

    /// The state at the last checkpoint met, or at `end` the one that the run left.
    pub async fn state(&mut self) -> Result<Arc<State>> {
        let state = match self.known.take() {
            Some((mut state, since)) => {
                for (at, id) in since.iter().enumerate() {
                    if !self.changes.contains_key(id) {
                        self.read_changes(&since[at..]).await?;
                    }
                    let changes = self.changes.remove(id).ok_or_else(run_not_found)?;
                    changes.into_iter().for_each(|change| Arc::make_mut(&mut state).apply(change));
                }
                state
            }
            None => self.runner.state_at(self.run.thread, self.at).await?,
        };
        self.known = Some((state.clone(), Vec::new()));
        Ok(state)
    }

    async fn read_changes(&mut self, due: &[Uuid]) -> Result<()> {
        let coming = self.checkpoints.iter().map(|point| point.id);
        let (thread, ids): (_, Vec<_>) =
            (self.run.thread, due.iter().copied().chain(coming).take(READ_AHEAD).collect());
        let reading = self.runner.read_patiently(move |tx| {
            let found = ids.iter().map(|id| Ok(tx.changes(thread, *id)?.map(|changes| (*id, changes))));
            found.filter_map(Result::transpose).collect()
        });
        self.changes = reading.await?;
        Ok(())
    }
}
