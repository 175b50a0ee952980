//! The oracles of `spec.availability`. The start of a drain, an eviction or the end of a slot goes in, and a violation is
//! reported to the cluster. They read a policy as JSON, and use none of the planner's code.

use models::{
    surge::Attachment,
    time::{Span, Time},
};
use serde_json::Value;

use super::{cluster::Cluster, pod::Pod, script::Kind};

/// What has happened this recently may not have reached the controller's cache when it planned.
const LAG: Span = Span::seconds(1);

impl Cluster {
    /// The oracle `room first`: a drain begins only if the node's pods fit elsewhere, or placeholders hold room for them.
    pub fn check_room(&mut self, node: usize) {
        let Some(availability) = self.availability_of(node) else { return };
        let has_surged = self.pods_on(node).any(|pod| pod.attachment == Attachment::Detached);
        if has_surged || self.now < self.last_event_at + LAG {
            return;
        }
        let name = &self.nodes[node].name;
        let moving = self.pods_on(node).filter(|pod| self.needs_room(node, pod)).count();
        let room = if availability["capacity"] == "Provision" {
            self.placeholders.scheduled_for(name)
        } else if availability["capacity"] == "Require" && self.present().count() > 1 {
            let others = self.present().filter(|(other, machine)| {
                // A node whose attempt has just ended is about to lose its cordon.
                let is_on_its_way_back = machine.stored_admission().is_some();
                *other != node && (self.takes_pods(*other) || is_on_its_way_back)
            });
            let occupants = |other| {
                self.pods_on(other).filter(|pod| !pod.is_terminating() && !self.workload_of(pod).is_per_node()).count()
            };
            others
                .map(|(other, machine)| machine.spec.capacity.saturating_sub(occupants(other)))
                .fold(0, usize::saturating_add)
        } else {
            return;
        };
        if room < moving {
            let message = format!("the drain of {name} began with room for {room} of its {moving} pods");
            self.report_violation("room first", message);
        }
    }

    /// The oracle `no downtime`: the last Ready pod of a Deployment that the policy surges is never evicted.
    pub fn check_eviction(&mut self, node: usize, index: usize) {
        let pod = &self.pods[index];
        let workload = self.workload_of(pod);
        let selector = self.availability_of(node).map_or(&Value::Null, |availability| &availability["surge"]);
        let app = &selector["matchLabels"]["app"];
        if !selector.is_object() || !(app.is_null() || app == workload.spec.name) {
            // This eviction may leave the Deployment with its last pod on a node whose policy does surge it.
            self.workloads[pod.workload].upset_at = self.now;
            return;
        }
        let can_surge =
            workload.spec.kind == Kind::ReplicaSet && !workload.is_recreated() && !self.is_rolling_out(pod.workload);
        let is_other_ready = |other: &Pod| other.workload == pod.workload && other.uid != pod.uid && other.is_ready();
        if !can_surge || !pod.is_ready() || self.pods.iter().any(is_other_ready) {
            return;
        }
        // Once a drain has begun, only a running controller can stop it for a pod that has become the last.
        let Some(began) = self.nodes[node].admission().and_then(|admission| admission.draining_since) else { return };
        let is_late = |at: Time| began < at + LAG;
        if !is_late(workload.upset_at) && !is_late(pod.ready_changed_at) {
            let message = format!("pod {} was evicted, and was the last Ready pod of its Deployment", pod.name);
            self.report_violation("no downtime", message);
        }
    }

    /// The oracle `rejoined`: a slot is freed only once its node has been back in load balancers for long enough.
    pub fn check_rejoin(&mut self, name: &str) {
        let Some(node) = self.find_node(name) else { return };
        let Some(back_at) = self.nodes[node].checks.back_in_load_balancers_at.take() else { return };
        let wait = self
            .availability_of(node)
            .and_then(|availability| availability["loadBalancerRejoin"].as_str()?.parse::<Span>().ok());
        if wait.is_some_and(|wait| self.now + LAG < back_at + wait) {
            self.report_violation(
                "rejoined",
                format!("{name} gave up its slot before it had rejoined its load balancers"),
            );
        }
    }

    /// The section of the policy that has governed a managed node since before its last admission, which was no repair.
    fn availability_of(&self, node: usize) -> Option<&Value> {
        let machine = &self.nodes[node];
        let shadow = machine.shadow.as_ref()?;
        let is_repair = shadow.spec.admission.as_ref().is_some_and(|admission| admission.repair);
        if is_repair || machine.checks.admitted_at < self.rules_changed_at + LAG {
            return None;
        }
        Some(&self.policies.get(shadow.status.as_ref()?.policy.as_ref()?)?["spec"]["availability"])
    }

    /// Whether a drain evicts the pod, and the scheduler has to find room for its replacement.
    fn needs_room(&self, node: usize, pod: &Pod) -> bool {
        let workload = self.workload_of(pod);
        let skips_cache = self.nodes[node].admission().is_some_and(|admission| admission.drain.skip_pods.is_some());
        let is_skipped = skips_cache && workload.spec.name == "cache";
        workload.is_replicated() && !workload.is_dns() && !is_skipped && !pod.is_terminating()
    }
}
