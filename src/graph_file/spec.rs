//! The shape of a graph file. The comments on fields are the descriptions in its JSON Schema.

use std::collections::HashMap;

use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::{Value, json};
use serde_saphyr::Spanned;
use utoipa::{PartialSchema, ToSchema};

use crate::graph::Reducer;

pub(super) type Name = Spanned<String>;
pub(super) type Field = Spanned<Value>;
pub(super) type Fields = IndexMap<Name, Field>;

/// A graphwire graph.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct GraphSpec {
    /// Where editors find this schema.
    #[serde(rename = "$schema")]
    #[schema(value_type = Option<String>)]
    _schema: Option<serde::de::IgnoredAny>,
    /// The `graph` of a request. The file's name if left out.
    #[schema(value_type = Option<String>)]
    pub name: Option<Name>,
    /// The state's keys, each with its reducer.
    #[serde(default)]
    #[schema(value_type = HashMap<String, Reducer>)]
    pub state: IndexMap<String, Reducer>,
    /// The keys that a caller may set. All if left out.
    #[schema(value_type = Option<Vec<String>>)]
    pub input: Option<Spanned<Vec<String>>>,
    /// The keys that a caller may see. All if left out.
    #[schema(value_type = Option<Vec<String>>)]
    pub output: Option<Spanned<Vec<String>>>,
    /// The tools that models may call, by name.
    #[serde(default)]
    #[schema(value_type = HashMap<String, ToolSpec>)]
    pub tools: IndexMap<Name, ToolSpec>,
    /// The nodes, by name.
    #[schema(value_type = HashMap<String, NodeSpec>)]
    pub nodes: IndexMap<Name, NodeSpec>,
    /// What runs after what.
    #[schema(value_type = Vec<EdgeSpec>)]
    pub edges: Spanned<Vec<EdgeSpec>>,
}

/// A node: exactly one of `set`, `llm`, `http`, `tools` and `interrupt`.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NodeSpec {
    /// Writes these values to state keys.
    #[schema(value_type = Option<HashMap<String, Value>>)]
    pub set: Option<Fields>,
    /// Asks a model.
    pub llm: Option<Box<LlmSpec>>,
    /// Makes an HTTP call.
    pub http: Option<Box<HttpSpec>>,
    /// Runs the last message's calls of these tools.
    #[schema(value_type = Option<Vec<String>>)]
    pub tools: Option<Vec<Name>>,
    /// Pauses the run with a question.
    pub interrupt: Option<InterruptSpec>,
    /// Waits this long before each attempt.
    #[serde(default)]
    pub delay_ms: u32,
    /// Fails an attempt that takes longer than this, its delay included.
    pub timeout_ms: Option<u32>,
    /// Tries again after a failure that may pass.
    #[schema(value_type = Option<RetrySpec>)]
    pub retry: Option<Spanned<RetrySpec>>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct RetrySpec {
    /// Attempts in all, the first included.
    #[schema(minimum = 1)]
    pub attempts: u32,
    /// The wait before the second attempt, which then doubles. 500 if left out.
    pub backoff_ms: Option<u32>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct LlmSpec {
    /// The model's name, or `simulated`. The endpoint's own if left out.
    #[schema(value_type = Option<String>)]
    pub model: Option<Name>,
    /// A `[models.NAME]` table of the settings.
    #[schema(value_type = Option<String>)]
    pub endpoint: Option<Name>,
    /// The system message.
    #[schema(value_type = Option<String>)]
    pub system: Option<Field>,
    /// The earlier turns. The `messages` key if left out.
    #[schema(value_type = Option<Value>)]
    pub messages: Option<Field>,
    /// The text of a new user turn.
    #[schema(value_type = Option<String>)]
    pub prompt: Option<Field>,
    /// An image for that turn, or a list of them: an http(s) address or a `data:` URL.
    #[schema(value_type = Option<Value>)]
    pub image: Option<Field>,
    /// The key that the reply goes to. `messages` if left out.
    #[schema(value_type = Option<String>)]
    pub into: Option<Name>,
    /// A JSON Schema that the reply must fit.
    #[schema(value_type = Option<HashMap<String, Value>>)]
    pub schema: Option<Field>,
    /// The tools that the model may call.
    #[serde(default)]
    #[schema(value_type = Vec<String>)]
    pub tools: Vec<Name>,
    /// `false` sends callers no tokens.
    pub stream: Option<bool>,
    /// The most tokens in the reply.
    pub max_tokens: Option<u32>,
    /// The sampling temperature.
    pub temperature: Option<f64>,
    /// More fields of the request, sent as they are.
    #[serde(default)]
    #[schema(value_type = HashMap<String, Value>)]
    pub options: IndexMap<Name, Value>,
    /// What the simulated model says in place of its stock reply.
    #[schema(value_type = Option<Value>)]
    pub simulated_reply: Option<Field>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct HttpSpec {
    /// POST if there is `json`, else GET.
    #[schema(value_type = Option<String>)]
    pub method: Option<Name>,
    /// The address. Its host is fixed, or comes from a leading `{{ env.NAME }}`.
    #[schema(value_type = String)]
    pub url: Name,
    /// Query parameters. A null is left out, and a list repeats its parameter.
    #[serde(default)]
    #[schema(value_type = HashMap<String, Value>)]
    pub query: Fields,
    /// Headers. `{{ env.NAME }}` reads a secret.
    #[serde(default)]
    #[schema(value_type = HashMap<String, Value>)]
    pub headers: Fields,
    /// The body.
    #[schema(value_type = Option<Value>)]
    pub json: Option<Field>,
    /// The key that a node writes the response to.
    #[schema(value_type = Option<String>)]
    pub into: Option<Name>,
    /// The largest response. 1 MiB if left out.
    pub max_response_bytes: Option<usize>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct InterruptSpec {
    /// The question: any JSON.
    #[schema(value_type = Value)]
    pub ask: Field,
    /// The key that the answer goes to.
    #[schema(value_type = Option<String>)]
    pub into: Option<Name>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ToolSpec {
    /// Tells the model when to use it.
    pub description: String,
    /// A JSON Schema for its arguments, which templates read as `args`.
    #[schema(value_type = Option<HashMap<String, Value>>)]
    pub parameters: Option<Field>,
    /// The call that it makes.
    pub http: HttpSpec,
    /// Whether a person must approve each call.
    #[serde(default)]
    pub approval: bool,
    /// How long a call may take. 30,000 if left out.
    pub timeout_ms: Option<u32>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct EdgeSpec {
    /// A node or `START`. With a list, the edge waits for them all.
    #[schema(value_type = NodeNames)]
    pub from: Field,
    /// A node or `END`, or a list of them.
    #[schema(value_type = NodeNames)]
    pub to: Field,
    /// A template that names which of `to` run.
    #[schema(value_type = Option<Value>)]
    pub route: Option<Field>,
    /// A template that gives a list; `to` runs once for each item.
    #[schema(value_type = Option<Value>)]
    pub each: Option<Field>,
    /// The name under which that node reads its item. `item` if left out.
    #[serde(rename = "as")]
    #[schema(value_type = Option<String>)]
    pub item: Option<Name>,
}

/// One node, or several.
#[derive(Deserialize, ToSchema)]
#[serde(untagged)]
pub(super) enum NodeNames {
    One(String),
    Many(Vec<String>),
}

/// The names in `value`; none unless it is a name or a list of names.
pub(super) fn node_names(value: &Value) -> Option<Vec<String>> {
    match NodeNames::deserialize(value).ok()? {
        NodeNames::One(name) => Some(vec![name]),
        NodeNames::Many(names) => Some(names),
    }
}

pub(super) fn item_name(edge: &EdgeSpec) -> &str {
    edge.item.as_ref().map_or("item", |name| &name.value)
}

/// The names that `each` edges give their items, by the node that reads them.
pub(super) fn item_names(edges: &[EdgeSpec]) -> HashMap<String, Vec<&str>> {
    let mut items = HashMap::<_, Vec<_>>::new();
    for edge in edges.iter().filter(|edge| edge.each.is_some()) {
        for node in node_names(&edge.to.value).unwrap_or_default() {
            items.entry(node).or_default().push(item_name(edge));
        }
    }
    items
}

/// The JSON Schema of graph files, for editors.
pub fn json_schema() -> Value {
    let mut definitions = Vec::new();
    GraphSpec::schemas(&mut definitions);
    let mut schema = json!(GraphSpec::schema());
    schema["$schema"] = "https://json-schema.org/draft/2020-12/schema".into();
    schema["$defs"] = definitions.into_iter().map(|(name, schema)| (name, json!(schema))).collect();
    schema.sort_all_objects();
    serde_json::from_str(&schema.to_string().replace("#/components/schemas/", "#/$defs/")).expect("it was JSON")
}
