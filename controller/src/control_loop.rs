//! The control loop: watch, plan, write, report. Changes to the cluster and deadlines go in, and writes come out.

use std::{cell::Cell, time::Instant};

use models::{policy::PrometheusGate, time::Time};
use planner::Plan;
use service::now;
use tokio::sync::watch;

use crate::{
    cache::{Cache, LedgerFault},
    lease::Election,
    metrics::Gauges,
    prerequisites::Prerequisites,
    watches::Watches,
    writer::Writer,
};

pub(crate) struct ControlLoop {
    pub cache: Cache,
    pub watches: Watches,
    /// The Prometheus gates that some node waits behind. Only these are polled.
    pub wanted_gates: watch::Sender<Vec<PrometheusGate>>,
    pub prerequisites: Prerequisites,
    pub writer: Writer,
    pub gauges: Gauges,
}

impl ControlLoop {
    /// Runs for ever, and sets `is_ready` once the cache is synced.
    ///
    /// The standby runs the loop too, with empty plans, so that its gauges are current and it can take over at once.
    pub async fn run(&mut self, election: &Election, is_ready: &Cell<bool>) {
        let mut wake_at = None;
        loop {
            self.watch(election, wake_at).await;
            if !self.cache.is_synced() {
                continue;
            }

            let started = Instant::now();
            self.gauges.update(&self.cache.cluster);
            is_ready.set(true);
            let plan = if election.is_leader() { self.plan() } else { Plan::default() };
            let planning_time = started.elapsed();

            wake_at = self.write_and_report(election, plan).await;

            // In a large, busy cluster something has always changed. This wait limits planning to half of the time.
            let next_pass = started + planning_time * 2;
            tokio::time::sleep_until(next_pass.into()).await;
        }
    }

    /// Waits for a reason to plan, and then brings the cache up to date.
    async fn watch(&mut self, election: &Election, wake_at: Option<Time>) {
        tokio::select! {
            () = self.watches.wait_for_change(&mut self.cache) => {}
            () = election.started_leading() => {}
            () = service::sleep_until(wake_at) => {}
        }
        self.watches.apply_pending(&mut self.cache);
    }

    fn plan(&self) -> Plan {
        let cluster = &self.cache.cluster;
        match &self.cache.ledger_fault {
            None => planner::plan(cluster, now()),
            Some(LedgerFault::Unreadable(why)) => planner::without_ledger(cluster, why, now()),
            Some(LedgerFault::Missing) => match self.prerequisites.ledger_creation_error() {
                Some(why) => planner::without_ledger(cluster, why, now()),
                // The ledger is about to be created, so there is nothing to tell the users.
                None => Plan::default(),
            },
        }
    }

    /// Carries out a plan, and returns when to plan again if nothing changes sooner. The writer reports each write.
    async fn write_and_report(&mut self, election: &Election, plan: Plan) -> Option<Time> {
        self.set_wanted_gates(plan.gates);
        let retry_at = if election.is_leader() { self.prerequisites.reconcile(&self.cache).await } else { None };
        let next_write_at = self.writer.write(&mut self.cache, plan.writes).await;
        [plan.wake_at, retry_at, next_write_at].into_iter().flatten().min()
    }

    /// Wakes the task that polls the gates only if the list has changed.
    fn set_wanted_gates(&self, gates: Vec<PrometheusGate>) {
        self.wanted_gates.send_if_modified(|wanted| {
            let is_changed = *wanted != gates;
            *wanted = gates;
            is_changed
        });
    }
}
