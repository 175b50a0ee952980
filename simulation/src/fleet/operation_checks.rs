//! The oracles that check reboots and maintenance as they happen. A reboot, an uncordon, a status or the controller's
//! finished work goes in, and a violation is reported to the cluster.

use kube::ResourceExt;
use models::operation::{OperationPhase, OperationType};

use super::cluster::Cluster;

const MEDIK8S_EXCLUSION: &str = "remediation.medik8s.io/exclude-from-remediation";

impl Cluster {
    /// The oracle `one reboot`: an operation reboots a host only in the boot that its request names.
    pub fn check_requested_reboot(&mut self, node: usize) {
        let machine = &self.nodes[node];
        let Some(type_) = machine.admitted_operation() else { return };
        let named_boot = machine
            .operation
            .as_ref()
            .and_then(|operation| operation.status.as_ref()?.request.as_ref()?.boot_id.clone());
        if type_ != OperationType::Reboot || named_boot != Some(machine.host.boots.to_string()) {
            let message = format!(
                "{} was rebooted in boot {}, for a {type_} of {named_boot:?}",
                machine.name, machine.host.boots
            );
            self.report_violation("one reboot", message);
        }
    }

    /// The oracle `stays out`: a node in maintenance is not uncordoned, and nor is one that is still switched off for it.
    pub fn check_stays_out(&mut self, node: usize) {
        let machine = &self.nodes[node];
        let is_managed = machine.node.labels().contains_key(machine.spec.managed_label().0);
        if machine.is_in_maintenance() || (machine.checks.is_off_for_maintenance && is_managed) {
            self.report_violation("stays out", format!("{} was uncordoned during its maintenance", machine.name));
        }
    }

    /// The oracle `stays out`, for a slot that is freed.
    pub fn check_keeps_slot(&mut self, name: &str) {
        if self.find_node(name).is_some_and(|node| self.nodes[node].is_in_maintenance()) {
            self.report_violation("stays out", format!("{name} lost its slot during its maintenance"));
        }
    }

    /// The oracle `ready means empty`, for a status that has just been written.
    pub fn check_ready(&mut self, node: usize) {
        let machine = &self.nodes[node];
        let Some(status) = machine.operation.as_ref().and_then(|operation| operation.status.as_ref()) else { return };
        let is_ready =
            status.conditions.iter().any(|condition| condition.type_ == "Ready" && condition.status == "True");
        if !is_ready || status.phase == Some(OperationPhase::Succeeded) || !machine.present {
            return;
        }
        // The controller learns of a person's uncordon only a moment later.
        let attempt = machine.admission().map(|admission| &admission.order.attempt);
        if attempt.is_some() && attempt == machine.checks.uncordoned_attempt.as_ref() {
            return;
        }
        let is_empty = machine.admission().is_some_and(|admission| self.undrained_pod(node, admission).is_none());
        if !is_empty || !machine.is_cordoned() {
            self.report_violation("ready means empty", format!("the request for {} is Ready too soon", machine.name));
        }
    }

    /// The oracle `announced`, for a controller that has nothing left to write. A node that reboots or is in maintenance
    /// says so to other tools, and one that has no work does not.
    pub fn check_conventions(&mut self) {
        let mut problems = Vec::new();
        for (_, machine) in self.present() {
            let has = |type_| machine.has_condition(type_);
            let is_scheduled =
                machine.admission().is_some_and(|admission| admission.failure.is_none() && !admission.repair);
            if is_scheduled && (machine.host.rebooting || machine.is_in_maintenance()) && machine.is_cordoned() {
                let is_announced = has("MaintenanceInProgress") && has("Drained") && !has("DrainInProgress");
                if !is_announced || !machine.node.labels().contains_key(MEDIK8S_EXCLUSION) {
                    problems.push(format!("{} is out of service, and does not say so", machine.name));
                }
            } else if machine.admission().is_none() && (has("MaintenanceInProgress") || has("Drained")) {
                problems.push(format!("{} says that it is out of service, and is not admitted", machine.name));
            }
        }
        for problem in problems {
            self.report_violation("announced", problem);
        }
    }
}
