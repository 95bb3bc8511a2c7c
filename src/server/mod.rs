//! The HTTP server: settings, wiring, telemetry and shutdown.

mod docs;
mod listen;
mod origin;
mod playground;
mod probes;
mod service;
mod settings;
mod telemetry;
pub(crate) mod typed;

pub use self::{
    docs::openapi,
    listen::Server,
    service::Service,
    settings::{LogFormat, LogSettings, Settings},
    telemetry::init_logging,
};
pub use crate::{
    auth::JwtSettings,
    runs::{BrowserMessages, IfBusy, Limits, OnDisconnect, RunRequest},
};
pub(crate) use listen::raise_file_limit;
