//! The oracles that judge a single act of the operator: the act goes in, and a violation is noted on the cluster.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use models::time::{Span, Time};
use semver::Version;

use super::cluster::Cluster;

/// An agent's own limit is 1,800 writes an hour. Only a loop comes near even this many.
const MOST_WRITES_AN_HOUR: usize = 150;
/// The other pods may move once for each obstacle. A budget that is merely slow can be one for a while too.
const MOST_DRAINS_IN_VAIN: usize = 3;

/// What the oracles remember of one node.
#[derive(Default)]
pub(super) struct Tally {
    /// When its agent wrote, within the last hour.
    writes: VecDeque<Time>,
    /// The attempt for which the host was last asked to reboot.
    rebooted_for: Option<String>,
    /// Whether the present drain has evicted a pod that has no budget.
    moved_a_bystander: bool,
    /// How many such drains have failed since the last reboot, by version and by the workloads whose budgets are shut.
    drains_in_vain: BTreeMap<(Option<Version>, BTreeSet<usize>), usize>,
}

impl Cluster {
    /// Judges a write of a node's agent to its shadow, its Node or its host's settings.
    pub fn check_write(&mut self, node: usize) {
        let now = self.now;
        let writes = &mut self.nodes[node].tally.writes;
        while writes.pop_front_if(|at| *at + Span::minutes(60) <= now).is_some() {}
        writes.push_back(now);
        if writes.len() > MOST_WRITES_AN_HOUR {
            writes.clear();
            let name = &self.nodes[node].name;
            self.violate(
                "bounded writes",
                format!("the agent of {name} wrote over {MOST_WRITES_AN_HOUR} times in an hour"),
            );
        }
    }

    /// Notes the eviction of a pod of `workload`.
    pub fn note_eviction(&mut self, node: usize, workload: usize) {
        self.nodes[node].tally.moved_a_bystander |= self.workloads[workload].spec.budget.is_none();
    }

    /// Judges the end of a drain.
    pub fn check_end_of_drain(&mut self, node: usize, timed_out: bool) {
        let on_node = self.pods.iter().filter(|pod| pod.node == Some(node)).map(|pod| pod.workload);
        let shut = BTreeSet::from_iter(on_node.filter(|workload| self.workloads[*workload].spec.budget == Some(0)));
        let version = self.nodes[node].admission().map(|admission| admission.order.version.clone());
        let tally = &mut self.nodes[node].tally;
        if !std::mem::take(&mut tally.moved_a_bystander) || !timed_out || shut.is_empty() {
            return;
        }
        let drains = tally.drains_in_vain.entry((version, shut)).or_default();
        *drains += 1;
        if *drains > MOST_DRAINS_IN_VAIN {
            let name = &self.nodes[node].name;
            self.violate("few moves", format!("one budget has cost the other pods of {name} a move at every attempt"));
        }
    }

    /// Judges a reboot: the node is drained, it boots what it was admitted for, and no attempt reboots it twice.
    pub fn check_reboot(&mut self, node: usize) {
        let machine = &self.nodes[node];
        let name = machine.name.clone();
        let Some(admission) = machine.admission() else {
            return self.violate("own node only", format!("{name} rebooted with no admission"));
        };
        let attempt = Some(admission.order.attempt.clone());
        let left = self.pods.iter().find(|pod| {
            let workload = &self.workloads[pod.workload];
            let skipped = workload.spec.name == "cache" && admission.drain.skip_pods.is_some();
            pod.node == Some(node) && !workload.stays() && !skipped
        });
        if let Some(pod) = left {
            self.violate("drained first", format!("{name} rebooted with pod {} on it", pod.name));
        } else if !machine.is_cordoned() {
            self.violate("drained first", format!("{name} rebooted with no cordon"));
        }
        if let Some(fault) = self.fault_of_image(node) {
            self.violate("right image", format!("{name} rebooted into {fault}"));
        }
        let tally = &mut self.nodes[node].tally;
        tally.drains_in_vain.clear();
        if std::mem::replace(&mut tally.rebooted_for, attempt.clone()) == attempt {
            self.violate("crash-only", format!("{name} rebooted twice for one attempt"));
        }
    }

    /// What is wrong with the image that an admitted node is about to boot.
    fn fault_of_image(&self, node: usize) -> Option<String> {
        let machine = &self.nodes[node];
        let order = &machine.admission()?.order;
        let version = machine.host.activated().unwrap_or(&machine.host.version);
        let committed_at = machine.committed_at();
        let is_held = self.repository.releases.get(version)?.held_from.contains(&machine.name);
        if *version != order.version {
            Some(format!("{version}, and was admitted for {}", order.version))
        } else if self.recalled_at.get(version).is_some_and(|recalled_at| Some(*recalled_at) < committed_at) {
            Some(format!("{version}, which was recalled before the commit"))
        } else if is_held && !order.ignore_waves {
            Some(format!("{version} ahead of its wave"))
        } else {
            None
        }
    }
}
