//! A thread's runs, one after another, as the events of the thread-centric protocol.

use std::{mem, sync::Arc, time::Duration};

use indexmap::IndexSet;
use serde_json::{Value, json};
use uuid::Uuid;

use super::{
    channels::{Frame, Outbox, Place, Subscription, position_of, seq_before},
    commands::Sender,
    messages::{Messages, place},
};
use crate::{
    event::{Body, Code, End, Origin, Result, Status, Step},
    graph::State,
    runs::{Follower, Moment},
    store::Waypoint,
    transport::langgraph::{relay::PIECE_BYTES, shapes},
};

const ROOT: Place = Place { ns: &[], node: None };
/// A client opens its stream and starts its run at the same time, so either may come first.
const START_LAG: Duration = Duration::from_secs(1);

pub struct Feed {
    sender: Sender,
    /// The thread's key, once it has been seen, and the position of the next run to follow.
    key: Option<Uuid>,
    position: u64,
    may_mean_next_run: bool,
    run: Option<Telling>,
    out: Outbox,
}

/// The run that is being followed.
struct Telling {
    follower: Follower,
    keys: Vec<String>,
    answered: Vec<String>,
    is_edit: bool,
    /// Whether a checkpoint has been met, so that the state is known.
    has_state: bool,
    messages: Messages,
    /// The subgraphs that have started and not finished.
    subgraphs: IndexSet<Vec<String>>,
}

impl Feed {
    /// Each subscription has been settled.
    pub fn new(sender: Sender, subscriptions: Vec<Subscription>) -> Self {
        let position = subscriptions.iter().filter_map(|it| it.since).min().map_or(0, position_of);
        let may_mean_next_run = subscriptions.iter().all(|it| it.may_mean_next_run);
        Self {
            sender,
            key: None,
            position,
            may_mean_next_run,
            run: None,
            out: Outbox { subscriptions, ..Outbox::default() },
        }
    }

    /// Whether a run is being followed, rather than waited for.
    pub fn is_busy(&self) -> bool {
        self.run.is_some()
    }

    /// Waits for the thread to move, and returns the events that are wanted, which may be none.
    pub async fn next(&mut self) -> Result<Vec<Frame>> {
        match self.advance().await {
            // It was rolled back, or has expired.
            Err(error) if matches!(error.code, Code::RunNotFound | Code::LogExpired) => {
                if self.run.take().is_some() {
                    self.out.put("lifecycle", ROOT, || json!({"event": "interrupted"}));
                }
            }
            outcome => outcome?,
        }
        self.out.bytes = 0;
        Ok(mem::take(&mut self.out.frames))
    }

    async fn advance(&mut self) -> Result<()> {
        let Some(run) = &mut self.run else { return self.await_run().await };
        while let Some(moment) = run.follower.next().await? {
            run.tell(&mut self.out, moment).await?;
            if !run.follower.has_more() || self.out.bytes >= PIECE_BYTES {
                return Ok(());
            }
        }
        self.run = None;
        Ok(())
    }

    async fn await_run(&mut self) -> Result<()> {
        let Sender { gateway, caller, thread_id, .. } = &self.sender;
        let runner = &gateway.runner;
        let run_from = |position| runner.next_run(caller, thread_id, self.key, position);
        let newer = match mem::take(&mut self.may_mean_next_run) {
            true => Box::pin(tokio::time::timeout(START_LAG, run_from(self.position + 1))).await.ok(),
            false => None,
        };
        let (run, labels) = match newer {
            Some(newer) => newer?,
            None => run_from(self.position).await?,
        };
        (self.key, self.position) = (Some(run.thread), run.position + 1);
        (self.out.run, self.out.seq) = (run.id, seq_before(run.position));
        self.run = Some(Telling {
            follower: runner.follow(caller, run.id).await?,
            keys: runner.output_keys(&run.graph).to_vec(),
            answered: labels.answered,
            is_edit: labels.as_node.is_some(),
            has_state: false,
            messages: Messages::default(),
            subgraphs: IndexSet::new(),
        });
        Ok(())
    }
}

fn subgraph_lifecycle(out: &mut Outbox, ns: &[String], event: &str) {
    let name = ns.last().and_then(|part| part.split(':').next());
    out.put("lifecycle", Place { ns, node: None }, || json!({"event": event, "graph_name": name}));
}

impl Telling {
    async fn tell(&mut self, out: &mut Outbox, moment: Moment) -> Result<()> {
        let event = match moment {
            Moment::Checkpoint(point) => return self.checkpoint(out, &point).await,
            Moment::Event(event) => event,
        };
        out.at = event.at;
        match event.body {
            Body::Start(start) => {
                out.put("lifecycle", ROOT, || json!({"event": "running", "graph_name": start.graph}));
                if !self.answered.is_empty() {
                    out.put("input.answered", ROOT, || json!({"interrupt_ids": self.answered}));
                }
            }
            Body::Token(token) => {
                self.enter(out, &token.origin);
                self.messages.token(out, &token);
            }
            Body::Step(step) => self.step(out, &step),
            Body::Custom(custom) => {
                self.enter(out, &custom.origin);
                let name = custom.data["name"].as_str().filter(|_| custom.data.get("payload").is_some());
                let channel = name.map_or("custom".into(), |name| format!("custom:{name}"));
                let data = || if name.is_some() { custom.data.clone() } else { json!({"payload": custom.data}) };
                out.put_on(&channel, "custom", place(&custom.origin), data);
            }
            Body::Retry(retry) => {
                self.messages.abandon(out, "The node runs again.", |id| retry.void.contains(id));
                if self.has_state {
                    self.retract(out).await?;
                }
            }
            Body::End(end) => {
                self.messages.abandon(out, "The run ended before this message did.", |_| true);
                self.retract(out).await?;
                self.end(out, &end);
            }
        }
        Ok(())
    }

    async fn checkpoint(&mut self, out: &mut Outbox, point: &Waypoint) -> Result<()> {
        (out.at, self.has_state) = (point.at, true);
        self.retract(out).await?;
        out.put("checkpoints", ROOT, || {
            let (parent, source) =
                (point.parent.unwrap_or(self.follower.run.thread), shapes::source(point, self.is_edit));
            json!({"id": point.id, "parent_id": parent, "step": point.depth, "source": source})
        });
        let state = self.state(out, 1).await?;
        out.put("values", ROOT, || state.view(Some(&self.keys)));
        point.next.iter().for_each(|next| out.put("tasks", ROOT, || json!({"id": next.task, "name": next.node})));
        Ok(())
    }

    /// The React hook drops a streamed message only when one `values` has it and the next does not.
    async fn retract(&mut self, out: &mut Outbox) -> Result<()> {
        let mut abandoned = mem::take(&mut self.messages.abandoned);
        if abandoned.is_empty() {
            return Ok(());
        }
        let state = self.state(out, 2).await?;
        out.put("values", ROOT, || {
            let mut values = json!(state.view(Some(&self.keys)));
            if let Some(Value::Array(messages)) = values.get_mut("messages") {
                abandoned.retain(|partial| messages.iter().all(|kept| kept["id"] != partial["id"]));
                messages.append(&mut abandoned);
            }
            values
        });
        out.put("values", ROOT, || state.view(Some(&self.keys)));
        Ok(())
    }

    /// The state, unless none of the next `events` would show it.
    async fn state(&mut self, out: &Outbox, events: u64) -> Result<Arc<State>> {
        if out.wants_values_within(events) { self.follower.state().await } else { Ok(Arc::default()) }
    }

    /// A subgraph is known to have started by its first event.
    fn enter(&mut self, out: &mut Outbox, origin: &Origin) {
        for ns in (1..=origin.ns.len()).map(|depth| &origin.ns[..depth]) {
            if !self.subgraphs.contains(ns) {
                self.subgraphs.insert(ns.to_vec());
                subgraph_lifecycle(out, ns, "started");
            }
        }
    }

    fn step(&mut self, out: &mut Outbox, step: &Step) {
        let origin = &step.origin;
        self.enter(out, origin);
        if !self.subgraphs.is_empty() {
            let names = [format!("{}:{}", origin.node, origin.task), origin.node.to_string()];
            let is_inside = |ns: &Vec<String>| {
                ns.strip_prefix(&origin.ns[..]).and_then(<[_]>::first).is_some_and(|part| names.contains(part))
            };
            self.subgraphs.extract_if(.., is_inside).for_each(|ns| subgraph_lifecycle(out, &ns, "completed"));
        }
        self.messages.step(out, step);
        out.put("updates", place(origin), || json!({"node": origin.node, "values": step.update}));
        out.put("tasks", place(origin), || shapes::task_result(step));
    }

    fn end(&mut self, out: &mut Outbox, end: &End) {
        let event = match end.status {
            Status::Failed => "failed",
            Status::Interrupted | Status::Cancelled => "interrupted",
            _ => "completed",
        };
        self.subgraphs.drain(..).rev().for_each(|ns| subgraph_lifecycle(out, &ns, event));
        for open in shapes::questions(&end.interrupts) {
            // The JavaScript client reads `payload`, and the Python one `value`.
            let asked = || json!({"interrupt_id": open.id, "payload": open.value, "value": open.value});
            out.put("input.requested", ROOT, asked);
        }
        out.put("lifecycle", ROOT, || {
            let mut data = json!({"event": event, "graph_name": self.follower.run.graph});
            if let Some(error) = &end.error {
                data["error"] = error.message.as_str().into();
            }
            if end.status == Status::Cancelled {
                data["reason"] = "cancelled".into();
            }
            data
        });
    }
}
