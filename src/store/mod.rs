//! Runs, threads, events and checkpoints at rest, in SQLite or PostgreSQL.
//!
//! Each statement is written once, as a method of [`Tx`]. Writes go through one writer that commits
//! them in groups; reads use a few connections of their own.

mod catalog;
mod checkpoints;
mod chunk;
mod db;
mod history;
mod leases;
mod log;
mod postgres;
mod progress;
mod retention;
mod runs;
mod schema;
mod sqlite;
mod tails;
#[cfg(test)]
mod tests;
mod threads;
mod watch;
mod writer;

use std::{
    path::Path,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use anyhow::{Context, bail};
use parking_lot::Mutex;
use tokio::{
    runtime::Handle,
    sync::{Semaphore, oneshot},
};
use uuid::Uuid;

pub use self::{
    catalog::{Sieve, SortKey, Standing},
    checkpoints::Checkpoints,
    chunk::Chunk,
    db::{DbError, DbResult, Tx},
    history::Waypoint,
    log::{Append, Closing, Source},
    progress::{Cancel, Ending, Lease, Progress},
    runs::{Idempotency, Run},
    threads::Thread,
    watch::{Topic, Watch},
};
use self::{
    db::{Backend, Db},
    postgres::Postgres,
    sqlite::Sqlite,
    tails::Tails,
    watch::Watchers,
    writer::{Call, Queue, Work, Writer},
};

const READERS: usize = 4;

/// An open store.
pub struct Store {
    /// This process, as the holder of leases.
    pub instance: Uuid,
    /// Signs tickets. Every instance on the store has the same one.
    pub ticket_secret: Vec<u8>,
    queue: Arc<Queue>,
    writer: Mutex<Option<std::thread::JoinHandle<()>>>,
    watchers: Arc<Watchers>,
    readers: Arc<Readers>,
    tails: Tails,
    /// The connection of [`Self::write_apart`].
    apart: Arc<Mutex<Option<Box<dyn Db>>>>,
    runtime: Handle,
}

struct Readers {
    idle: Mutex<Vec<Box<dyn Db>>>,
    turns: Arc<Semaphore>,
    backend: Arc<dyn Backend>,
}

impl Readers {
    fn read<T>(&self, work: impl Fn(&mut Tx) -> DbResult<T>) -> DbResult<T> {
        let attempt = |mut db: Box<dyn Db>| {
            db.begin_read()?;
            let value = work(&mut Tx::new(&mut *db))?;
            db.end_read()?;
            self.idle.lock().push(db);
            Ok(value)
        };
        let idle = self.idle.lock().pop();
        match idle.map(attempt) {
            // A connection may have been closed while it was idle.
            None | Some(Err(DbError::Unavailable(_))) => attempt(self.backend.connect()?),
            Some(outcome) => outcome,
        }
    }
}

impl Store {
    /// Opens `sqlite:PATH` or `postgres://...`, and migrates it.
    pub async fn open(url: &str) -> anyhow::Result<Self> {
        let watchers = Arc::<Watchers>::default();
        let backend: Arc<dyn Backend> = match url.trim().split_once(':') {
            Some(("sqlite", "" | ":memory:")) => bail!("An SQLite store needs a file, as in `sqlite:graphwire.db`."),
            Some(("sqlite", path)) => Arc::new(Sqlite::open(Path::new(path.strip_prefix("//").unwrap_or(path)))?),
            Some(("postgres" | "postgresql", _)) => Arc::new(Postgres::open(url.trim(), watchers.clone())?),
            _ => bail!("The store must be `sqlite:PATH` or `postgres://...`."),
        };
        let connecting = backend.clone();
        let prepared = tokio::task::spawn_blocking(move || {
            let mut db = connecting.connect()?;
            let secret = schema::prepare(&mut *db)?;
            // SQLite keeps the descriptor of a connection that closes, so a pool that grew could not shrink again.
            let at_start = if connecting.is_shared() { 0 } else { READERS };
            let readers = (0..at_start).map(|_| connecting.connect()).collect::<DbResult<Vec<_>>>()?;
            anyhow::Ok((db, readers, secret))
        });
        let (db, idle, ticket_secret) = prepared.await?.context("The store cannot be opened")?;
        let queue = Arc::<Queue>::default();
        let writer =
            Writer { db: Some(db), backend: backend.clone(), queue: queue.clone(), watchers: watchers.clone() };
        let writer = std::thread::Builder::new().name("store-writer".into()).spawn(|| writer.run())?;
        Ok(Self {
            instance: Uuid::now_v7(),
            ticket_secret,
            queue,
            writer: Mutex::new(Some(writer)),
            watchers,
            readers: Arc::new(Readers { idle: idle.into(), turns: Semaphore::new(READERS).into(), backend }),
            tails: Tails::default(),
            apart: Arc::default(),
            runtime: Handle::current(),
        })
    }

    /// Whether other processes may be using the store.
    pub fn is_shared(&self) -> bool {
        self.readers.backend.is_shared()
    }

    /// Whether appends are waiting for the store to come back.
    pub fn is_stuck(&self) -> bool {
        self.queue.stuck.load(Relaxed)
    }

    /// Runs `work` on one snapshot.
    pub async fn read<T: Send + 'static>(&self, work: impl Fn(&mut Tx) -> DbResult<T> + Send + 'static) -> DbResult<T> {
        let readers = self.readers.clone();
        let turn = readers.turns.clone().acquire_owned().await.map_err(|_| closed())?;
        let reading = self.runtime.spawn_blocking(move || {
            let _turn = turn;
            readers.read(work).inspect_err(|error| tracing::warn!("A read from the store failed: {error}"))
        });
        reading.await.map_err(|_| closed())?
    }

    /// Queues `work` at once, to run with these topics locked; the future gives its value once that
    /// is committed. It shares a transaction with others, so it must refuse before it writes, and it
    /// runs again if that transaction fails.
    pub fn write<T, F>(&self, locks: Vec<Topic>, work: F) -> impl Future<Output = DbResult<T>> + use<T, F>
    where
        T: Send + 'static,
        F: FnMut(&mut Tx) -> DbResult<T> + Send + 'static,
    {
        let (reply, outcome) = oneshot::channel();
        self.queue.push(Some(Work::Task(Box::new(Call { locks, work, value: None, reply }))), true);
        async { outcome.await.map_err(|_| closed())? }
    }

    /// Commits `work` on a connection of its own, so that it never waits behind the work of runs. It locks no topic.
    pub async fn write_apart(&self, work: impl FnOnce(&mut Tx) -> DbResult<()> + Send + 'static) -> DbResult<()> {
        let (apart, backend, watchers) = (self.apart.clone(), self.readers.backend.clone(), self.watchers.clone());
        let writing = self.runtime.spawn_blocking(move || {
            let mut apart = apart.lock();
            let mut db = apart.take().map_or_else(|| backend.connect(), Ok)?;
            db.begin_write(&[])?;
            let mut tx = Tx::new(&mut *db);
            work(&mut tx)?;
            let changed = tx.changed;
            db.commit(&changed)?;
            watchers.wake(changed);
            *apart = Some(db);
            Ok(())
        });
        writing.await.map_err(|_| closed())?
    }

    /// Asks the writer to take an append from `source`, which must not ask again until that is settled.
    pub fn append(&self, source: Arc<dyn Source>, urgent: bool) {
        self.queue.push(Some(Work::Append(source)), urgent);
    }

    /// Makes the appends that are waiting urgent.
    pub fn hurry(&self) {
        self.queue.push(None, true);
    }

    /// Watches for changes to `topic`, by this process or another.
    pub fn watch(&self, topic: Topic) -> Watch {
        self.watchers.watch(topic, self.is_shared())
    }

    /// Wakes this process's watchers of `topic`.
    pub fn wake(&self, topic: Topic) {
        self.watchers.wake([topic]);
    }

    /// Commits what is queued, and lets go of the database.
    pub async fn close(&self) {
        self.queue.close();
        let (readers, writer) = (self.readers.clone(), self.writer.lock().take());
        let closing = self.runtime.spawn_blocking(move || {
            readers.idle.lock().clear();
            writer.map(std::thread::JoinHandle::join)
        });
        let _ = closing.await;
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        self.queue.close();
    }
}

fn closed() -> DbError {
    DbError::Unavailable("the store is closed".into())
}

/// When a UUIDv7 was made, in Unix milliseconds; 0 for any other id.
pub fn created_at(id: Uuid) -> i64 {
    let made = id.get_timestamp().filter(|_| id.get_version_num() == 7).map(|time| time.to_unix());
    made.map_or(0, |(seconds, nanos)| Duration::new(seconds, nanos).as_millis() as i64)
}
