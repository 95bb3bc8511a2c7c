//! The little that the store asks of a database. Statements are written once, with `?1` parameters.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use uuid::Uuid;

use super::Topic;
use crate::event::{Code, Error};

pub type DbResult<T> = Result<T, DbError>;

/// Why a transaction failed. The text is for the log, and holds no stored value.
#[derive(Clone, Debug, thiserror::Error)]
pub enum DbError {
    /// The database is full, locked or unreachable, so the same work may succeed later.
    #[error("{0}")]
    Unavailable(String),
    /// This work will never succeed.
    #[error("{0}")]
    Fault(String),
}

impl From<serde_json::Error> for DbError {
    fn from(error: serde_json::Error) -> Self {
        Self::Fault(format!("stored JSON cannot be read at column {}", error.column()))
    }
}

impl From<DbError> for Error {
    fn from(error: DbError) -> Self {
        match error {
            DbError::Unavailable(_) => {
                Code::StoreUnavailable.error("The store is full, locked or unreachable. Try again shortly.")
            }
            DbError::Fault(_) => Code::Internal.error("The store refused this. The server's log has the cause."),
        }
    }
}

/// A kind of database.
pub trait Backend: Send + Sync {
    fn connect(&self) -> DbResult<Box<dyn Db>>;

    /// Whether other processes may use it too.
    fn is_shared(&self) -> bool;
}

/// One connection, used from a thread that may block. Dropping it rolls its transaction back.
pub trait Db: Send {
    /// Begins a transaction that sees one snapshot.
    fn begin_read(&mut self) -> DbResult<()>;

    fn end_read(&mut self) -> DbResult<()> {
        self.commit(&[])
    }

    /// Begins a transaction that excludes, and sees all of, others that lock any of these topics.
    /// They come in ascending order.
    fn begin_write(&mut self, locks: &[Topic]) -> DbResult<()>;

    /// Commits, and tells other processes that these topics changed.
    fn commit(&mut self, changed: &[Topic]) -> DbResult<()>;

    /// Runs statements that take no parameters.
    fn script(&mut self, sql: &str) -> DbResult<()>;

    /// Runs a statement in order with the others. Its error may surface in a later call. Upserts that follow
    /// one another must differ in their keys, since they may be sent as one.
    fn execute(&mut self, sql: &'static str, params: &[Param]) -> DbResult<()>;

    /// Runs statements, and says how many rows each changed.
    fn count_each(&mut self, statements: &[(&'static str, Vec<Param>)]) -> DbResult<Vec<u64>>;

    fn query(&mut self, sql: &'static str, params: &[Param]) -> DbResult<Vec<Row>>;
}

/// A parameter. A null keeps its type, which PostgreSQL needs.
#[derive(Clone, Copy)]
pub enum Param<'a> {
    Int(Option<i64>),
    Text(Option<&'a str>),
    Bytes(Option<&'a [u8]>),
    Id(Option<Uuid>),
}

macro_rules! params {
    ($($value:expr),* $(,)?) => { [$($crate::store::db::Param::from($value)),*] };
}
pub(super) use params;

macro_rules! into_param {
    ($($from:ty => $variant:ident($convert:expr),)*) => {$(
        impl<'a> From<$from> for Param<'a> {
            fn from(value: $from) -> Self {
                Some(value).into()
            }
        }

        impl<'a> From<Option<$from>> for Param<'a> {
            fn from(value: Option<$from>) -> Self {
                Self::$variant(value.map($convert))
            }
        }
    )*};
}

into_param! {
    i64 => Int(|value| value),
    u64 => Int(|value| i64::try_from(value).unwrap_or(i64::MAX)),
    bool => Int(i64::from),
    &'a str => Text(|value| value),
    &'a String => Text(String::as_str),
    &'a Arc<str> => Text(|value| &**value),
    &'a [u8] => Bytes(|value| value),
    Uuid => Id(|value| value),
}

/// A value in a row. An id comes as its 16 bytes.
pub enum Cell {
    Null,
    Int(i64),
    Text(String),
    Bytes(Vec<u8>),
}

/// A row, whose cells are taken from left to right.
pub struct Row(std::vec::IntoIter<Cell>);

impl From<Vec<Cell>> for Row {
    fn from(cells: Vec<Cell>) -> Self {
        Self(cells.into_iter())
    }
}

impl Row {
    pub fn take<T: FromCell>(&mut self) -> DbResult<T> {
        let value = self.0.next().and_then(T::from_cell);
        value.ok_or_else(|| DbError::Fault(format!("a stored value is not a {}", std::any::type_name::<T>())))
    }

    /// Takes a cell that holds JSON, or null.
    pub fn take_json<T: DeserializeOwned>(&mut self) -> DbResult<Option<T>> {
        Ok(self.take::<Option<String>>()?.map(|text| serde_json::from_str(&text)).transpose()?)
    }
}

pub trait FromCell: Sized {
    fn from_cell(cell: Cell) -> Option<Self>;
}

macro_rules! from_cell {
    ($($to:ty: $variant:ident($value:ident) => $convert:expr,)*) => {$(
        impl FromCell for $to {
            fn from_cell(cell: Cell) -> Option<Self> {
                if let Cell::$variant($value) = cell { $convert } else { None }
            }
        }
    )*};
}

from_cell! {
    i64: Int(value) => Some(value),
    u64: Int(value) => value.try_into().ok(),
    bool: Int(value) => Some(value != 0),
    String: Text(value) => Some(value),
    Arc<str>: Text(value) => Some(value.into()),
    Vec<u8>: Bytes(value) => Some(value),
    Uuid: Bytes(value) => Uuid::from_slice(&value).ok(),
}

impl<T: FromCell> FromCell for Option<T> {
    fn from_cell(cell: Cell) -> Option<Self> {
        if let Cell::Null = cell { Some(None) } else { T::from_cell(cell).map(Some) }
    }
}

/// An open transaction. The modules beside this one give it a method for each thing stored.
pub struct Tx<'a> {
    pub(super) db: &'a mut dyn Db,
    /// Topics to announce beyond those that the transaction locks.
    pub(super) changed: Vec<Topic>,
}

impl<'a> Tx<'a> {
    pub(super) fn new(db: &'a mut dyn Db) -> Self {
        Self { db, changed: Vec::new() }
    }

    pub(super) fn all<T>(
        &mut self,
        sql: &'static str,
        params: &[Param],
        mut read: impl FnMut(&mut Row) -> DbResult<T>,
    ) -> DbResult<Vec<T>> {
        self.db.query(sql, params)?.iter_mut().map(&mut read).collect()
    }

    pub(super) fn first<T>(
        &mut self,
        sql: &'static str,
        params: &[Param],
        read: impl FnOnce(&mut Row) -> DbResult<T>,
    ) -> DbResult<Option<T>> {
        self.db.query(sql, params)?.first_mut().map(read).transpose()
    }
}
