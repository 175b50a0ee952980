//! The control loop: watch, plan, write, report. Changes to the cluster and deadlines go in, and writes come out.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

use models::{
    policy::ClusterSpec,
    time::{Span, Time},
};
use planner::{Impact, Plan, Planner, Write, cluster::Gate};
use service::now;

use crate::{
    audit::AuditTrail,
    cache::{Cache, LedgerFault},
    lease::Election,
    pacer::{Pacer, Pass},
    poller::Poller,
    prerequisites::Prerequisites,
    silences::Silences,
    watches::Watches,
    writer::{Batch, Writer},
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
    pub planner: Planner,
}

impl ControlLoop {
    /// Runs for ever, and sets `is_ready` once the cache is synced.
    ///
    /// The standby runs the loop too, with empty plans, so that its gauges are current and it can take over at once.
    pub async fn run(&mut self, election: &Election, is_ready: &Cell<bool>) {
        let mut pacer = Pacer::default();
        let mut catch_up_at = Some(Time::UNIX_EPOCH);
        loop {
            self.watch(election, &mut pacer).await;
            if !self.cache.is_synced() {
                // The end of the last list asks for the first pass.
                pacer = Pacer::default();
                continue;
            }
            let Some(pass) = pacer.take_due(now()) else { continue };
            catch_up_at = self.catch_up_audit_trail(election.is_leader(), catch_up_at);
            is_ready.set(true);
            let deadline = match pass {
                Pass::Fleet => self.run_fleet_pass(election, &mut pacer).await,
                Pass::Slots => self.run_slots_pass(election, &mut pacer).await,
            };
            let next_catch_up_at = catch_up_at.filter(|_| election.is_leader());
            pacer.set_deadline(pass, [deadline, next_catch_up_at].into_iter().flatten().min());
        }
    }

    /// Waits for a change or for a pass to be due, and then brings the cache up to date.
    async fn watch(&mut self, election: &Election, pacer: &mut Pacer) {
        tokio::select! {
            impact = self.watches.wait_for_change(&mut self.cache) => pacer.note(impact),
            () = election.started_leading() => pacer.hurry(),
            () = service::sleep_until(pacer.next_due()) => {}
        }
        pacer.note(self.watches.apply_pending(&mut self.cache));
    }

    /// Plans for the whole fleet and carries that out. Returns when to plan again if nothing changes sooner.
    async fn run_fleet_pass(&mut self, election: &Election, pacer: &mut Pacer) -> Option<Time> {
        let started = Instant::now();
        let plan = if election.is_leader() { self.plan() } else { Plan::default() };
        let cost = started.elapsed();
        pacer.record_fleet_pass(cost, now());

        self.cache.plan_reads_workloads = plan.reads_workloads;
        self.gates.set_wanted(plan.gates);
        self.clusters.set_wanted(plan.clusters);
        self.silences.set_wanted(plan.silences);
        let retry_at = if election.is_leader() { self.prerequisites.reconcile(&self.cache).await } else { None };
        let next_write_at = self.write(Pass::Fleet, plan.writes, pacer).await;
        rest(started, cost).await;
        [plan.wake_at, retry_at, next_write_at].into_iter().flatten().min()
    }

    /// Plans for the nodes that hold a slot and carries that out. Returns when to plan again if nothing changes sooner.
    async fn run_slots_pass(&mut self, election: &Election, pacer: &mut Pacer) -> Option<Time> {
        let cluster = &mut self.cache.cluster;
        if !election.is_leader() || self.cache.ledger_fault.is_some() || cluster.ledger.ledger.slots.is_empty() {
            return None;
        }
        let started = Instant::now();
        let Some(plan) = self.planner.plan_slots(cluster, now()) else {
            pacer.hurry();
            return None;
        };
        let cost = started.elapsed();
        self.silences.set_wanted(plan.silences);
        let next_write_at = self.write(Pass::Slots, plan.writes, pacer).await;
        rest(started, cost).await;
        [plan.wake_at, next_write_at].into_iter().flatten().min()
    }

    /// Makes a batch of a plan's writes, and returns when the first delayed one is due. The writer reports each write.
    async fn write(&mut self, pass: Pass, writes: Vec<Write>, pacer: &mut Pacer) -> Option<Time> {
        match self.writer.write(&mut self.cache, pass, writes).await {
            Batch::Empty => {}
            // The batch has left other writes of the plan behind, and they must not wait for the budget.
            Batch::Full if pass == Pass::Fleet => pacer.hurry(),
            Batch::Full | Batch::Partial => pacer.note(Impact::Urgent),
        }
        self.writer.next_due()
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

    fn plan(&mut self) -> Plan {
        let cluster = &mut self.cache.cluster;
        match &self.cache.ledger_fault {
            None => self.planner.plan(cluster, now()),
            Some(LedgerFault::Unreadable(why)) => planner::without_ledger(cluster, why, now()),
            Some(LedgerFault::Missing) => match self.prerequisites.ledger_creation_error() {
                Some(why) => planner::without_ledger(cluster, why, now()),
                // The ledger is about to be created, so there is nothing to tell the users.
                None => Plan::default(),
            },
        }
    }
}

/// Limits planning to half of the time, however many urgent changes there are.
async fn rest(planning_started: Instant, cost: Duration) {
    // A timer takes a millisecond at least, which is more than most passes do.
    if cost > Duration::from_millis(1) {
        tokio::time::sleep_until((planning_started + cost * 2).into()).await;
    }
}
