//! An event after its one serialisation.

use bytestring::ByteString;
use serde::Deserialize;

use super::{Code, Envelope, Error, Kind, Result};

/// An event as every transport carries it. Cloning shares the text.
#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    /// Its place in the run's log.
    pub seq: u64,
    /// Its `type`.
    pub kind: Kind,
    /// One line of JSON.
    pub json: ByteString,
}

impl Event {
    /// Wraps a serialised [`Envelope`].
    pub fn new(seq: u64, json: ByteString) -> Self {
        // `type` is the fourth field, and the three before it hold no comma.
        let fourth = json.splitn(4, ',').nth(3).and_then(|rest| rest.get("\"type\":\"".len()..));
        let kind = match fourth.unwrap_or_default().as_bytes() {
            [b't', ..] => Kind::Token,
            [b's', b't', b'e', ..] => Kind::Step,
            [b's', ..] => Kind::Start,
            [b'r', ..] => Kind::Retry,
            [b'e', ..] => Kind::End,
            _ => Kind::Custom,
        };
        Self { seq, kind, json }
    }

    /// The text of its `at`.
    pub fn at(&self) -> &str {
        self.json.split(',').nth(2).and_then(|field| field.strip_prefix("\"at\":")).unwrap_or_default()
    }

    /// The text of the fields after `type`, without the closing brace.
    pub fn own_fields(&self) -> &str {
        self.json.splitn(5, ',').nth(4).and_then(|rest| rest.strip_suffix('}')).unwrap_or_default()
    }

    /// The error in the `end` of a run that failed.
    pub fn failure(&self) -> Option<Error> {
        #[derive(Deserialize)]
        struct Failed {
            error: Error,
        }
        let failed = self.kind == Kind::End && self.own_fields().starts_with(r#""status":"failed""#);
        failed.then(|| serde_json::from_str::<Failed>(&self.json).ok()).flatten().map(|failed| failed.error)
    }

    /// Its fields, for readers that re-shape events.
    pub fn parse(&self) -> Result<Envelope> {
        serde_json::from_str(&self.json)
            .map_err(|error| Code::Internal.error(format!("Stored event {} cannot be read: {error}.", self.seq)))
    }
}
