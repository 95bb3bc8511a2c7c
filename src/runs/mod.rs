//! The one runner behind every transport: start, subscribe, cancel, recover.
//!
//! A run that this instance holds is a `Live`. Its graph records into it, the store's writer commits
//! what is recorded, and only then do readers see it. Any other run is read from the store.

mod catalog;
mod direction;
mod drive;
mod finish;
mod follow;
mod heads;
mod history;
mod leash;
mod limits;
mod live;
mod reader;
mod recover;
mod registry;
mod request;
mod retention;
mod rollback;
mod shutdown;
mod signals;
mod start;
mod threads;
mod transcript;
mod vetting;

use std::{
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use anyhow::{Context, ensure};
use indexmap::IndexMap;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

pub use self::{
    catalog::{Listed, Search, contains},
    direction::{Direction, Labels, Opening},
    follow::{Follower, Moment},
    history::{Landmark, Overview},
    limits::Limits,
    reader::{Batch, Reader},
    request::{Filter, IfBusy, OnDisconnect, RunRequest, check_name},
    threads::{ThreadPage, ThreadView, no_such_checkpoint},
    vetting::BrowserMessages,
};
use self::{
    heads::Heads,
    live::Live,
    registry::{Registry, Slot},
};
use crate::{
    auth::Caller,
    event::{Code, Error, Result, now_ms, suggest},
    graph::{Agent, GraphInfo, Head},
    store::{Cancel, Chunk, DbError, DbResult, Lease, Progress, Run, Store, Tx, created_at},
};

/// The wait before a store that is down is read again.
const READ_PAUSE: Duration = Duration::from_millis(200);

/// The graphs being served, with their store and the runs that this instance holds.
pub struct Runner {
    pub limits: Limits,
    /// Cancelled once a drain has handed its runs back. Connections and background work stop at it.
    pub closing: CancellationToken,
    graphs: IndexMap<String, Arc<dyn Agent>>,
    browser_messages: BrowserMessages,
    store: Arc<Store>,
    live: Arc<Registry<Live>>,
    heads: Heads,
    /// Set from when a renewal of leases fails until other instances have had time to renew theirs.
    store_was_away: AtomicBool,
    /// Runs live here rather than on the server's workers, which end with their connections.
    runtime: Handle,
}

impl Runner {
    /// Serves `graphs` on `store`, and goes on with the runs that were left unfinished there.
    pub async fn open(
        graphs: Vec<Arc<dyn Agent>>,
        store: Store,
        limits: Limits,
        browser_messages: BrowserMessages,
    ) -> anyhow::Result<Arc<Self>> {
        limits.check()?;
        let mut by_name = IndexMap::new();
        for graph in graphs {
            let name = graph.info().name.clone();
            ensure!(by_name.insert(name.clone(), graph).is_none(), "Two graphs are named `{name}`. Rename one.");
        }
        let runner = Arc::new(Self {
            live: Registry::new(limits.live_runs),
            limits,
            closing: CancellationToken::new(),
            graphs: by_name,
            browser_messages,
            store: store.into(),
            heads: Heads::new(),
            store_was_away: false.into(),
            runtime: Handle::current(),
        });
        if runner.store.is_shared() {
            let instance = runner.store.instance;
            runner
                .store
                .write(Vec::new(), move |tx| tx.report_alive(instance))
                .await
                .context("The store cannot be written")?;
            runner.in_background(runner.clone().renew_leases());
        }
        runner.in_background(runner.clone().supervise());
        runner.in_background(runner.clone().expire_logs());
        Ok(runner)
    }

    fn in_background(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.runtime.spawn(self.closing.clone().run_until_cancelled_owned(work));
    }

    pub fn graphs(&self) -> impl Iterator<Item = &GraphInfo> {
        self.graphs.values().map(|graph| graph.info())
    }

    /// The graph called `name`, or with none the first.
    pub fn graph(&self, name: Option<&str>) -> Result<&Arc<dyn Agent>> {
        let found = name.map_or_else(|| self.graphs.values().next(), |name| self.graphs.get(name));
        found.ok_or_else(|| {
            let name: String = name.unwrap_or_default().chars().take(100).collect();
            let hint = suggest(&name, self.graphs.keys().map(String::as_str));
            Code::UnknownGraph.error(format!("No graph called `{name}` is served. {hint}"))
        })
    }

    /// The keys of a graph that callers may see; none if it is not served.
    pub fn output_keys(&self, graph: &str) -> &[String] {
        self.graphs.get(graph).map_or(&[], |graph| &graph.info().output)
    }

    /// When a run fails if it has not ended, in Unix milliseconds.
    pub fn deadline_of(&self, run: Uuid) -> i64 {
        created_at(run) + self.limits.run_deadline_ms as i64
    }

    pub fn live_runs(&self) -> usize {
        self.live.slots.len()
    }

    pub fn tasks(&self) -> usize {
        self.runtime.metrics().num_alive_tasks()
    }

    /// Whether a run could start now.
    pub async fn check_ready(&self) -> Result<()> {
        if self.live.slots.is_closed() {
            return Err(Code::ShuttingDown.error("This instance is stopping."));
        }
        if self.store.is_stuck() {
            return Err(DbError::Unavailable(String::new()).into());
        }
        Ok(self.store.read(|tx| tx.run(Uuid::nil()).map(drop)).await?)
    }

    /// Stores a request to stop a run, for whichever instance holds it. A run that has ended stays as it is.
    pub async fn cancel(&self, caller: &Caller, id: Uuid, keep_partial: bool) -> Result<()> {
        caller.require_user()?;
        let (run, Progress::Active(_)) = self.find_run(caller, id).await? else { return Ok(()) };
        let cancel = if keep_partial { Cancel::KeepPartial } else { Cancel::Plain };
        Ok(self.store.write(vec![run.topic], move |tx| tx.request_cancel(&run, cancel)).await?)
    }

    /// Another owner's run gets the same error as one that does not exist.
    pub(crate) async fn find_run(&self, caller: &Caller, id: Uuid) -> Result<(Run, Progress)> {
        let found = self.store.read(move |tx| tx.run(id)).await?;
        found.filter(|(run, _)| caller.may_read(&run.owner, id)).ok_or_else(|| {
            if (1..now_ms() - self.limits.retention_ms as i64).contains(&created_at(id)) {
                return Code::LogExpired.error("A run of this age is past retention. Read its thread instead.");
            }
            run_not_found()
        })
    }

    /// Makes a run that the store has given to this instance live.
    fn hold(&self, run: Arc<Run>, lease: &Lease, slot: Slot<Live>, newest: Option<Chunk>) -> Arc<Live> {
        let live = Live::new(self.store.clone(), run, lease, slot, newest);
        self.live.fill(live.run.id, live.clone());
        self.store.wake(live.run.topic);
        live
    }

    async fn head_at(&self, thread: Uuid, checkpoint: Option<Uuid>) -> Result<Head> {
        Ok(heads::load(&self.store, thread, checkpoint, self.heads.get(thread)).await?)
    }

    async fn until_closing(&self, wait: impl Future<Output = ()>) -> Result<()> {
        let waited = self.closing.run_until_cancelled(wait).await;
        waited.ok_or_else(|| Code::ShuttingDown.error("This instance is stopping. Try again."))
    }

    /// Reads from the store, waiting for it to come back if it is down.
    async fn read_patiently<T: Send + 'static>(
        &self,
        work: impl Fn(&mut Tx) -> DbResult<T> + Clone + Send + 'static,
    ) -> Result<T> {
        loop {
            match self.store.read(work.clone()).await {
                Err(DbError::Unavailable(_)) => tokio::time::sleep(READ_PAUSE).await,
                outcome => return Ok(outcome?),
            }
        }
    }
}

pub fn run_not_found() -> Error {
    Code::RunNotFound.error("You have no run with this id. Use the `run_id` that its start gave.")
}
