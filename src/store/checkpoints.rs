//! Checkpoints, and the records of tasks that have come to rest after one.

use std::{ops::Range, sync::Arc};

use indexmap::IndexMap;
use uuid::Uuid;

use super::db::{DbError, DbResult, Tx, params};
use crate::{
    event::json,
    graph::{Checkpoint, Head, Mark, TaskRecord},
};

/// The checkpoints of one append. Their small parts are packed by the thread that made them, because each
/// allocation that the writer frees costs that thread a cache miss when it is used again.
#[derive(Debug, Default)]
pub struct Checkpoints {
    rows: Vec<Packed>,
    text: String,
    bytes: Vec<u8>,
}

/// A checkpoint whose `next` and `changes` are in `text`, and whose `opaque` is in `bytes`.
#[derive(Debug)]
struct Packed {
    id: Uuid,
    parent: Option<Uuid>,
    run: Uuid,
    seq: u64,
    depth: u64,
    at: i64,
    next: Range<usize>,
    opaque: Range<usize>,
    changes: Range<usize>,
    snapshot: Option<String>,
}

impl Checkpoints {
    /// `seq` is that of the last event recorded when it became the head.
    pub fn push(&mut self, checkpoint: Checkpoint, seq: u64, at: i64) {
        let Checkpoint { mark, parent, changes, snapshot } = checkpoint;
        let [next, changes] = [json::to_string(&mark.next), changes].map(|part| {
            self.text.push_str(&part);
            self.text.len() - part.len()..self.text.len()
        });
        self.bytes.extend_from_slice(&mark.opaque);
        let opaque = self.bytes.len() - mark.opaque.len()..self.bytes.len();
        let Mark { id, run, depth, .. } = *mark;
        self.rows.push(Packed { id, parent, run, seq, depth, at, next, opaque, changes, snapshot });
    }

    pub fn count(&self) -> u64 {
        self.rows.len() as u64
    }

    pub(super) fn last_id(&self) -> Option<Uuid> {
        self.rows.last().map(|row| row.id)
    }
}

/// The changes and snapshot of each checkpoint of a branch, oldest first, and the mark of the last.
type Branch = (Vec<(String, Option<String>)>, Arc<Mark>);

impl Tx<'_> {
    pub(super) fn insert_checkpoints(&mut self, thread: Uuid, checkpoints: &Checkpoints) -> DbResult<()> {
        let Checkpoints { rows, text, bytes } = checkpoints;
        rows.iter().try_for_each(|row| {
            self.db.execute(
                "INSERT INTO checkpoints (thread, id, parent, run, seq, depth, at, has_snapshot, next, opaque, changes, snapshot)
                 VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12) ON CONFLICT DO NOTHING",
                &params![
                    thread,
                    row.id,
                    row.parent,
                    row.run,
                    row.seq,
                    row.depth,
                    row.at,
                    row.snapshot.is_some(),
                    &text[row.next.clone()],
                    &bytes[row.opaque.clone()],
                    &text[row.changes.clone()],
                    row.snapshot.as_ref(),
                ],
            )
        })
    }

    /// The state at a checkpoint, rebuilt from the nearest snapshot before it.
    pub fn head(&mut self, thread: Uuid, checkpoint: Option<Uuid>) -> DbResult<Head> {
        let Some(id) = checkpoint else { return Ok(Head::default()) };
        let (_, (branch, mark)) = self.branch(thread, id, 0)?;
        Ok(Head::replay(branch, mark)?)
    }

    /// What leads from `known` to the checkpoint `id`, if that follows it with no snapshot between them.
    pub fn branch_after(&mut self, thread: Uuid, known: &Mark, id: Uuid) -> DbResult<Option<Branch>> {
        let (parent, branch) = self.branch(thread, id, known.depth + 1)?;
        Ok((parent == Some(known.id)).then_some(branch))
    }

    /// Goes back from `id` to a snapshot or to `depth`, and also gives the parent of where it stopped.
    fn branch(&mut self, thread: Uuid, id: Uuid, depth: u64) -> DbResult<(Option<Uuid>, Branch)> {
        let mark = self.first(
            "SELECT run, depth, next, opaque FROM checkpoints WHERE thread = ?1 AND id = ?2",
            &params![thread, id],
            |row| {
                let (run, depth, next) = (row.take()?, row.take()?, row.take_json()?.unwrap_or_default());
                Ok(Mark { id, run, depth, next, opaque: row.take()? })
            },
        )?;
        let mark = mark.ok_or_else(|| DbError::Fault("a checkpoint is missing".into()))?;
        let branch = self.all(
            "WITH RECURSIVE branch (parent, depth, has_snapshot, changes, snapshot) AS (
                 SELECT parent, depth, has_snapshot, changes, snapshot FROM checkpoints WHERE thread = ?1 AND id = ?2
                 UNION ALL
                 SELECT c.parent, c.depth, c.has_snapshot, c.changes, c.snapshot
                 FROM branch b JOIN checkpoints c ON c.thread = ?1 AND c.id = b.parent
                 WHERE b.has_snapshot = 0 AND b.depth > ?3
             ) SELECT parent, changes, snapshot FROM branch ORDER BY depth",
            &params![thread, id, depth],
            |row| Ok((row.take::<Option<Uuid>>()?, (row.take()?, row.take()?))),
        )?;
        let parent = branch.first().and_then(|(parent, _)| *parent);
        Ok((parent, (branch.into_iter().map(|(_, stored)| stored).collect(), Arc::new(mark))))
    }

    pub(super) fn save_task_records(&mut self, thread: Uuid, records: &[TaskRecord]) -> DbResult<()> {
        // Only each task's last: on PostgreSQL these become one statement, which may change a row only once.
        let latest: IndexMap<_, _> = records.iter().map(|it| ((it.checkpoint, &it.task), &it.opaque[..])).collect();
        latest.into_iter().try_for_each(|((checkpoint, task), opaque)| {
            self.db.execute(
                "INSERT INTO task_records (thread, checkpoint, task, opaque) VALUES (?1, ?2, ?3, ?4)
                 ON CONFLICT (thread, checkpoint, task) DO UPDATE SET opaque = excluded.opaque",
                &params![thread, checkpoint, task, opaque],
            )
        })
    }

    pub fn task_records(&mut self, thread: Uuid, checkpoint: Uuid) -> DbResult<Vec<TaskRecord>> {
        self.all(
            "SELECT task, opaque FROM task_records WHERE thread = ?1 AND checkpoint = ?2",
            &params![thread, checkpoint],
            |row| Ok(TaskRecord { checkpoint, task: row.take()?, opaque: row.take()? }),
        )
    }
}
