//! The events by which people ask for reboots and maintenance. An event goes in, and NodeOperations, policies or hosts change.

use models::{
    ledger_extensions::{self, LedgerExtensions},
    names,
    operation::{NodeOperationSpec, OperationPhase, OperationType},
    time::Span,
};
use serde_json::json;

use crate::fleet::{
    cluster::Cluster,
    run::{Revert, Run},
    script::{OperationEvent, Urgency},
};

/// How long it takes a person to find out that a node in maintenance is empty, and to switch it off.
const TIME_TO_SWITCH_OFF: Span = Span::minutes(20);

impl Run<'_> {
    pub fn apply_operation_event(&mut self, cluster: &mut Cluster, node: usize, event: OperationEvent) {
        let now = cluster.now;
        match event {
            OperationEvent::Reboot(urgency) => request_reboot(cluster, node, urgency),
            OperationEvent::RebootPool { urgency, bad_setting_lasts } => {
                let pool = cluster.nodes[node].spec.pool;
                let members: Vec<usize> =
                    cluster.present().filter(|(_, other)| other.spec.pool == pool).map(|(index, _)| index).collect();
                for member in members {
                    request_reboot(cluster, member, urgency);
                    if let Some(lasts) = bad_setting_lasts {
                        cluster.nodes[member].has_bad_setting = true;
                        self.revert_at(now + lasts, Revert::FixSetting { node: member });
                    }
                }
            }
            OperationEvent::Maintenance { lasts, crosses_freezes, off_for, is_uncordoned } => {
                let mut spec = NodeOperationSpec::maintenance();
                spec.cross_freezes = crosses_freezes;
                let Some(uid) = cluster.request_operation(node, spec) else { return };
                self.revert_at(now + lasts, Revert::EndMaintenance { node, uid });
                if is_uncordoned {
                    self.revert_at(now + lasts.half(), Revert::UncordonInMaintenance { node });
                }
                if let Some(off_for) = off_for {
                    self.revert_at(now + TIME_TO_SWITCH_OFF.min(lasts.half()), Revert::SwitchOff { node, off_for });
                }
            }
            OperationEvent::Delete { force } => cluster.delete_operation(node, force),
            OperationEvent::Rewrite => {
                let boot_id = cluster.nodes[node].boot_id().to_owned();
                cluster.edit_operation(node, |operation| {
                    operation.spec = NodeOperationSpec::reboot(&boot_id);
                    operation.metadata.generation = operation.metadata.generation.map(|generation| generation + 1);
                });
            }
            OperationEvent::RetryReboots => self.retry_reboots(cluster),
        }
    }

    /// Switches a node off for the work on its hardware, if it is empty by now.
    pub fn switch_off(&mut self, cluster: &mut Cluster, node: usize, off_for: Span) {
        let machine = &mut cluster.nodes[node];
        let phase = machine.operation.as_ref().and_then(|operation| operation.status.as_ref()?.phase.as_ref());
        let is_ready = phase == Some(&OperationPhase::InMaintenance);
        if machine.present && machine.is_in_maintenance() && is_ready {
            machine.power_cut = true;
            machine.checks.is_off_for_maintenance = true;
            self.host_timers[node].power_off(cluster, node, cluster.now + off_for);
        }
    }

    /// Runs `kubectl brs retry --policy` for every policy whose reboots are stopped.
    pub fn retry_reboots(&mut self, cluster: &mut Cluster) {
        let stored = cluster.ledger.data.as_ref().and_then(|data| data.get(ledger_extensions::KEY));
        let Some(Ok(extensions)) = stored.map(|text| LedgerExtensions::parse(text)) else { return };
        for name in extensions.reboots.keys() {
            if let Some(stop) = extensions.reboot_stop(name)
                && let Some(policy) = cluster.policies.get_mut(name)
            {
                policy["metadata"]["annotations"][names::RETRY_ANNOTATION] = json!(stop.id());
                cluster.log(|_| format!("> the reboots of policy {name} are retried"));
                self.recorder.history.reboot_retries.push(cluster.now);
                cluster.changes.policies = true;
                cluster.changes.any = true;
            }
        }
    }
}

fn request_reboot(cluster: &mut Cluster, node: usize, urgency: Urgency) {
    let mut spec = NodeOperationSpec::reboot(cluster.nodes[node].boot_id());
    spec.now = urgency != Urgency::InWindow;
    spec.cross_freezes = urgency == Urgency::AcrossFreezes;
    cluster.request_operation(node, spec);
}

/// Runs `kubectl uncordon` on a node, if it is in maintenance.
pub(super) fn uncordon_in_maintenance(cluster: &mut Cluster, node: usize) {
    let machine = &mut cluster.nodes[node];
    if machine.present && machine.is_in_maintenance() {
        machine.checks.uncordoned_attempt = machine.admission().map(|admission| admission.order.attempt.clone());
        cluster.uncordon_with_kubectl(node);
    }
}

/// Deletes a request for maintenance, if it is still the one with this UID.
pub(super) fn end_maintenance(cluster: &mut Cluster, node: usize, uid: &str) {
    let is_same = cluster.nodes[node].operation.as_ref().is_some_and(|operation| {
        operation.metadata.uid.as_deref() == Some(uid) && operation.spec.type_ == OperationType::Maintenance
    });
    if is_same {
        cluster.delete_operation(node, false);
    }
}
