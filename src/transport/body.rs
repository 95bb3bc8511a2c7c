//! Reading a request's body, within the limits on its size and its time.

use std::time::Duration;

use actix_web::{
    HttpRequest,
    body::{BodyStream, to_bytes_limited},
    http::header::CONTENT_LENGTH,
    web::{Bytes, Payload},
};
use futures_util::StreamExt;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{
    Gateway,
    arrival::NO_ROOM,
    request::{header, with_headers},
};
use crate::{
    auth::Caller,
    event::{Code, Error, Object, Result, json},
    runs::RunRequest,
};

fn too_large(limit: usize) -> Error {
    Code::TooLarge.error(format!("This is over the limit of {limit} bytes, which is `limits.request_bytes`."))
}

impl Gateway {
    pub async fn body(&self, caller: &Caller, request: &HttpRequest, payload: Payload) -> Result<Bytes> {
        let (limit, patience) = (self.runner.limits.request_bytes, self.runner.limits.request_timeout_ms);
        let declared = header(request, CONTENT_LENGTH.as_str())?.and_then(|length| length.parse::<usize>().ok());
        if declared.is_some_and(|length| length > limit) {
            return Err(too_large(limit));
        }
        let (mut arrival, mut arrived) = (self.arrival(Some(caller)), 0);
        let chunks = payload.map(move |chunk| {
            let chunk = chunk.map_err(|why| Code::InvalidRequest.error(format!("The body broke off: {why}.")))?;
            arrived += chunk.len();
            arrival.grow_to(arrived).map(|()| chunk).ok_or_else(|| Code::TooManyConnections.error(NO_ROOM))
        });
        let whole = to_bytes_limited(BodyStream::new(chunks), limit);
        match tokio::time::timeout(Duration::from_millis(patience), whole).await {
            Ok(Ok(Ok(bytes))) => self.check_density(&bytes).map(|()| bytes),
            Ok(Ok(Err(error))) => Err(error),
            Ok(Err(_)) => Err(too_large(limit)),
            Err(_) => Err(Code::RequestTimeout.error(format!("The body did not arrive within {patience} ms."))),
        }
    }

    /// Refuses JSON of so many tiny values that it would take a hundred times its size in memory once parsed.
    pub fn check_density(&self, json: &[u8]) -> Result<()> {
        const BYTES_PER_VALUE: usize = 16;
        let most = self.runner.limits.request_bytes.max(8 << 20) / BYTES_PER_VALUE;
        if json.len() > most && json::count_values(json) > most {
            return Err(Code::TooLarge.error(format!("This has over {most} JSON values. Send bulk data as text.")));
        }
        Ok(())
    }

    /// The body as JSON, whatever its `Content-Type` says, so that a bare `curl -d` works.
    pub async fn json(&self, caller: &Caller, request: &HttpRequest, payload: Payload) -> Result<Value> {
        json::parse(&self.body(caller, request, payload).await?)
    }

    /// The same, as a `T`, for a route where no body means `{}`.
    pub async fn optional_json<T: DeserializeOwned>(
        &self,
        caller: &Caller,
        request: &HttpRequest,
        payload: Payload,
    ) -> Result<T> {
        let body = self.body(caller, request, payload).await?;
        json::read(if body.trim_ascii().is_empty() { Object::new().into() } else { json::parse(&body)? })
    }

    pub async fn run_request(&self, caller: &Caller, request: &HttpRequest, payload: Payload) -> Result<RunRequest> {
        with_headers(json::read(self.json(caller, request, payload).await?)?, request)
    }
}
