//! Which events a subscriber wants, and how events are numbered and wrapped.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{
    auth::Caller,
    event::{Code, Result, json, suggest},
    runs::Runner,
    transport::langgraph::call::invalid,
};

const CHANNELS: [&str; 9] =
    ["values", "updates", "messages", "tools", "lifecycle", "input", "checkpoints", "tasks", "custom"];

/// A `seq` is the run's position in its thread above the count of the run's events, wanted or not. So it
/// is the same for every subscriber, and stays a safe JavaScript integer for two million runs.
const COUNT_BITS: u32 = 32;

pub fn seq_before(position: u64) -> u64 {
    position << COUNT_BITS
}

pub fn position_of(seq: u64) -> u64 {
    seq >> COUNT_BITS
}

#[derive(Clone, Deserialize)]
pub struct Subscription {
    channels: Vec<String>,
    namespaces: Option<Vec<Vec<String>>>,
    depth: Option<usize>,
    /// The `seq` of the last event that the subscriber has.
    pub since: Option<u64>,
    /// Whether its cursor is before a run that has ended, which its subscriber may not mean.
    #[serde(skip)]
    pub may_mean_next_run: bool,
}

impl Subscription {
    /// Checks it, and gives it a cursor if it has none.
    pub async fn settle(
        &mut self,
        runner: &Runner,
        caller: &Caller,
        thread_id: &str,
        only_one_run: bool,
    ) -> Result<()> {
        let unknown = self.channels.iter().find(|it| !CHANNELS.contains(&it.as_str()) && !it.starts_with("custom:"));
        if let Some(name) = unknown.map(String::as_str).or(self.channels.is_empty().then_some("")) {
            return Err(invalid(format!("`channels` must list known channels. {}", suggest(name, CHANNELS))));
        }
        let recent = runner.recent_runs(caller, thread_id).await?;
        self.may_mean_next_run = only_one_run && self.since.is_none() && recent.has_ended;
        let first = if only_one_run { recent.last } else { recent.first };
        if position_of(*self.since.get_or_insert(seq_before(first))) > recent.last {
            return Err(Code::InvalidCursor.error("`since` is past the thread's last event."));
        }
        Ok(())
    }

    fn wants(&self, seq: u64, channel: &str, ns: &[String]) -> bool {
        // A segment with no task stands for every task of its node.
        let fits = |(wanted, part): (&String, &String)| wanted == part || part.split(':').next() == Some(wanted);
        let is_under = |prefix: &Vec<String>| {
            let below = ns.len().checked_sub(prefix.len());
            below.is_some_and(|below| self.depth.is_none_or(|depth| below <= depth)) && prefix.iter().zip(ns).all(fits)
        };
        self.since < Some(seq)
            && self.channels.iter().any(|it| it == channel || (it == "custom" && channel.starts_with("custom:")))
            && self.namespaces.as_ref().is_none_or(|prefixes| prefixes.is_empty() || prefixes.iter().any(is_under))
    }
}

pub struct Frame {
    pub seq: u64,
    pub method: &'static str,
    pub json: String,
}

/// Where in a graph an event comes from.
#[derive(Clone, Copy, Default)]
pub struct Place<'a> {
    pub ns: &'a [String],
    pub node: Option<&'a str>,
}

/// Numbers the events of a run, and renders those that someone wants.
#[derive(Default)]
pub struct Outbox {
    pub subscriptions: Vec<Subscription>,
    pub run: Uuid,
    pub seq: u64,
    /// When what is being told happened.
    pub at: i64,
    pub frames: Vec<Frame>,
    pub bytes: usize,
}

impl Outbox {
    pub fn wants_values_within(&self, events: u64) -> bool {
        self.subscriptions.iter().any(|it| it.wants(self.seq + events, "values", &[]))
    }

    pub fn put<T: Serialize>(&mut self, method: &'static str, place: Place, data: impl FnOnce() -> T) {
        self.put_on(method.split('.').next().unwrap_or(method), method, place, data);
    }

    pub fn put_on<T: Serialize>(
        &mut self,
        channel: &str,
        method: &'static str,
        place: Place,
        data: impl FnOnce() -> T,
    ) {
        #[derive(Serialize)]
        #[serde(tag = "type", rename = "event")]
        struct Event<'a, T> {
            event_id: String,
            seq: u64,
            method: &'a str,
            params: Params<'a, T>,
        }
        #[derive(Serialize)]
        struct Params<'a, T> {
            namespace: &'a [String],
            timestamp: i64,
            #[serde(skip_serializing_if = "Option::is_none")]
            node: Option<&'a str>,
            data: T,
        }
        self.seq += 1;
        let seq = self.seq;
        if self.subscriptions.iter().any(|it| it.wants(seq, channel, place.ns)) {
            // The JavaScript client reads the run out of an id of this shape.
            let event_id = format!("synth:{}:{}", self.run, seq - seq_before(position_of(seq)));
            let params = Params { namespace: place.ns, timestamp: self.at, node: place.node, data: data() };
            let json = json::to_string(&Event { event_id, seq, method, params });
            self.bytes += json.len();
            self.frames.push(Frame { seq, method, json });
        }
    }
}
