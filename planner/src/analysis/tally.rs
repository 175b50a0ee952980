//! Counts pods for the analysis of one release. The fleet's pods go in, and a [`Tally`] for each revision comes out.
//!
//! A node is *new* if it runs the release, and *old* if it does not.

use foldhash::HashMap;
use models::{
    drain::Role,
    ledger::Watch as AnalysisBaseline,
    time::{Span, Time},
    version::Version,
};

use crate::{
    cluster::{Pod, PodHealth},
    ledger_draft::LedgerDraft,
    snapshot::{NodeFacts, NodeView, PodProblem, PodReading, Snapshot, Standing, last_restart, pod_problem},
    timed::Timers,
};

/// For this long after it is scheduled, a pod of a crashing workload may pass for healthy. It has yet to crash twice.
pub(super) const UNPROVEN_FOR: Span = Span::minutes(1);

/// The pods of one revision.
#[derive(Default)]
pub(super) struct Tally<'a> {
    pub healthy_on_old: usize,
    pub unhealthy_on_old: Vec<UnhealthyPod<'a>>,
    pub healthy_on_new: usize,
    pub unhealthy_on_new: Vec<UnhealthyPod<'a>>,
    /// For each healthy pod that was only just scheduled, the time at which it will have run for long enough to count.
    pub unproven_until: Vec<Time>,
    /// The last restart of any of the healthy pods on new nodes. It is sure to be known only for a revision that has failed.
    pub last_restart_on_new: Option<Time>,
    /// The health timeouts of the new nodes that are not back in service, and on which a pod is not Ready.
    pub timeouts_on_rebooted: Vec<Span>,
}

#[derive(Clone, Copy)]
pub(super) struct UnhealthyPod<'a> {
    /// The name of the pod's node.
    pub node: &'a str,
    /// The health timeout of that node.
    pub health_timeout: Span,
    pub pod: &'a Pod,
    pub problem: PodProblem,
}

pub(super) type Tallies<'a> = HashMap<u32, Tally<'a>>;

impl Tally<'_> {
    pub fn has_unhealthy_pod(&self) -> bool {
        !self.unhealthy_on_old.is_empty() || !self.unhealthy_on_new.is_empty()
    }

    pub fn is_mostly_unhealthy_on_old(&self) -> bool {
        self.unhealthy_on_old.len() > self.healthy_on_old
    }

    /// How many pods are healthy on all nodes, without those that were only just scheduled.
    pub fn proven_healthy(&self) -> usize {
        self.healthy_on_old + self.healthy_on_new - self.unproven_until.len()
    }

    /// The health timeouts of the new nodes that have an unhealthy pod.
    pub fn timeouts_on_new(&self) -> impl Iterator<Item = Span> {
        self.unhealthy_on_new.iter().map(|unhealthy| unhealthy.health_timeout)
    }

    fn healthy_on(&mut self, side: Side) -> &mut usize {
        match side {
            Side::Old => &mut self.healthy_on_old,
            Side::New => &mut self.healthy_on_new,
        }
    }
}

/// Whether a node's pods are evidence for a release, or for how things are without it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Side {
    Old,
    New,
}

impl Side {
    pub fn of(facts: &NodeFacts, version: &Version) -> Option<Self> {
        if facts.running.as_ref() == Some(version) {
            return facts.is_governed.then_some(Self::New);
        }
        facts.is_baseline.then_some(Self::Old)
    }
}

/// Tallies the fleet's pods. A pod that is healthy on an old node is taken off the baseline's pre-existing failures.
///
/// A revision may have no tally if all its pods are healthy, unless the ledger has a failure or an outage of it.
pub(super) fn by_revision<'a>(
    snapshot: &'a Snapshot<'a>,
    version: &Version,
    draft: &LedgerDraft,
    baseline: &mut AnalysisBaseline,
    timers: &mut Timers,
) -> Tallies<'a> {
    let now = snapshot.now;
    let mut tallies: Tallies =
        recorded_revisions(draft, version).map(|revision| (revision, Tally::default())).collect();
    let mut counter = Counter { baseline, timers, unproven_after: unproven_after(now) };

    for node in snapshot.nodes.iter().filter(|node| node.standing == Standing::Active) {
        let is_new = node.runs(version);
        // What a reboot or maintenance does to a node's pods says nothing about its version.
        if is_new && node.operation_admission().is_some_and(|admission| admission.draining_since.is_some()) {
            continue;
        }
        // The pods of a node that is not back in service are not counted. The lifecycle stage compares the node with its
        // own baseline, and an outage has to be known before that comparison times out.
        if is_new && !node.is_in_service() {
            for pod in analyzed_pods(node).filter(|pod| pod.health != PodHealth::Ready) {
                tallies.entry(pod.group.revision).or_default().timeouts_on_rebooted.push(node.health_timeout());
            }
            continue;
        }
        let Some(side) = Side::of(&facts_of(node), version) else { continue };
        for pod in analyzed_pods(node) {
            counter.add(tallies.entry(pod.group.revision).or_default(), side, node.name, pod, &read(node, pod, now));
        }
    }

    let settled = snapshot.settled_pods();
    for (node, notable) in &settled.notable {
        let Some(side) = Side::of(&notable.facts, version) else { continue };
        for (pod, reading) in &notable.pods {
            counter.add(tallies.entry(pod.group.revision).or_default(), side, node, pod, reading);
        }
    }
    for (facts, counts) in &settled.healthy {
        let Some(side) = Side::of(facts, version) else { continue };
        for (revision, tally) in &mut tallies {
            *tally.healthy_on(side) += counts.get(revision).copied().unwrap_or_default();
        }
    }
    // The first unhealthy pod is the one that messages name.
    for tally in tallies.values_mut() {
        tally.unhealthy_on_new.sort_by_key(|unhealthy| unhealthy.node);
    }
    tallies
}

/// The revisions that have failed on the release, or that have an outage.
fn recorded_revisions(draft: &LedgerDraft, version: &Version) -> impl Iterator<Item = u32> {
    let failures = draft.release(version).into_iter().flat_map(|release| release.failures.values());
    let outages = draft.extensions.releases.get(version).into_iter().flat_map(|release| release.outages.keys());
    failures.filter_map(|blame| blame.revision).chain(outages.copied())
}

/// Adds pods to their tallies.
struct Counter<'c> {
    baseline: &'c mut AnalysisBaseline,
    timers: &'c mut Timers,
    unproven_after: i64,
}

impl Counter<'_> {
    fn add<'a>(&mut self, tally: &mut Tally<'a>, side: Side, node: &'a str, pod: &'a Pod, reading: &PodReading) {
        if let Some(problem) = self.timers.take(reading.problem.clone()) {
            let unhealthy = UnhealthyPod { node, health_timeout: reading.health_timeout, pod, problem };
            match side {
                Side::Old => tally.unhealthy_on_old.push(unhealthy),
                Side::New if self.baseline.excused.contains(&pod.identity) => {}
                Side::New => tally.unhealthy_on_new.push(unhealthy),
            }
            return;
        }

        *tally.healthy_on(side) += 1;
        if pod.is_scheduled_after(self.unproven_after) {
            tally.unproven_until.push(pod.scheduled() + UNPROVEN_FOR);
        }
        match side {
            Side::New => tally.last_restart_on_new = tally.last_restart_on_new.max(reading.last_restart),
            // Only a pod that keeps its name can be among the pre-existing failures.
            Side::Old if pod.group.keeps_names => _ = self.baseline.excused.remove(&pod.identity),
            Side::Old => {}
        }
    }
}

pub(super) fn facts_of(node: &NodeView) -> NodeFacts {
    NodeFacts { running: node.running.clone(), is_governed: is_governed(node), is_baseline: is_baseline_node(node) }
}

pub(super) fn read(node: &NodeView, pod: &Pod, now: Time) -> PodReading {
    PodReading {
        problem: pod_problem(node, pod, now),
        last_restart: last_restart(node, pod),
        health_timeout: node.health_timeout(),
    }
}

/// The Unix time after which a pod must have been scheduled to be unproven.
pub(super) fn unproven_after(now: Time) -> i64 {
    (now - UNPROVEN_FOR.duration()).timestamp()
}

/// The node's pods that are evidence. Jobs fail as a matter of course, and a pod with no controller has no replica to be
/// compared with.
pub(super) fn analyzed_pods<'a>(node: &NodeView<'a>) -> impl Iterator<Item = &'a Pod> + use<'a> {
    let pods = node.pods().iter().filter(|pod| pod.health != PodHealth::Terminating);
    pods.filter(|pod| !matches!(pod.group.role, Role::Job | Role::Unmanaged))
}

/// Whether an old node's pods show how their workloads do without the release. Those of a node that is down do not.
fn is_baseline_node(node: &NodeView) -> bool {
    node.object.is_ready() && node.is_in_service()
}

/// Whether a new node can fail the release. Nobody has asked the operator to analyze a node that no policy governs.
fn is_governed(node: &NodeView) -> bool {
    node.policy.is_some() || node.has_slot()
}
