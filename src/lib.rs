//! One durable graph runner behind blocking REST, SSE and WebSocket.
//!
//! A run is a log: the runner appends numbered events to a store, and a transport is a reader
//! with a cursor.
//!
//! This builds a graph, serves it, and calls it on each transport. To serve it within an
//! actix-web app of your own, see [`server::Service`]. On Linux the default feature,
//! `replace-malloc`, makes mimalloc the program's `malloc`; turn it off to keep your own.
//!
//! ```
//! use graphwire::{
//!     client::{Client, Request, Transport},
//!     graph::{Graph, Output, Reducer, START},
//!     server::{Server, Settings},
//! };
//! use serde_json::json;
//!
//! # #[tokio::main] async fn main() -> anyhow::Result<()> {
//! # let folder = tempfile::tempdir()?;
//! # let store = format!("sqlite:{}", folder.path().join("graphwire.db").display()).into();
//! let graph = Graph::builder("counter")
//!     .key("calls", Reducer::Add)
//!     .pure_fn("count", |_| async { Ok(Output::write("calls", json!(1))) })
//!     .edge(START, "count")
//!     .build()?;
//! let settings = Settings { port: 0, store, ..Settings::default() };
//! let server = Server::bind(&settings, vec![std::sync::Arc::new(graph)]).await?;
//! let client = Client::builder(format!("http://{}", server.address())).build()?;
//!
//! // The server stops when this returns.
//! let calls = async move {
//!     let request = Request { thread_id: Some("t1".into()), ..Request::new(json!({})) };
//!     for (transport, calls) in [(Transport::Rest, 1), (Transport::Sse, 2), (Transport::Ws, 3)] {
//!         let outcome = client.session(transport).run(&request, drop).await.unwrap();
//!         assert_eq!(outcome.end.output.unwrap()["calls"], calls);
//!     }
//! };
//! server.run(calls).await
//! # }
//! ```
//!
//! Each module imports only from those above it:
//!
//! | Module | Holds |
//! |---|---|
//! | `memory` | Giving freed memory back to the system |
//! | [`event`] | Events, messages, error codes and their JSON |
//! | [`graph`] | State, reducers, the builder and the superstep engine |
//! | [`model`] | The client for OpenAI-compatible endpoints, and the simulated model |
//! | `nodes` | The node kinds of graph files, and their templates |
//! | [`graph_file`] | YAML to a graph, with diagnostics |
//! | [`python`] | Python LangGraph graphs, in supervised worker processes |
//! | `store` | SQLite and PostgreSQL behind one set of statements |
//! | `auth` | API keys, tickets, JWTs, and each caller's rate and shares |
//! | `runs` | The shared runner: start, subscribe, cancel, recover |
//! | `transport` | REST, SSE and WebSocket, and the routes that re-shape their events |
//! | [`server`] | Settings, actix-web wiring, telemetry and shutdown |
//! | [`client`] | A client for each transport, which resumes by itself |
//! | `compare` | Load, the fault proxy, the billing model and the report |
//! | [`cli`] | The `graphwire` command |

mod auth;
pub mod cli;
pub mod client;
mod compare;
pub mod event;
pub mod graph;
pub mod graph_file;
mod memory;
pub mod model;
mod nodes;
pub mod python;
mod runs;
pub mod server;
mod store;
mod transport;
