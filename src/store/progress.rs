//! How far a run has come: its lease while it is unfinished, and then its ending.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::db::{DbResult, Row};
use crate::event::{Error, Interrupt, Status};

/// How far a run has come.
#[derive(Clone, Debug)]
pub enum Progress {
    Active(Lease),
    Ended(Ending),
}

impl Progress {
    /// The `seq` of the last event stored.
    pub fn seq(&self) -> u64 {
        match self {
            Self::Active(lease) => lease.seq,
            Self::Ended(ending) => ending.seq,
        }
    }

    pub fn status(&self) -> Status {
        match self {
            Self::Active(lease) if lease.queued => Status::Queued,
            Self::Active(_) => Status::Running,
            Self::Ended(ending) => ending.status,
        }
    }
}

/// A stored request to stop a run. Of two, the later in this list holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cancel {
    /// Leave the thread at its last checkpoint.
    Plain = 1,
    /// Also add the messages that were still streaming.
    KeepPartial = 2,
}

/// The state of an unfinished run.
#[derive(Clone, Copy, Debug, Default)]
pub struct Lease {
    /// The holder; `None` once handed back.
    pub instance: Option<Uuid>,
    /// Goes up with each new holder. An append with an older one is refused.
    pub epoch: u64,
    /// The last event stored.
    pub seq: u64,
    /// Takeovers since the run last finished a task, hand-backs aside.
    pub takeovers: u64,
    /// Those of them that followed a crash.
    pub crashes: u64,
    pub cancel: Option<Cancel>,
    /// Goes up while another instance has a reader; `None` if the run does not need readers.
    pub sightings: Option<u64>,
    /// Whether an earlier run of its thread is unfinished.
    pub queued: bool,
}

impl Lease {
    pub(super) fn read(row: &mut Row) -> DbResult<Self> {
        Ok(Self {
            instance: row.take()?,
            epoch: row.take()?,
            seq: row.take()?,
            takeovers: row.take()?,
            crashes: row.take()?,
            cancel: match row.take::<i64>()? {
                0 => None,
                2 => Some(Cancel::KeepPartial),
                _ => Some(Cancel::Plain),
            },
            sightings: row.take()?,
            queued: row.take()?,
        })
    }
}

/// All that `end` says, with a checkpoint in place of the state.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ending {
    pub seq: u64,
    pub at: i64,
    pub status: Status,
    pub checkpoint: Option<Uuid>,
    /// The keys that a caller could see then, so that `end` reads the same whatever the graph becomes.
    pub keys: Vec<String>,
    pub answer: Option<String>,
    pub interrupts: Vec<Interrupt>,
    pub error: Option<Error>,
    /// What the holder of an `events_url` gets in place of `error`, if that differs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub browser_error: Option<Box<Error>>,
}
