//! A request to start a run, in LangGraph's words and then in ours.

use serde::{Deserialize, Serialize, de::IgnoredAny};
use serde_json::{Value, json};

use super::{
    assistants,
    call::{invalid, refuse_given},
    modes::Mode,
    shapes::our_node,
    state::checkpoint_id,
};
use crate::{
    auth::Caller,
    event::{Object, Result},
    graph::{Command, Controls, GraphInfo, Jump},
    runs::{Direction, IfBusy, OnDisconnect, Opening, Reader, RunRequest},
    transport::Gateway,
};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Order {
    pub assistant_id: Option<String>,
    pub input: Option<Object>,
    pub command: Option<CommandBody>,
    pub config: Option<Config>,
    pub context: Option<Value>,
    pub metadata: Option<Object>,
    pub multitask_strategy: Option<Strategy>,
    pub if_not_exists: Option<IfNotExists>,
    pub on_disconnect: Option<OnDisconnect>,
    pub checkpoint: Value,
    pub checkpoint_id: Value,
    pub interrupt_before: Value,
    pub interrupt_after: Value,
    pub stream_mode: Value,
    pub stream_subgraphs: Option<bool>,
    pub webhook: Option<IgnoredAny>,
    pub after_seconds: Option<f64>,
    pub feedback_keys: Option<Vec<IgnoredAny>>,
    // Whatever these say, streams resume, steps are stored at once, and a stray answer is refused.
    pub stream_resumable: IgnoredAny,
    pub durability: IgnoredAny,
    pub checkpoint_during: IgnoredAny,
    pub strict_resume: IgnoredAny,
    // These two do not change what a run does.
    pub on_completion: IgnoredAny,
    pub langsmith_tracer: IgnoredAny,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CommandBody {
    pub resume: Option<Value>,
    pub update: Value,
    pub goto: Value,
    /// Set by the thread-centric protocol, which keys its answers itself.
    #[serde(skip)]
    pub answers: Object,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    recursion_limit: Option<u32>,
    configurable: Option<Object>,
    tags: Option<Vec<String>>,
    metadata: Option<Object>,
    run_name: Option<String>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Strategy {
    Reject,
    #[default]
    Enqueue,
    Interrupt,
    Rollback,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum IfNotExists {
    Create,
    Reject,
}

/// What is kept with a run, to list it and to stream it again.
#[derive(Serialize, Deserialize)]
#[serde(default)]
pub struct Notes {
    pub metadata: Object,
    pub multitask_strategy: Strategy,
    pub config: Value,
    pub stream_mode: Vec<Mode>,
    pub subgraphs: bool,
}

/// For a run that was started through another API.
impl Default for Notes {
    fn default() -> Self {
        let (metadata, multitask_strategy) = (Object::new(), Strategy::Reject);
        Self { metadata, multitask_strategy, config: json!({}), stream_mode: vec![Mode::Values], subgraphs: false }
    }
}

impl Notes {
    pub fn read(notes: Object) -> Self {
        serde_json::from_value(notes.into()).unwrap_or_default()
    }
}

fn one_or_many(value: Value) -> Vec<Value> {
    match value {
        Value::Null => Vec::new(),
        Value::Array(items) => items,
        one => vec![one],
    }
}

fn nodes(graph: &GraphInfo, field: &str, named: Value) -> Result<Vec<String>> {
    let names: Vec<String> = serde_json::from_value(one_or_many(named).into())
        .map_err(|_| invalid(format!("`{field}` must be a list of nodes, or `*`.")))?;
    Ok(if names == ["*"] { graph.nodes.iter().map(|node| node.name.clone()).collect() } else { names })
}

/// Ids begin with 32 hexadecimal digits, which is how LangGraph too tells a map of answers from one answer.
fn is_interrupt_id(key: &str) -> bool {
    key.as_bytes().get(..32).is_some_and(|start| start.iter().all(u8::is_ascii_hexdigit))
}

impl CommandBody {
    fn translate(self) -> Result<Command> {
        let (answers, early_answers) = match self.resume {
            Some(Value::Object(map)) if !map.is_empty() && map.keys().all(|key| is_interrupt_id(key)) => (map, vec![]),
            answer => (self.answers, answer.into_iter().collect()),
        };
        let update = match self.update {
            Value::Object(update) => update,
            pairs => {
                let pairs: Vec<(String, Value)> = serde_json::from_value(one_or_many(pairs).into())
                    .map_err(|_| invalid("`update` must be an object, or a list of [key, value] pairs."))?;
                let (count, update) = (pairs.len(), Object::from_iter(pairs));
                Some(update).filter(|it| it.len() == count).ok_or_else(|| invalid("`update` has a key twice."))?
            }
        };
        let jump = |target: Value| match target.as_str().or(target["node"].as_str()) {
            Some(node) => {
                let input = target.get("input").or(target.get("arg")).filter(|input| !input.is_null());
                Ok(Jump { node: our_node(node.into()), input: input.cloned() })
            }
            None => Err(invalid("`goto` must be a node, a {\"node\", \"input\"}, or a list of them.")),
        };
        let goto = one_or_many(self.goto).into_iter().map(jump).collect::<Result<_>>()?;
        Ok(Command { answers, early_answers, update, goto })
    }
}

impl Order {
    /// Starts the run on `thread_id`, or on a temporary thread. `request` says what its reader gets.
    pub async fn place(
        self,
        gateway: &Gateway,
        caller: &Caller,
        thread_id: Option<String>,
        request: RunRequest,
    ) -> Result<(Reader, Notes)> {
        refuse_given(&[
            ("webhook", self.webhook.is_some()),
            ("after_seconds", self.after_seconds.is_some_and(|seconds| seconds != 0.0)),
            ("feedback_keys", self.feedback_keys.is_some_and(|keys| !keys.is_empty())),
        ])?;
        let assistant = self.assistant_id.ok_or_else(|| invalid("Send `assistant_id`: the name of a graph."))?;
        let graph = assistants::find(&gateway.runner, &assistant).map_err(|error| invalid(error.message))?;
        let opening = match (self.input, self.command) {
            (Some(input), None) => Opening::Input(input),
            (Some(input), Some(_)) if !input.is_empty() => return Err(invalid("Send `input` or `command`, not both.")),
            (_, command) => Opening::Command(command.unwrap_or_default().translate()?),
        };
        let Config { recursion_limit, configurable, tags, metadata, run_name } = self.config.unwrap_or_default();
        let mut configurable = configurable.unwrap_or_default();
        let in_config = configurable.get("checkpoint_id").unwrap_or_default();
        let from =
            checkpoint_id(&self.checkpoint)?.or(checkpoint_id(&self.checkpoint_id)?).or(checkpoint_id(in_config)?);
        // These say where to run, or belong to the graph that is calling this one.
        const PLACE: [&str; 4] = ["thread_id", "checkpoint_id", "checkpoint_ns", "checkpoint_map"];
        configurable.retain(|key, _| !PLACE.contains(&key.as_str()) && !key.starts_with("__"));
        let controls = Controls {
            pause_before: nodes(graph, "interrupt_before", self.interrupt_before)?,
            pause_after: nodes(graph, "interrupt_after", self.interrupt_after)?,
            configurable,
            context: self.context.filter(|context| *context != json!({})),
        };
        let notes = Notes {
            metadata: metadata.into_iter().chain(self.metadata).flatten().collect(),
            multitask_strategy: self.multitask_strategy.unwrap_or_default(),
            config: json!({"recursion_limit": recursion_limit, "tags": tags, "run_name": run_name}),
            stream_mode: Mode::read_all(one_or_many(self.stream_mode))?.unwrap_or(vec![Mode::Values]),
            subgraphs: self.stream_subgraphs == Some(true),
        };
        let request = RunRequest {
            graph: Some(graph.name.clone()),
            recursion_limit,
            if_busy: Some(match notes.multitask_strategy {
                Strategy::Reject => IfBusy::Reject,
                Strategy::Enqueue => IfBusy::Queue,
                Strategy::Interrupt | Strategy::Rollback => IfBusy::Cancel,
            }),
            on_disconnect: self.on_disconnect,
            thread_id,
            ..request
        };
        let direction = Direction {
            opening,
            from,
            rolls_back: notes.multitask_strategy == Strategy::Rollback,
            needs_thread: request.thread_id.is_some() && self.if_not_exists != Some(IfNotExists::Create),
            controls,
            notes: serde_json::from_value(json!(notes)).unwrap_or_default(),
        };
        Ok((gateway.runner.start_directed(caller, request, direction).await?, notes))
    }
}
