//! What a node is, what it is given and what it returns.

use std::{any::Any, sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use serde_json::Value;
use uuid::Uuid;

use super::{Entry, Journal, State};
use crate::event::{Body, Code, Custom, Error, Object, Origin, Token, json};

/// The work at one place in a graph.
///
/// A node whose step was shown never runs again. One that fails, pauses or is cut off by a crash
/// runs again from the top, so pass [`Context::idempotency_key`] to whatever it acts on.
///
/// ```
/// use futures_util::future::BoxFuture;
/// use graphwire::graph::{Context, Graph, Node, NodeError, Output, Reducer, START};
///
/// struct Confirm(&'static str);
///
/// impl Node for Confirm {
///     fn run(&self, context: Context) -> BoxFuture<'_, Result<Output, NodeError>> {
///         Box::pin(async move {
///             Ok(match context.answers() {
///                 [] => Output::Ask(self.0.into()),
///                 [answer, ..] => Output::write("confirmed", (*answer == true).into()),
///             })
///         })
///     }
/// }
///
/// let graph = Graph::builder("confirm").key("confirmed", Reducer::Replace);
/// graph.node("ask", Confirm("Go on?")).edge(START, "ask").build()?;
/// # Ok::<(), graphwire::graph::BuildError>(())
/// ```
pub trait Node: Send + Sync + 'static {
    /// Does the work.
    fn run(&self, context: Context) -> BoxFuture<'_, Result<Output, NodeError>>;

    /// What sort of node this is, for drawings.
    fn kind(&self) -> &'static str {
        "function"
    }

    /// What running it does beyond returning a value.
    fn effect(&self) -> Effect {
        Effect::External
    }

    /// What to write if the run is cancelled with `keep_partial` while this node streams
    /// `message`. With `None`, the message goes to the graph's first `messages` key.
    fn keep_partial(&self, _scope: &Scope, _message: &Value) -> Option<Object> {
        None
    }
}

/// What running a node does beyond returning a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// Nothing, so it may run before the steps ahead of it are stored.
    Pure,
    /// It stands in for an external node and is run like one, but costs nothing.
    Simulated,
    /// It may cost money or act on the world, so all that came before it is stored first.
    External,
}

/// What a node came to.
#[derive(Clone, Debug)]
pub enum Output {
    /// Values for state keys.
    Update(Object),
    /// A question. The run pauses; once it is answered the node runs again, with
    /// [`Context::answers`] one longer.
    Ask(Value),
}

impl Output {
    /// An update of one key.
    pub fn write(key: impl Into<String>, value: Value) -> Self {
        Self::Update(Object::from_iter([(key.into(), value)]))
    }
}

/// Why a node failed.
#[derive(Clone, Debug)]
pub struct NodeError {
    /// What the caller is told, after the node's name.
    pub error: Error,
    /// Whether another attempt could go differently.
    pub retryable: bool,
}

impl NodeError {
    /// A failure that the node's `retry` applies to.
    pub fn transient(error: Error) -> Self {
        Self { error, retryable: true }
    }

    /// A failure that another attempt would only repeat.
    pub fn permanent(error: Error) -> Self {
        Self { error, retryable: false }
    }
}

/// Lets a closure use `?` on any error.
impl<E: std::error::Error> From<E> for NodeError {
    fn from(error: E) -> Self {
        Self::transient(Code::NodeFailed.error(error.to_string()))
    }
}

/// Settings that any node takes.
#[derive(Clone, Copy, Debug, Default)]
pub struct NodeOptions {
    /// How long to wait before each attempt. It counts toward the timeout.
    pub delay: Duration,
    /// How long one attempt may take.
    pub timeout: Option<Duration>,
    /// What to do when an attempt fails.
    pub retry: RetryPolicy,
}

/// How often a node is tried.
#[derive(Clone, Copy, Debug)]
pub struct RetryPolicy {
    /// Attempts in all, the first included.
    pub attempts: u32,
    /// The wait before the second attempt. It doubles each time, up to 64 times this.
    pub backoff: Duration,
}

impl Default for RetryPolicy {
    fn default() -> Self {
        Self { attempts: 1, backoff: Duration::from_millis(500) }
    }
}

/// The values that a node or a router reads: the state, and a task's item under an `each` edge.
#[derive(Clone, Debug)]
pub struct Scope {
    pub(super) state: Arc<State>,
    pub(super) item: Option<(Arc<str>, Arc<Value>)>,
}

impl Scope {
    /// The value called `name`, without copying it.
    pub(crate) fn shared(&self, name: &str) -> Option<&Arc<Value>> {
        match &self.item {
            Some((item_name, item)) if **item_name == *name => Some(item),
            _ => self.state.get(name),
        }
    }

    /// The value called `name`; null if it has none.
    pub fn get(&self, name: &str) -> &Value {
        self.shared(name).map_or(&Value::Null, Arc::as_ref)
    }

    /// The same state, with `item` under `name` in place of any other item.
    pub(crate) fn with_item(&self, name: &str, item: Value) -> Self {
        Self { state: self.state.clone(), item: Some((name.into(), Arc::new(item))) }
    }
}

/// What a running node can read and report.
#[derive(Clone)]
pub struct Context {
    pub(super) scope: Scope,
    pub(super) origin: Origin,
    pub(super) checkpoint: Uuid,
    pub(super) answers: Vec<Value>,
    pub(super) traceparent: Option<Arc<str>>,
    pub(super) journal: Arc<dyn Journal>,
}

impl Context {
    /// The values as they were when the superstep began.
    pub fn scope(&self) -> &Scope {
        &self.scope
    }

    /// Short for `scope().get(name)`.
    pub fn get(&self, name: &str) -> &Value {
        self.scope.get(name)
    }

    /// The answers to this task's questions so far, in the order it asked them.
    pub fn answers(&self) -> &[Value] {
        &self.answers
    }

    /// Names this task alone, and is the same on every attempt, also after a crash.
    pub fn idempotency_key(&self) -> String {
        format!("{}-{}", self.checkpoint.simple(), self.origin.task)
    }

    /// The run's W3C trace context, to send as the `traceparent` header of outgoing calls.
    pub fn traceparent(&self) -> Option<&str> {
        self.traceparent.as_deref()
    }

    /// A `token` event of this task with only `text`, to add to and pass to [`Self::stream`].
    pub fn token(&self, message_id: &Arc<str>, text: impl Into<String>) -> Token {
        Token {
            origin: self.origin.clone(),
            message_id: message_id.clone(),
            text: text.into(),
            reasoning: None,
            tool_calls: Vec::new(),
        }
    }

    /// Sends a `token` event. Waits only while the store is behind.
    pub async fn stream(&self, token: Token) {
        self.send(Body::Token(token)).await;
    }

    /// Sends a `custom` event. Fails if `data` is nested too deeply to be read back.
    pub async fn custom(&self, data: Value) -> Result<(), NodeError> {
        let refuse =
            |why| NodeError::permanent(Code::InvalidUpdate.error(format!("Its custom event was refused: {why}.")));
        json::check_depth(&data).map_err(refuse)?;
        self.send(Body::Custom(Custom { origin: self.origin.clone(), data })).await;
        Ok(())
    }

    async fn send(&self, event: Body) {
        self.journal.record(Entry { event: Some(event), ..Entry::default() });
        self.journal.room().await;
    }
}

pub(super) fn panicked(panic: &(dyn Any + Send)) -> Error {
    let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
    Code::NodeFailed.error(format!("it panicked: {}", text.unwrap_or("no message")))
}
