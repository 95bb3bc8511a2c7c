//! What every transport shares: the runner, and the checks that come before it.

use std::{sync::Arc, time::Duration};

use actix_web::{
    HttpRequest, HttpResponseBuilder,
    http::header::{AUTHORIZATION, CACHE_CONTROL, LOCATION},
};
use tokio::time::Instant;
use uuid::Uuid;

use super::{
    Meter,
    arrival::{Arrival, Room},
    meter::{Connection, Transport},
    request::Query,
};
use crate::{
    auth::{Authenticator, Caller, Credential, RateLimit, Share, Shares},
    event::{Code, Error, Result},
    runs::Runner,
};

pub const JSON: &str = "application/json; charset=utf-8";

/// What a handler needs of the server.
#[derive(Clone)]
pub struct Gateway {
    pub runner: Arc<Runner>,
    pub auth: Arc<Authenticator>,
    pub meter: Arc<Meter>,
    /// The path that the routes are mounted under, with no trailing slash.
    pub mount: String,
    /// For keys, and for users.
    rates: Arc<[RateLimit; 2]>,
    seats: Arc<Shares>,
    room: Arc<Room>,
}

/// The credential in the headers of a request.
fn header_credential(request: &HttpRequest) -> Option<Credential<'_>> {
    let header = |name: &str| request.headers().get(name).map(|value| value.to_str().unwrap_or_default());
    let bearer = header(AUTHORIZATION.as_str()).and_then(|value| value.split_once(' '));
    let bearer = bearer.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, token)| token);
    // A proxy in front may use `Authorization` for itself.
    header("x-api-key").or(bearer).map(Credential::Header)
}

pub fn credential<'a>(request: &'a HttpRequest, query: &'a Query) -> Option<Credential<'a>> {
    query.get("ticket").map(Credential::Query).or_else(|| header_credential(request))
}

impl Gateway {
    pub fn new(runner: Arc<Runner>, auth: Authenticator) -> Self {
        let rates = [runner.limits.key_requests_per_minute, runner.limits.user_requests_per_minute].map(RateLimit::new);
        let (room, (meter, seats, mount)) = (Room::new(&runner.limits).into(), Default::default());
        Self { runner, auth: auth.into(), meter, mount, rates: rates.into(), seats, room }
    }

    /// The caller of a request, and its query, which may hold only `ticket` and the `known` parameters.
    pub async fn admit(&self, request: &HttpRequest, known: &[&str]) -> Result<(Caller, Query)> {
        let query = Query::of(request)?;
        let caller = self.identify(credential(request, &query)).await?;
        query.allow_only(known)?;
        Ok((caller, query))
    }

    /// Checks a credential, and counts a request against its owner.
    pub async fn identify(&self, credential: Option<Credential<'_>>) -> Result<Caller> {
        // Boxed, because checking a JWT may fetch keys, and a socket would carry that state while it idles.
        let caller = Box::pin(self.auth.identify(credential)).await?;
        self.count(&caller).map(|()| caller)
    }

    /// Counts a request or a WebSocket command.
    pub fn count(&self, caller: &Caller) -> Result<()> {
        let [keys, users] = &*self.rates;
        let counted = caller.user().map_or_else(|| keys.check(&caller.owner), |user| users.check(&user));
        counted.map_err(|wait| {
            let seconds = wait.as_secs() as u32 + 1;
            let error = Code::RateLimited.error(format!("Too many requests. Try again in {seconds} s."));
            Error { retry_after_seconds: Some(seconds), ..error }
        })
    }

    /// Counts a connection against its user. Sockets with no caller yet count as one, with a tenth of all connections.
    pub(super) fn seat(&self, caller: Option<&Caller>) -> Result<Option<Share>> {
        let limits = &self.runner.limits;
        let (holder, limit, whose) = match caller.map(Caller::user) {
            None => ("".into(), limits.connections.div_ceil(10), "that await a credential"),
            Some(Some(user)) if limits.user_connections > 0 => (user, limits.user_connections, "for one user"),
            Some(_) => return Ok(None),
        };
        let mut seat = self.seats.open(holder);
        seat.grow(1, limit).map(|()| Some(seat)).ok_or_else(|| {
            Code::TooManyConnections
                .error(format!("The server has its limit of {limit} connections {whose}. Try again."))
        })
    }

    /// Counts what a connection is receiving against its user. Here too, those with no caller yet count as one.
    pub(super) fn arrival(&self, caller: Option<&Caller>) -> Arrival {
        Arrival::new(&self.room, caller.map_or_else(|| Some("".into()), Caller::user))
    }

    /// Meters a connection until it is dropped.
    pub fn connect<'a>(&self, transport: Transport, caller: impl Into<Option<&'a Caller>>) -> Result<Connection> {
        let limit = self.runner.limits.connections;
        self.meter.connect(transport, limit, self.seat(caller.into())?).ok_or_else(|| {
            Code::TooManyConnections.error(format!("The server has its limit of {limit} connections. Try again."))
        })
    }

    pub fn run_path(&self, run: Uuid) -> String {
        format!("{}/v1/runs/{run}", self.mount)
    }

    /// Adds the headers that let a client find a run again.
    pub fn name_run<'a>(&self, response: &'a mut HttpResponseBuilder, run: Uuid) -> &'a mut HttpResponseBuilder {
        response
            .insert_header(("x-run-id", run.to_string()))
            .insert_header((LOCATION, self.run_path(run)))
            .insert_header((CACHE_CONTROL, "no-store"))
    }

    pub fn heartbeat(&self) -> Duration {
        Duration::from_millis(self.runner.limits.heartbeat_ms)
    }

    /// When a connection that opens now must close.
    pub fn closing_time(&self) -> Instant {
        Instant::now() + Duration::from_millis(self.runner.limits.connection_ms)
    }
}
