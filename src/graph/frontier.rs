//! Choosing the next superstep: following edges, and remembering half-met joins.

use std::{
    collections::{BTreeMap, BTreeSet},
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    END, Graph, NextTask, Scope,
    builder::{Edge, EdgeKind},
    node::panicked,
};
use crate::event::{Code, Error, Result, json, suggest};

/// A task that an `each` edge made: its node, the name of its item, and the item.
pub(super) type ItemTask = (Arc<str>, Arc<str>, Arc<Value>);

/// Where one task's `route` and `each` edges lead.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Routed {
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    nodes: Vec<Arc<str>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub items: Vec<ItemTask>,
}

/// What a checkpoint of a native graph keeps in its opaque bytes.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Frontier {
    /// Supersteps finished by the run that made the checkpoint.
    pub taken: u32,
    /// The sources that have run, for each join that still waits for others. It outlives a run.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    joins: BTreeMap<String, BTreeSet<Arc<str>>>,
    /// The items of the last tasks in the checkpoint's `next`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub items: Vec<ItemTask>,
    /// Whether the run that made the checkpoint pauses at it, for a breakpoint.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub halt: bool,
    /// A router's error, which ends the run once the step before it is stored.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<Error>,
}

impl Graph {
    fn edges_of(&self, node: &str) -> impl Iterator<Item = &Edge> {
        self.edges_from.get(node).into_iter().flatten().map(|index| &self.edges[*index])
    }

    pub(super) fn has_router(&self, node: &str) -> bool {
        self.edges_of(node).any(|edge| !matches!(edge.kind, EdgeKind::Always))
    }

    /// Asks the `route` and `each` edges of `node` where to go.
    pub(super) fn route(&self, node: &str, scope: &Scope) -> Result<Routed> {
        let mut routed = Routed::default();
        let blame = |error: Error| error.code.error(format!("The edge from `{node}` failed: {error}"));
        for edge in self.edges_of(node) {
            match &edge.kind {
                EdgeKind::Always => {}
                EdgeKind::Route(choose) => {
                    for choice in guarded(|| choose(scope)).map_err(blame)? {
                        let target = edge.to.iter().find(|target| ***target == *choice).ok_or_else(|| {
                            let help = suggest(&choice, edge.to.iter().map(|target| &**target));
                            blame(Code::InvalidUpdate.error(format!("it chose a node that is not in its `to`. {help}")))
                        })?;
                        routed.nodes.push(target.clone());
                    }
                }
                EdgeKind::Each { item_name, items } => {
                    for item in guarded(|| items(scope)).map_err(blame)? {
                        json::check_depth(&item)
                            .map_err(|why| blame(Code::InvalidUpdate.error(format!("an item was refused: {why}."))))?;
                        routed.items.push((edge.to[0].clone(), item_name.clone(), Arc::new(item)));
                    }
                }
            }
        }
        Ok(routed)
    }
}

pub(super) fn check_item_count(count: usize, limit: usize) -> Result<()> {
    if count > limit {
        return Err(Code::LimitExceeded.error(format!(
            "`each` made {count} tasks, and the limit is {limit}. Send fewer items, or raise `limits.each_items`."
        )));
    }
    Ok(())
}

/// An edge runs while the head is moving, so its panic must not unwind past the checkpoint.
fn guarded<T>(edge: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(edge)).unwrap_or_else(|panic| Err(panicked(&*panic)))
}

impl Frontier {
    /// The tasks that follow `finished`, in the order in which their writes will be merged: nodes
    /// by name, then items as they were listed.
    pub fn follow<'a>(
        &mut self,
        graph: &Graph,
        finished: impl IntoIterator<Item = (&'a Arc<str>, Routed)>,
        depth: u64,
        max_items: usize,
    ) -> Result<Vec<NextTask>> {
        let (mut nodes, mut items, mut sources) = (BTreeSet::new(), Vec::new(), BTreeSet::new());
        for (source, routed) in finished {
            sources.insert(source);
            nodes.extend(routed.nodes);
            items.extend(routed.items.into_iter().filter(|(node, ..)| **node != *END));
        }
        check_item_count(items.len(), max_items)?;
        let mut joins = Vec::new();
        for source in sources {
            for edge in graph.edges_of(source).filter(|edge| matches!(edge.kind, EdgeKind::Always)) {
                if edge.from.len() == 1 {
                    nodes.extend(edge.to.iter().cloned());
                } else {
                    let name = json::to_string(&(&edge.from, &edge.to));
                    self.joins.entry(name.clone()).or_default().insert(source.clone());
                    joins.push((name, edge));
                }
            }
        }
        // Only after every source of this superstep is counted, or a late one would count twice.
        for (name, edge) in joins {
            if self.joins.get(&name).is_some_and(|seen| edge.from.iter().all(|source| seen.contains(source))) {
                self.joins.remove(&name);
                nodes.extend(edge.to.iter().cloned());
            }
        }
        nodes.remove(END);
        self.items = items;
        let all = nodes.into_iter().chain(self.items.iter().map(|(node, ..)| node.clone()));
        Ok(all
            .enumerate()
            .map(|(index, node)| NextTask { task: format!("{}.{index}", depth + 1).into(), node })
            .collect())
    }

    /// The item of the task at `index` among `tasks` in all.
    pub fn item(&self, index: usize, tasks: usize) -> Option<(Arc<str>, Arc<Value>)> {
        let (_, name, item) = self.items.get((index + self.items.len()).checked_sub(tasks)?)?;
        Some((name.clone(), item.clone()))
    }
}
