//! What keeps a few callers from taking all of an instance: its connections, and its memory for unfinished requests.

use std::{
    cell::RefCell,
    collections::HashMap,
    rc::Rc,
    sync::Arc,
    time::{Duration, Instant},
};

use actix_web::{FromRequest, HttpRequest, dev, error::PayloadError, web::Payload};
use futures_util::StreamExt;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// How many connections each holder has open.
#[derive(Default)]
pub struct Seats(Mutex<HashMap<Arc<str>, usize>>);

/// One of them, until it is dropped.
pub struct Seat {
    seats: Arc<Seats>,
    holder: Arc<str>,
}

impl Seats {
    pub fn take(self: &Arc<Self>, holder: Arc<str>, limit: usize) -> Option<Seat> {
        let mut seats = self.0.lock();
        let taken = seats.entry(holder.clone()).or_default();
        (*taken < limit).then(|| {
            *taken += 1;
            Seat { seats: self.clone(), holder }
        })
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let mut seats = self.seats.0.lock();
        match seats.get_mut(&self.holder) {
            Some(taken @ 2..) => *taken -= 1,
            _ => drop(seats.remove(&self.holder)),
        }
    }
}

/// So much of a body or message needs no room, so that a flood of large ones never shuts out a usual one.
const FREE_BYTES: usize = 64 << 10;

pub const NO_ROOM: &str = "Too many large requests are arriving at once, past `limits.arriving_bytes`. Try again.";

/// The bytes so far of a body or message, which take up room that all callers share.
pub struct Arrival {
    /// A permit for each byte.
    room: Arc<Semaphore>,
    bytes: usize,
    /// What it has taken, and since when.
    held: Option<(OwnedSemaphorePermit, Instant)>,
    pub crowded_out: bool,
}

impl Arrival {
    /// `payload`, which breaks off when there is no room for it.
    pub fn watch(room: &Arc<Semaphore>, request: &HttpRequest, payload: Payload) -> (Rc<RefCell<Self>>, Payload) {
        let arrival = Rc::new(RefCell::new(Self { room: room.clone(), bytes: 0, held: None, crowded_out: false }));
        let counter = arrival.clone();
        let counted = payload.map(move |chunk| {
            let chunk = chunk?;
            counter.borrow_mut().add(chunk.len()).map(|()| chunk).ok_or(PayloadError::Overflow)
        });
        let Ok(payload) = Payload::from_request(request, &mut dev::Payload::from(counted.boxed_local())).into_inner()
        else {
            unreachable!("taking a payload cannot fail")
        };
        (arrival, payload)
    }

    fn add(&mut self, bytes: usize) -> Option<()> {
        self.bytes += bytes;
        if self.bytes > FREE_BYTES {
            let more = self.room.clone().try_acquire_many_owned(bytes.min(self.bytes - FREE_BYTES) as u32);
            self.crowded_out |= more.is_err();
            match &mut self.held {
                Some((held, _)) => held.merge(more.ok()?),
                None => self.held = Some((more.ok()?, Instant::now())),
            }
        }
        Some(())
    }

    /// A message is whole.
    pub fn end(&mut self) {
        (self.bytes, self.held) = (0, None);
    }

    /// Goes on in another room, between messages.
    pub fn move_to(&mut self, room: &Arc<Semaphore>) {
        self.end();
        self.room = room.clone();
    }

    pub fn has_held_room_for(&self, time: Duration) -> bool {
        self.held.as_ref().is_some_and(|(_, since)| since.elapsed() >= time)
    }
}
