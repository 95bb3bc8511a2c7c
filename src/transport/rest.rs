//! REST: a run's events, collected into one reply.

use std::{
    pin::pin,
    time::{Duration, Instant},
};

use actix_web::{
    HttpRequest, HttpResponse, HttpResponseBuilder, ResponseError,
    http::StatusCode,
    web::{Data, Path, Payload},
};
use futures_util::TryStreamExt;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

use super::{
    Gateway,
    error::refusal,
    gateway::JSON,
    meter::Transport,
    request::{self, run_id},
};
use crate::{
    auth::Caller,
    event::{End, Envelope, ErrorBody, Event, Kind, Result, Status, json},
    runs::{Batch, Filter, Reader, RunRequest},
    store::created_at,
};

/// How long a cancel waits for its run to end before it says only that the request is stored.
const CANCEL_WAIT: Duration = Duration::from_secs(2);

/// A run, with the fields of its `end`. Until it has ended it has no `output`.
#[derive(ToSchema)]
#[expect(dead_code, reason = "it describes the JSON that `Collected` splices from stored events")]
struct Run {
    run_id: Uuid,
    thread_id: String,
    graph: String,
    /// The `at` of its `start`.
    created_at: i64,
    /// The `at` of its `end`, once it has ended.
    #[schema(nullable = false)]
    ended_at: Option<i64>,
    /// The `seq` of its `end`, once it has ended.
    #[schema(nullable = false)]
    last_seq: Option<u64>,
    /// From `POST /v1/runs` only: where an `EventSource` can read this run, with no other credential.
    events_url: Option<String>,
    #[schema(inline)]
    #[serde(flatten)]
    end: End,
    /// Its `step` events so far.
    steps: Vec<Envelope>,
}

/// What a reader got before the run ended, or time ran out.
struct Collected {
    head: Head,
    /// The status when reading began.
    status: Status,
    steps: Vec<Event>,
    end: Option<Event>,
}

#[derive(Serialize)]
struct Head {
    run_id: Uuid,
    thread_id: String,
    graph: String,
    created_at: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    events_url: Option<String>,
}

impl Collected {
    fn nothing_of(reader: &Reader) -> Self {
        let run = &reader.run;
        let head = Head {
            run_id: run.id,
            thread_id: run.thread_id.clone(),
            graph: run.graph.clone(),
            created_at: created_at(run.id),
            events_url: None,
        };
        Self { head, status: reader.opened_as, steps: Vec::new(), end: None }
    }

    /// Reads all that was stored when `reader` was opened, and more as it comes until `until`.
    async fn read(&mut self, reader: Reader, until: tokio::time::Instant) -> Result<()> {
        let (stored, mut read) = (reader.opened_at, 0);
        let mut batches = pin!(reader.batches());
        while self.end.is_none() {
            let next = batches.try_next();
            let next = if read < stored { Ok(next.await) } else { tokio::time::timeout_at(until, next).await };
            let Some(Batch { events, cursor }) = next.unwrap_or(Ok(None))? else { break };
            read = cursor;
            for event in events {
                match event.kind {
                    Kind::Step => self.steps.push(event),
                    Kind::End => self.end = Some(event),
                    _ => {}
                }
            }
        }
        Ok(())
    }

    /// A queued run may have had its turn during a wait. If it has ended since, the next read says so.
    async fn check_turn(&mut self, gateway: &Gateway, caller: &Caller) {
        if self.end.is_none()
            && self.status == Status::Queued
            && let Ok((_, now)) = gateway.runner.find_run(caller, self.head.run_id).await
            && now.status() != Status::Queued
        {
            self.status = Status::Running;
        }
    }

    fn reply(self, gateway: &Gateway, mut response: HttpResponseBuilder) -> HttpResponse {
        let size = self.steps.iter().chain(&self.end).map(|event| event.json.len() + 1).sum::<usize>();
        let mut body = Vec::with_capacity(size + 256);
        json::write(&mut body, &self.head);
        body.pop();
        match &self.end {
            Some(end) => {
                body.extend(format!(r#","ended_at":{},"last_seq":{},"#, end.at(), end.seq).bytes());
                body.extend_from_slice(end.own_fields().as_bytes());
            }
            None => {
                body.extend(br#","status":"#);
                json::write(&mut body, &self.status);
                body.extend(br#","answer":null,"interrupts":[],"error":null"#);
            }
        }
        body.extend(br#","steps":["#);
        for (at, step) in self.steps.iter().enumerate() {
            body.extend((at > 0).then_some(b','));
            body.extend_from_slice(step.json.as_bytes());
        }
        body.extend(b"]}");
        gateway.name_run(&mut response, self.head.run_id).content_type(JSON).body(body)
    }

    /// 200 for a run that has ended, else 202.
    fn accepted_or_ok(self, gateway: &Gateway) -> HttpResponse {
        let status = if self.end.is_some() { StatusCode::OK } else { StatusCode::ACCEPTED };
        self.reply(gateway, HttpResponse::build(status))
    }
}

impl Gateway {
    /// When a wait of `seconds` is over.
    fn after(&self, name: &str, seconds: &str) -> Result<tokio::time::Instant> {
        let seconds = request::number(name, seconds, 0..=self.runner.limits.connection_ms / 1000)?;
        Ok(tokio::time::Instant::now() + Duration::from_secs(seconds))
    }
}

/// The N of `Prefer: wait=N`.
fn preferred_wait(request: &HttpRequest) -> Option<&str> {
    let preferences = request.headers().get_all("prefer").filter_map(|value| value.to_str().ok());
    let mut pairs = preferences.flat_map(|list| list.split([',', ';'])).filter_map(|one| one.split_once('='));
    pairs.find(|(name, _)| name.trim().eq_ignore_ascii_case("wait")).map(|(_, value)| value.trim().trim_matches('"'))
}

/// Run a graph and wait for its end
///
/// A failed run has the same body, with the status of its error's code.
#[utoipa::path(
    post, path = "/v1/runs/wait", tag = "Runs", operation_id = "run_and_wait", request_body = RunRequest,
    params(("Prefer" = Option<String>, Header, description = "`wait=N` gives up waiting after N seconds")),
    responses(
        (status = 200, body = Run, description = "The run completed, paused or was cancelled"),
        (status = 202, body = Run, description = "The run is still going; `Location` says where to read it"),
    )
)]
pub async fn wait(gateway: Data<Gateway>, request: HttpRequest, payload: Payload) -> Result<HttpResponse> {
    let (asked, (caller, _)) = (Instant::now(), gateway.admit(&request, &[]).await?);
    let connection = gateway.connect(Transport::Rest, &caller)?;
    let until = preferred_wait(&request).map(|seconds| gateway.after("Prefer: wait", seconds)).transpose()?;
    let reader = gateway.runner.start(&caller, gateway.run_request(&caller, &request, payload).await?).await?;
    connection.started(asked);
    let mut run = Collected::nothing_of(&reader);
    if let Err(error) = run.read(reader, until.unwrap_or_else(|| gateway.closing_time())).await {
        return Ok(gateway.name_run(&mut refusal(&error), run.head.run_id).json(ErrorBody { error }));
    }
    run.check_turn(&gateway, &caller).await;
    Ok(match run.end.as_ref().and_then(Event::failure) {
        Some(error) => run.reply(&gateway, HttpResponse::build(error.status_code())),
        None => run.accepted_or_ok(&gateway),
    })
}

/// Start a run in the background
#[utoipa::path(
    post, path = "/v1/runs", tag = "Runs", operation_id = "start_run", request_body = RunRequest,
    responses((status = 202, body = Run, description = "The run is stored"))
)]
pub async fn start(gateway: Data<Gateway>, request: HttpRequest, payload: Payload) -> Result<HttpResponse> {
    let (caller, _) = gateway.admit(&request, &[]).await?;
    let _connection = gateway.connect(Transport::Rest, &caller)?;
    let asked = gateway.run_request(&caller, &request, payload).await?;
    let kinds = asked.events.as_ref().map(|kinds| json::to_string(kinds).replace(['[', '"', ']'], ""));
    let mut filter = kinds.map_or_else(String::new, |kinds| format!("&events={kinds}"));
    filter.extend(asked.output.map(|output| format!("&output={output}")));
    let reader = gateway.runner.start(&caller, asked).await?;

    let (mut run, id) = (Collected::nothing_of(&reader), reader.run.id);
    // A repeated start may come after the run's deadline.
    let expires = gateway.runner.deadline_of(id).max(crate::event::now_ms() + 60_000);
    let ticket = gateway.auth.run_ticket(&caller.owner, id, expires).ticket;
    run.head.events_url = Some(format!("{}/events?ticket={ticket}{filter}", gateway.run_path(id)));
    if run.status.has_ended() {
        run.read(reader, tokio::time::Instant::now()).await?;
    }
    Ok(run.reply(&gateway, HttpResponse::Accepted()))
}

/// Read a run so far
#[utoipa::path(
    get, path = "/v1/runs/{id}", tag = "Runs", operation_id = "read_run",
    params(
        ("id" = Uuid, Path),
        ("wait" = Option<u32>, Query, description = "Seconds to wait for its end"),
        ("events" = Option<String>, Query, description = "Without `step` in this list, `steps` is empty"),
        ("output" = Option<bool>, Query, description = "`false` leaves the state out"),
    ),
    responses((status = 200, body = Run, description = "The run, whatever its status"))
)]
pub async fn read(gateway: Data<Gateway>, request: HttpRequest, id: Path<String>) -> Result<HttpResponse> {
    let (caller, query) = gateway.admit(&request, &["wait", "events", "output"]).await?;
    let connection = gateway.connect(Transport::Rest, &caller)?;
    let (id, until) = (run_id(&id)?, gateway.after("wait", query.get("wait").unwrap_or("0"))?);
    let reader = gateway.runner.subscribe(&caller, id, 0, query.filter()?).await?;
    connection.rejoined();
    let mut run = Collected::nothing_of(&reader);
    run.read(reader, until).await?;
    run.check_turn(&gateway, &caller).await;
    Ok(run.reply(&gateway, HttpResponse::Ok()))
}

/// How to cancel a run.
#[derive(Default, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
struct CancelRequest {
    /// Keep the answer that was still streaming in the thread, marked as cancelled.
    keep_partial: bool,
}

/// Cancel a run
///
/// The request is stored, so it holds on any instance and across a restart. A run that has ended stays as it is.
#[utoipa::path(
    post, path = "/v1/runs/{id}/cancel", tag = "Runs", operation_id = "cancel_run", params(("id" = Uuid, Path)),
    request_body = Option<CancelRequest>,
    responses(
        (status = 200, body = Run, description = "The run has ended"),
        (status = 202, body = Run, description = "The cancel is stored, and the run has not stopped yet"),
    )
)]
pub async fn cancel(
    gateway: Data<Gateway>,
    request: HttpRequest,
    id: Path<String>,
    payload: Payload,
) -> Result<HttpResponse> {
    let ((caller, _), id) = (gateway.admit(&request, &[]).await?, run_id(&id)?);
    let how: CancelRequest = gateway.optional_json(&caller, &request, payload).await?;
    gateway.runner.cancel(&caller, id, how.keep_partial).await?;
    let reader = gateway.runner.subscribe(&caller, id, 0, Filter::ALL).await?;
    let mut run = Collected::nothing_of(&reader);
    run.read(reader, tokio::time::Instant::now() + CANCEL_WAIT).await?;
    Ok(run.accepted_or_ok(&gateway))
}
