//! Which instance may append to each unfinished run.

use std::time::Duration;

use uuid::Uuid;

use super::{
    Cancel, Lease, Progress, Run, Topic,
    db::{DbResult, Tx, params},
    runs::{read_run, select_runs},
};

fn only_active(runs: Vec<(Run, Progress)>) -> Vec<(Run, Lease)> {
    let active = |(run, progress)| if let Progress::Active(lease) = progress { Some((run, lease)) } else { None };
    runs.into_iter().filter_map(active).collect()
}

impl Tx<'_> {
    /// The unfinished runs of a thread, in order.
    pub fn active_runs_of(&mut self, thread: Uuid) -> DbResult<Vec<(Run, Lease)>> {
        let sql = select_runs!("WHERE r.id IN (SELECT run FROM active_runs WHERE thread = ?1) ORDER BY r.position");
        self.all(sql, &params![thread], read_run).map(only_active)
    }

    /// The unfinished runs that no instance but `instance` is known to be working on. This is read often,
    /// so it leaves `queued` unset.
    pub fn leases_to_supervise(&mut self, instance: Uuid) -> DbResult<Vec<(Uuid, Lease)>> {
        self.all(
            "SELECT run, instance, epoch, seq, takeovers, crashes, cancel, sightings, 0 FROM active_runs
             WHERE instance IS NULL OR instance = ?1 OR instance NOT IN (SELECT id FROM instances)",
            &params![instance],
            |row| Ok((row.take()?, Lease::read(row)?)),
        )
    }

    /// Gives the run to `lease.instance`. The caller has read the lease in this transaction.
    pub fn take_over(&mut self, run: &Run, lease: &Lease) -> DbResult<()> {
        self.changed.push(Topic::LEASES);
        self.db.execute(
            "UPDATE active_runs SET instance = ?3, epoch = ?4, takeovers = ?5, crashes = ?6
             WHERE thread = ?1 AND position = ?2",
            &params![run.thread, run.position, lease.instance, lease.epoch, lease.takeovers, lease.crashes],
        )
    }

    /// Lets any instance take the run at once, if it is still held under `epoch`.
    pub fn hand_back(&mut self, run: &Run, epoch: u64) -> DbResult<()> {
        self.changed.push(Topic::LEASES);
        self.db.execute(
            "UPDATE active_runs SET instance = NULL WHERE thread = ?1 AND position = ?2 AND epoch = ?3",
            &params![run.thread, run.position, epoch],
        )
    }

    /// The holder of `epoch` was replaced and is still alive, so it had been slow, and had not crashed.
    pub fn deny_crash(&mut self, run: &Run, epoch: u64) -> DbResult<()> {
        self.db.execute(
            "UPDATE active_runs SET crashes = crashes - 1
             WHERE thread = ?1 AND position = ?2 AND epoch > ?3 AND crashes > 0",
            &params![run.thread, run.position, epoch],
        )
    }

    pub fn request_cancel(&mut self, run: &Run, cancel: Cancel) -> DbResult<()> {
        self.changed.push(Topic::LEASES);
        self.db.execute(
            "UPDATE active_runs SET cancel = ?3 WHERE thread = ?1 AND position = ?2 AND cancel < ?3",
            &params![run.thread, run.position, cancel as i64],
        )
    }

    /// Tells the run's holder that it has a reader here.
    pub fn report_reader(&mut self, run: &Run) -> DbResult<()> {
        self.db.execute(
            "UPDATE active_runs SET sightings = sightings + 1 WHERE thread = ?1 AND position = ?2",
            &params![run.thread, run.position],
        )
    }
}

/// Only a shared store has rows in `instances`, so these use PostgreSQL's clock: the one that all
/// instances agree on.
macro_rules! with_clock {
    ($before:literal, $after:literal) => {
        concat!($before, " CAST(EXTRACT(EPOCH FROM clock_timestamp()) * 1000 AS BIGINT) ", $after)
    };
}
pub(super) use with_clock;

impl Tx<'_> {
    /// Renews every lease of `instance`.
    pub fn report_alive(&mut self, instance: Uuid) -> DbResult<()> {
        let sql = with_clock!(
            "INSERT INTO instances (id, seen_at) VALUES (?1,",
            ") ON CONFLICT (id) DO UPDATE SET seen_at = excluded.seen_at"
        );
        self.db.execute(sql, &params![instance])
    }

    /// Whether `instance` has reported within `term`.
    pub fn is_alive(&mut self, instance: Uuid, term: Duration) -> DbResult<bool> {
        let sql = with_clock!("SELECT id FROM instances WHERE id = ?1 AND seen_at >", "- ?2");
        Ok(!self.db.query(sql, &params![instance, term.as_millis() as u64])?.is_empty())
    }

    /// Frees the runs of instances that had been silent for `term` when `judge` last reported, so that a
    /// stall of the database since then counts against nobody. A row that is locked is being renewed.
    pub fn forget_silent_instances(&mut self, judge: Uuid, term: Duration) -> DbResult<()> {
        let forgotten = self.db.query(
            "DELETE FROM instances WHERE id IN (
                 SELECT id FROM instances WHERE seen_at <= (SELECT seen_at FROM instances WHERE id = ?1) - ?2
                 FOR UPDATE SKIP LOCKED
             ) RETURNING id",
            &params![judge, term.as_millis() as u64],
        )?;
        self.changed.extend(forgotten.first().map(|_| Topic::LEASES));
        Ok(())
    }

    pub fn forget_instance(&mut self, instance: Uuid) -> DbResult<()> {
        self.changed.push(Topic::LEASES);
        self.db.execute("DELETE FROM instances WHERE id = ?1", &params![instance])
    }
}
