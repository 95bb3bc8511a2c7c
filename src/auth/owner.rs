//! The names that runs and threads are stored under. Changing one would orphan stored data.

use std::sync::Arc;

/// The owner for unnamed keys and for no credential, so that adding a key keeps the data.
pub const DEFAULT: &str = "";

/// OpenID Connect's limit for a subject.
const MAX_BYTES: usize = 255;

pub fn of_key(name: &str) -> Result<Arc<str>, String> {
    prefixed("key", name)
}

pub fn of_ticket(subject: &str) -> Result<Arc<str>, String> {
    prefixed("ticket", subject)
}

pub fn of_jwt(subject: &str) -> Result<Arc<str>, String> {
    prefixed("jwt", subject)
}

/// Whether `owner` is the subject of a ticket or a JWT.
pub fn is_user(owner: &str) -> bool {
    matches!(owner.split_once(':'), Some(("ticket" | "jwt", _)))
}

fn prefixed(kind: &str, name: &str) -> Result<Arc<str>, String> {
    if name.trim().is_empty() || name.len() > MAX_BYTES || name.contains(char::is_control) {
        return Err(format!("must be 1 to {MAX_BYTES} bytes of text with no control characters"));
    }
    Ok(format!("{kind}:{name}").into())
}
