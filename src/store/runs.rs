//! Runs: what was asked, and how far it has come.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use uuid::Uuid;

use super::{
    Chunk, Lease, Progress, Thread, Topic,
    db::{DbError, DbResult, Row, Tx, params},
};

/// What never changes about a run.
#[derive(Clone, Debug)]
pub struct Run {
    pub id: Uuid,
    pub owner: Arc<str>,
    /// Its thread's key.
    pub thread: Uuid,
    /// Its thread's name.
    pub thread_id: String,
    /// 1, 2, 3, ... in its thread.
    pub position: u64,
    pub graph: String,
    /// Its thread's topic.
    pub topic: Topic,
}

/// A caller's key for a start, with a hash of what it asked for.
#[derive(Clone, Debug)]
pub struct Idempotency {
    pub key: String,
    pub fingerprint: Vec<u8>,
}

/// Selects what [`read_run`] reads, from `runs r`, `endings e` and `active_runs a`.
macro_rules! select_runs {
    ($rest:literal) => {
        concat!(
            "SELECT r.id, r.owner, r.thread, r.thread_name, r.position, r.graph, e.record,
                    a.instance, a.epoch, a.seq, a.takeovers, a.crashes, a.cancel, a.sightings,
                    a.position - (SELECT MIN(position) FROM active_runs WHERE thread = r.thread)
             FROM runs r LEFT JOIN endings e ON e.run = r.id
             LEFT JOIN active_runs a ON a.thread = r.thread AND a.position = r.position ",
            $rest
        )
    };
}
pub(super) use select_runs;

pub(super) fn read_run(row: &mut Row) -> DbResult<(Run, Progress)> {
    let (id, owner, thread, thread_id): (_, Arc<str>, _, String) = (row.take()?, row.take()?, row.take()?, row.take()?);
    let topic = Topic::thread(&owner, &thread_id);
    let run = Run { id, owner, thread, thread_id, position: row.take()?, graph: row.take()?, topic };
    let progress = match row.take_json()? {
        Some(ending) => Progress::Ended(ending),
        None => Progress::Active(Lease::read(row)?),
    };
    Ok((run, progress))
}

impl Run {
    /// A run at the last position of `thread`.
    pub fn new(id: Uuid, thread: &Thread, graph: &str) -> Self {
        Self {
            id,
            owner: thread.owner.clone(),
            thread: thread.key,
            thread_id: thread.name.clone(),
            position: thread.last_position,
            graph: graph.to_owned(),
            topic: Topic::thread(&thread.owner, &thread.name),
        }
    }
}

impl Tx<'_> {
    pub fn run(&mut self, id: Uuid) -> DbResult<Option<(Run, Progress)>> {
        self.first(select_runs!("WHERE r.id = ?1"), &params![id], read_run)
    }

    /// The latest runs of a thread, newest first.
    pub fn runs_of(&mut self, thread: Uuid, limit: u64) -> DbResult<Vec<(Run, Progress)>> {
        self.runs_before(thread, u64::MAX, limit)
    }

    /// The runs of a thread before `position`, newest first.
    pub fn runs_before(&mut self, thread: Uuid, position: u64, limit: u64) -> DbResult<Vec<(Run, Progress)>> {
        let sql = select_runs!("WHERE r.thread = ?1 AND r.position < ?2 ORDER BY r.position DESC LIMIT ?3");
        self.all(sql, &params![thread, position, limit], read_run)
    }

    /// The first run of a thread at or after `position`.
    pub fn run_from(&mut self, thread: Uuid, position: u64) -> DbResult<Option<(Run, Progress)>> {
        let sql = select_runs!("WHERE r.thread = ?1 AND r.position >= ?2 ORDER BY r.position LIMIT 1");
        self.first(sql, &params![thread, position], read_run)
    }

    /// The run that `owner` started with `key`, and the fingerprint of its request.
    pub fn run_with_key(&mut self, owner: &str, key: &str) -> DbResult<Option<(Uuid, Vec<u8>)>> {
        self.first(
            "SELECT id, fingerprint FROM runs WHERE owner = ?1 AND idempotency_key = ?2",
            &params![owner, key],
            |row| Ok((row.take()?, row.take()?)),
        )
    }

    pub fn request<T: DeserializeOwned>(&mut self, run: Uuid) -> DbResult<T> {
        let request = self.first("SELECT request FROM runs WHERE id = ?1", &params![run], Row::take_json)?;
        request.flatten().ok_or_else(|| DbError::Fault("a run has no request".into()))
    }

    /// Stores a run with its first event, leased as `lease` says.
    pub fn insert_run(
        &mut self,
        run: &Run,
        request: &str,
        idempotency: Option<&Idempotency>,
        lease: &Lease,
        start: &Chunk,
    ) -> DbResult<()> {
        let Run { id, owner, thread, thread_id, position, graph, .. } = run;
        let (key, fingerprint) = idempotency.map(|given| (&given.key, &given.fingerprint[..])).unzip();
        self.db.execute(
            "INSERT INTO runs (id, owner, thread, thread_name, position, graph, idempotency_key, fingerprint, request)
             VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9)",
            &params![*id, owner, *thread, thread_id, *position, graph, key, fingerprint, request],
        )?;
        self.db.execute(
            "INSERT INTO active_runs (thread, position, run, instance, epoch, seq, sightings)
             VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)",
            &params![*thread, *position, *id, lease.instance, lease.epoch, lease.seq, lease.sightings],
        )?;
        self.insert_chunk(*id, start)
    }
}
