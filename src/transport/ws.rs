//! WebSocket: many runs on one socket, each event a frame.

use std::{
    collections::HashMap,
    pin::pin,
    time::{Duration, Instant},
};

use actix_web::{
    HttpRequest, HttpResponse,
    web::{Data, Payload},
};
use actix_ws::{CloseCode, Session};
use futures_util::TryStreamExt;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::task::AbortHandle;
use utoipa::ToSchema;
use uuid::Uuid;

use super::{
    Gateway,
    gateway::credential,
    meter::Carrying,
    request::{Query, bad_cursor, run_id, traceparent},
    socket::Socket,
};
use crate::{
    auth::{Caller, Credential},
    event::{Code, Error, Kind, Result, json, suggest},
    runs::{Filter, Reader, RunRequest},
};

/// A frame from a WebSocket client. Any may carry a `ref`, which its reply or error repeats.
#[derive(ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum ClientFrame {
    /// Starts a run, and follows it.
    Run(Box<RunRequest>),
    /// Follows a run from a cursor.
    Join(JoinFrame),
    /// Cancels a run. Its `end` is the reply, to those who follow it.
    Cancel(CancelFrame),
    /// Gives the credential, if the handshake had none. A good one gets no reply.
    Auth(AuthFrame),
    /// Gets a `pong`.
    Ping,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct JoinFrame {
    run_id: String,
    /// The `seq` of the last event received; 0 by default.
    #[schema(value_type = Option<u64>)]
    after: Option<Value>,
    events: Option<Vec<Kind>>,
    output: Option<bool>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CancelFrame {
    run_id: String,
    #[serde(default)]
    keep_partial: bool,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct AuthFrame {
    /// A key, a ticket or a JWT.
    token: String,
}

/// A frame from the server that is not an event.
#[derive(Serialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum ServerFrame {
    /// The run's events follow.
    Accepted {
        #[schema(required)]
        r#ref: Option<Value>,
        run_id: Uuid,
        /// The cursor is at `end`, so none do.
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        #[schema(required = false)]
        done: bool,
    },
    Pong,
    /// A frame was refused, or with `run_id`, that run can no longer be followed here.
    Error {
        #[serde(skip_serializing_if = "Option::is_none")]
        r#ref: Option<Value>,
        #[serde(skip_serializing_if = "Option::is_none")]
        run_id: Option<Uuid>,
        error: Error,
    },
}

impl ClientFrame {
    /// Read by hand, because serde's tagged enums lose the name of the field at fault.
    fn read(mut frame: Value) -> Result<Self> {
        const TYPES: [&str; 5] = ["run", "join", "cancel", "auth", "ping"];
        let kind = frame.as_object_mut().and_then(|fields| fields.shift_remove("type")).unwrap_or_default();
        match kind.as_str().unwrap_or_default() {
            "run" => json::read(frame).map(Self::Run),
            "join" => json::read(frame).map(Self::Join),
            "cancel" => json::read(frame).map(Self::Cancel),
            "auth" => {
                json::read(frame).map(Self::Auth).map_err(|_| Code::Unauthorized.error("`auth` takes one `token`."))
            }
            "ping" => Ok(Self::Ping),
            other => Err(Code::InvalidRequest
                .error(format!("A frame is an object with a known `type`. {}", suggest(other, TYPES)))),
        }
    }
}

/// Open a WebSocket
///
/// The client sends `ClientFrame`s, and gets `ServerFrame`s and `Event`s, all as JSON text. A bad frame gets an
/// error and the socket stays open. Close codes: 1002 or 1007 for what is not WebSocket or not UTF-8, 1008 for a
/// refused credential or a large message that stalls, 1009 for a message over the size limit, 1013 for no room, 1012
/// when the instance stops, 1001 after an hour. After the last three, reconnect and `join`.
#[utoipa::path(
    get, path = "/v1/ws", tag = "Runs", operation_id = "open_websocket",
    responses((status = 101, description = "The socket is open"))
)]
pub async fn connect(gateway: Data<Gateway>, request: HttpRequest, payload: Payload) -> Result<HttpResponse> {
    let query = Query::of(&request)?;
    query.allow_only(&[])?;
    let credential = credential(&request, &query);
    let caller = match (credential.is_some(), gateway.identify(credential).await) {
        (_, Err(error)) if error.code.status() != 401 => return Err(error),
        (false, Err(_)) => None,
        (_, checked) => Some(checked),
    };
    let (response, socket) =
        Socket::accept(gateway, &request, payload, caller.as_ref().and_then(|it| it.as_ref().ok()))?;
    let traceparent = traceparent(&request).map(str::to_owned);
    let mut conversation = Conversation { socket, traceparent, following: HashMap::new() };
    // An idle socket holds this task's largest state, so all but the wait for a frame is boxed.
    actix_web::rt::spawn(async move {
        let Some(mut caller) = Box::pin(conversation.greet(caller)).await else { return };
        // Frames are handled one at a time, so runs start in the order that they were sent.
        while let Some(answering) =
            conversation.socket.receive().await.map(|frame| Box::pin(conversation.answer(&mut caller, frame)))
        {
            answering.await;
        }
    });
    Ok(response)
}

struct Conversation {
    socket: Socket,
    traceparent: Option<String>,
    following: HashMap<Uuid, AbortHandle>,
}

impl Conversation {
    /// The caller, from the handshake or else the first frame. One who is refused is told, and closed.
    async fn greet(&mut self, from_handshake: Option<Result<Caller>>) -> Option<Caller> {
        let checked = match from_handshake {
            Some(checked) => checked,
            None => self.await_auth().await.and_then(|caller| self.socket.assign(&caller).map(|()| caller)),
        };
        if let Err(error) = &checked {
            self.refuse(None, error.clone()).await;
        }
        checked.ok()
    }

    async fn await_auth(&mut self) -> Result<Caller> {
        const PATIENCE_MS: u64 = 10_000;
        let patience = Duration::from_millis(self.socket.gateway.runner.limits.request_timeout_ms.min(PATIENCE_MS));
        let first = tokio::time::timeout(patience, self.socket.receive()).await;
        match first.ok().flatten().map(|frame| ClientFrame::read(without_ref(frame?).0)) {
            Some(Ok(ClientFrame::Auth(auth))) => {
                self.socket.gateway.identify(Some(Credential::Header(&auth.token))).await
            }
            _ => {
                Err(Code::Unauthorized
                    .error(r#"Send {"type": "auth", "token": ...} first, or connect with a credential."#))
            }
        }
    }

    async fn refuse(&mut self, r#ref: Option<Value>, error: Error) {
        let why = error.message.clone();
        let code = if error.code.status() == 401 { CloseCode::Policy } else { CloseCode::Again };
        self.socket.send(json::to_string(&ServerFrame::Error { r#ref, run_id: None, error })).await;
        self.socket.close(code, &why).await;
    }

    async fn answer(&mut self, caller: &mut Caller, frame: Result<Value>) {
        let (frame, r#ref) =
            frame.map(without_ref).map_or_else(|error| (Err(error), None), |(frame, r#ref)| (Ok(frame), r#ref));
        let outcome = match frame.and_then(ClientFrame::read) {
            Ok(frame) => self.obey(caller, frame).await,
            Err(error) => Err(error),
        };
        match outcome {
            Ok(None) => {}
            Ok(Some(reader)) => self.follow(r#ref, reader).await,
            Err(error) if error.code.status() == 401 => self.refuse(r#ref, error).await,
            Err(error) => self.socket.send(json::to_string(&ServerFrame::Error { r#ref, run_id: None, error })).await,
        }
    }

    async fn obey(&mut self, caller: &mut Caller, frame: ClientFrame) -> Result<Option<Reader>> {
        let (asked, gateway) = (Instant::now(), self.socket.gateway.clone());
        if !matches!(frame, ClientFrame::Ping | ClientFrame::Auth(_)) {
            gateway.count(caller)?;
        }
        match frame {
            ClientFrame::Run(request) => {
                let request = RunRequest { traceparent: self.traceparent.clone(), ..*request };
                let reader = gateway.runner.start(caller, request).await?;
                self.socket.connection.started(asked);
                return Ok(Some(reader));
            }
            ClientFrame::Join(join) => {
                let after = join.after.map_or(Some(0), |after| after.as_u64()).ok_or_else(bad_cursor)?;
                let filter = Filter::new(join.events.as_deref(), join.output);
                let reader = gateway.runner.subscribe(caller, run_id(&join.run_id)?, after, filter).await?;
                self.socket.connection.rejoined();
                return Ok(Some(reader));
            }
            ClientFrame::Cancel(cancel) => {
                gateway.runner.cancel(caller, run_id(&cancel.run_id)?, cancel.keep_partial).await?
            }
            ClientFrame::Auth(auth) => *caller = gateway.identify(Some(Credential::Header(&auth.token))).await?,
            ClientFrame::Ping => self.socket.send(json::to_string(&ServerFrame::Pong)).await,
        }
        Ok(None)
    }

    /// A run is followed once on a socket: from `accepted` on, its events are those of the new cursor.
    async fn follow(&mut self, r#ref: Option<Value>, reader: Reader) {
        let (run_id, done) = (reader.run.id, reader.is_done());
        self.following.remove(&run_id).inspect(AbortHandle::abort);
        self.following.retain(|_, follower| !follower.is_finished());
        self.socket.send(json::to_string(&ServerFrame::Accepted { r#ref: r#ref.clone(), run_id, done })).await;
        if !done {
            let relaying = relay(reader, r#ref, self.socket.session.clone(), self.socket.connection.carry());
            self.following.insert(run_id, self.socket.spawn(relaying));
        }
    }
}

fn without_ref(mut frame: Value) -> (Value, Option<Value>) {
    let r#ref = frame.as_object_mut().and_then(|fields| fields.shift_remove("ref"));
    (frame, r#ref)
}

async fn relay(reader: Reader, r#ref: Option<Value>, mut session: Session, _carrying: Carrying) {
    let run_id = Some(reader.run.id);
    let mut events = pin!(reader.events());
    loop {
        match events.try_next().await {
            Ok(Some(event)) => {
                let Ok(()) = session.text(event.json).await else { return };
            }
            // The close code says that the instance is stopping.
            Ok(None) | Err(Error { code: Code::ShuttingDown, .. }) => return,
            Err(error) => {
                return drop(session.text(json::to_string(&ServerFrame::Error { r#ref, run_id, error })).await);
            }
        }
    }
}
