//! Cancelling a run when one particular reader goes, as that reader asked.

use std::sync::Arc;

use tokio::time::Instant;
use uuid::Uuid;

use super::Runner;
use crate::auth::Caller;

/// Cancels its run when dropped, unless it is the server that ends the connection.
pub struct Leash {
    holder: Option<(Arc<Runner>, Caller)>,
    run: Uuid,
    closing_time: Instant,
}

impl Runner {
    /// `closing_time` is when the reader's connection will have lasted as long as it may.
    pub fn leash(self: &Arc<Self>, caller: &Caller, run: Uuid, closing_time: Instant) -> Leash {
        Leash { holder: Some((self.clone(), caller.clone())), run, closing_time }
    }
}

impl Leash {
    /// Lets the run go on, because it is not the reader's fault that its stream ends.
    pub fn slip(&mut self) {
        self.holder = None;
    }
}

impl Drop for Leash {
    fn drop(&mut self) {
        if let (Some((runner, caller)), run) = (self.holder.take(), self.run)
            && !runner.closing.is_cancelled()
            && Instant::now() < self.closing_time
        {
            tokio::spawn(async move { runner.cancel(&caller, run, false).await });
        }
    }
}
