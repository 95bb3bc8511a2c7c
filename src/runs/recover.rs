//! Keeping this instance's leases, and taking over runs that nobody holds.

use std::{
    pin::pin,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use tokio::time::{Instant, sleep, timeout};
use uuid::Uuid;

use super::{
    Runner,
    drive::{Driver, Outset},
};
use crate::{
    event::now_ms,
    store::{DbResult, Lease, Progress, Run, Topic, Tx},
};

/// After this many renewals in a row that were too slow to judge others by, an instance judges them anyway.
const SLOW_RENEWALS: u32 = 5;

/// Who found a run with nobody working on it.
#[derive(Clone, Copy, PartialEq)]
pub enum Claimant {
    Supervisor,
    /// On a host that gives CPU only to open requests, its holder may be starved rather than dead.
    Reader,
}

impl Runner {
    /// Relays cancels, lets go of lost runs and takes over orphans, whenever leases change and now and then.
    pub(super) async fn supervise(self: Arc<Self>) {
        let mut changes = self.store.watch(Topic::LEASES).only_when_told();
        let pause = if self.store.is_shared() { self.limits.lookout() } else { self.limits.lease() };
        loop {
            let began = Instant::now();
            let pause = match self.review_leases().await {
                Ok(true) => pause,
                Ok(false) => Duration::from_millis(5),
                Err(_) => self.limits.lookout(),
            };
            // A review reads every run that is live here, so a stream of cancels must share reviews.
            let rest = (began.elapsed() * 3).min(pause);
            sleep(rest).await;
            let _ = timeout(pause - rest, changes.changed()).await;
        }
    }

    /// Says whether every cancel could be relayed, which one for a run that is only just arriving cannot.
    async fn review_leases(self: &Arc<Self>) -> DbResult<bool> {
        // Listed before the read, so that a run which starts in between is not taken for a lost one.
        let (mut unseen, instance, mut relayed) = (self.live.all(), self.store.instance, true);
        let mut strays = Vec::new();
        for (id, lease) in self.store.read(move |tx| tx.leases_to_supervise(instance)).await? {
            if self.live.is_arriving(id) {
                relayed &= lease.cancel.is_none();
                continue;
            }
            match self.live.get(id) {
                Some(live) if live.epoch == lease.epoch => {
                    unseen.remove(&id);
                    live.signals.relay(&lease);
                }
                Some(_) => {}
                None => strays.push(id),
            }
        }
        unseen.values().for_each(|live| live.check_lease());
        if !strays.is_empty() && !self.live.slots.is_closed() {
            strays.sort_unstable();
            let reading = self.store.read(move |tx| strays.iter().map(|id| tx.run(*id)).collect::<DbResult<Vec<_>>>());
            for (run, progress) in reading.await?.into_iter().flatten() {
                let Progress::Active(lease) = progress else { continue };
                self.claim(run.into(), &lease, Claimant::Supervisor);
            }
        }
        Ok(relayed)
    }

    /// Renews this instance's leases on a shared store, and frees those of silent instances. A renewal that
    /// queued with the runs would make a busy instance look dead, and pass its load to the next.
    pub(super) async fn renew_leases(self: Arc<Self>) {
        let (instance, term, pause) = (self.store.instance, self.limits.lease(), self.limits.renewal());
        let (patience, mut steady_since, mut last_renewal) = (pause * 3, Instant::now(), Instant::now());
        let (mut unjudged, mut unjudged_since) = (0, Instant::now());
        loop {
            sleep(pause).await;
            // After an outage or a freeze every instance looks silent, so others first get time to report.
            let judges = steady_since.elapsed() > patience && last_renewal.elapsed() < patience;
            self.store_was_away.fetch_and(!judges, Relaxed);
            // A store or a host that stays slow never looks steady. Whoever was silent all the while that this
            // instance reported several times is gone even so.
            let overdue = (unjudged >= SLOW_RENEWALS).then(|| unjudged_since.elapsed().max(term));
            let silence = if judges { Some(term) } else { overdue };
            let mut renewal = pin!(self.store.write_apart(move |tx| {
                silence.map_or(Ok(()), |silence| tx.forget_silent_instances(instance, silence))?;
                tx.report_alive(instance)
            }));
            let in_time = timeout(patience, &mut renewal).await;
            let failed = !matches!(in_time, Ok(Ok(())));
            self.store_was_away.fetch_or(failed, Relaxed);
            let renewed = if let Ok(outcome) = in_time { outcome } else { renewal.await };
            unjudged += 1;
            if renewed.is_err() || silence.is_some() {
                (unjudged, unjudged_since) = (0, Instant::now());
            }
            if failed || last_renewal.elapsed() > patience {
                steady_since = Instant::now();
            }
            last_renewal = Instant::now();
        }
    }

    /// When the store cannot tell, or may have kept it from reporting, the holder is taken to be alive.
    pub(super) async fn is_alive(&self, holder: Option<Uuid>) -> bool {
        let (Some(holder), term) = (holder, self.limits.lease()) else { return false };
        self.store_was_away.load(Relaxed) || self.store.read(move |tx| tx.is_alive(holder, term)).await.unwrap_or(true)
    }

    /// Takes a run over and drives it, unless it turns out to be held.
    pub(super) fn claim(self: &Arc<Self>, run: Arc<Run>, seen: &Lease, claimant: Claimant) {
        let shared = self.store.is_shared();
        // During a deploy, the graph may be one that only other instances serve.
        let can_wait = shared && seen.cancel.is_none() && now_ms() < self.deadline_of(run.id);
        if can_wait && !self.graphs.contains_key(&run.graph) {
            return;
        }
        let Ok(slot) = self.live.reserve(run.id, &run.owner, 0) else { return };
        let (instance, term, id) = (self.store.instance, self.limits.lease(), run.id);
        let take = move |tx: &mut Tx| {
            let Some((run, Progress::Active(mut lease))) = tx.run(id)? else { return Ok(None) };
            if let Some(holder) = lease.instance {
                if shared && holder != instance && tx.is_alive(holder, term)? {
                    return Ok(None);
                }
                lease.takeovers += u64::from(!lease.queued);
                lease.crashes += u64::from(!lease.queued && claimant == Claimant::Supervisor);
            }
            (lease.instance, lease.epoch) = (Some(instance), lease.epoch + 1);
            tx.take_over(&run, &lease).map(|()| Some(lease))
        };
        // A run that kills its server cuts off the runs beside it too. Those that have been cut off before
        // come back at random times, so that the ones which come after it do not share its count.
        let suspect = claimant == Claimant::Supervisor && seen.crashes > 0 && seen.cancel.is_none();
        let wait = self.limits.renewal().mul_f32(if suspect { rand::random_range(0.0..2.0) } else { 0.0 });
        let runner = self.clone();
        self.runtime.spawn(async move {
            if !wait.is_zero() {
                sleep(wait).await;
            }
            let Ok(Some(lease)) = runner.store.write(vec![run.topic], take).await else { return };
            tracing::info!(run_id = %id, "Took over an unfinished run.");
            let live = runner.hold(run, &lease, slot, None);
            Driver { runner, live }.drive(Outset::Recovered(lease).into()).await;
        });
    }
}
