//! Why a call got no outcome.

use std::time::Duration;

use reqwest::StatusCode;

use crate::event::{self, Code, ErrorBody};
use crate::model::http::root_cause;

/// Why a call got no outcome. A run that fails is not one of these: it ends with status `failed`.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The address or the key cannot be used.
    #[error("{0}")]
    Setup(String),
    /// The connection could not be made, broke or fell silent.
    #[error("{0}")]
    Connection(String),
    /// The server said no.
    #[error(transparent)]
    Refused(event::Error),
    /// Something answered that is not a graphwire server, such as a gateway in front of one.
    #[error("the reply (HTTP {0}) is not from a graphwire server")]
    Foreign(u16),
}

impl Error {
    /// Whether the same call may work on a new connection.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Setup(_) => false,
            Self::Connection(_) => true,
            Self::Refused(error) => {
                matches!(error.code, Code::ShuttingDown | Code::StoreUnavailable | Code::AuthUnavailable)
            }
            Self::Foreign(status) => matches!(status, 502..=504 | 524),
        }
    }

    pub(super) fn is_overload(&self) -> bool {
        match self {
            Self::Refused(error) => {
                matches!(error.code, Code::RateLimited | Code::TooManyRuns | Code::TooManyConnections)
            }
            other => matches!(other, Self::Foreign(429)),
        }
    }

    pub(super) fn from_reply(status: StatusCode, body: &[u8]) -> Self {
        serde_json::from_slice(body).map_or(Self::Foreign(status.as_u16()), |body: ErrorBody| Self::Refused(body.error))
    }

    /// Keeps only the root cause: the layers above it repeat the address and say nothing more.
    pub(super) fn broken(error: impl std::error::Error) -> Self {
        Self::Connection(root_cause(&error))
    }

    pub(super) fn closed() -> Self {
        Self::Connection("the connection closed before the run ended".into())
    }

    pub(super) fn silent(limit: Duration) -> Self {
        Self::Connection(format!("nothing arrived for {:.1} s", limit.as_secs_f64()))
    }
}

/// Treats a connection that takes longer than `limit` as broken.
pub(super) async fn within<T>(limit: Duration, work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    tokio::time::timeout(limit, work).await.unwrap_or_else(|_| Err(Error::silent(limit)))
}
