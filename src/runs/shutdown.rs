//! Stopping this instance, so that another can go on with its runs.

use std::time::Duration;

use tokio::time::timeout;

use super::Runner;

impl Runner {
    /// Refuses new runs, lets live ones finish for a while, and hands the rest back. Readers then stop.
    pub async fn drain(&self) {
        /// Leaves time to exit within the 10 s that hosts give.
        const HAND_BACK: Duration = Duration::from_millis(1000);
        let slots = &self.live.slots;
        slots.close();
        let _ = timeout(Duration::from_millis(self.limits.drain_ms), slots.wait()).await;
        self.live.all().values().for_each(|live| live.signals.hand_back());
        let _ = timeout(HAND_BACK, slots.wait()).await;
        self.closing.cancel();
        self.live.all().values().for_each(|live| live.leave());
    }

    /// Lets go of the store. Call it after [`Self::drain`], once requests have been answered.
    pub async fn close(&self) {
        let instance = self.store.instance;
        if self.store.is_shared() {
            drop(self.store.write(Vec::new(), move |tx| tx.forget_instance(instance)));
        }
        // What has not been stored by now was never shown.
        let _ = timeout(Duration::from_millis(500), self.store.close()).await;
    }
}
