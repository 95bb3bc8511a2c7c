//! The errors of a thread that its graph cannot go on with.

use crate::event::{Code, Error};

pub fn mismatch(why: &str) -> Error {
    Code::ThreadMismatch.error(format!(
        "The thread no longer fits its graph: {why}. It is left as it was; restore the graph, or start a new thread."
    ))
}

pub fn foreign_thread() -> Error {
    mismatch("it was made by another kind of graph")
}

pub fn node_gone(node: &str) -> Error {
    mismatch(&format!("it is at node `{node}`, which the graph does not have"))
}
