//! The upkeep of a WebSocket, whatever is said on it: pings, its lifetime and how it closes.

use std::time::Duration;

use actix_web::{
    FromRequest, HttpRequest, HttpResponse, dev,
    http::header::{HeaderName, HeaderValue},
    web::{Data, Payload},
};
use actix_ws::{CloseCode, CloseReason, Session, WebSocket};
use bytestring::ByteString;
use futures_util::FutureExt;
use serde_json::Value;
use tokio::{
    task::{AbortHandle, JoinSet},
    time::{Instant, timeout},
};

use super::{
    Gateway,
    inbox::{Inbox, Received},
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
    inbox: Inbox,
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
        let WebSocket { mut response, session, .. } = WebSocket::from_request(request, &mut dev::Payload::None)
            .into_inner()
            .map_err(|why| Code::InvalidRequest.error(format!("This route takes a WebSocket handshake: {why}")))?;
        let limits = &gateway.runner.limits;
        response
            .headers_mut()
            .insert(HeaderName::from_static("x-heartbeat-ms"), HeaderValue::from(limits.heartbeat_ms));
        let socket = Self {
            connection: gateway.connect(Transport::Ws, caller)?,
            session,
            inbox: Inbox::new(payload.into_inner(), gateway.arrival(caller), limits.request_bytes),
            senders: JoinSet::new(),
            next_ping: Instant::now() + gateway.heartbeat(),
            closing_time: gateway.closing_time(),
            gateway,
        };
        Ok((response, socket))
    }

    /// A socket that was accepted with no caller has one now.
    pub fn assign(&mut self, caller: &Caller) -> Result<()> {
        self.inbox.arrival.user = caller.user();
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
                frame = self.inbox.next() => frame?,
                () = self.gateway.runner.closing.cancelled() => {
                    // Readers stop at a drain, once they have sent what was stored.
                    let _ = Box::pin(timeout(PARTING, async { while self.senders.join_next().await.is_some() {} })).await;
                    break (CloseCode::Restart, "This instance is stopping. Reconnect.");
                }
                () = tokio::time::sleep_until(self.next_ping) => {
                    self.next_ping = Instant::now() + self.gateway.heartbeat();
                    // A full queue shows life as well as a ping would.
                    self.session.ping(b"").now_or_never();
                    Ok(Received::Pong)
                }
            };
            if Instant::now() >= self.closing_time {
                break (CloseCode::Away, "A connection lasts only so long. Reconnect.");
            }
            match frame {
                Ok(Received::Message(bytes)) => return Some(self.parse(&bytes)),
                Ok(_) if self.is_message_late() => {
                    break (CloseCode::Policy, "The message did not arrive within `limits.request_timeout_ms`.");
                }
                // A peer that has gone gets no pong, but its later messages still count.
                Ok(Received::Ping(bytes)) => drop(Box::pin(self.session.pong(&bytes)).await),
                Ok(Received::Pong) => {}
                Err(closing) => break closing,
            }
        };
        Box::pin(self.close(code, why)).await;
        None
    }

    fn is_message_late(&self) -> bool {
        self.inbox.arrival.has_held_room_for(Duration::from_millis(self.gateway.runner.limits.request_timeout_ms))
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
