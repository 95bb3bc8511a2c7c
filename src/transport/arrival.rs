//! The memory that bodies and WebSocket messages take while they arrive.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::{
    auth::{Share, Shares},
    runs::Limits,
};

/// So much of a body or message needs no room, so that a flood of large ones never shuts out a usual one.
const FREE_BYTES: usize = 64 << 10;

pub const NO_ROOM: &str = "Too many large requests are arriving at once, past `limits.arriving_bytes`. Try again.";

/// The bytes that all arrivals share. One user may take a quarter.
pub struct Room {
    free: Arc<Semaphore>,
    of_users: Arc<Shares>,
    per_user: usize,
}

impl Room {
    pub fn new(limits: &Limits) -> Self {
        let size = limits.arriving_bytes.max(limits.request_bytes).min(Semaphore::MAX_PERMITS);
        let per_user = limits.request_bytes.max(size / 4);
        Self { free: Semaphore::new(size).into(), of_users: Arc::default(), per_user }
    }
}

/// The body or message that a connection is receiving.
pub struct Arrival {
    room: Arc<Room>,
    /// Whose quarter it draws on. It counts from the next message.
    pub user: Option<Arc<str>>,
    held: Option<Box<Held>>,
}

struct Held {
    of_all: OwnedSemaphorePermit,
    of_user: Option<Share>,
    since: Instant,
}

impl Arrival {
    pub fn new(room: &Arc<Room>, user: Option<Arc<str>>) -> Self {
        Self { room: room.clone(), user, held: None }
    }

    /// Holds room for `bytes` in all, if there is so much.
    pub fn grow_to(&mut self, bytes: usize) -> Option<()> {
        let more = bytes.saturating_sub(FREE_BYTES + self.held.as_ref().map_or(0, |held| held.of_all.num_permits()));
        if more == 0 {
            return Some(());
        }
        let take = |bytes: usize| self.room.free.clone().try_acquire_many_owned(bytes.try_into().ok()?).ok();
        let held = match &mut self.held {
            Some(held) => held,
            none => {
                let of_user = self.user.clone().map(|user| self.room.of_users.open(user));
                none.insert(Box::new(Held { of_all: take(0)?, of_user, since: Instant::now() }))
            }
        };
        held.of_user.as_mut().map_or(Some(()), |share| share.grow(more, self.room.per_user))?;
        take(more).map(|permit| held.of_all.merge(permit))
    }

    /// Gives back what a whole message took.
    pub fn end(&mut self) {
        self.held = None;
    }

    pub fn has_held_room_for(&self, time: Duration) -> bool {
        self.held.as_ref().is_some_and(|held| held.since.elapsed() >= time)
    }
}
