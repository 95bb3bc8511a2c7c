//! A graph described from outside.

use std::fmt::Write;

use indexmap::{IndexMap, IndexSet};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Reducer;
use crate::event::{Code, Object, Result};

/// The source of a graph's first edges.
pub const START: &str = "START";
/// The target of an edge that leads nowhere.
pub const END: &str = "END";

/// What a served graph is called, takes, shows and looks like.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct GraphInfo {
    /// The `graph` of a request.
    pub name: String,
    /// The keys that a caller may set, each with its reducer.
    #[schema(value_type = HashMap<String, Reducer>)]
    pub input: IndexMap<String, Reducer>,
    /// The keys that a caller may see.
    pub output: Vec<String>,
    /// The nodes.
    pub nodes: Vec<NodeInfo>,
    /// The edges, one for each pair of source and target.
    pub edges: Vec<EdgeInfo>,
    /// Whether a run may cost money or act on the outside world.
    pub external: bool,
}

/// A node of a served graph.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct NodeInfo {
    /// The `node` of its events.
    pub name: String,
    /// What sort of node it is, such as `llm` or `set`.
    pub kind: String,
}

/// An edge of a served graph.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct EdgeInfo {
    /// A node, or `START`.
    pub from: String,
    /// A node, or `END`.
    pub to: String,
    /// Whether the state decides if it is taken.
    pub conditional: bool,
}

impl GraphInfo {
    /// Checks an input against the reducers of its keys, and drops the keys that a caller may not set.
    pub fn accept(&self, input: Object) -> Result<Object> {
        let mut accepted = Object::new();
        for (key, value) in input {
            let Some(reducer) = self.input.get(&key) else { continue };
            let checked = reducer
                .check(value)
                .map_err(|why| Code::InvalidInput.error(format!("Bad input for `{key}`: {why}.")))?;
            accepted.extend(checked.map(|value| (key, value)));
        }
        Ok(accepted)
    }

    /// The graph as a Mermaid flowchart.
    pub fn mermaid(&self) -> String {
        let ends = self.edges.iter().map(|edge| edge.to.as_str());
        let names = self.nodes.iter().map(|node| node.name.as_str());
        let names: IndexSet<&str> = [START].into_iter().chain(names).chain(ends).collect();
        let mut chart = "flowchart TD\n".to_owned();
        // Ids are numbers and labels are escaped, because a name may be a Mermaid keyword or markup.
        for (id, name) in names.iter().enumerate() {
            let escape = |c: char| {
                if c.is_alphanumeric() || " _-".contains(c) { c.to_string() } else { format!("#{};", u32::from(c)) }
            };
            let label: String = name.chars().map(escape).collect();
            let (open, close) = if [START, END].contains(name) { ("([", "])") } else { ("[", "]") };
            let _ = writeln!(chart, "    n{id}{open}\"{label}\"{close}");
        }
        for edge in &self.edges {
            let id = |name: &str| names.get_index_of(name).unwrap_or_default();
            let arrow = if edge.conditional { "-.->" } else { "-->" };
            let _ = writeln!(chart, "    n{} {arrow} n{}", id(&edge.from), id(&edge.to));
        }
        chart
    }
}
