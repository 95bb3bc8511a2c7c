//! The upkeep of a WebSocket, whatever is said on it: sizes, pings, its lifetime and how it closes.

use std::{cell::RefCell, rc::Rc, time::Duration};

use actix_web::{
    HttpRequest, HttpResponse,
    http::header::{HeaderName, HeaderValue},
    web::{Data, Payload},
};
use actix_ws::{AggregatedMessage, AggregatedMessageStream, CloseCode, CloseReason, ProtocolError, Session};
use bytestring::ByteString;
use futures_util::FutureExt;
use serde_json::Value;
use tokio::{
    task::{AbortHandle, JoinSet},
    time::{Instant, timeout},
};

use super::{
    Gateway,
    arrival::{self, Arrival, NO_ROOM},
    meter::{Connection, Transport},
};
use crate::{
    auth::Caller,
    event::{Code, Result, json},
};

/// How long a socket that is closing waits for its peer to take what is queued.
const PARTING: Duration = Duration::from_millis(300);

pub struct Socket {
    pub gateway: Data<Gateway>,
    pub connection: Connection,
    pub session: Session,
    frames: AggregatedMessageStream,
    arrival: Rc<RefCell<Arrival>>,
    /// What sends on this socket beside its own loop. They are stopped with it.
    senders: JoinSet<()>,
    next_ping: Instant,
    closing_time: Instant,
}

impl Socket {
    pub fn accept(
        gateway: Data<Gateway>,
        request: &HttpRequest,
        payload: Payload,
        caller: Option<&Caller>,
    ) -> Result<(HttpResponse, Self)> {
        let arrival = gateway.arrival(caller);
        let payload = arrival::frames(arrival.clone(), request, payload);
        let (mut response, session, frames) = actix_ws::handle(request, payload)
            .map_err(|why| Code::InvalidRequest.error(format!("This route takes a WebSocket handshake: {why}")))?;
        let limits = &gateway.runner.limits;
        response
            .headers_mut()
            .insert(HeaderName::from_static("x-heartbeat-ms"), HeaderValue::from(limits.heartbeat_ms));
        let frames = frames.max_frame_size(limits.request_bytes).aggregate_continuations();
        let socket = Self {
            connection: gateway.connect(Transport::Ws, caller)?,
            session,
            frames: frames.max_continuation_size(limits.request_bytes),
            arrival,
            senders: JoinSet::new(),
            next_ping: Instant::now() + gateway.heartbeat(),
            closing_time: gateway.closing_time(),
            gateway,
        };
        Ok((response, socket))
    }

    /// A socket that was accepted with no caller has one now.
    pub fn assign(&mut self, caller: &Caller) -> Result<()> {
        self.arrival.borrow_mut().user = caller.user();
        self.gateway.seat(Some(caller)).map(|seat| self.connection.reseat(seat))
    }

    /// Sends `text`, waiting while the peer is behind. A peer that has gone is noticed by [`Self::receive`].
    pub async fn send(&mut self, text: impl Into<ByteString>) {
        let _ = self.session.text(text).await;
    }

    pub fn spawn(&mut self, sender: impl Future<Output = ()> + 'static) -> AbortHandle {
        while self.senders.try_join_next().is_some() {}
        self.senders.spawn_local(sender)
    }

    /// The next message as JSON, or `None` once the socket is closed.
    pub async fn receive(&mut self) -> Option<Result<Value>> {
        let (code, why) = loop {
            let frame = tokio::select! {
                biased;
                frame = self.frames.recv() => frame?,
                () = self.gateway.runner.closing.cancelled() => {
                    // Readers stop at a drain, once they have sent what was stored.
                    let _ = Box::pin(timeout(PARTING, async { while self.senders.join_next().await.is_some() {} })).await;
                    break (CloseCode::Restart, "This instance is stopping. Reconnect.");
                }
                () = tokio::time::sleep_until(self.next_ping) => {
                    self.next_ping = Instant::now() + self.gateway.heartbeat();
                    // A full queue shows life as well as a ping would.
                    self.session.ping(b"").now_or_never();
                    Ok(AggregatedMessage::Pong(Default::default()))
                }
            };
            if Instant::now() >= self.closing_time {
                break (CloseCode::Away, "A connection lasts only so long. Reconnect.");
            }
            match frame {
                Ok(AggregatedMessage::Text(text)) => return Some(self.parse(text.as_bytes())),
                Ok(AggregatedMessage::Binary(bytes)) => return Some(self.parse(&bytes)),
                Ok(_) if self.is_message_late() => {
                    break (CloseCode::Policy, "The message did not arrive within `limits.request_timeout_ms`.");
                }
                Ok(AggregatedMessage::Ping(bytes)) => Box::pin(self.session.pong(&bytes)).await.ok()?,
                Ok(AggregatedMessage::Pong(_)) => {}
                Ok(AggregatedMessage::Close(_)) => break (CloseCode::Normal, ""),
                Err(ProtocolError::Overflow) => break (CloseCode::Size, "The message is over `limits.request_bytes`."),
                Err(_) if self.arrival.borrow().crowded_out => break (CloseCode::Again, NO_ROOM),
                Err(_) => break (CloseCode::Protocol, "The frame is not valid WebSocket, or its text is not UTF-8."),
            }
        };
        Box::pin(self.close(code, why)).await;
        None
    }

    fn is_message_late(&self) -> bool {
        self.arrival.borrow().has_held_room_for(Duration::from_millis(self.gateway.runner.limits.request_timeout_ms))
    }

    fn parse(&self, message: &[u8]) -> Result<Value> {
        self.gateway.check_density(message).and_then(|()| json::parse(message))
    }

    pub async fn close(&mut self, code: CloseCode, why: &str) {
        self.senders.abort_all();
        let reason = CloseReason { code, description: Some(why.to_owned()) };
        let _ = timeout(PARTING, self.session.clone().close(Some(reason))).await;
    }
}
