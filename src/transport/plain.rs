//! The plain routes: the graph's input goes in, and one `{"<node>": update}` per step comes out.

use std::{
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use actix_web::{
    HttpRequest, HttpResponse, HttpResponseBuilder, ResponseError,
    web::{Data, Payload},
};
use actix_ws::{CloseCode, Session};
use futures_util::{
    FutureExt, Stream, StreamExt, TryStreamExt,
    future::{pending, ready},
};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json, value::RawValue};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio_util::sync::CancellationToken;

use super::{
    Gateway,
    error::refusal,
    gateway::{JSON, credential},
    meter::{Connection, Transport},
    request::{Query, last_event_id, with_headers},
    socket::Socket,
    sse,
};
use crate::{
    auth::{Caller, Credential},
    event::{Body, Code, Error, Event, Kind, Object, Result, Status, json},
    runs::{Filter, Reader, RunRequest},
};

const RESUME: &str = "__resume__";
const INTERRUPT: &str = "__interrupt__";
/// What an input that waits on a socket costs beside its values.
const INPUT_OVERHEAD: usize = 256;

/// An error in the shape that these routes' clients read.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct PlainError(#[from] Error);

impl ResponseError for PlainError {
    fn error_response(&self) -> HttpResponse {
        match self.0.code.status() {
            401 => refusal(&self.0).json(json!({"message": "Invalid token"})),
            _ => refusal(&self.0).content_type(JSON).body(failure(&self.0.message)),
        }
    }
}

fn failure(text: &str) -> String {
    json::to_string(&json!({"error": text}))
}

/// Who is calling, and what the URL asks for.
struct Call {
    caller: Caller,
    /// All of a request but its input.
    template: RunRequest,
    pace: Duration,
}

impl Call {
    async fn of(gateway: &Gateway, request: &HttpRequest) -> Result<Self> {
        let query = Query::of(request)?;
        let token: Option<(String,)> = request.match_info().load().ok();
        let in_path = token.as_ref().map(|(token,)| Credential::Path(token));
        let caller = gateway.identify(in_path.or_else(|| credential(request, &query))).await?;
        query.allow_only(&["graph", "thread_id", "pace_ms"])?;
        let template = RunRequest {
            graph: query.get("graph").map(str::to_owned),
            thread_id: query.get("thread_id").map(str::to_owned),
            events: Some(vec![Kind::Step]),
            output: Some(false),
            ..RunRequest::default()
        };
        let pace = Duration::from_millis(query.number("pace_ms", 0..=10_000)?.unwrap_or(0));
        Ok(Self { caller, template: with_headers(template, request)?, pace })
    }

    fn request(&self, input: Value) -> Result<RunRequest> {
        let mut input: Object = json::read(input)?;
        let resume = input.shift_remove(RESUME);
        if resume.is_some() && input.values().any(|value| !value.is_null()) {
            return Err(Code::InvalidRequest.error("Send `__resume__` alone: an answer takes no input."));
        }
        Ok(RunRequest { input: resume.is_none().then_some(input), resume, ..self.template.clone() })
    }

    async fn start(&self, gateway: &Gateway, connection: &Connection, request: RunRequest) -> Result<Reader> {
        let asked = Instant::now();
        gateway.runner.start(&self.caller, request).await.inspect(|_| connection.started(asked))
    }

    /// What the run's events come to, each with its event. It fails if the connection's time runs out first.
    fn updates(&self, gateway: &Gateway, reader: Reader) -> impl Stream<Item = Result<(Event, String)>> + use<> {
        let (pace, closing_time) = (self.pace, gateway.closing_time());
        let events = reader.events();
        let updates = events.try_filter_map(|event| ready(reshape(&event).map(|text| Some((event, text?))))).and_then(
            move |update| async move {
                if !pace.is_zero() {
                    tokio::time::sleep(pace).await;
                }
                Ok(update)
            },
        );
        futures_util::stream::try_unfold(Box::pin(updates), move |mut updates| async move {
            let next = tokio::time::timeout_at(closing_time, updates.try_next()).await.map_err(|_| {
                Code::DeadlineExceeded.error("The connection reached `limits.connection_ms`. Rejoin the run.")
            })?;
            Ok(next?.map(|update| (update, updates)))
        })
    }
}

fn reshape(event: &Event) -> Result<Option<String>> {
    #[derive(Deserialize)]
    struct Step<'a> {
        #[serde(borrow)]
        node: &'a RawValue,
        update: &'a RawValue,
        ns: Option<IgnoredAny>,
    }
    if event.kind == Kind::Step {
        let step = serde_json::from_str::<Step>(&event.json).ok().filter(|step| step.ns.is_none());
        return Ok(step.map(|step| format!("{{{}:{}}}", step.node, step.update)));
    }
    let Body::End(end) = event.parse()?.body else { return Ok(None) };
    Ok(match end.status {
        Status::Interrupted => Some(json::to_string(&json!({INTERRUPT: end.interrupts}))),
        Status::Cancelled => Some(failure("The run was cancelled.")),
        _ => end.error.map(|error| failure(&error.message)),
    })
}

/// Names the run, and its thread if that is temporary, so that a pause can be answered.
fn name_run(gateway: &Gateway, call: &Call, reader: &Reader) -> HttpResponseBuilder {
    let mut response = HttpResponse::Ok();
    gateway.name_run(&mut response, reader.run.id);
    if call.template.thread_id.is_none() && reader.run.thread_id.is_ascii() {
        response.insert_header(("x-thread-id", reader.run.thread_id.as_str()));
    }
    response
}

/// Run a graph and return its updates
///
/// The body is the graph's input, or `{"__resume__": value}`. The token may be left off in favour of a header.
#[utoipa::path(
    post, path = "/invoke/{token}", tag = "Plain", operation_id = "plain_invoke", request_body = HashMap<String, Value>,
    responses((status = 200, body = Vec<HashMap<String, Value>>, description = "One `{\"<node>\": update}` per step"))
)]
pub async fn invoke(
    gateway: Data<Gateway>,
    request: HttpRequest,
    payload: Payload,
) -> Result<HttpResponse, PlainError> {
    let call = Call::of(&gateway, &request).await?;
    let connection = gateway.connect(Transport::Rest, &call.caller)?;
    let reader =
        call.start(&gateway, &connection, call.request(gateway.json(&call.caller, &request, payload).await?)?).await?;
    let (run, mut response) = (reader.run.id, name_run(&gateway, &call, &reader));
    let (events, updates): (Vec<_>, Vec<_>) = match call.updates(&gateway, reader).try_collect().await {
        Ok(collected) => collected,
        // The run goes on, so the caller is told where to find it.
        Err(error) => {
            return Ok(gateway.name_run(&mut refusal(&error), run).content_type(JSON).body(failure(&error.message)));
        }
    };
    if let Some(error) = events.last().and_then(Event::failure) {
        response.status(error.status_code());
    }
    Ok(response.content_type(JSON).body(format!("[{}]", updates.join(","))))
}

/// Run a graph and stream its updates
#[utoipa::path(
    post, path = "/stream/{token}", tag = "Plain", operation_id = "plain_stream", request_body = HashMap<String, Value>,
    responses(
        (status = 200, body = sse::SseEvent, content_type = "text/event-stream", description = "One update per event"),
        (status = 204, description = "`Last-Event-ID` is already at the end"),
    )
)]
pub async fn stream(
    gateway: Data<Gateway>,
    request: HttpRequest,
    payload: Payload,
) -> Result<HttpResponse, PlainError> {
    let call = Call::of(&gateway, &request).await?;
    let connection = gateway.connect(Transport::Sse, &call.caller)?;
    let reader = if let Some((run, after)) = last_event_id(&request)? {
        gateway.body(&call.caller, &request, payload).await?;
        let filter = Filter::new(Some(&[Kind::Step]), Some(false));
        gateway.runner.subscribe(&call.caller, run, after, filter).await.inspect(|_| connection.rejoined())?
    } else {
        call.start(&gateway, &connection, call.request(gateway.json(&call.caller, &request, payload).await?)?).await?
    };
    if reader.is_done() {
        return Ok(HttpResponse::NoContent().finish());
    }
    let (run, mut response) = (reader.run.id, name_run(&gateway, &call, &reader));
    let frames = call.updates(&gateway, reader).map(move |update| {
        let mut frame = Vec::new();
        match update {
            Ok((event, text)) => sse::write_event(&mut frame, run, event.seq, &text),
            // With no closing marker, a stream that only stopped would pass for a success.
            Err(error) => frame = format!("data: {}\n\n", failure(&error.message)).into(),
        }
        Ok(frame)
    });
    Ok(sse::reply(&gateway, &mut response, connection, frames))
}

/// Open a WebSocket that takes inputs in turn
///
/// Each update is a frame. `{"type": "ping"}` gets `{"type": "pong"}`. A wrong token is closed with 1008.
#[utoipa::path(
    get, path = "/ws/{token}", tag = "Plain", operation_id = "plain_websocket",
    responses((status = 101, description = "The socket is open"))
)]
pub async fn connect(
    gateway: Data<Gateway>,
    request: HttpRequest,
    payload: Payload,
) -> Result<HttpResponse, PlainError> {
    let call = match Call::of(&gateway, &request).await {
        Err(error) if error.code.status() != 401 => return Err(error.into()),
        checked => checked.ok(),
    };
    let (response, mut socket) = Socket::accept(gateway, &request, payload, call.as_ref().map(|call| &call.caller))?;
    actix_web::rt::spawn(async move {
        let Some(call) = call else { return socket.close(CloseCode::Policy, "Invalid token").await };
        let (inputs, waiting) = Backlog::new(socket.gateway.runner.limits.request_bytes);
        let (gateway, connection, session) =
            (socket.gateway.clone(), socket.connection.clone(), socket.session.clone());
        let closed = CancellationToken::new();
        // It outlives the socket until every input that has arrived has started.
        let turns = actix_web::rt::spawn(take_turns(call, gateway, connection, session, waiting, closed.clone()));
        socket.spawn(turns.map(drop));
        let _closing = closed.drop_guard();
        while let Some(frame) = socket.receive().await {
            if frame.as_ref().is_ok_and(|frame| frame["type"] == "ping") {
                socket.send(r#"{"type":"pong"}"#).await;
            } else if let Err(error) = inputs.push(frame) {
                socket.send(failure(&error.message)).await;
            }
        }
    });
    Ok(response)
}

/// An input, which holds its share of the socket's room until its turn comes.
type Waiting = Box<(Result<Value>, OwnedSemaphorePermit)>;

/// The inputs that wait for the one ahead of them. Adding one never waits, so the socket goes on answering pings.
struct Backlog {
    queue: mpsc::UnboundedSender<Waiting>,
    room: Arc<Semaphore>,
    capacity: u32,
}

impl Backlog {
    fn new(bytes: usize) -> (Self, mpsc::UnboundedReceiver<Waiting>) {
        let ((queue, waiting), capacity) = (mpsc::unbounded_channel(), bytes.try_into().unwrap_or(u32::MAX));
        (Self { queue, room: Semaphore::new(capacity as usize).into(), capacity }, waiting)
    }

    fn push(&self, input: Result<Value>) -> Result<()> {
        let size = (input.as_ref().map_or(0, json::size) + INPUT_OVERHEAD).min(self.capacity as usize);
        let share = self.room.clone().try_acquire_many_owned(size as u32).map_err(|_| {
            Code::TooLarge
                .error("An input was refused: those waiting fill `limits.request_bytes`. Send it again later.")
        })?;
        let _ = self.queue.send(Box::new((input, share)));
        Ok(())
    }
}

async fn take_turns(
    mut call: Call,
    gateway: Data<Gateway>,
    connection: Connection,
    mut session: Session,
    mut waiting: mpsc::UnboundedReceiver<Waiting>,
    closed: CancellationToken,
) {
    call.template.idempotency_key = None;
    // With no thread in the URL, an answer is for the temporary thread of the input before it.
    let mut last_thread = None;
    while let Some(input) = waiting.recv().await.map(|waiting| waiting.0) {
        let turn = async {
            gateway.count(&call.caller)?;
            let mut request = call.request(input?)?;
            if request.resume.is_some() {
                request.thread_id = request.thread_id.or(last_thread.clone());
            }
            let (_carrying, reader) = (connection.carry(), call.start(&gateway, &connection, request).await?);
            last_thread = Some(reader.run.thread_id.clone());
            let is_needless = closed.cancelled().then(|()| match waiting.is_empty() {
                true => ready(()).left_future(),
                false => pending().right_future(),
            });
            let mut updates = pin!(call.updates(&gateway, reader).take_until(is_needless));
            while let Some((_, text)) = updates.try_next().await? {
                let _ = session.text(text).await;
            }
            Ok::<_, Error>(())
        };
        if let Err(error) = Box::pin(turn).await
            && session.text(failure(&error.message)).await.is_err()
        {
            tracing::warn!(code = ?error.code, "An input failed after its socket had closed.");
        }
    }
}
