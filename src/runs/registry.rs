//! The runs that this instance holds, and how many each owner may have.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use tokio_util::task::{TaskTracker, task_tracker::TaskTrackerToken};
use uuid::Uuid;

use crate::{
    auth::{Share, Shares},
    event::{Code, Result},
};

/// Runs of type `T` by id. Each is entered before the store gives it to this instance, so a run that the
/// store says is ours, and that is not here, has nobody working on it.
pub struct Registry<T> {
    runs: Mutex<HashMap<Uuid, Option<Arc<T>>>>,
    of_owners: Arc<Shares>,
    capacity: usize,
    /// Counts the slots. Closed once the instance drains.
    pub slots: TaskTracker,
}

/// A run's place in the registry, which it gives up when dropped.
pub struct Slot<T> {
    registry: Arc<Registry<T>>,
    id: Uuid,
    _of_owner: Share,
    _counted: TaskTrackerToken,
}

impl<T> Registry<T> {
    pub fn new(capacity: usize) -> Arc<Self> {
        Arc::new(Self { runs: Mutex::default(), of_owners: Arc::default(), capacity, slots: TaskTracker::new() })
    }

    /// `owner` may hold `allowance` slots, or any number if that is 0.
    pub fn reserve(self: &Arc<Self>, id: Uuid, owner: &Arc<str>, allowance: usize) -> Result<Slot<T>> {
        let mut runs = self.runs.lock();
        // Counted before the check, so that a drain either refuses this run or waits for it.
        let counted = self.slots.token();
        if self.slots.is_closed() {
            return Err(Code::ShuttingDown.error("This instance is stopping and starts no runs. Try again."));
        }
        if runs.len() >= self.capacity {
            let limit = self.capacity;
            return Err(Code::TooManyRuns.error(format!("The server has its limit of {limit} live runs. Try again.")));
        }
        let mut of_owner = self.of_owners.open(owner.clone());
        if of_owner.grow(1, if allowance == 0 { usize::MAX } else { allowance }).is_none() {
            return Err(Code::TooManyRuns.error(format!("You have {allowance} live runs. Let one end, or cancel it.")));
        }
        if runs.contains_key(&id) {
            return Err(Code::ThreadBusy.error("This instance already holds the run."));
        }
        runs.insert(id, None);
        Ok(Slot { registry: self.clone(), id, _of_owner: of_owner, _counted: counted })
    }

    /// Fills the slot of `id`, which the caller holds.
    pub fn fill(&self, id: Uuid, run: Arc<T>) {
        self.runs.lock().insert(id, Some(run));
    }

    pub fn get(&self, id: Uuid) -> Option<Arc<T>> {
        self.runs.lock().get(&id)?.clone()
    }

    /// Whether the run has a slot that is not filled yet.
    pub fn is_arriving(&self, id: Uuid) -> bool {
        matches!(self.runs.lock().get(&id), Some(None))
    }

    pub fn all(&self) -> HashMap<Uuid, Arc<T>> {
        self.runs.lock().iter().filter_map(|(id, run)| Some((*id, run.clone()?))).collect()
    }
}

impl<T> Drop for Slot<T> {
    fn drop(&mut self) {
        let run = self.registry.runs.lock().remove(&self.id);
        // Only now that the lock is free.
        drop(run);
    }
}
