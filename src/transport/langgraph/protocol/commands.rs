//! The commands that start runs, which are the same over HTTP and on a socket.

use actix_web::web::Data;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};

use super::channels::seq_before;
use crate::{
    auth::Caller,
    event::{Code, Object, Result, json},
    runs::RunRequest,
    transport::{
        Gateway,
        langgraph::{
            call::{Call, invalid, unsupported},
            order::{CommandBody, Config, IfNotExists, Order},
        },
        request::{header, traceparent},
    },
};

/// Who commands or follows which thread.
#[derive(Clone)]
pub struct Sender {
    pub gateway: Data<Gateway>,
    pub caller: Caller,
    pub thread_id: String,
    /// Python's client takes the first ending that it is sent for that of its own run. Unlike JavaScript's, it has a
    /// cursor when it reconnects, so it needs no earlier runs.
    pub is_python: bool,
    traceparent: Option<String>,
}

pub struct Command {
    pub method: String,
    pub params: Value,
}

/// A command's `id`, and the rest of it.
pub fn split(mut frame: Value) -> (Value, Command) {
    let mut take = |field: &str| frame.get_mut(field).map(Value::take).unwrap_or_default();
    (take("id"), Command { method: take("method").as_str().unwrap_or_default().into(), params: take("params") })
}

/// `outcome` holds the fields of a success.
pub fn reply(id: Value, outcome: Result<Value>) -> Value {
    let error = match outcome {
        Ok(mut fields) => {
            (fields["type"], fields["id"]) = ("success".into(), id);
            return fields;
        }
        Err(error) => error,
    };
    let name = match error.code {
        Code::MethodNotAllowed => "unknown_command",
        Code::UnknownInterrupt | Code::ThreadNotFound => "no_such_interrupt",
        Code::NotFound => "no_such_checkpoint",
        code if matches!(code.status(), 401 | 403) => "permission_denied",
        code if code.status() < 429 => "invalid_argument",
        _ => "unknown_error",
    };
    json!({"type": "error", "id": id, "error": name, "message": error.message})
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Answer {
    interrupt_id: String,
    #[serde(default)]
    response: Value,
    /// An id is enough to find its question.
    #[serde(default, rename = "namespace")]
    _namespace: IgnoredAny,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Respond {
    interrupt_id: Option<String>,
    response: Value,
    responses: Vec<Answer>,
    update: Value,
    goto: Value,
    config: Option<Config>,
    context: Option<Value>,
    metadata: Option<Object>,
    namespace: IgnoredAny,
    strict_resume: IgnoredAny,
}

impl Sender {
    pub fn of(call: &Call) -> Self {
        let traceparent = traceparent(&call.request).map(str::to_owned);
        // On a socket it goes by the name that its WebSocket library gives.
        let agent = header(&call.request, "User-Agent").ok().flatten().unwrap_or_default();
        let is_python = agent.starts_with("langgraph-sdk-py/") || agent.starts_with("Python/");
        Self {
            gateway: call.gateway.clone(),
            caller: call.caller.clone(),
            thread_id: call.thread_id(),
            is_python,
            traceparent,
        }
    }

    pub async fn obey(&self, Command { method, mut params }: Command) -> Result<Value> {
        let order = match method.as_str() {
            "run.start" => {
                if let Some(fields) = params.as_object_mut()
                    && let Some(strategy) = fields.shift_remove("multitaskStrategy")
                {
                    fields.entry("multitask_strategy").or_insert(strategy);
                }
                Order { if_not_exists: Some(IfNotExists::Create), ..json::read(params)? }
            }
            "input.respond" => self.respond(json::read(params)?).await?,
            _ => {
                let message = unsupported("A command other than run.start, input.respond and subscribing").message;
                return Err(Code::MethodNotAllowed.error(message));
            }
        };
        let request = RunRequest { traceparent: self.traceparent.clone(), ..RunRequest::default() };
        let (reader, _) = order.place(&self.gateway, &self.caller, Some(self.thread_id.clone()), request).await?;
        let meta = json!({"applied_through_seq": seq_before(reader.run.position)});
        Ok(json!({"result": {"run_id": reader.run.id}, "meta": meta}))
    }

    async fn respond(&self, respond: Respond) -> Result<Order> {
        let Respond { interrupt_id, response, responses, update, goto, config, context, metadata, .. } = respond;
        let many = responses.into_iter().map(|answer| (answer.interrupt_id, answer.response));
        let answers: Object = many.chain(interrupt_id.map(|id| (id, response))).collect();
        if answers.is_empty() {
            return Err(invalid("Send `interrupt_id` and `response`, or `responses`."));
        }
        let graph = self.gateway.runner.overview(&self.caller, &self.thread_id).await?.thread.graph;
        let assistant_id = Some(graph.ok_or_else(|| Code::UnknownInterrupt.error("The thread has no open question."))?);
        let command = Some(CommandBody { resume: None, update, goto, answers });
        Ok(Order { assistant_id, command, config, context, metadata, ..Order::default() })
    }
}
