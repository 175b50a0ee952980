//! Counts pods for the analysis of one release. The fleet's pods go in, and a [`Tally`] for each revision comes out.
//!
//! A node is *new* if it runs the release, and *old* if it does not.

use foldhash::{HashMap, HashMapExt};
use models::{
    drain::Role,
    ledger::Watch as AnalysisBaseline,
    time::{Span, Time},
    version::Version,
};

use crate::{
    cluster::{Pod, PodHealth},
    snapshot::{NodeView, PodProblem, Snapshot, last_restart, pod_problem},
    timed::Timers,
};

/// For this long after it is scheduled, a pod of a crashing workload may pass for healthy. It has yet to crash twice.
const UNPROVEN_FOR: Span = Span::minutes(1);

/// The pods of one revision.
#[derive(Default)]
pub(super) struct Tally<'a> {
    pub healthy_on_old: usize,
    pub unhealthy_on_old: Vec<UnhealthyPod<'a>>,
    pub healthy_on_new: usize,
    pub unhealthy_on_new: Vec<UnhealthyPod<'a>>,
    /// For each healthy pod that was only just scheduled, the time at which it will have run for long enough to count.
    pub unproven_until: Vec<Time>,
    /// The last restart of any of the healthy pods on new nodes.
    pub last_restart_on_new: Option<Time>,
    /// The health timeouts of the new nodes that are not back in service, and on which a pod is not Ready.
    pub timeouts_on_rebooted: Vec<Span>,
}

pub(super) struct UnhealthyPod<'a> {
    pub node: &'a NodeView<'a>,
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
        self.unhealthy_on_new.iter().map(|unhealthy| unhealthy.node.health_timeout())
    }
}

/// Tallies the fleet's pods. A pod that is healthy on an old node is taken off the baseline's pre-existing failures.
pub(super) fn by_revision<'a>(
    snapshot: &'a Snapshot<'a>,
    version: &Version,
    baseline: &mut AnalysisBaseline,
    timers: &mut Timers,
) -> Tallies<'a> {
    let mut tallies = Tallies::new();
    let unproven_after = (snapshot.now - UNPROVEN_FOR.duration()).timestamp();
    for node in &snapshot.nodes {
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
        let counts = if is_new { is_governed(node) } else { is_baseline_node(node) };
        if !counts {
            continue;
        }
        for pod in analyzed_pods(node) {
            let tally = tallies.entry(pod.group.revision).or_default();
            if let Some(problem) = timers.take(pod_problem(node, pod, snapshot.now)) {
                let unhealthy = UnhealthyPod { node, pod, problem };
                if !is_new {
                    tally.unhealthy_on_old.push(unhealthy);
                } else if !baseline.excused.contains(&pod.identity) {
                    tally.unhealthy_on_new.push(unhealthy);
                }
                continue;
            }

            if pod.is_scheduled_after(unproven_after) {
                tally.unproven_until.push(pod.scheduled() + UNPROVEN_FOR);
            }
            if is_new {
                tally.healthy_on_new += 1;
                tally.last_restart_on_new = tally.last_restart_on_new.max(last_restart(node, pod));
            } else {
                tally.healthy_on_old += 1;
                // Only a pod that keeps its name can be among the pre-existing failures.
                if pod.group.keeps_names {
                    baseline.excused.remove(&pod.identity);
                }
            }
        }
    }
    tallies
}

/// The node's pods that are evidence. Jobs fail as a matter of course, and a pod with no controller has no replica to be
/// compared with.
pub(super) fn analyzed_pods<'a>(node: &NodeView<'a>) -> impl Iterator<Item = &'a Pod> + use<'a> {
    let pods = node.pods().iter().filter(|pod| pod.health != PodHealth::Terminating);
    pods.filter(|pod| !matches!(pod.group.role, Role::Job | Role::Unmanaged))
}

/// Whether an old node's pods show how their workloads do without the release. Those of a node that is down do not.
pub(super) fn is_baseline_node(node: &NodeView) -> bool {
    node.object.is_ready() && node.is_in_service()
}

/// Whether a new node can fail the release. Nobody has asked the operator to analyze a node that no policy governs.
fn is_governed(node: &NodeView) -> bool {
    node.policy.is_some() || node.has_slot()
}
