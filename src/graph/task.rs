//! Running one task: its delay, timeout and retries, and checking what it wrote.

use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    Context, Effect, Graph, NodeError, Output, builder::Placed, frontier::Routed, node::panicked, reducer::Write,
};
use crate::event::{Code, Error, Interrupt, Object, Result, json, suggest};

/// What a task came to; the opaque bytes of its record.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Rest {
    Done {
        writes: Vec<Write>,
        routed: Routed,
    },
    Paused {
        answers: Vec<Value>,
        interrupt: Interrupt,
    },
    /// It finished last, and the superstep's writes could not be merged.
    Refused(Error),
}

impl Graph {
    /// Runs a task to its end or its next question. Its edges are not followed yet.
    pub(super) async fn run_task(&self, context: &Context) -> Result<Rest> {
        let name = &context.origin.node;
        let placed = &self.nodes[name];
        let blame = |code: Code, why: &str| code.error(format!("Node `{name}` failed: {why}"));
        let mut attempt = 1;
        let output = loop {
            match attempt_once(placed, context).await {
                Ok(output) => break output,
                Err(failure) if failure.retryable && attempt < placed.options.retry.attempts => {
                    context.journal.retry(&context.origin, attempt + 1);
                    tokio::time::sleep(placed.options.retry.backoff.saturating_mul(1 << (attempt - 1).min(6))).await;
                    attempt += 1;
                }
                Err(failure) => return Err(blame(failure.error.code, &failure.error.message)),
            }
        };
        match output {
            Output::Update(update) => {
                let writes = self.writes(update).map_err(|why| blame(Code::InvalidUpdate, &why))?;
                Ok(Rest::Done { writes, routed: Routed::default() })
            }
            Output::Ask(value) => {
                json::check_depth(&value)
                    .map_err(|why| blame(Code::InvalidUpdate, &format!("its question was refused: {why}.")))?;
                let id = format!("{}-{}", context.idempotency_key(), context.answers.len());
                Ok(Rest::Paused {
                    interrupt: Interrupt { id, node: name.to_string(), value },
                    answers: context.answers.clone(),
                })
            }
        }
    }

    /// Checks an update against the state keys and their reducers.
    pub(super) fn writes(&self, update: Object) -> Result<Vec<Write>, String> {
        let mut writes = Vec::with_capacity(update.len());
        for (key, value) in update {
            let Some((key, &reducer)) = self.keys.get_key_value(key.as_str()) else {
                return Err(format!(
                    "`{key}` is not a state key. {}",
                    suggest(&key, self.keys.keys().map(|key| &**key))
                ));
            };
            let checked = reducer.check(value).map_err(|why| format!("bad value for `{key}`: {why}."))?;
            writes.extend(checked.map(|value| Write::new(key.clone(), reducer, value)));
        }
        Ok(writes)
    }
}

async fn attempt_once(placed: &Placed, context: &Context) -> Result<Output, NodeError> {
    let Placed { node, options } = placed;
    if node.effect() == Effect::Pure {
        context.journal.room().await;
    } else {
        context.journal.stored().await;
    }
    let work = async {
        if !options.delay.is_zero() {
            Box::pin(tokio::time::sleep(options.delay)).await;
            if node.effect() != Effect::Pure {
                // The run may have passed to another instance during the wait.
                context.journal.stored().await;
            }
        }
        node.run(context.clone()).await
    };
    let work = AssertUnwindSafe(work)
        .catch_unwind()
        .map(|caught| caught.unwrap_or_else(|panic| Err(NodeError::permanent(panicked(&*panic)))));
    let Some(limit) = options.timeout else { return work.await };
    Box::pin(tokio::time::timeout(limit, work)).await.unwrap_or_else(|_| {
        Err(NodeError::transient(
            Code::NodeTimeout.error(format!("it took longer than its timeout of {} ms.", limit.as_millis())),
        ))
    })
}
