//! Server-sent events: a run's events, framed with ids that resume it.

use std::{
    convert::Infallible,
    io::Write,
    task::{Poll, ready},
    time::Instant,
};

use actix_web::{
    HttpRequest, HttpResponse, HttpResponseBuilder,
    http::header::ContentEncoding,
    web::{Bytes, Data, Path, Payload},
};
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use tokio::time::MissedTickBehavior;
use uuid::Uuid;

use super::{
    Gateway,
    meter::{Connection, Transport},
    request::{bad_cursor, last_event_id, run_id},
};
use crate::{
    event::{Code, Result},
    runs::{Batch, Reader, RunRequest},
};

/// One event of a stream.
#[derive(utoipa::ToSchema)]
#[expect(dead_code, reason = "it describes what `write_event` writes")]
pub struct SseEvent {
    /// `<run_id>:<seq>`, to send as `Last-Event-ID`.
    id: Option<String>,
    /// An `Event` as JSON, or on a plain route an update.
    #[schema(content_media_type = "application/json")]
    data: String,
}

/// Appends one event whose `data` is one line.
pub fn write_event(out: &mut Vec<u8>, run: Uuid, seq: u64, data: &str) {
    let mut id = Uuid::encode_buffer();
    let _ = write!(out, "id: {}:{seq}\ndata: ", run.hyphenated().encode_lower(&mut id));
    out.extend_from_slice(data.as_bytes());
    out.extend_from_slice(b"\n\n");
}

/// Streams `frames` with heartbeats, for as long as a connection may last. An error only closes the
/// stream: the client sees no `end`, reconnects, and is told the cause then if it still holds.
pub fn reply(
    gateway: &Gateway,
    response: &mut HttpResponseBuilder,
    connection: Connection,
    frames: impl Stream<Item = Result<Vec<u8>>> + 'static,
) -> HttpResponse {
    let (mut frames, closing_time) = (Box::pin(frames), gateway.closing_time());
    let mut beats = tokio::time::interval_at(tokio::time::Instant::now() + gateway.heartbeat(), gateway.heartbeat());
    beats.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let body = stream::poll_fn(move |context| {
        let _metered_until_dropped = &connection;
        while let Poll::Ready(next) = frames.poll_next_unpin(context) {
            match next {
                Some(Ok(frame)) if frame.is_empty() => {}
                Some(Ok(frame)) => return Poll::Ready(Some(Ok::<_, Infallible>(Bytes::from(frame)))),
                Some(Err(_)) | None => return Poll::Ready(None),
            }
        }
        let beat = ready!(beats.poll_tick(context));
        Poll::Ready((beat < closing_time).then_some(Ok(Bytes::from_static(b":\n\n"))))
    });
    response
        .content_type("text/event-stream; charset=utf-8")
        // These two keep actix's `Compress` and nginx from holding events back.
        .insert_header(ContentEncoding::Identity)
        .insert_header(("x-accel-buffering", "no"))
        .insert_header(("x-heartbeat-ms", gateway.runner.limits.heartbeat_ms))
        .streaming(body)
}

fn follow(gateway: &Gateway, connection: Connection, reader: Reader) -> HttpResponse {
    if reader.is_done() {
        // The one status on which an `EventSource` stops without an error.
        return HttpResponse::NoContent().finish();
    }
    let run = reader.run.id;
    let frames = reader.batches().map_ok(move |Batch { events, .. }| {
        let mut frames = Vec::with_capacity(events.iter().map(|event| event.json.len() + 64).sum());
        events.iter().for_each(|event| write_event(&mut frames, run, event.seq, &event.json));
        frames
    });
    reply(gateway, gateway.name_run(&mut HttpResponse::Ok(), run), connection, frames)
}

/// Run a graph and stream its events
///
/// Each event is `id: <run_id>:<seq>` and `data: <Event>`. Comments are heartbeats. A stream that stops
/// before `end` is a broken connection: send the request again with `Last-Event-ID`.
#[utoipa::path(
    post, path = "/v1/runs/stream", tag = "Runs", operation_id = "run_and_stream", request_body = RunRequest,
    params(("Last-Event-ID" = Option<String>, Header, description = "Rejoins that run, and starts none")),
    responses(
        (status = 200, body = SseEvent, content_type = "text/event-stream", description = "The run's events"),
        (status = 204, description = "`Last-Event-ID` is already at `end`"),
    )
)]
pub async fn stream(gateway: Data<Gateway>, request: HttpRequest, payload: Payload) -> Result<HttpResponse> {
    let (asked, (caller, _)) = (Instant::now(), gateway.admit(&request, &[]).await?);
    let connection = gateway.connect(Transport::Sse, &caller)?;
    let reader = if let Some((run, after)) = last_event_id(&request)? {
        let first: RunRequest = gateway.optional_json(&caller, &request, payload).await?;
        gateway.runner.subscribe(&caller, run, after, first.filter()).await.inspect(|_| connection.rejoined())?
    } else {
        let run = gateway.run_request(&caller, &request, payload).await?;
        gateway.runner.start(&caller, run).await.inspect(|_| connection.started(asked))?
    };
    Ok(follow(&gateway, connection, reader))
}

/// Stream a run's events from a cursor
#[utoipa::path(
    get, path = "/v1/runs/{id}/events", tag = "Runs", operation_id = "stream_run",
    params(
        ("id" = Uuid, Path),
        ("after" = Option<u64>, Query, description = "The `seq` of the last event received"),
        ("events" = Option<String>, Query, description = "The types wanted, as in `token,step`"),
        ("output" = Option<bool>, Query, description = "`false` leaves the state out of `end`"),
        ("Last-Event-ID" = Option<String>, Header, description = "Wins over `after`"),
    ),
    responses(
        (status = 200, body = SseEvent, content_type = "text/event-stream", description = "The events after the cursor"),
        (status = 204, description = "The cursor is at `end`"),
    )
)]
pub async fn events(gateway: Data<Gateway>, request: HttpRequest, id: Path<String>) -> Result<HttpResponse> {
    let (caller, query) = gateway.admit(&request, &["after", "events", "output"]).await?;
    let (connection, id) = (gateway.connect(Transport::Sse, &caller)?, run_id(&id)?);
    let after = match last_event_id(&request)? {
        Some((run, seq)) if run == id => seq,
        Some(_) => return Err(Code::InvalidCursor.error("`Last-Event-ID` is an event of another run.")),
        None => query.get("after").map_or(Ok(0), str::parse).map_err(|_| bad_cursor())?,
    };
    let reader = gateway.runner.subscribe(&caller, id, after, query.filter()?).await?;
    connection.rejoined();
    Ok(follow(&gateway, connection, reader))
}
