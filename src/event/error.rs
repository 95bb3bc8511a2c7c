//! The one table of error codes, shared by every transport.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// A result whose error a caller may see.
pub type Result<T, E = Error> = std::result::Result<T, E>;

macro_rules! codes {
    ($($name:ident $status:literal $meaning:literal)*) => {
        /// A stable name for what went wrong.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
        #[serde(rename_all = "snake_case")]
        #[schema(as = ErrorCode)]
        pub enum Code {
            $(#[doc = $meaning] $name,)*
        }

        impl Code {
            /// Every code, with its meaning.
            pub const ALL: &[(Code, &str)] = &[$((Code::$name, $meaning)),*];

            /// The HTTP status of a reply that carries this code.
            pub fn status(self) -> u16 {
                match self {
                    $(Code::$name => $status,)*
                }
            }
        }
    };
}

codes! {
    InvalidJson 400 "The body or frame is not JSON"
    InvalidRequest 400 "A field, parameter or header is unknown, of the wrong type or out of range"
    InvalidInput 400 "A value in the input does not suit its state key"
    InvalidCursor 400 "The cursor is malformed, negative or past the run's last event"
    Unauthorized 401 "The credential is missing or wrong"
    TokenExpired 401 "The ticket or JWT has expired; a fresh one will work"
    Forbidden 403 "The credential does not allow this"
    ForbiddenOrigin 403 "The `Origin` or `Host` is not allowed"
    NotFound 404 "No such route"
    UnknownGraph 404 "No such graph is served"
    RunNotFound 404 "No such run belongs to the caller"
    ThreadNotFound 404 "No such thread belongs to the caller"
    MethodNotAllowed 405 "The route takes another method"
    RequestTimeout 408 "The body arrived too slowly"
    ThreadBusy 409 "The thread has a run in progress"
    ThreadMismatch 409 "The thread belongs to another graph, or no longer fits its graph"
    IdempotencyConflict 409 "The idempotency key was used with another request"
    UnknownInterrupt 409 "The answer matches no open interrupt"
    LogExpired 410 "The run's events are past retention"
    TooLarge 413 "The body or frame is over the size limit"
    RecursionLimit 422 "The run took more supersteps than `recursion_limit`"
    ConflictingWrites 422 "Two tasks of one superstep wrote the same `replace` key"
    InvalidUpdate 422 "A node or router produced a value that does not suit the graph"
    LimitExceeded 422 "The state or an `each` list grew past its limit"
    RateLimited 429 "The caller is over its rate limit"
    TooManyRuns 429 "The caller or the server is at its limit of live runs"
    NodeFailed 500 "A node raised an error or panicked"
    RunCrashed 500 "The run was cut off too many times without finishing a step"
    Internal 500 "A fault in the server"
    ModelError 502 "The model endpoint failed, or its stream broke off"
    HttpError 502 "The service that an `http` node calls failed, or refused the call"
    StoreUnavailable 503 "The store is full, locked or unreachable"
    AuthUnavailable 503 "The keys of the JWT's provider cannot be fetched"
    TooManyConnections 503 "The caller or this instance is at its limit of open connections or arriving bytes"
    ShuttingDown 503 "This instance is stopping; reconnect"
    NodeTimeout 504 "A node took longer than its `timeout_ms`"
    DeadlineExceeded 504 "The run took longer than its deadline"
}

impl Code {
    /// An error with this code. The message names the cause and the fix.
    pub fn error(self, message: impl Into<String>) -> Error {
        Error { code: self, message: message.into(), retry_after_seconds: None, for_browsers: None }
    }
}

/// An error as callers see it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    /// What went wrong, for programs.
    pub code: Code,
    /// The cause and the fix, for people.
    pub message: String,
    /// With `rate_limited`, how long to wait.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retry_after_seconds: Option<u32>,
    /// What a browser is told instead, if the message may quote a hidden key.
    #[serde(skip)]
    pub(crate) for_browsers: Option<Box<str>>,
}

/// The body of every error reply.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ErrorBody {
    /// The error.
    pub error: Error,
}
