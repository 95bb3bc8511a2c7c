//! The thread-centric protocol: commands, and one stream of events for all the runs of a thread.

mod channels;
mod commands;
mod feed;
mod messages;
mod socket;

use std::io::Write;

use actix_web::{HttpResponse, web::Payload};
use futures_util::stream;
use serde_json::Value;

pub use self::socket::connect;
use self::{channels::Subscription, commands::Sender, feed::Feed};
use super::{
    call::{Call, Reply},
    relay,
};
use crate::{
    event::Code,
    transport::{meter::Transport, request::header},
};

/// A command that is refused still gets 200, unless another try could go better.
pub async fn command(call: Call, payload: Payload) -> Reply {
    let (id, command) = commands::split(call.body::<Value>(payload).await?);
    let outcome = match Sender::of(&call).obey(command).await {
        Err(error) if matches!(error.code.status(), 429 | 503) => return Err(error.into()),
        outcome => outcome,
    };
    Ok(HttpResponse::Ok().json(commands::reply(id, outcome)))
}

pub async fn events(call: Call, payload: Payload) -> Reply {
    let (connection, mut wanted) =
        (call.gateway.connect(Transport::Sse, &call.caller)?, call.body::<Subscription>(payload).await?);
    if let Some(id) = header(&call.request, "Last-Event-ID")?.filter(|id| !id.is_empty()) {
        let seq = id.parse().map_err(|_| Code::InvalidCursor.error("`Last-Event-ID` must be the `seq` of an event."));
        wanted.since = Some(seq?);
    }
    let sender = Sender::of(&call);
    wanted.settle(&call.gateway.runner, &call.caller, &sender.thread_id, sender.is_python).await?;
    let frames = stream::try_unfold(Feed::new(sender, vec![wanted]), async |mut feed| {
        let mut out = Vec::new();
        for frame in feed.next().await? {
            let _ = write!(out, "event: {}\ndata: {}\nid: {}\n\n", frame.method, frame.json, frame.seq);
        }
        Ok(Some((out, feed)))
    });
    Ok(relay::events(&call.gateway, &mut HttpResponse::Ok(), connection, frames))
}
