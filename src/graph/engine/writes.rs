//! From the writes of finished tasks to changes of the state.

use std::{collections::HashMap, sync::Arc};

use indexmap::IndexMap;

use crate::graph::mismatch::mismatch;
use crate::{
    event::{Code, Result, json},
    graph::{
        Change, Graph, Limits, Reducer, State,
        frontier::{Routed, check_item_count},
        reducer::{Positions, Write},
    },
};

/// A task that is done, ready to be merged.
pub(super) struct Finished {
    pub node: Arc<str>,
    pub writes: Vec<Write>,
    /// `None` for the only task of a superstep, whose routers can read the merged state, which
    /// saves copying it.
    pub routed: Option<Routed>,
}

/// Works out what writes would do to one state.
pub(super) struct Resolver<'a> {
    graph: &'a Graph,
    state: &'a State,
    positions: HashMap<Arc<str>, Positions<'a>>,
}

impl<'a> Resolver<'a> {
    pub fn new(graph: &'a Graph, state: &'a State) -> Self {
        Self { graph, state, positions: HashMap::new() }
    }

    /// The changes for the writes of `finished`, taken out of them in order. Keys that have a
    /// reducer and no value yet get their initial one.
    pub fn changes(&mut self, finished: &mut [Finished]) -> Result<Vec<Change>> {
        let (keys, state) = (&self.graph.keys, self.state);
        let mut by_key = IndexMap::<Arc<str>, (&str, Vec<Write>)>::new();
        for Finished { node, writes, .. } in finished {
            for write in writes.drain(..) {
                let reducer =
                    keys.get(&write.key).ok_or_else(|| mismatch(&format!("a finished task wrote `{}`", write.key)))?;
                let (first_writer, writes) = by_key.entry(write.key.clone()).or_insert((node, Vec::new()));
                if *reducer == Reducer::Replace && !writes.is_empty() {
                    return Err(Code::ConflictingWrites.error(format!(
                        "`{first_writer}` and `{node}` both wrote `{}` in one superstep. \
                         Give the key a reducer that combines writes, such as `append`.",
                        write.key
                    )));
                }
                writes.push(write);
            }
        }
        let unset = keys.iter().filter(|(key, reducer)| **reducer != Reducer::Replace && state.get(key).is_none());
        let mut changes: Vec<_> =
            unset.filter_map(|(key, reducer)| Some(Change::Set(key.clone(), reducer.initial()?))).collect();
        for (key, (_, writes)) in by_key {
            let (reducer, current) = (keys[&key], state.get(&key).map(Arc::as_ref));
            let positions = match reducer {
                Reducer::Messages => self.positions.entry(key.clone()).or_default(),
                _ => &Positions::new(),
            };
            let refuse = |why| Code::InvalidUpdate.error(format!("The write to `{key}` was refused: {why}."));
            reducer.resolve(key.clone(), current, positions, writes, &mut changes).map_err(refuse)?;
        }
        Ok(changes)
    }
}

/// What parallel tasks have come to so far. All of it is held until the last one is done, so it is
/// checked as it grows.
#[derive(Default)]
pub(super) struct Held {
    bytes: usize,
    items: usize,
}

impl Held {
    pub fn add(&mut self, writes: &[Write], routed: &Routed, limits: Limits) -> Result<()> {
        let values = writes.iter().map(|write| &write.value).chain(routed.items.iter().map(|(.., item)| &**item));
        self.bytes += values.map(json::size).sum::<usize>();
        if self.bytes > limits.state_bytes {
            return Err(Code::LimitExceeded.error(format!(
                "The tasks of one superstep wrote more than {} bytes. Send fewer items, or raise `limits.state_bytes`.",
                limits.state_bytes
            )));
        }
        self.items += routed.items.len();
        check_item_count(self.items, limits.each_items)
    }
}
