//! The control loop: watch, plan, write, report. Changes to the cluster and deadlines go in, and writes come out.

use std::{cell::Cell, time::Instant};

use models::{
    policy::ClusterSpec,
    time::{Span, Time},
};
use planner::{Plan, cluster::Gate};
use service::now;

use crate::{
    audit::AuditTrail,
    cache::{Cache, LedgerFault},
    lease::Election,
    metrics::Gauges,
    poller::Poller,
    prerequisites::Prerequisites,
    silences::Silences,
    watches::Watches,
    writer::Writer,
};

/// The watch has this long to bring a write that had no answer, before the audit trail looks for it.
const CATCH_UP_DELAY: Span = Span::minutes(1);

pub(crate) struct ControlLoop {
    pub cache: Cache,
    pub watches: Watches,
    pub gates: Poller<Gate>,
    pub clusters: Poller<ClusterSpec>,
    pub silences: Silences,
    pub audit_trail: AuditTrail,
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
        let mut catch_up_at = Some(Time::UNIX_EPOCH);
        loop {
            self.watch(election, wake_at).await;
            if !self.cache.is_synced() {
                continue;
            }

            let started = Instant::now();
            let next_late_at = self.gauges.update(&self.cache.cluster);
            is_ready.set(true);
            let is_leader = election.is_leader();
            catch_up_at = self.catch_up_audit_trail(is_leader, catch_up_at);
            let plan = if is_leader { self.plan() } else { Plan::default() };
            let planning_time = started.elapsed();

            let next_plan_at = self.write_and_report(election, plan).await;
            wake_at = [next_plan_at, next_late_at, catch_up_at.filter(|_| is_leader)].into_iter().flatten().min();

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

    /// Has the audit trail make up for missed records, if that is due at `due_at`, and returns when it is next due. It is
    /// due when this controller starts to lead, and a while after a write that had no answer.
    fn catch_up_audit_trail(&mut self, is_leader: bool, due_at: Option<Time>) -> Option<Time> {
        if !is_leader {
            return Some(Time::UNIX_EPOCH);
        }
        let mut next_due_at = due_at;
        if next_due_at.take_if(|due_at| *due_at <= now()).is_some() {
            self.audit_trail.catch_up(&self.cache.cluster);
        }
        if std::mem::take(&mut self.writer.has_unreported_status) {
            next_due_at.get_or_insert(now() + CATCH_UP_DELAY);
        }
        next_due_at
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
        self.gates.set_wanted(plan.gates);
        self.clusters.set_wanted(plan.clusters);
        self.silences.set_wanted(plan.silences);
        let retry_at = if election.is_leader() { self.prerequisites.reconcile(&self.cache).await } else { None };
        let next_write_at = self.writer.write(&mut self.cache, plan.writes).await;
        [plan.wake_at, retry_at, next_write_at].into_iter().flatten().min()
    }
}
