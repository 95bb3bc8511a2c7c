//! The memory that bodies and WebSocket messages take while they arrive.

use std::{
    cell::RefCell,
    io::Cursor,
    mem,
    rc::Rc,
    sync::Arc,
    time::{Duration, Instant},
};

use actix_web::{
    FromRequest, HttpRequest, dev,
    error::PayloadError,
    web::{Bytes, Payload},
};
use futures_util::{FutureExt, Stream, StreamExt, stream};
use tokio_tungstenite::tungstenite::protocol::frame::{FrameHeader, coding::OpCode};

use super::shares::{Share, Shares};
use crate::runs::Limits;

/// So much of a body or message needs no room, so that a flood of large ones never shuts out a usual one.
const FREE_BYTES: usize = 64 << 10;
/// What it costs to keep a fragment, however short it is.
const SMALLEST_FRAME: usize = 64;
const LONGEST_HEADER: usize = 14;

pub const NO_ROOM: &str = "Too many large requests are arriving at once, past `limits.arriving_bytes`. Try again.";

/// The bytes that all arrivals share. One user may take a quarter.
pub struct Room {
    largest: usize,
    size: usize,
    of_all: Arc<Shares>,
    of_users: Arc<Shares>,
}

impl Room {
    pub fn new(limits: &Limits) -> Self {
        let (largest, of_all, of_users) = (limits.request_bytes, Arc::default(), Arc::default());
        Self { largest, size: limits.arriving_bytes.max(largest), of_all, of_users }
    }
}

/// The body or message that a connection is receiving.
pub struct Arrival {
    room: Arc<Room>,
    /// Whose quarter it draws on. It counts from the next message.
    pub user: Option<Arc<str>>,
    bytes: usize,
    held: Option<Box<Held>>,
    pub crowded_out: bool,
}

struct Held {
    of_all: Share,
    of_user: Option<Share>,
    since: Instant,
}

impl Arrival {
    pub fn new(room: &Arc<Room>, user: Option<Arc<str>>) -> Rc<RefCell<Self>> {
        Rc::new(RefCell::new(Self { room: room.clone(), user, bytes: 0, held: None, crowded_out: false }))
    }

    fn add(&mut self, bytes: usize) -> Result<(), PayloadError> {
        self.bytes += bytes;
        if self.bytes <= FREE_BYTES {
            return Ok(());
        }
        let (room, more) = (&self.room, bytes.min(self.bytes - FREE_BYTES));
        let held = self.held.get_or_insert_with(|| {
            let of_user = self.user.clone().map(|user| room.of_users.open(user));
            Box::new(Held { of_all: room.of_all.open("".into()), of_user, since: Instant::now() })
        });
        let own = held.of_user.as_mut().map_or(Some(()), |share| share.grow(more, room.largest.max(room.size / 4)));
        own.and_then(|()| held.of_all.grow(more, room.size)).ok_or_else(|| {
            self.crowded_out = true;
            PayloadError::Overflow
        })
    }

    fn would_turn_large(&self, bytes: usize) -> bool {
        self.bytes <= FREE_BYTES && self.bytes + bytes > FREE_BYTES
    }

    /// Gives back what a whole message took, and says whether it was a large one.
    fn end(&mut self) -> bool {
        self.bytes = 0;
        self.held.take().is_some()
    }

    pub fn has_held_room_for(&self, time: Duration) -> bool {
        self.held.as_ref().is_some_and(|held| held.since.elapsed() >= time)
    }
}

/// A body that breaks off when there is no room for it.
pub fn body(arrival: Rc<RefCell<Arrival>>, request: &HttpRequest, payload: Payload) -> Payload {
    let counted =
        payload.map(move |chunk| chunk.and_then(|chunk| arrival.borrow_mut().add(chunk.len()).map(|()| chunk)));
    as_payload(request, counted)
}

/// The same for the frames of a socket. One counts whole from its header on, when actix-web makes a buffer for it.
pub fn frames(arrival: Rc<RefCell<Arrival>>, request: &HttpRequest, payload: Payload) -> Payload {
    let next = async |(mut frames, mut payload): (Frames, Payload)| {
        let chunk = match frames.rest.take() {
            Some(rest) => tokio::task::yield_now().map(|()| Ok(rest)).await,
            None => payload.next().await?,
        };
        Some((chunk.and_then(|chunk| frames.up_to_pause(chunk)), (frames, payload)))
    };
    as_payload(request, stream::unfold((Frames::new(arrival), payload), next))
}

fn as_payload(request: &HttpRequest, chunks: impl Stream<Item = Result<Bytes, PayloadError>> + 'static) -> Payload {
    let Ok(payload) = Payload::from_request(request, &mut dev::Payload::from(chunks.boxed_local())).into_inner() else {
        unreachable!("taking a payload cannot fail")
    };
    payload
}

struct Frames {
    arrival: Rc<RefCell<Arrival>>,
    /// The start of a header that a chunk ended in.
    header: Vec<u8>,
    /// How much is still to come of the current frame, and whether no message is under way after it.
    unread: usize,
    ends_message: bool,
    /// What follows a pause in its chunk.
    rest: Option<Bytes>,
    /// Whether no frame has begun since the last pause.
    has_paused: bool,
}

enum Header {
    Incomplete,
    /// It is to be read again after a pause.
    PutOff,
    /// So many more bytes completed it.
    Read(usize),
}

impl Frames {
    fn new(arrival: Rc<RefCell<Arrival>>) -> Self {
        Self { arrival, header: Vec::new(), unread: 0, ends_message: true, rest: None, has_paused: false }
    }

    /// A pause has the socket take the messages that it has. One comes before a frame that may be refused, so that an
    /// `auth` frame counts first. One comes after a large message, so that the socket starts a new buffer. There are no
    /// others, because actix-ws takes a pause for the end once the peer has gone, and drops what follows.
    fn up_to_pause(&mut self, mut chunk: Bytes) -> Result<Bytes, PayloadError> {
        let mut at = 0;
        loop {
            if at == chunk.len() {
                return Ok(chunk);
            }
            if self.unread == 0 {
                match self.begin_frame(&chunk[at..])? {
                    Header::Incomplete => return Ok(chunk),
                    Header::PutOff => break,
                    Header::Read(taken) => at += taken,
                }
            }
            let taken = self.unread.min(chunk.len() - at);
            (at, self.unread) = (at + taken, self.unread - taken);
            if self.unread == 0 && self.ends_message && self.arrival.borrow_mut().end() {
                break;
            }
        }
        (self.rest, self.has_paused) = (Some(chunk.split_off(at)), true);
        Ok(chunk)
    }

    fn begin_frame(&mut self, bytes: &[u8]) -> Result<Header, PayloadError> {
        let (earlier, mut arrival) = (self.header.len(), self.arrival.borrow_mut());
        self.header.extend(bytes.iter().take(LONGEST_HEADER));
        let mut cursor = Cursor::new(&self.header);
        let Some(frame) = FrameHeader::parse(&mut cursor).transpose() else { return Ok(Header::Incomplete) };
        let taken = (cursor.position() as usize).saturating_sub(earlier);
        let frame = frame.ok().filter(|(_, length)| *length <= arrival.room.largest as u64);
        let cost = frame.as_ref().map(|(_, length)| SMALLEST_FRAME.max(*length as usize));
        if !mem::take(&mut self.has_paused) && cost.is_none_or(|cost| arrival.would_turn_large(cost)) {
            self.header.truncate(earlier);
            return Ok(Header::PutOff);
        }
        self.header.clear();
        match frame.zip(cost) {
            Some(((header, length), cost)) => {
                if let OpCode::Data(_) = header.opcode {
                    self.ends_message = header.is_final;
                }
                self.unread = length as usize;
                arrival.add(cost)?;
            }
            // The socket closes at this frame, and says why.
            None => self.unread = usize::MAX,
        }
        Ok(Header::Read(taken))
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};
    use tokio_tungstenite::tungstenite::protocol::frame::coding::{Control, Data};

    use super::*;

    #[test]
    fn however_frames_are_cut_room_is_held_from_a_header_to_the_end_of_its_message() {
        let (mut random, room) = (StdRng::seed_from_u64(1), Arc::new(Room::new(&Limits::default())));
        let mut frames = Frames::new(Arrival::new(&room, None));
        for _ in 0..500 {
            let (mut sent, mut expected, fragments) = (Vec::new(), 0, random.random_range(1..4));
            for at in 1..=fragments {
                let (ping, length) = (OpCode::Control(Control::Ping), [0, 125, 126, 70_000][random.random_range(0..4)]);
                let data = (OpCode::Data(if at == 1 { Data::Text } else { Data::Continue }), at == fragments, length);
                for (opcode, is_final, length) in [(ping, true, 3), data].into_iter().skip(usize::from(at == 1)) {
                    let header = FrameHeader { opcode, is_final, mask: Some(random.random()), ..Default::default() };
                    header.format(length as u64, &mut sent).unwrap();
                    sent.resize(sent.len() + length, 0xff);
                    expected += SMALLEST_FRAME.max(length);
                }
            }
            let (mut sent, mut most, mut paused) = (Bytes::from(sent), 0, false);
            while !sent.is_empty() {
                let longest = [3, 20, 50_000][random.random_range(0..3)];
                let chunk = sent.split_to(random.random_range(1..=longest).min(sent.len()));
                let mut handed = frames.up_to_pause(chunk.clone()).unwrap().to_vec();
                while let Some(rest) = frames.rest.take() {
                    paused = true;
                    handed.extend(frames.up_to_pause(rest).unwrap());
                }
                assert_eq!(handed, chunk);
                let arrival = frames.arrival.borrow();
                most = arrival.bytes.max(most);
                assert_eq!(arrival.held.is_some(), arrival.bytes > FREE_BYTES);
            }
            assert!(most <= expected && (most > FREE_BYTES) == (expected > FREE_BYTES), "{most} of {expected}");
            assert_eq!(paused, expected > FREE_BYTES);
            assert_eq!((frames.arrival.borrow().bytes, frames.unread, frames.header.len()), (0, 0, 0));
        }
    }
}
