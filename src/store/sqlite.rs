//! The embedded store: one file, used by one process.

use std::{
    fs::{File, TryLockError},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, bail};
use rusqlite::{CachedStatement, Connection, ErrorCode, OpenFlags, types::ValueRef};

use super::{
    Topic,
    db::{Backend, Cell, Db, DbError, DbResult, Param, Row},
};

/// How long to wait for another program, such as a backup, to let go of the file.
const BUSY_TIMEOUT: Duration = Duration::from_secs(1);

/// A commit returns once it would survive a power cut, and erased text does not linger in the file.
const PRAGMAS: &str = "
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    PRAGMA fullfsync = ON;
    PRAGMA secure_delete = ON;
    PRAGMA cache_size = -1024;
    PRAGMA journal_size_limit = 33554432;
";

pub struct Sqlite {
    path: PathBuf,
    /// Locked until the process ends, however it ends.
    _claim: File,
}

impl Sqlite {
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let mut options = File::options();
        options.create(true).append(true);
        // The file holds what users wrote, and the secret that signs tickets.
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        let cannot_open = || format!("The store file {} cannot be opened", path.display());
        // Closing a file drops the locks that SQLite holds on it in this process, so only a new one is opened.
        if !path.exists() {
            options.open(path).with_context(cannot_open)?;
        }
        let path = path.canonicalize().with_context(cannot_open)?;
        let mut claim_path = path.clone().into_os_string();
        claim_path.push("-lock");
        let claim = options.open(claim_path).with_context(cannot_open)?;
        match claim.try_lock() {
            Ok(()) => Ok(Self { path, _claim: claim }),
            Err(TryLockError::WouldBlock) => bail!(
                "Another graphwire process is using {}. An SQLite store serves one process: give this one a file of \
                 its own, or share a PostgreSQL store with `--store postgres://...`.",
                path.display()
            ),
            Err(TryLockError::Error(error)) => Err(error).with_context(cannot_open),
        }
    }
}

impl Backend for Sqlite {
    fn connect(&self) -> DbResult<Box<dyn Db>> {
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let connection = Connection::open_with_flags(&self.path, flags)?;
        connection.busy_timeout(BUSY_TIMEOUT)?;
        connection.set_prepared_statement_cache_capacity(64);
        connection.execute_batch(PRAGMAS)?;
        Ok(Box::new(connection))
    }

    fn is_shared(&self) -> bool {
        false
    }
}

impl From<rusqlite::Error> for DbError {
    fn from(error: rusqlite::Error) -> Self {
        use ErrorCode::*;
        match error.sqlite_error_code() {
            Some(
                DatabaseBusy
                | DatabaseLocked
                | DiskFull
                | SystemIoFailure
                | CannotOpen
                | ReadOnly
                | OutOfMemory
                | FileLockingProtocolFailed,
            ) => Self::Unavailable(error.to_string()),
            _ => Self::Fault(error.to_string()),
        }
    }
}

fn bind<'a>(connection: &'a Connection, sql: &str, params: &[Param]) -> DbResult<CachedStatement<'a>> {
    let mut statement = connection.prepare_cached(sql)?;
    for (number, param) in (1..).zip(params) {
        match param {
            Param::Int(value) => statement.raw_bind_parameter(number, value),
            Param::Text(value) => statement.raw_bind_parameter(number, value),
            Param::Bytes(value) => statement.raw_bind_parameter(number, value),
            Param::Id(value) => statement.raw_bind_parameter(number, value.as_ref().map(|id| &id.as_bytes()[..])),
        }?;
    }
    Ok(statement)
}

impl Db for Connection {
    fn begin_read(&mut self) -> DbResult<()> {
        Db::execute(self, "BEGIN", &[])
    }

    /// The next write would void the cached pages, and until then they would only take memory.
    fn end_read(&mut self) -> DbResult<()> {
        self.commit(&[])?;
        Ok(self.release_memory()?)
    }

    fn begin_write(&mut self, _locks: &[Topic]) -> DbResult<()> {
        Db::execute(self, "BEGIN IMMEDIATE", &[])
    }

    fn commit(&mut self, _changed: &[Topic]) -> DbResult<()> {
        Db::execute(self, "COMMIT", &[])
    }

    fn script(&mut self, sql: &str) -> DbResult<()> {
        Ok(self.execute_batch(sql)?)
    }

    fn execute(&mut self, sql: &'static str, params: &[Param]) -> DbResult<()> {
        bind(self, sql, params)?.raw_execute()?;
        Ok(())
    }

    fn count_each(&mut self, statements: &[(&'static str, Vec<Param>)]) -> DbResult<Vec<u64>> {
        statements.iter().map(|(sql, params)| Ok(bind(self, sql, params)?.raw_execute()? as u64)).collect()
    }

    fn query(&mut self, sql: &'static str, params: &[Param]) -> DbResult<Vec<Row>> {
        let mut statement = bind(self, sql, params)?;
        let width = statement.column_count();
        let rows = statement.raw_query().mapped(|row| {
            let cell = |column| {
                Ok(match row.get_ref(column)? {
                    ValueRef::Null => Cell::Null,
                    ValueRef::Text(_) => Cell::Text(row.get(column)?),
                    ValueRef::Blob(bytes) => Cell::Bytes(bytes.to_vec()),
                    ValueRef::Integer(_) | ValueRef::Real(_) => Cell::Int(row.get(column)?),
                })
            };
            (0..width).map(cell).collect::<rusqlite::Result<Vec<_>>>().map(Row::from)
        });
        Ok(rows.collect::<rusqlite::Result<_>>()?)
    }
}
