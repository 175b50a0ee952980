//! The oracles that check a single act of the operator as it happens: a write, a drain, a reboot or an uncordon goes
//! in, and a violation is reported to the cluster.

use std::collections::BTreeSet;

use models::{
    shadow::Admission,
    time::{Span, Time},
};
use semver::Version;

use super::{
    cluster::Cluster,
    machine::BlockedDrain,
    pod::Pod,
    script::{SET_HOOK, UNSET_HOOK},
};

/// An agent's own rate limit is 1,800 writes an hour. Only a loop comes near even this many.
const MAX_WRITES_PER_HOUR: usize = 150;
/// How many drains may evict a node's other pods and then time out on the same PDBs. The pods may move once for each
/// obstacle, and a PDB that is merely slow can be an obstacle for a while too.
const MAX_WASTED_DRAINS: usize = 3;

impl Cluster {
    /// Checks the rate of an agent's writes to its shadow, its Node and its host's settings.
    pub fn check_write(&mut self, node: usize) {
        let now = self.now;
        let writes = &mut self.nodes[node].checks.recent_writes;
        writes.retain(|at| now < *at + Span::minutes(60));
        writes.push_back(now);
        if writes.len() > MAX_WRITES_PER_HOUR {
            writes.clear();
            let name = &self.nodes[node].name;
            let message = format!("the agent of {name} wrote over {MAX_WRITES_PER_HOUR} times in an hour");
            self.report_violation("bounded writes", message);
        }
    }

    /// Notes that the drain of `node` has evicted a pod of `workload`.
    pub fn note_eviction(&mut self, node: usize, workload: usize) {
        if self.workloads[workload].spec.pdb_max_unavailable.is_none() {
            self.nodes[node].checks.evicted_pod_without_pdb = true;
        }
    }

    /// Checks that a PDB which allows no disruption does not get the node's other pods evicted again and again.
    pub fn check_end_of_drain(&mut self, node: usize, timed_out: bool) {
        let mut blocking_workloads = BTreeSet::new();
        for pod in self.pods_on(node) {
            if self.workload_of(pod).spec.pdb_max_unavailable == Some(0) {
                blocking_workloads.insert(pod.workload);
            }
        }
        let version = self.nodes[node].admission().map(|admission| admission.order.version.clone());

        let checks = &mut self.nodes[node].checks;
        let was_wasted = checks.evicted_pod_without_pdb && timed_out && !blocking_workloads.is_empty();
        checks.evicted_pod_without_pdb = false;
        if !was_wasted {
            return;
        }
        let wasted_drains = checks.wasted_drains.entry(BlockedDrain { version, blocking_workloads }).or_default();
        *wasted_drains += 1;
        if *wasted_drains > MAX_WASTED_DRAINS {
            let name = &self.nodes[node].name;
            let message = format!("one PDB has cost the other pods of {name} a move at every attempt");
            self.report_violation("few moves", message);
        }
    }

    /// Notes that the controller asks for a hook's Job. An `afterCancel` hook must not overlap with the hook that it undoes.
    pub fn check_hook(&mut self, hook: &str, node: &str, ends_at: Time) {
        let Some(machine) = self.nodes.iter_mut().find(|machine| machine.name == node) else { return };
        if hook == SET_HOOK && !self.refuses_jobs {
            machine.checks.set_hook_ends_at = Some(ends_at);
        }
        if hook != UNSET_HOOK {
            return;
        }
        let is_too_soon = machine.checks.set_hook_ends_at.take().is_some_and(|ends_at| self.now < ends_at);
        if is_too_soon || machine.stored_admission().is_some_and(|admission| admission.failure.is_none()) {
            self.report_violation(
                "hooks undone",
                format!("the afterCancel hook of {node} ran too soon, or after a success"),
            );
        }
    }

    /// Checks a slot that is freed: the node has its version, or else its `afterCancel` hook has run.
    pub fn check_hooks_are_undone(&mut self, node: &str, version: &Version) {
        let Some(machine) = self.nodes.iter_mut().find(|machine| machine.name == node) else { return };
        let was_updated = machine.host.version == *version
            || machine.admission_has_succeeded()
            || machine.checks.has_lost_an_operation;
        if machine.checks.set_hook_ends_at.take().is_some() && !was_updated {
            self.report_violation("hooks undone", format!("{node} was handed back without its afterCancel hook"));
        }
    }

    /// Checks that the operator lifts only its own cordon, and only from a node that will not reboot.
    pub fn check_uncordon(&mut self, node: usize) {
        let machine = &self.nodes[node];
        let was_cordoned_by_hand = machine.node.metadata.managed_fields.is_some();
        if was_cordoned_by_hand {
            let message = format!("somebody else's cordon of {} was lifted", machine.name);
            self.report_violation("no trace", message);
        } else if machine.host.rebooting || machine.is_activated_by_agent() {
            let message = format!("{} was uncordoned while it could still reboot", machine.name);
            self.report_violation("drained first", message);
        }
    }

    /// Checks a reboot: the node is drained, it boots what it was admitted for, and no attempt reboots it twice.
    pub fn check_reboot(&mut self, node: usize) {
        let machine = &self.nodes[node];
        let name = machine.name.clone();
        let Some(admission) = machine.admission() else {
            self.report_violation("own node only", format!("{name} rebooted with no admission"));
            return;
        };
        let attempt = admission.order.attempt.clone();

        if let Some(pod) = self.undrained_pod(node, admission) {
            let message = format!("{name} rebooted with pod {} on it", pod.name);
            self.report_violation("drained first", message);
        } else if !machine.is_cordoned() {
            self.report_violation("drained first", format!("{name} rebooted with no cordon"));
        }
        if let Some(image) = self.wrong_image(node) {
            self.report_violation("right image", format!("{name} rebooted into {image}"));
        }

        self.check_requested_reboot(node);

        let checks = &mut self.nodes[node].checks;
        checks.wasted_drains.clear();
        let is_second_reboot = checks.rebooted_for.as_ref() == Some(&attempt);
        checks.rebooted_for = Some(attempt);
        if is_second_reboot {
            self.report_violation("crash-only", format!("{name} rebooted twice for one attempt"));
        }
    }

    /// A pod on the node that the drain should have evicted.
    pub fn undrained_pod(&self, node: usize, admission: &Admission) -> Option<&Pod> {
        self.pods_on(node).find(|pod| {
            let workload = self.workload_of(pod);
            // The only `skipPods` that scripts use selects the workload `cache`.
            let is_skipped = workload.spec.name == "cache" && admission.drain.skip_pods.is_some();
            !workload.is_per_node() && !is_skipped
        })
    }

    /// Describes the image that an admitted node is about to boot, if the node must not boot it.
    fn wrong_image(&self, node: usize) -> Option<String> {
        let machine = &self.nodes[node];
        let order = &machine.update_admission()?.order;
        let version = machine.host.activated().unwrap_or(&machine.host.version);
        let release = self.repository.releases.get(version)?;

        if *version != order.version {
            return Some(format!("{version}, and was admitted for {}", order.version));
        }
        if let Some(recalled_at) = self.recalled_at.get(version)
            && let Some(committed_at) = machine.committed_at()
            && *recalled_at < committed_at
        {
            return Some(format!("{version}, which was recalled before the commit"));
        }
        if release.held_from.contains(&machine.name) && !order.ignore_waves {
            return Some(format!("{version} ahead of its wave"));
        }
        None
    }
}
