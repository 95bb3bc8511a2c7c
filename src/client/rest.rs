//! Reading a run with blocking calls.

use std::time::Duration;

use reqwest::{Method, RequestBuilder};
use serde::Deserialize;
use uuid::Uuid;

use super::{Client, Error, Outcome, Position, Reader, error::within, http::deliver};
use crate::event::{End, Envelope, Status};

#[derive(Deserialize)]
struct Run {
    run_id: Uuid,
    steps: Vec<Envelope>,
    #[serde(flatten)]
    end: End,
}

pub(super) async fn read(client: &Client, reader: &mut Reader<'_>) -> Result<Outcome, Error> {
    // A blocking call has no heartbeat, so a reader that can resume asks for a reply that often.
    let wait = client.heartbeat.as_secs_f64().ceil() as u64;
    let limit = Duration::from_secs(wait + 1) + client.heartbeat;
    loop {
        let run = match reader.position {
            Position::Start { request, key } => {
                let start = client.request(Method::POST, &["v1", "runs", "wait"]).json(request);
                match key {
                    Some(key) => {
                        let start = start.header("idempotency-key", key).header("prefer", format!("wait={wait}"));
                        within(limit, call(start)).await?
                    }
                    None => call(start).await?,
                }
            }
            Position::After { run_id, .. } => {
                let poll = client.request(Method::GET, &["v1", "runs", &run_id.to_string()]);
                within(limit, call(poll.query(&[("wait", wait)]))).await?
            }
        };
        reader.answered = true;
        let seen = reader.seq();
        if matches!(run.end.status, Status::Queued | Status::Running) {
            reader.position = Position::After { run_id: run.run_id, seq: seen };
            continue;
        }
        for step in run.steps.into_iter().filter(|step| step.seq > seen) {
            reader.receive(step);
        }
        return Ok(Outcome { run_id: run.run_id, end: run.end });
    }
}

/// A failed run comes with an error status and a whole body, so the body decides.
async fn call(request: RequestBuilder) -> Result<Run, Error> {
    let reply = deliver(request).await?;
    let status = reply.status();
    let body = reply.bytes().await.map_err(Error::broken)?;
    serde_json::from_slice(&body).map_err(|_| Error::from_reply(status, &body))
}
