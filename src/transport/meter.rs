//! What each transport costs the instance: how many connections are open, and for how long.

use std::{
    cell::Cell,
    fmt,
    rc::Rc,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeMetric},
    metrics::{
        counter::{ConstCounter, Counter},
        gauge::ConstGauge,
        histogram::{Histogram, exponential_buckets},
    },
};

use crate::auth::Share;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Transport {
    Rest,
    Sse,
    Ws,
}

const LABELS: [&str; 3] = ["rest", "sse", "ws"];

/// Totals are exact when they are scraped: a connection that is still open counts up to that moment.
#[derive(Debug)]
pub struct Meter {
    usage: Mutex<Usage>,
    first_event: [Histogram; LABELS.len()],
    rejoins: [Counter; LABELS.len()],
}

#[derive(Clone, Debug)]
struct Usage {
    since: Instant,
    open: [u32; LABELS.len()],
    /// Open connections that carry no run.
    idle: [u32; LABELS.len()],
    open_time: [Duration; LABELS.len()],
    idle_time: [Duration; LABELS.len()],
    /// Time with any connection open, which is what a request-billed host charges for.
    busy_time: Duration,
}

impl Default for Meter {
    fn default() -> Self {
        let (none, zero) = ([0; LABELS.len()], [Duration::ZERO; LABELS.len()]);
        let usage = Usage {
            since: Instant::now(),
            open: none,
            idle: none,
            open_time: zero,
            idle_time: zero,
            busy_time: zero[0],
        };
        let first_event = LABELS.map(|_| Histogram::new(exponential_buckets(0.0005, 2.0, 14)));
        Self { usage: usage.into(), first_event, rejoins: Default::default() }
    }
}

impl Meter {
    /// Brings the totals up to now, then lets `change` alter what is open.
    fn update<T>(&self, change: impl FnOnce(&mut Usage) -> T) -> T {
        let usage = &mut *self.usage.lock();
        let now = Instant::now();
        let elapsed = now - std::mem::replace(&mut usage.since, now);
        for transport in 0..LABELS.len() {
            usage.open_time[transport] += elapsed * usage.open[transport];
            usage.idle_time[transport] += elapsed * usage.idle[transport];
        }
        usage.busy_time += elapsed * u32::from(usage.open != [0; LABELS.len()]);
        change(usage)
    }

    pub(super) fn connect(
        self: &Arc<Self>,
        transport: Transport,
        limit: usize,
        seat: Option<Share>,
    ) -> Option<Connection> {
        // An HTTP request carries its run from start to finish; only a socket can be idle.
        let (at, idle) = (transport as usize, transport == Transport::Ws);
        self.update(|usage| {
            ((usage.open.iter().sum::<u32>() as usize) < limit).then(|| {
                usage.open[at] += 1;
                usage.idle[at] += u32::from(idle);
                Connection(Rc::new(Open {
                    meter: self.clone(),
                    at,
                    runs: Cell::new(u32::from(!idle)),
                    seat: seat.into(),
                }))
            })
        })
    }
}

/// An open connection. It closes when its last clone and its last [`Carrying`] are dropped.
#[derive(Clone)]
pub struct Connection(Rc<Open>);

struct Open {
    meter: Arc<Meter>,
    at: usize,
    runs: Cell<u32>,
    seat: Cell<Option<Share>>,
}

/// A run on a socket.
pub struct Carrying(Rc<Open>);

impl Connection {
    pub fn reseat(&self, seat: Option<Share>) {
        self.0.seat.set(seat);
    }

    pub fn carry(&self) -> Carrying {
        if self.0.runs.replace(self.0.runs.get() + 1) == 0 {
            self.0.meter.update(|usage| usage.idle[self.0.at] -= 1);
        }
        Carrying(self.0.clone())
    }

    /// A run that was asked for at `asked` has its first event ready to send.
    pub fn started(&self, asked: Instant) {
        self.0.meter.first_event[self.0.at].observe(asked.elapsed().as_secs_f64());
    }

    pub fn rejoined(&self) {
        self.0.meter.rejoins[self.0.at].inc();
    }
}

impl Drop for Carrying {
    fn drop(&mut self) {
        if self.0.runs.replace(self.0.runs.get() - 1) == 1 {
            self.0.meter.update(|usage| usage.idle[self.0.at] += 1);
        }
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        self.meter.update(|usage| {
            usage.open[self.at] -= 1;
            usage.idle[self.at] -= u32::from(self.runs.get() == 0);
        });
    }
}

fn by_transport<M: EncodeMetric>(
    out: &mut DescriptorEncoder,
    name: &str,
    help: &str,
    metrics: &[M; LABELS.len()],
) -> fmt::Result {
    let mut family = out.encode_descriptor(name, help, None, metrics[0].metric_type())?;
    let mut labelled = LABELS.into_iter().zip(metrics);
    labelled.try_for_each(|(label, metric)| metric.encode(family.encode_family(&[("transport", label)])?))
}

impl Collector for Meter {
    fn encode(&self, mut out: DescriptorEncoder) -> fmt::Result {
        let (usage, out) = (self.update(|usage| usage.clone()), &mut out);
        let seconds = |time: Duration| ConstCounter::new(time.as_secs_f64());
        let open = usage.open.map(|count| ConstGauge::new(i64::from(count)));
        by_transport(out, "open_connections", "Open streams, sockets and blocking calls", &open)?;
        by_transport(out, "connection_seconds", "Time that they were open", &usage.open_time.map(seconds))?;
        by_transport(out, "idle_connection_seconds", "Time open with no run", &usage.idle_time.map(seconds))?;
        by_transport(out, "first_event_seconds", "Time from a request to its run's first event", &self.first_event)?;
        by_transport(out, "rejoins", "Readers that joined a run in progress or over", &self.rejoins)?;
        let busy = seconds(usage.busy_time);
        busy.encode(out.encode_descriptor("busy_seconds", "Time with any connection open", None, busy.metric_type())?)
    }
}
