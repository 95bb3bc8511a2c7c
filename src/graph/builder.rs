//! Putting a graph together.

use std::{future::Future, sync::Arc};

use futures_util::future::BoxFuture;
use indexmap::IndexMap;
use serde_json::Value;

use super::{Context, EdgeInfo, Effect, GraphInfo, Node, NodeError, NodeInfo, NodeOptions, Output, Reducer, Scope};
use crate::event::Result;

type Choose<T> = Box<dyn Fn(&Scope) -> Result<Vec<T>> + Send + Sync>;

pub(super) enum EdgeKind {
    /// Taken once every source has run.
    Always,
    Route(Choose<String>),
    Each {
        item_name: Arc<str>,
        items: Choose<Value>,
    },
}

pub(super) struct Edge {
    pub from: Vec<Arc<str>>,
    pub to: Vec<Arc<str>>,
    pub kind: EdgeKind,
}

pub(super) struct Placed {
    pub node: Box<dyn Node>,
    pub options: NodeOptions,
}

/// A graph that runs in this process. Serve it as an [`Agent`](super::Agent).
pub struct Graph {
    pub(super) info: GraphInfo,
    pub(super) keys: IndexMap<Arc<str>, Reducer>,
    pub(super) nodes: IndexMap<Arc<str>, Placed>,
    pub(super) edges: Vec<Edge>,
    /// Indices into `edges`, by source.
    pub(super) edges_from: IndexMap<Arc<str>, Vec<usize>>,
}

impl Graph {
    /// Starts a graph that requests will know as `name`.
    pub fn builder(name: impl Into<String>) -> Builder {
        Builder {
            name: name.into(),
            keys: IndexMap::new(),
            input: None,
            output: None,
            nodes: Vec::new(),
            edges: Vec::new(),
        }
    }
}

/// Collects keys, nodes and edges; [`Builder::build`] checks them.
#[must_use]
pub struct Builder {
    pub(super) name: String,
    pub(super) keys: IndexMap<Arc<str>, Reducer>,
    pub(super) input: Option<Vec<String>>,
    pub(super) output: Option<Vec<String>>,
    pub(super) nodes: Vec<(Arc<str>, Placed)>,
    pub(super) edges: Vec<Edge>,
}

struct Closure<F>(F, Effect);

impl<F, Fut> Node for Closure<F>
where
    F: Fn(Context) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<Output, NodeError>> + Send + 'static,
{
    fn run(&self, context: Context) -> BoxFuture<'_, Result<Output, NodeError>> {
        Box::pin((self.0)(context))
    }

    fn effect(&self) -> Effect {
        self.1
    }
}

fn names<T: for<'a> From<&'a str>>(names: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<T> {
    names.into_iter().map(|name| name.as_ref().into()).collect()
}

impl Builder {
    /// Declares a state key.
    pub fn key(mut self, name: &str, reducer: Reducer) -> Self {
        self.keys.insert(name.into(), reducer);
        self
    }

    /// Limits the keys that a caller may set; others are ignored.
    pub fn input(mut self, keys: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.input = Some(names(keys));
        self
    }

    /// Limits the keys that a caller may see, in steps and in output.
    pub fn output(mut self, keys: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.output = Some(names(keys));
        self
    }

    /// Adds a node.
    pub fn node(mut self, name: &str, node: impl Node) -> Self {
        self.nodes.push((name.into(), Placed { node: Box::new(node), options: NodeOptions::default() }));
        self
    }

    /// Adds an async closure as a node that may act on the outside world.
    pub fn node_fn<Fut>(self, name: &str, run: impl Fn(Context) -> Fut + Send + Sync + 'static) -> Self
    where
        Fut: Future<Output = Result<Output, NodeError>> + Send + 'static,
    {
        self.node(name, Closure(run, Effect::External))
    }

    /// Adds an async closure that only computes, so that it need not wait for a commit.
    pub fn pure_fn<Fut>(self, name: &str, run: impl Fn(Context) -> Fut + Send + Sync + 'static) -> Self
    where
        Fut: Future<Output = Result<Output, NodeError>> + Send + 'static,
    {
        self.node(name, Closure(run, Effect::Pure))
    }

    /// Sets the delay, timeout and retries of the node added last.
    pub fn options(mut self, options: NodeOptions) -> Self {
        if let Some((_, placed)) = self.nodes.last_mut() {
            placed.options = options;
        }
        self
    }

    /// Runs `to` after `from`.
    pub fn edge(self, from: &str, to: &str) -> Self {
        self.join([from], [to])
    }

    /// Runs every node of `to` once every node of `from` has run.
    pub fn join(
        mut self,
        from: impl IntoIterator<Item = impl AsRef<str>>,
        to: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Self {
        self.edges.push(Edge { from: names(from), to: names(to), kind: EdgeKind::Always });
        self
    }

    /// After `from`, runs those of `to` that `choose` names. It sees the writes of `from`, but
    /// not those of tasks beside it.
    pub fn route(
        mut self,
        from: &str,
        to: impl IntoIterator<Item = impl AsRef<str>>,
        choose: impl Fn(&Scope) -> Result<Vec<String>> + Send + Sync + 'static,
    ) -> Self {
        self.edges.push(Edge { from: names([from]), to: names(to), kind: EdgeKind::Route(Box::new(choose)) });
        self
    }

    /// After `from`, runs `to` once for each of `items`, which the task reads as `item_name`.
    pub fn each(
        mut self,
        from: &str,
        to: &str,
        item_name: &str,
        items: impl Fn(&Scope) -> Result<Vec<Value>> + Send + Sync + 'static,
    ) -> Self {
        let kind = EdgeKind::Each { item_name: item_name.into(), items: Box::new(items) };
        self.edges.push(Edge { from: names([from]), to: names([to]), kind });
        self
    }

    pub(super) fn into_graph(self) -> Graph {
        Graph {
            info: self.describe(),
            edges_from: self.edges_by_source(),
            keys: self.keys,
            nodes: self.nodes.into_iter().collect(),
            edges: self.edges,
        }
    }

    pub(super) fn edges_by_source(&self) -> IndexMap<Arc<str>, Vec<usize>> {
        let mut edges_from = IndexMap::<Arc<str>, Vec<usize>>::new();
        for (index, edge) in self.edges.iter().enumerate() {
            edge.from.iter().for_each(|source| edges_from.entry(source.clone()).or_default().push(index));
        }
        edges_from
    }

    fn describe(&self) -> GraphInfo {
        let listed = |list: &Option<Vec<String>>| list.clone().unwrap_or_else(|| names(self.keys.keys()));
        let mut edges = Vec::new();
        for edge in &self.edges {
            let conditional = !matches!(edge.kind, EdgeKind::Always);
            for from in &edge.from {
                edges.extend(edge.to.iter().map(|to| EdgeInfo {
                    from: from.to_string(),
                    to: to.to_string(),
                    conditional,
                }));
            }
        }
        let nodes = self.nodes.iter();
        GraphInfo {
            name: self.name.clone(),
            input: listed(&self.input).into_iter().map(|key| (key.clone(), self.keys[key.as_str()])).collect(),
            output: listed(&self.output),
            external: nodes.clone().any(|(_, placed)| placed.node.effect() == Effect::External),
            nodes: nodes
                .map(|(name, placed)| NodeInfo { name: name.to_string(), kind: placed.node.kind().into() })
                .collect(),
            edges,
        }
    }
}
