//! The messages that arrive on a WebSocket.
//!
//! actix-ws would read them too, but it decodes all that has come before it hands over any. That leaves no moment to
//! refuse a frame by its header, and a broken frame or connection takes the good messages before it along.

use std::{io::Cursor, mem};

use actix_http::ws::{CloseCode, Codec, Frame, Item};
use actix_web::{dev::Payload, web::Bytes};
use bytes::BytesMut;
use futures_util::StreamExt;
use tokio_tungstenite::tungstenite::protocol::frame::{FrameHeader, coding::OpCode};
use tokio_util::codec::Decoder;

use super::arrival::{Arrival, NO_ROOM};

#[derive(Debug, PartialEq)]
pub enum Received {
    Message(Bytes),
    Ping(Bytes),
    Pong,
}

/// The code and reason that the socket is to be closed with.
pub type Closing = (CloseCode, &'static str);

pub struct Inbox {
    pub arrival: Arrival,
    payload: Payload,
    codec: Codec,
    largest: usize,
    /// Begins at a frame's header.
    unread: BytesMut,
    fragments: Vec<u8>,
    /// Whether a fragmented message is under way, and if so whether it is text.
    fragments_are_text: Option<bool>,
}

impl Inbox {
    pub fn new(payload: Payload, arrival: Arrival, largest: usize) -> Self {
        let codec = Codec::new().max_size(largest);
        Self {
            arrival,
            payload,
            codec,
            largest,
            unread: BytesMut::new(),
            fragments: Vec::new(),
            fragments_are_text: None,
        }
    }

    /// `None` once the peer has gone and all that it sent has been taken. Dropping the future loses nothing.
    pub async fn next(&mut self) -> Option<Result<Received, Closing>> {
        loop {
            match self.decode().transpose() {
                Some(received) => return Some(received),
                None => self.unread.extend_from_slice(&self.payload.next().await?.ok()?),
            }
        }
    }

    fn decode(&mut self) -> Result<Option<Received>, Closing> {
        while let Some(frame) = self.next_frame()? {
            let received = self.assemble(frame)?;
            if self.fragments_are_text.is_none() {
                self.arrival.end();
            }
            if received.is_some() {
                return Ok(received);
            }
        }
        Ok(None)
    }

    fn next_frame(&mut self) -> Result<Option<Frame>, Closing> {
        // A frame counts whole from its header on, when the codec makes a buffer for it.
        if let Ok(Some((header, length))) = FrameHeader::parse(&mut Cursor::new(&self.unread)) {
            let earlier = if matches!(header.opcode, OpCode::Data(_)) { self.fragments.len() } else { 0 };
            if length > (self.largest - earlier) as u64 {
                return Err((CloseCode::Size, "The message is over `limits.request_bytes`."));
            }
            self.arrival.grow_to(self.fragments.len() + length as usize).ok_or((CloseCode::Again, NO_ROOM))?;
        }
        let before = self.unread.len();
        let frame = self.codec.decode(&mut self.unread);
        // What follows a frame would keep its whole buffer alive. Copying only the shorter part keeps the work linear.
        if self.unread.len() <= before / 2 {
            self.unread = self.unread[..].into();
        }
        frame.map_err(|_| (CloseCode::Protocol, "The frame is not valid WebSocket."))
    }

    fn assemble(&mut self, frame: Frame) -> Result<Option<Received>, Closing> {
        let (is_text, message) = match frame {
            Frame::Ping(bytes) => return Ok(Some(Received::Ping(bytes))),
            Frame::Pong(_) => return Ok(Some(Received::Pong)),
            Frame::Close(_) => return Err((CloseCode::Normal, "")),
            Frame::Text(bytes) => (true, bytes),
            Frame::Binary(bytes) => (false, bytes),
            Frame::Continuation(item) => {
                let (Item::FirstText(bytes) | Item::FirstBinary(bytes) | Item::Continue(bytes) | Item::Last(bytes)) =
                    &item;
                self.fragments.extend_from_slice(bytes);
                self.fragments_are_text.get_or_insert(matches!(item, Item::FirstText(_)));
                let Item::Last(_) = item else { return Ok(None) };
                (self.fragments_are_text.take() == Some(true), mem::take(&mut self.fragments).into())
            }
        };
        if is_text && str::from_utf8(&message).is_err() {
            return Err((CloseCode::Invalid, "The text is not UTF-8."));
        }
        Ok(Some(Received::Message(message)))
    }
}

#[cfg(test)]
mod tests {
    use std::{sync::Arc, time::Duration};

    use actix_web::error::PayloadError;
    use futures_util::{FutureExt, stream};
    use rand::{RngExt, SeedableRng, rngs::StdRng};
    use tokio_tungstenite::tungstenite::protocol::frame::{
        self,
        coding::{Control, Data},
    };

    use super::{super::arrival::Room, *};
    use crate::runs::Limits;

    fn write(sent: &mut Vec<u8>, opcode: OpCode, is_final: bool, bytes: &[u8]) {
        let header = FrameHeader { opcode, is_final, mask: Some([1, 2, 3, 4]), ..Default::default() };
        frame::Frame::from_payload(header, bytes.to_vec().into()).format(sent).unwrap();
    }

    /// An inbox whose peer sends `sent` in random pieces, and leaves.
    fn inbox(random: &mut StdRng, sent: Vec<u8>, largest: usize) -> Inbox {
        let (mut sent, mut chunks) = (Bytes::from(sent), Vec::new());
        while !sent.is_empty() {
            let longest = [3, 20, 200_000][random.random_range(0..3)];
            chunks.push(Ok(sent.split_to(random.random_range(1..=longest).min(sent.len()))));
        }
        chunks.push(Err(PayloadError::Incomplete(None)));
        let arrival = Arrival::new(&Arc::new(Room::new(&Limits::default())), None);
        Inbox::new(stream::iter(chunks).boxed_local().into(), arrival, largest)
    }

    #[test]
    fn however_frames_are_cut_every_message_comes_whole_and_holds_room_only_while_it_is_large() {
        let mut random = StdRng::seed_from_u64(1);
        for _ in 0..100 {
            let (mut sent, mut expected) = (Vec::new(), Vec::new());
            for _ in 0..3 {
                let (mut message, fragments) = (Vec::new(), random.random_range(1..4));
                for at in 1..=fragments {
                    let piece =
                        vec![random.random_range(b'a'..=b'z'); [0, 125, 126, 70_000][random.random_range(0..4)]];
                    write(
                        &mut sent,
                        OpCode::Data(if at == 1 { Data::Text } else { Data::Continue }),
                        at == fragments,
                        &piece,
                    );
                    message.extend(piece);
                    if at < fragments {
                        write(&mut sent, OpCode::Control(Control::Ping), true, b"hi");
                        expected.push((Received::Ping("hi".into()), message.len() >= 70_000));
                    }
                }
                expected.push((Received::Message(message.into()), false));
            }
            let mut inbox = inbox(&mut random, sent, 1 << 20);
            for (received, holds_room) in expected {
                assert!(inbox.next().now_or_never() == Some(Some(Ok(received))));
                assert_eq!(inbox.arrival.has_held_room_for(Duration::ZERO), holds_room);
            }
            assert_eq!((inbox.next().now_or_never(), inbox.unread.capacity()), (Some(None), 0));
        }
    }

    #[test]
    fn a_message_may_have_the_largest_size_in_any_fragments_and_no_more() {
        let mut random = StdRng::seed_from_u64(2);
        for (first, last) in [(0, 1000), (400, 600), (1000, 0), (0, 1001), (400, 601), (1000, 1)] {
            let mut sent = Vec::new();
            write(&mut sent, OpCode::Data(Data::Binary), false, &vec![0xff; first]);
            write(&mut sent, OpCode::Control(Control::Pong), true, b"hi");
            write(&mut sent, OpCode::Data(Data::Continue), true, &vec![0xff; last]);
            let mut inbox = inbox(&mut random, sent, 1000);
            let mut next = || inbox.next().now_or_never().flatten().unwrap().map_err(|(code, _)| code);
            let whole = Received::Message(vec![0xff; 1000].into());
            assert_eq!(
                [next(), next()],
                [Ok(Received::Pong), (first + last == 1000).then_some(whole).ok_or(CloseCode::Size)]
            );
        }
    }

    #[test]
    fn damaged_frames_read_the_same_however_they_are_cut_and_spare_the_message_before_them() {
        let (mut random, mut codes) = (StdRng::seed_from_u64(3), Vec::new());
        for _ in 0..5000 {
            let mut sent = Vec::new();
            write(&mut sent, OpCode::Data(Data::Text), true, b"sound");
            let sound = sent.len();
            for _ in 0..4 {
                let opcode = OpCode::from([0, 1, 2, 8, 9, 10][random.random_range(0..6)]);
                let bytes = vec![b'a'; [0, 2, 125, 126, 200][random.random_range(0..5)]];
                write(&mut sent, opcode, random.random_bool(0.7), &bytes);
            }
            for _ in 0..random.random_range(0..4) {
                let at = random.random_range(sound..sent.len());
                sent[at] = random.random();
            }
            let [(received, closing), (again, _)] = [sent.clone(), sent].map(|sent| {
                let (mut inbox, mut received) = (inbox(&mut random, sent, 300), Vec::new());
                loop {
                    match inbox.next().now_or_never().unwrap() {
                        Some(Ok(next)) => received.push(next),
                        last => break (received, last.and_then(Result::err)),
                    }
                }
            });
            assert_eq!((&received[0], &received), (&Received::Message("sound".into()), &again));
            assert!(!received.iter().any(|it| matches!(it, Received::Message(bytes) if bytes.len() > 300)));
            codes.extend(closing.map(|(code, _)| code));
        }
        for code in [CloseCode::Normal, CloseCode::Protocol, CloseCode::Invalid, CloseCode::Size] {
            assert!(codes.contains(&code), "no case closed with {code:?}");
        }
    }
}
