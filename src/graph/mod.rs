//! Graphs and how they run: state, reducers, edges and supersteps. Nothing here does I/O.
//!
//! Execution is LangGraph's. A superstep runs its tasks side by side on one snapshot of the state,
//! then merges their writes in a fixed order and follows their edges to the next tasks.
//!
//! ```
//! use graphwire::graph::{END, Graph, Output, Reducer, START};
//! use serde_json::json;
//!
//! let graph = Graph::builder("greeter")
//!     .key("name", Reducer::Replace)
//!     .key("greeting", Reducer::Replace)
//!     .node_fn("greet", |context| async move {
//!         let name = context.get("name").as_str().unwrap_or("world");
//!         Ok(Output::write("greeting", json!(format!("Hello, {name}"))))
//!     })
//!     .edge(START, "greet")
//!     .edge("greet", END)
//!     .build()?;
//! # Ok::<(), graphwire::graph::BuildError>(())
//! ```

mod agent;
mod builder;
mod checkpoint;
mod engine;
mod frontier;
mod info;
mod mismatch;
mod node;
mod reducer;
mod state;
mod steering;
mod task;
mod validate;

pub use agent::{Agent, Begin, Entry, Job, Journal, Limits, Outcome, Partial};
pub use builder::{Builder, Graph};
pub use checkpoint::{Checkpoint, Head, Mark, NextTask, TaskRecord};
pub use info::{END, EdgeInfo, GraphInfo, NodeInfo, START};
pub(crate) use mismatch::{foreign_thread, node_gone};
pub use node::{Context, Effect, Node, NodeError, NodeOptions, Output, RetryPolicy, Scope};
pub use reducer::Reducer;
pub use state::{Change, State};
pub use steering::{Command, Controls, Edit, Jump};
pub use validate::{BuildError, Place, Problem};
