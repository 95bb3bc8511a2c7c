//! The protocol on a WebSocket, where subscriptions come and go.

use std::{cell::RefCell, collections::BTreeMap, rc::Rc, time::Duration};

use actix_web::{
    HttpRequest, HttpResponse,
    web::{Data, Payload},
};
use actix_ws::{CloseCode, CloseReason, Session};
use serde_json::{Value, json};
use tokio::task::AbortHandle;

use super::{
    channels::Subscription,
    commands::{self, Command, Sender},
    feed::Feed,
};
use crate::{
    event::{Code, Error, Result, json},
    transport::{
        Gateway,
        langgraph::call::{Call, Refusal, invalid},
        meter::Connection,
        socket::Socket,
    },
};

const MAX_SUBSCRIPTIONS: usize = 256;
/// The React hook subscribes twice in a row, and stops reading at the end of a run. If the first replay
/// ran ahead of the second subscription, a quick run would end before its answer was shown.
const GATHERING: Duration = Duration::from_millis(20);

/// By their ids. Each one's cursor moves as events are sent.
type Subscriptions = Rc<RefCell<BTreeMap<u64, Subscription>>>;

/// A browser cannot read why a handshake failed, but these clients read 4000 + N as the status N.
fn close_code(error: &Error) -> CloseCode {
    CloseCode::Other(4000 + error.code.status())
}

pub async fn connect(gateway: Data<Gateway>, request: HttpRequest, payload: Payload) -> Result<HttpResponse, Refusal> {
    let admitted = Call::admit(request.clone()).await;
    let (response, mut socket) =
        Socket::accept(gateway, &request, payload, admitted.as_ref().ok().map(|call| &call.caller))?;
    let admitted = admitted.map(|call| Sender::of(&call));
    actix_web::rt::spawn(async move {
        match admitted {
            Ok(sender) => {
                Conversation { socket, sender, subscriptions: Rc::default(), made: 0, pump: None }.hold().await
            }
            Err(error) => socket.close(close_code(&error), &error.message).await,
        }
    });
    Ok(response)
}

struct Conversation {
    socket: Socket,
    sender: Sender,
    subscriptions: Subscriptions,
    made: u64,
    pump: Option<AbortHandle>,
}

impl Conversation {
    async fn hold(mut self) {
        while let Some(frame) = self.socket.receive().await {
            let reply = match frame.map(commands::split) {
                Ok((id, command)) => commands::reply(id, Box::pin(self.obey(command)).await),
                Err(error) => commands::reply(Value::Null, Err(error)),
            };
            self.socket.send(json::to_string(&reply)).await;
        }
    }

    async fn obey(&mut self, command: Command) -> Result<Value> {
        self.sender.gateway.count(&self.sender.caller)?;
        let result = match command.method.as_str() {
            "subscription.subscribe" => {
                if self.subscriptions.borrow().len() >= MAX_SUBSCRIPTIONS {
                    return Err(invalid(format!("A socket may hold {MAX_SUBSCRIPTIONS} subscriptions. End one.")));
                }
                let mut wanted: Subscription = json::read(command.params)?;
                self.pump.take().inspect(AbortHandle::abort);
                let Sender { gateway, caller, thread_id, is_python, .. } = &self.sender;
                wanted.settle(&gateway.runner, caller, thread_id, *is_python).await.map(|()| {
                    self.made += 1;
                    self.subscriptions.borrow_mut().insert(self.made, wanted);
                    json!({"subscription_id": self.made.to_string()})
                })
            }
            "subscription.unsubscribe" => {
                let id = command.params["subscription_id"].as_str().and_then(|id| id.parse().ok());
                id.and_then(|id| self.subscriptions.borrow_mut().remove(&id));
                self.pump.take().inspect(AbortHandle::abort);
                Ok(json!({}))
            }
            _ => return self.sender.obey(command).await,
        };
        if !self.subscriptions.borrow().is_empty() {
            let (session, connection) = (self.socket.session.clone(), self.socket.connection.clone());
            self.pump =
                Some(self.socket.spawn(pump(self.sender.clone(), self.subscriptions.clone(), session, connection)));
        }
        Ok(json!({"result": result?}))
    }
}

/// One feed serves all of a socket's subscriptions, because a client gives each event to all that it matches.
async fn pump(sender: Sender, subscriptions: Subscriptions, mut session: Session, connection: Connection) {
    tokio::time::sleep(GATHERING).await;
    let (mut feed, mut _carrying) = (Feed::new(sender, subscriptions.borrow().values().cloned().collect()), None);
    let error = loop {
        let frames = match feed.next().await {
            Ok(frames) => frames,
            Err(error) => break error,
        };
        _carrying = feed.is_busy().then(|| connection.carry());
        for frame in frames {
            let Ok(()) = session.text(frame.json).await else { return };
            subscriptions.borrow_mut().values_mut().for_each(|it| it.since = it.since.max(Some(frame.seq)));
        }
    };
    // At a drain the socket closes itself, with its own code.
    if error.code != Code::ShuttingDown {
        let _ = session.close(Some(CloseReason { code: close_code(&error), description: Some(error.message) })).await;
    }
}
