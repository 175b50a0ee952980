//! Counts the healthy pods of each revision and lists the others: on nodes with one release ("new"), and on the rest ("old").

use foldhash::{HashMap, HashMapExt};
use models::{
    drain::Role,
    ledger::Watch,
    shadow::State,
    time::{Span, Time},
    version::Version,
};

use crate::{
    cluster::{Pod, PodHealth},
    member::Member,
    pass::Pass,
    pod_health::{self, PodTrouble},
};

/// A new pod of a crashing workload passes for healthy until it has crashed twice, which may take this long.
const FRESH: Span = Span::minutes(1);

#[derive(Default)]
pub(super) struct Tally<'w> {
    pub healthy_on_old: usize,
    pub unhealthy_on_old: Vec<Unhealthy<'w>>,
    pub healthy_on_new: usize,
    pub unhealthy_on_new: Vec<Unhealthy<'w>>,
    /// For each healthy pod that was only just scheduled, when it will have run for long enough to show something.
    pub fresh_until: Vec<Time>,
    /// The last restart of any of the healthy pods on new nodes.
    pub last_restart_on_new: Option<Time>,
    /// The shortest health timeout of the new nodes that have an unhealthy pod.
    pub shortest_timeout: Option<Span>,
}

pub(super) struct Unhealthy<'w> {
    pub member: &'w Member<'w>,
    pub pod: &'w Pod,
    pub trouble: PodTrouble,
}

pub(super) type Tallies<'w> = HashMap<u32, Tally<'w>>;

impl Tally<'_> {
    pub fn has_unhealthy_pod(&self) -> bool {
        !(self.unhealthy_on_old.is_empty() && self.unhealthy_on_new.is_empty())
    }

    pub fn is_mostly_unhealthy_on_old(&self) -> bool {
        self.unhealthy_on_old.len() > self.healthy_on_old
    }

    /// The healthy pods on all nodes, without those that were only just scheduled.
    pub fn lastingly_healthy(&self) -> usize {
        self.healthy_on_old + self.healthy_on_new - self.fresh_until.len()
    }
}

/// Tallies the fleet's pods. A pod that `watch` excuses by name loses its excuse once it is healthy on an old node.
pub(super) fn by_revision<'w>(pass: &mut Pass<'w>, version: &Version, watch: &mut Watch) -> Tallies<'w> {
    let mut tallies = Tallies::new();
    let fresh_since = pass.now - FRESH.duration();
    for member in pass.members {
        let is_new = member.runs(version);
        let counts = if is_new { is_governed(pass, member) && is_in_service(member) } else { is_baseline(member) };
        for pod in judged_pods(member).filter(|_| counts) {
            let tally = tallies.entry(pod.group.revision).or_default();
            let trouble = pod_health::trouble(pass, member, pod);
            if trouble.is_none() && pod.scheduled() > fresh_since {
                tally.fresh_until.push(pod.scheduled() + FRESH);
            }
            match (is_new, trouble) {
                (false, None) => {
                    tally.healthy_on_old += 1;
                    // Only a DaemonSet's or a StatefulSet's pod keeps its name, and so has a use for an excuse.
                    if pod.group.keeps_names {
                        watch.excused.remove(&pod.identity);
                    }
                }
                (false, Some(trouble)) => tally.unhealthy_on_old.push(Unhealthy { member, pod, trouble }),
                (true, None) => {
                    tally.healthy_on_new += 1;
                    tally.last_restart_on_new = tally.last_restart_on_new.max(pod_health::last_restart(member, pod));
                }
                (true, Some(_)) if watch.excused.contains(&pod.identity) => {}
                (true, Some(trouble)) => {
                    tally.shortest_timeout = tally.shortest_timeout.into_iter().chain([member.health_timeout()]).min();
                    tally.unhealthy_on_new.push(Unhealthy { member, pod, trouble });
                }
            }
        }
    }
    tallies
}

/// The pods that are evidence. Jobs fail as a matter of course, and a pod with no controller has no twin to be
/// compared with.
pub(super) fn judged_pods<'w>(member: &Member<'w>) -> impl Iterator<Item = &'w Pod> + use<'w> {
    let pods = member.pods.iter().filter(|pod| pod.health != PodHealth::Terminating);
    pods.filter(|pod| !matches!(pod.group.role, Role::Job | Role::Unmanaged))
}

/// A node that no policy governs has no `maxFailedNodes`, and nobody has asked the operator to judge it.
fn is_governed(pass: &Pass, member: &Member) -> bool {
    member.policy.is_some() || pass.has_slot(member)
}

/// A node that is not back in service is judged alone, against its own baseline.
pub(super) fn is_in_service(member: &Member) -> bool {
    let staging = member.shadow.is_some_and(|shadow| shadow.spec.state == State::StagedAndPerformedUpdate);
    member.admission().is_none_or(|admission| admission.ended || (staging && !admission.repair))
        || member.marks().is_some_and(|marks| marks.record.returned_at.is_some())
}

/// Whether a node's pods show how their workloads do without the release. Those of a node that is down do not.
pub(super) fn is_baseline(member: &Member) -> bool {
    member.node.ready_since.is_some() && is_in_service(member)
}
