//! What can be wrong with the shape of a graph.

use std::{collections::HashSet, fmt};

use indexmap::IndexSet;

use super::{Builder, END, Graph, START};
use crate::event::suggest;

/// Each is compared with every node, to find a near name.
const MAX_UNKNOWN_NODES: usize = 200;

/// The part of a graph that a problem is in.
#[derive(Clone, Debug, PartialEq)]
pub enum Place {
    /// Its name.
    Name,
    /// Its edges as a whole.
    Edges,
    /// The node of this name.
    Node(String),
    /// This source of the edge at this index, in the order they were added.
    Source(usize, String),
    /// This target of the edge at this index.
    Target(usize, String),
    /// This key of the `input` list.
    Input(String),
    /// This key of the `output` list.
    Output(String),
}

/// One thing that is wrong with a graph.
#[derive(Clone, Debug)]
pub struct Problem {
    /// Where it is.
    pub place: Place,
    /// What it is.
    pub message: String,
    /// What to do about it.
    pub help: String,
}

/// Everything that is wrong with a graph.
#[derive(Clone, Debug, thiserror::Error)]
pub struct BuildError(pub Vec<Problem>);

impl fmt::Display for BuildError {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|problem| writeln!(out, "{}. {}", problem.message, problem.help))
    }
}

impl Builder {
    /// The graph, or everything that is wrong with it.
    pub fn build(self) -> Result<Graph, BuildError> {
        check(&self).map(|()| self.into_graph())
    }
}

fn check(graph: &Builder) -> Result<(), BuildError> {
    let mut problems = Vec::new();
    let mut report =
        |place, message: String, help: &str| problems.push(Problem { place, message, help: help.to_owned() });
    let unprintable = |name: &str| name.is_empty() || name.contains(char::is_control);

    if unprintable(&graph.name) {
        report(Place::Name, "the graph needs a name".into(), "Give it one line of text.");
    }
    let mut nodes = IndexSet::new();
    for (name, _) in &graph.nodes {
        let place = Place::Node(name.to_string());
        if unprintable(name) || [START, END].contains(&&**name) || name.starts_with("__") {
            report(
                place,
                format!("a node cannot be called `{name}`"),
                "START, END and names that begin with __ are reserved.",
            );
        } else if !nodes.insert(&**name) {
            report(place, format!("two nodes are called `{name}`"), "Rename one.");
        }
    }
    for (list, place) in [(&graph.input, Place::Input as fn(String) -> Place), (&graph.output, Place::Output)] {
        for key in list.iter().flatten().filter(|key| !graph.keys.contains_key(key.as_str())) {
            report(
                place(key.clone()),
                format!("unknown state key `{key}`"),
                &suggest(key, graph.keys.keys().map(|key| &**key)),
            );
        }
    }
    let mut unknown_nodes = 0;
    for (index, edge) in graph.edges.iter().enumerate() {
        if unknown_nodes > MAX_UNKNOWN_NODES {
            break;
        }
        let sides = [(&edge.from, START, Place::Source as fn(usize, String) -> Place), (&edge.to, END, Place::Target)];
        for (names, terminal, place) in sides {
            if names.is_empty() {
                report(place(index, String::new()), "an edge has an empty list of nodes".into(), "Name at least one.");
            }
            for name in names.iter().filter(|name| ***name != *terminal && !nodes.contains(&***name)) {
                unknown_nodes += 1;
                let place = place(index, name.to_string());
                if [START, END].contains(&&**name) {
                    report(
                        place,
                        format!("`{name}` is on the wrong side of an edge"),
                        "Edges lead from START and to END.",
                    );
                } else {
                    report(
                        place,
                        format!("unknown node `{name}`"),
                        &suggest(name, nodes.iter().copied().chain([terminal])),
                    );
                }
            }
        }
    }
    let reached = reachable(graph);
    if reached.len() == 1 {
        report(Place::Edges, "no edge leads from START".into(), "Add one to the first node.");
    } else if unknown_nodes == 0 {
        for name in nodes.iter().filter(|name| !reached.contains(**name)) {
            report(
                Place::Node(name.to_string()),
                format!("node `{name}` can never run"),
                "Add an edge that leads to it from START.",
            );
        }
    }
    if problems.is_empty() { Ok(()) } else { Err(BuildError(problems)) }
}

fn reachable(graph: &Builder) -> HashSet<&str> {
    let edges_from = graph.edges_by_source();
    let (mut reached, mut pending) = (HashSet::from([START]), vec![START]);
    while let Some(node) = pending.pop() {
        for edge in edges_from.get(node).into_iter().flatten().map(|index| &graph.edges[*index]) {
            if edge.from.iter().all(|source| reached.contains(&**source)) {
                pending.extend(edge.to.iter().map(|target| &**target).filter(|target| reached.insert(target)));
            }
        }
    }
    reached
}
