//! The `[limits]` table of the settings.

use std::time::Duration;

use serde::Deserialize;

use crate::graph;

/// Bounds on what callers and runs may do. Past one, a request is refused; nothing is clamped.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// The largest request body or WebSocket message.
    pub request_bytes: usize,
    /// How long a request body, or the `auth` frame of a WebSocket, may take to arrive.
    pub request_timeout_ms: u64,
    /// What all bodies and messages that are still arriving may hold, past the first 64 KiB of each. One user
    /// may take a quarter.
    pub arriving_bytes: usize,
    /// The largest state of a thread, as JSON.
    pub state_bytes: usize,
    /// The highest `recursion_limit` that a request may ask for.
    pub recursion_limit: u32,
    /// The most tasks that `each` edges may make in one superstep.
    pub each_items: usize,
    /// The most tasks of a run that work at once.
    pub parallel_tasks: usize,
    /// The most unfinished runs on this instance.
    pub live_runs: usize,
    /// The most of them for one ticket or JWT subject; 0 for no limit.
    pub user_runs: usize,
    /// The most of them for one key owner; 0 for no limit.
    pub key_runs: usize,
    /// Requests and WebSocket commands a minute for one ticket or JWT subject; 0 for no limit.
    pub user_requests_per_minute: u32,
    /// The same for one key owner.
    pub key_requests_per_minute: u32,
    /// The most streams, sockets and blocking calls open on this instance.
    pub connections: usize,
    /// The most of them for one ticket or JWT subject; 0 for no limit.
    pub user_connections: usize,
    /// How long a connection lasts at most, since its credential is checked only when it opens.
    pub connection_ms: u64,
    /// How often a stream or socket shows that it is alive.
    pub heartbeat_ms: u64,
    /// How long a run may take from its start.
    pub run_deadline_ms: u64,
    /// How long a run with `on_disconnect: cancel` may go without a reader.
    pub disconnect_grace_ms: u64,
    /// How long a run's events are kept after it ends.
    pub retention_ms: u64,
    /// How long an instance may stay silent before others take its runs.
    pub lease_ms: u64,
    /// How long runs get to finish at shutdown before they are handed back.
    pub drain_ms: u64,
}

impl Default for Limits {
    fn default() -> Self {
        const HOUR: u64 = 60 * 60 * 1000;
        Self {
            request_bytes: 8 << 20,
            request_timeout_ms: 60_000,
            arriving_bytes: 128 << 20,
            state_bytes: 64 << 20,
            recursion_limit: 1000,
            each_items: 10_000,
            parallel_tasks: 64,
            live_runs: 10_000,
            user_runs: 32,
            key_runs: 0,
            user_requests_per_minute: 1200,
            key_requests_per_minute: 0,
            connections: 25_000,
            user_connections: 256,
            connection_ms: HOUR,
            heartbeat_ms: 10_000,
            run_deadline_ms: HOUR,
            disconnect_grace_ms: 5000,
            retention_ms: 7 * 24 * HOUR,
            lease_ms: 10_000,
            drain_ms: 5000,
        }
    }
}

impl Limits {
    /// Refuses values that would stop the server from working, or overflow a clock.
    pub(super) fn check(&self) -> anyhow::Result<()> {
        const CENTURY_MS: u64 = 100 * 365 * 24 * 60 * 60 * 1000;
        for (name, value) in [
            ("request_bytes", self.request_bytes as u64),
            ("request_timeout_ms", self.request_timeout_ms),
            ("arriving_bytes", self.arriving_bytes as u64),
            ("state_bytes", self.state_bytes as u64),
            ("recursion_limit", self.recursion_limit.into()),
            ("each_items", self.each_items as u64),
            ("parallel_tasks", self.parallel_tasks as u64),
            ("live_runs", self.live_runs as u64),
            ("connections", self.connections as u64),
            ("connection_ms", self.connection_ms),
            ("heartbeat_ms", self.heartbeat_ms),
            ("run_deadline_ms", self.run_deadline_ms),
            ("disconnect_grace_ms", self.disconnect_grace_ms),
            ("retention_ms", self.retention_ms),
            ("lease_ms", self.lease_ms),
            ("drain_ms", self.drain_ms),
        ] {
            anyhow::ensure!((1..=CENTURY_MS).contains(&value), "`limits.{name}` must be from 1 to {CENTURY_MS}.");
        }
        Ok(())
    }

    pub(super) fn of_graph(&self) -> graph::Limits {
        graph::Limits {
            state_bytes: self.state_bytes,
            each_items: self.each_items,
            parallel_tasks: self.parallel_tasks,
        }
    }

    pub(super) fn lease(&self) -> Duration {
        Duration::from_millis(self.lease_ms)
    }

    /// How often an instance renews its leases.
    pub(super) fn renewal(&self) -> Duration {
        self.lease() / 10
    }

    pub(super) fn disconnect_grace(&self) -> Duration {
        Duration::from_millis(self.disconnect_grace_ms)
    }

    /// How often an instance looks at leases, and tells others of the readers that it has for their runs.
    pub(super) fn lookout(&self) -> Duration {
        self.renewal().min(self.disconnect_grace() / 5)
    }
}
