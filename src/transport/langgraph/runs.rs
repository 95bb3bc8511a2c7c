//! Starting, joining, listing and cancelling runs.

use std::{pin::pin, time::Instant};

use actix_web::{
    HttpResponse, HttpResponseBuilder,
    http::header::{CONTENT_LOCATION, LOCATION},
    web::Payload,
};
use futures_util::{StreamExt, TryStreamExt};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};

use super::{
    assistants,
    call::{Call, DEFAULT_PAGE_SIZE, PAGE_SIZES, Reply, invalid},
    modes::{Mode, Narrator},
    order::{Notes, Order},
    relay,
    shapes::{self, Paused, Select, timestamp},
};
use crate::{
    event::{Code, Error, Interrupt, Kind, Result, Status, json},
    runs::{Filter, Listed, Reader, RunRequest, run_not_found},
    store::{Progress, Run, created_at},
    transport::{
        Gateway,
        meter::{Connection, Transport},
        request::{header, run_id, traceparent},
    },
};

const FIELDS: [&str; 9] = [
    "run_id",
    "thread_id",
    "assistant_id",
    "created_at",
    "updated_at",
    "status",
    "metadata",
    "kwargs",
    "multitask_strategy",
];
const STATUSES: [&str; 6] = ["pending", "running", "success", "error", "interrupted", "timeout"];
const SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

/// To these clients a run that paused is a success, and `interrupted` means cancelled.
fn status(progress: &Progress) -> &'static str {
    let is_late = |error: &Error| error.code == Code::DeadlineExceeded;
    match progress.status() {
        Status::Queued => "pending",
        Status::Running => "running",
        Status::Completed | Status::Interrupted => "success",
        Status::Cancelled => "interrupted",
        _ if matches!(progress, Progress::Ended(ending) if ending.error.as_ref().is_some_and(is_late)) => "timeout",
        Status::Failed => "error",
    }
}

fn describe(Listed { run, progress, labels, input }: Listed) -> Value {
    let (notes, created_at) = (Notes::read(labels.notes), created_at(run.id));
    json!({
        "run_id": run.id,
        "thread_id": run.thread_id,
        "assistant_id": assistants::id_of(&run.graph),
        "created_at": timestamp(created_at),
        "updated_at": timestamp(if let Progress::Ended(ending) = &progress { ending.at } else { created_at }),
        "status": status(&progress),
        "metadata": notes.metadata,
        "kwargs": {"input": input, "config": notes.config, "stream_mode": notes.stream_mode, "subgraphs": notes.subgraphs},
        "multitask_strategy": notes.multitask_strategy,
    })
}

/// Says which run this is, and where to go on after a cut. Clients put their base URL before both paths.
fn locate(run: &Run, rejoin: &str) -> HttpResponseBuilder {
    let path = format!("/threads/{}/runs/{}", utf8_percent_encode(&run.thread_id, SEGMENT), run.id);
    let mut response = HttpResponse::Ok();
    response.insert_header((LOCATION, format!("{path}{rejoin}"))).insert_header((CONTENT_LOCATION, path));
    response
}

async fn start(call: &Call, payload: Payload, events: Option<Vec<Kind>>) -> Result<(Reader, Notes)> {
    let (output, traceparent) = (Some(events.is_some()), traceparent(&call.request).map(str::to_owned));
    let request = RunRequest { events, output, traceparent, ..RunRequest::default() };
    call.body::<Order>(payload).await?.place(&call.gateway, &call.caller, call.segment("thread"), request).await
}

/// The run that the path names.
async fn in_path(call: &Call) -> Result<Listed> {
    let id = run_id(&call.segment("run").unwrap_or_default())?;
    let listed = call.gateway.runner.listed_run(&call.caller, id).await?;
    let fits = call.segment("thread").is_none_or(|name| name == listed.run.thread_id);
    fits.then_some(listed).ok_or_else(run_not_found)
}

pub async fn create(call: Call, payload: Payload) -> Reply {
    let (reader, _) = start(&call, payload, None).await?;
    let listed = call.gateway.runner.listed_run(&call.caller, reader.run.id).await?;
    Ok(locate(&reader.run, "").json(describe(listed)))
}

pub async fn read(call: Call) -> Reply {
    Ok(HttpResponse::Ok().json(describe(in_path(&call).await?)))
}

pub async fn list(call: Call) -> Reply {
    let select = Select::new(Some(call.list("select")), &FIELDS)?;
    let offset = call.query.number("offset", 0..=u32::MAX.into())?.unwrap_or(0);
    let page = (offset, call.query.number("limit", PAGE_SIZES)?.unwrap_or(DEFAULT_PAGE_SIZE));
    let wanted = call.list("status");
    if !wanted.iter().all(|status| STATUSES.contains(&status.as_str())) {
        return Err(invalid(format!("`status` must be one of {}.", STATUSES.join(", "))).into());
    }
    let passes = move |progress: &Progress| wanted.is_empty() || wanted.iter().any(|it| it == status(progress));
    let runs = call.gateway.runner.list_runs(&call.caller, &call.thread_id(), page, passes).await?;
    Ok(HttpResponse::Ok().json(runs.into_iter().map(|listed| select.pick(describe(listed))).collect::<Value>()))
}

pub async fn cancel(call: Call) -> Reply {
    let (runner, run, waits) = (&call.gateway.runner, in_path(&call).await?.run, call.flag("wait")?);
    match call.query.get("action") {
        None | Some("interrupt") => runner.cancel(&call.caller, run.id, call.flag("keep_partial")?).await?,
        Some("rollback") => runner.roll_back(&call.caller, run.id).await?,
        Some(_) => return Err(invalid("`action` must be interrupt or rollback.").into()),
    }
    if waits {
        runner.ended(&run).await?;
    }
    Ok(if waits { HttpResponse::NoContent() } else { HttpResponse::Accepted() }.finish())
}

/// The state that a run ends with, or its error in the form that the clients raise.
async fn outcome(reader: Reader) -> Result<Vec<u8>> {
    #[derive(Deserialize)]
    struct Ended<'a> {
        #[serde(borrow)]
        output: indexmap::IndexMap<String, &'a RawValue>,
        interrupts: Vec<Interrupt>,
        error: Option<Error>,
    }
    let ends = reader.events().try_filter(|event| std::future::ready(event.kind == Kind::End));
    let end = pin!(ends).try_next().await?.ok_or_else(run_not_found)?;
    let ended: Ended = serde_json::from_str(&end.json).map_err(|_| Code::Internal.error("`end` cannot be read."))?;
    let questions = shapes::questions(&ended.interrupts);
    let interrupts = (!questions.is_empty()).then(|| shapes::interrupts(&questions));
    let body = match &ended.error {
        Some(error) => json::to_string(&json!({"__error__": shapes::failure(error)})),
        None => json::to_string(&Paused { values: ended.output, interrupts }),
    };
    Ok(body.into_bytes())
}

fn await_outcome(gateway: &Gateway, connection: Connection, reader: Reader) -> Reply {
    Ok(relay::json(gateway, &mut locate(&reader.run, "/join"), connection, outcome(reader)))
}

pub async fn wait(call: Call, payload: Payload) -> Reply {
    let (asked, connection) = (Instant::now(), call.gateway.connect(Transport::Rest, &call.caller)?);
    let (reader, _) = start(&call, payload, Some(Vec::new())).await?;
    connection.started(asked);
    await_outcome(&call.gateway, connection, reader)
}

pub async fn join(call: Call) -> Reply {
    let (connection, Listed { run, progress, .. }) =
        (call.gateway.connect(Transport::Rest, &call.caller)?, in_path(&call).await?);
    let before_end = progress.seq() - u64::from(progress.status().has_ended());
    let reader = call.gateway.runner.subscribe(&call.caller, run.id, before_end, Filter::new(Some(&[]), None)).await?;
    connection.rejoined();
    await_outcome(&call.gateway, connection, reader)
}

pub async fn stream(call: Call, payload: Payload) -> Reply {
    let (asked, connection) = (Instant::now(), call.gateway.connect(Transport::Sse, &call.caller)?);
    let (reader, notes) = start(&call, payload, None).await?;
    connection.started(asked);
    let (runner, mut response) = (&call.gateway.runner, locate(&reader.run, "/stream"));
    let narrator = Narrator::new(runner, runner.follower(reader), notes.stream_mode, notes.subgraphs, 0);
    Ok(relay::events(&call.gateway, &mut response, connection, narrator.frames()))
}

/// The `seq` and the count in an event's id. With no id, nothing has been seen.
fn cursor(call: &Call) -> Result<(u64, u64)> {
    let Some(id) = header(&call.request, "Last-Event-ID")?.filter(|id| !["", "-1", "-"].contains(id)) else {
        return Ok((0, 0));
    };
    let parsed = id.split_once('-').and_then(|(seq, count)| Some((seq.parse().ok()?, count.parse().ok()?)));
    parsed.ok_or_else(|| Code::InvalidCursor.error("`Last-Event-ID` must be the id of an event of this run, or -1."))
}

/// `checkpoint_id` is only a hint: a client that sends it also takes the whole run.
pub async fn join_stream(call: Call) -> Reply {
    let (connection, listed) = (call.gateway.connect(Transport::Sse, &call.caller)?, in_path(&call).await?);
    let (runner, notes, (seq, after)) = (&call.gateway.runner, Notes::read(listed.labels.notes), cursor(&call)?);
    if seq > listed.progress.seq() {
        return Err(Code::InvalidCursor.error("`Last-Event-ID` is past the run's last event.").into());
    }
    let asked = call.list("stream_mode");
    let modes = Mode::read_all(asked.iter().map(|mode| json!(mode)).collect())?.unwrap_or(notes.stream_mode);
    let mut response = locate(&listed.run, &format!("/stream?stream_mode={}", asked.join(",")));
    let follower = runner.follow(&call.caller, listed.run.id).await?;
    connection.rejoined();
    let mut leash = call
        .flag("cancel_on_disconnect")?
        .then(|| runner.leash(&call.caller, listed.run.id, call.gateway.closing_time()));
    let frames = Narrator::new(runner, follower, modes, notes.subgraphs, after).frames().inspect(move |piece| {
        if let (Err(_), Some(leash)) = (piece, &mut leash) {
            leash.slip();
        }
    });
    Ok(relay::events(&call.gateway, &mut response, connection, frames))
}
