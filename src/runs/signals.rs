//! What a live run is told from outside: to stop, to move, and whether anyone is reading.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

use crate::store::{Cancel, Lease};

pub struct Signals {
    told: Mutex<Told>,
    changed: Notify,
}

struct Told {
    cancel: Option<Cancel>,
    hand_back: bool,
    lost: bool,
    queued: bool,
    /// Readers on this instance.
    readers: usize,
    /// The lease's count of readers seen elsewhere; `None` if the run does not need readers.
    sightings: Option<u64>,
    last_read: Instant,
    last_relay: Instant,
}

impl Signals {
    pub fn new(lease: &Lease) -> Self {
        let Lease { cancel, queued, sightings, .. } = *lease;
        let (last_read, last_relay) = (Instant::now(), Instant::now());
        let told = Told { cancel, hand_back: false, lost: false, queued, readers: 0, sightings, last_read, last_relay };
        Self { told: told.into(), changed: Notify::new() }
    }

    /// Passes on what other requests and instances have stored in the lease.
    pub fn relay(&self, lease: &Lease) {
        let mut told = self.told.lock();
        told.last_relay = Instant::now();
        if lease.sightings > told.sightings {
            (told.sightings, told.last_read) = (lease.sightings, Instant::now());
        }
        if lease.cancel > told.cancel {
            told.cancel = lease.cancel;
            self.changed.notify_waiters();
        }
    }

    pub fn hand_back(&self) {
        self.told.lock().hand_back = true;
        self.changed.notify_waiters();
    }

    pub fn lose(&self) {
        self.told.lock().lost = true;
        self.changed.notify_waiters();
    }

    pub fn is_queued(&self) -> bool {
        self.told.lock().queued
    }

    pub fn take_turn(&self) {
        self.told.lock().queued = false;
    }

    /// Whether it needs readers and has none here, so that only its grace keeps it going.
    pub fn is_deserted(&self) -> bool {
        let told = self.told.lock();
        told.sightings == Some(0) && told.readers == 0
    }

    pub fn readers(&self) -> usize {
        self.told.lock().readers
    }

    pub fn reader_came(&self) {
        self.told.lock().readers += 1;
    }

    pub fn reader_left(&self) {
        let mut told = self.told.lock();
        told.readers -= 1;
        told.last_read = Instant::now();
    }

    /// Returns when the run must leave this instance.
    pub async fn released(&self) {
        self.when(|told| (told.hand_back || told.lost).then_some(())).await;
    }

    /// Returns when the run is no longer this instance's to write.
    pub async fn lost(&self) {
        self.when(|told| told.lost.then_some(())).await;
    }

    /// Returns when the run is cancelled, or needs readers and has had none for `grace`.
    pub async fn cancelled(&self, grace: Duration, is_shared: bool) -> Cancel {
        let asked = self.when(|told| told.cancel);
        if self.told.lock().sightings.is_none() {
            return asked.await;
        }
        tokio::select! {
            biased;
            cancel = asked => cancel,
            () = Box::pin(self.abandoned(grace, is_shared)) => *self.told.lock().cancel.get_or_insert(Cancel::Plain),
        }
    }

    async fn abandoned(&self, grace: Duration, is_shared: bool) {
        loop {
            tokio::time::sleep(grace / 10).await;
            let mut told = self.told.lock();
            // While no word comes through the store, there may be a reader on another instance.
            if told.readers > 0 || (is_shared && told.last_relay.elapsed() > grace / 2) {
                told.last_read = Instant::now();
            } else if told.last_read.elapsed() >= grace {
                return;
            }
        }
    }

    fn when<T>(&self, check: impl Fn(&mut Told) -> Option<T>) -> impl Future<Output = T> {
        when(&self.told, &self.changed, check)
    }
}

/// Waits until `check` finds something in `state`, looking again after each change.
pub async fn when<S, T>(state: &Mutex<S>, changed: &Notify, check: impl Fn(&mut S) -> Option<T>) -> T {
    loop {
        let change = changed.notified();
        if let Some(found) = check(&mut state.lock()) {
            return found;
        }
        change.await;
    }
}
