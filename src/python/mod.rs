//! Python LangGraph graphs, run by worker processes behind the same interface as a native graph.
//!
//! A worker only runs the graph. Its source is in `graphwire_worker/`, and is embedded in the binary.

mod agent;
mod pool;
mod project;
mod protocol;
mod settings;
mod worker;

use std::sync::Arc;

use self::{agent::PythonGraph, pool::Pool, project::Project};
pub use self::{project::is_source, settings::Settings};
use crate::graph::Agent;

/// Starts the workers for `sources`, and gives the graphs of each source in turn.
///
/// A source is `[name=]file.py:attribute`, `[name=]module:attribute` or the path of a `langgraph.json`.
/// The workers stop when the last of their graphs is dropped.
///
/// ```no_run
/// use graphwire::{python, server::{Server, Settings}};
///
/// # async fn serve() -> anyhow::Result<()> {
/// let graphs = python::load(&["agent.py:graph"], &python::Settings::default()).await?.concat();
/// Server::bind(&Settings::default(), graphs).await?.run(std::future::pending()).await
/// # }
/// ```
pub async fn load(sources: &[&str], settings: &Settings) -> anyhow::Result<Vec<Vec<Arc<dyn Agent>>>> {
    let mut graphs = vec![Vec::<Arc<dyn Agent>>::new(); sources.len()];
    for project in Project::gather(sources)? {
        let places: Vec<_> = project.graphs.iter().map(|graph| graph.place).collect();
        let notices = project.notices.clone();
        let (pool, described) = Pool::start(project, settings).await?;
        for notice in notices.iter().chain(described.iter().flat_map(|graph| &graph.notices)) {
            tracing::warn!("{notice}");
        }
        for (place, described) in places.into_iter().zip(described) {
            graphs[place].push(Arc::new(PythonGraph::new(described, pool.clone())));
        }
    }
    Ok(graphs)
}
