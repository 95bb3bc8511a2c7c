//! A run's log: fenced appends, and reading from a cursor.

use std::sync::Arc;

use uuid::Uuid;

use super::{
    Checkpoints, Chunk, Ending, Run,
    db::{DbResult, Param, Tx, params},
};
use crate::{
    event::{Status, json},
    graph::TaskRecord,
};

/// An ending on its way to the store.
#[derive(Debug)]
pub struct Closing {
    pub ending: Ending,
    /// When retention starts to count; `None` to keep the log until the thread moves on.
    pub kept_from: Option<i64>,
}

/// What one run adds in one commit. Storing it twice is the same as storing it once.
#[derive(Debug, Default)]
pub struct Append {
    /// The last `seq` stored before it.
    pub after: u64,
    pub events: Option<Chunk>,
    pub checkpoints: Checkpoints,
    pub tasks: Vec<TaskRecord>,
    /// Whether the thread's open questions are closed by it.
    pub unpauses: bool,
    pub ending: Option<Closing>,
}

/// A run that has something to append. The writer takes it as late as it can, so that it holds more.
pub trait Source: Send + Sync {
    fn run(&self) -> &Run;

    /// The epoch of the lease that it holds.
    fn epoch(&self) -> u64;

    fn take(&self) -> Append;

    /// The append is durable, or else it was refused and the run is no longer this source's to write.
    fn settle(self: Arc<Self>, append: Append, stored: bool);
}

/// Changes one row if the lease and the log are as the source expects. After a commit of unknown
/// outcome the log may already be where this append leaves it; if it has already ended, the refusal
/// sends readers to the store, where they find the end.
fn fence<'a>(source: &dyn Source, append: &Append) -> (&'static str, Vec<Param<'a>>) {
    let run = source.run();
    let held = params![run.thread, run.position, source.epoch(), append.after];
    if append.ending.is_some() {
        return (
            "DELETE FROM active_runs WHERE thread = ?1 AND position = ?2 AND epoch = ?3 AND seq = ?4",
            held.into(),
        );
    }
    let last_seq = append.events.as_ref().map_or(append.after, |events| events.last_seq);
    let stalled = append.checkpoints.count() == 0 && append.tasks.is_empty();
    (
        "UPDATE active_runs SET seq = ?5, takeovers = takeovers * ?6, crashes = crashes * ?6
         WHERE thread = ?1 AND position = ?2 AND epoch = ?3 AND seq IN (?4, ?5)",
        [&held[..], &params![last_seq, stalled]].concat(),
    )
}

impl Tx<'_> {
    /// Says which of the appends were accepted.
    pub(super) fn append_all(&mut self, appends: &[(Arc<dyn Source>, Append)]) -> DbResult<Vec<bool>> {
        let fences: Vec<_> = appends.iter().map(|(source, append)| fence(&**source, append)).collect();
        let accepted: Vec<_> = self.db.count_each(&fences)?.into_iter().map(|rows| rows == 1).collect();
        for ((source, append), _) in appends.iter().zip(&accepted).filter(|(_, accepted)| **accepted) {
            self.append(source.run(), append)?;
        }
        Ok(accepted)
    }

    fn append(&mut self, run: &Run, append: &Append) -> DbResult<()> {
        let (owner, name) = (&run.owner, &run.thread_id);
        append.events.iter().try_for_each(|chunk| self.insert_chunk(run.id, chunk))?;
        self.insert_checkpoints(run.thread, &append.checkpoints)?;
        self.save_task_records(run.thread, &append.tasks)?;
        if append.unpauses {
            self.unpause(owner, name)?;
        }
        let head = append.checkpoints.last_id();
        let Some(Closing { ending, kept_from }) = &append.ending else {
            let sql = "UPDATE threads SET head = ?3 WHERE owner = ?1 AND name = ?2";
            return head.map_or(Ok(()), |head| self.db.execute(sql, &params![owner, name, head]));
        };
        self.db.execute(
            "INSERT INTO endings (run, kept_from, record) VALUES (?1, ?2, ?3)",
            &params![run.id, *kept_from, &json::to_string(ending)],
        )?;
        let pause = (ending.status == Status::Interrupted).then(|| json::to_string(&ending.interrupts));
        let (status, paused_by) = (json::to_string(&ending.status), pause.is_some().then_some(run.id));
        self.db.execute(
            "UPDATE threads SET head = COALESCE(?3, head), updated_at = ?4, status = ?5,
                                listed_at = CASE WHEN temporary = 0 THEN ?4 END,
                                paused_by = COALESCE(?6, paused_by), interrupts = COALESCE(?7, interrupts)
             WHERE owner = ?1 AND name = ?2",
            &params![owner, name, head, ending.at, &status, paused_by, pause.as_ref()],
        )
    }

    pub(super) fn insert_chunk(&mut self, run: Uuid, chunk: &Chunk) -> DbResult<()> {
        self.db.execute(
            "INSERT INTO events (run, last_seq, first_seq, lines) VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO NOTHING",
            &params![run, chunk.last_seq, chunk.first_seq, &*chunk.lines],
        )
    }

    /// The next chunks that hold events after `after`: about 256 KiB of them, and at least one if there is one.
    pub fn chunks_after(&mut self, run: Uuid, after: u64) -> DbResult<Vec<Chunk>> {
        self.all(
            "SELECT first_seq, last_seq, lines FROM events WHERE run = ?1 AND last_seq > ?2 AND last_seq <= (
                 SELECT MAX(last_seq) FROM (
                     SELECT last_seq, SUM(size) OVER (ORDER BY last_seq) - size AS earlier FROM (
                         SELECT last_seq, octet_length(lines) AS size FROM events
                         WHERE run = ?1 AND last_seq > ?2 ORDER BY last_seq LIMIT 512
                     ) AS sizes
                 ) AS sums WHERE earlier < 262144
             ) ORDER BY last_seq",
            &params![run, after],
            |row| Ok(Chunk { first_seq: row.take()?, last_seq: row.take()?, lines: row.take::<String>()?.into() }),
        )
    }
}
