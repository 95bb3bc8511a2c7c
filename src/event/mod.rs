//! What travels on the wire: events, messages and errors. Nothing here does I/O.
//!
//! ```
//! use graphwire::event::{Body, Envelope};
//!
//! let data = r#"{"run_id": "01900000-0000-7000-8000-000000000000", "seq": 2, "at": 1700000000000,
//!     "type": "token", "node": "reply", "task": "t1", "message_id": "m1", "text": "Hello"}"#;
//! let event: Envelope = serde_json::from_str(data)?;
//! assert!(matches!(event.body, Body::Token(token) if token.text == "Hello"));
//! # Ok::<(), serde_json::Error>(())
//! ```

mod body;
mod error;
pub mod json;
pub mod message;
mod stored;

use std::time::{SystemTime, UNIX_EPOCH};

pub use body::{
    Body, Custom, End, Envelope, Interrupt, Kind, Origin, Retry, Start, Status, Step, Token, ToolCallPiece,
};
pub use error::{Code, Error, ErrorBody, Result};
pub use stored::Event;

/// A JSON object: an input, an update or a state.
pub type Object = serde_json::Map<String, serde_json::Value>;

/// The time in Unix milliseconds.
pub fn now_ms() -> i64 {
    let since_epoch = SystemTime::now().duration_since(UNIX_EPOCH);
    since_epoch.map_or(0, |elapsed| elapsed.as_millis() as i64)
}

/// A sentence that helps with a wrong name: the nearest known one, or else all of them.
pub fn suggest<'a>(wrong: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: Vec<&str> = known.into_iter().collect();
    // Comparing is quadratic, and no typo is longer than this.
    let wrong: String = wrong.chars().take(100).flat_map(char::to_lowercase).collect();
    let nearest = known
        .iter()
        .map(|name| (strsim::normalized_damerau_levenshtein(&wrong, &name.to_lowercase()), name))
        .max_by(|a, b| a.0.total_cmp(&b.0));
    match nearest {
        Some((likeness, name)) if likeness >= 0.5 => format!("Did you mean `{name}`?"),
        Some(_) => format!("Choose from `{}`.", known.join("`, `")),
        None => "There are none to choose from.".to_owned(),
    }
}
