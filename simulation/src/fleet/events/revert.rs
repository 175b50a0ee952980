//! Ends the events that last for a while. A [`Revert`] that is due goes in, and the cluster changes back.

use kube::ResourceExt;
use models::{
    names,
    time::{Span, Time},
};
use serde_json::json;

use super::operation;
use crate::fleet::{
    cluster::Cluster,
    run::{Revert, Run},
};

impl Run<'_> {
    /// The value of the annotation for a pause or a hold that is to end at `until`.
    pub fn pause_annotation(&self, until: Time) -> String {
        if self.script.pauses_lapse { json!({"until": until}).to_string() } else { String::new() }
    }

    pub fn apply_revert(&mut self, cluster: &mut Cluster, revert: Revert) {
        cluster.log(|cluster| format!("> {}", describe(&revert, cluster)));
        cluster.needs_reconciling = true;
        cluster.needs_recording = true;
        cluster.changes.any = true;
        cluster.last_event_at = cluster.now;
        match revert {
            Revert::ResumeFleet | Revert::RemoveHold { .. } if self.script.pauses_lapse => {}
            Revert::ResumeFleet => cluster.edit_ledger(|ledger| {
                ledger.annotations_mut().remove(names::PAUSE_ANNOTATION);
            }),
            Revert::ResumePolicy { name } => self.resume_policy(cluster, name),
            Revert::RemoveHold { node } => cluster.edit_node(node, |object| {
                object.annotations_mut().remove(names::HOLD_ANNOTATION);
            }),
            Revert::Relabel { node } => {
                let (key, value) = cluster.nodes[node].spec.managed_label();
                cluster.edit_node(node, |object| {
                    object.labels_mut().insert(key.into(), value.into());
                });
            }
            Revert::FreeHost { node } => cluster.nodes[node].linux.get_or_insert_default().obstacles -= 1,
            Revert::FixCheck { node } => self.set_check_broken(cluster, node, false),
            Revert::Uncordon { node } => self.uncordon_by_hand(cluster, node),
            Revert::DeactivateByHand { node } => self.host_timers[node].deactivate_by_hand(cluster, node),
            Revert::EndMaintenance { node, uid } => operation::end_maintenance(cluster, node, &uid),
            Revert::UncordonInMaintenance { node } => operation::uncordon_in_maintenance(cluster, node),
            Revert::SwitchOff { node, off_for } => self.switch_off(cluster, node, off_for),
            Revert::FixSetting { node } => {
                let machine = &mut cluster.nodes[node];
                machine.has_bad_setting = false;
                if std::mem::take(&mut machine.booted_with_bad_setting) && machine.present {
                    self.host_timers[node].resume_kubelet(cluster, node);
                }
            }
            Revert::EndOutage { workload } => cluster.workloads[workload].outage = None,
            Revert::AllowScheduling { workload } => cluster.workloads[workload].unschedulable = false,
            Revert::EndPod { workload } => cluster.workloads[workload].spec.replicas = 0,
            Revert::OpenGates => cluster.gates_closed = false,
            Revert::ReachOtherCluster => cluster.other_cluster.unreachable = false,
            Revert::AcceptJobs => cluster.refuses_jobs = false,
            Revert::StartController => self.start_controller(cluster),
            Revert::EndWaves(version) => {
                cluster.repository.releases.entry(version).or_default().held_from.clear();
                self.restart_agents();
            }
            Revert::RestoreRepository => {
                cluster.repository.error = None;
                self.restart_agents();
            }
        }
    }

    fn uncordon_by_hand(&mut self, cluster: &mut Cluster, node: usize) {
        // Whoever cordoned a node does not uncordon it in the middle of an update, and looks again in an hour.
        if cluster.nodes[node].admission().is_some() && !self.is_ending {
            self.revert_at(cluster.now + Span::minutes(60), Revert::Uncordon { node });
            return;
        }
        cluster.uncordon_with_kubectl(node);
    }
}

impl Cluster {
    pub fn uncordon_with_kubectl(&mut self, node: usize) {
        self.edit_node(node, |object| {
            object.spec.get_or_insert_default().unschedulable = None;
            object.metadata.managed_fields = None;
        });
    }
}

/// Puts a revert into words, for the story.
fn describe(revert: &Revert, cluster: &Cluster) -> String {
    let node_name = |node: &usize| cluster.nodes[*node].name.as_str();
    let workload_name = |workload: &usize| cluster.workloads[*workload].spec.name;
    match revert {
        Revert::ResumeFleet => "the fleet is resumed".into(),
        Revert::ResumePolicy { name } => format!("policy {name} is resumed"),
        Revert::RemoveHold { node } => format!("{} is no longer held", node_name(node)),
        Revert::Relabel { node } => format!("{} gets the operator's label back", node_name(node)),
        Revert::Uncordon { node } => format!("{} is uncordoned by hand, unless it is updating", node_name(node)),
        Revert::DeactivateByHand { node } => {
            format!("{} has any image that was activated by hand deactivated", node_name(node))
        }
        Revert::EndMaintenance { node, .. } => format!("the maintenance of {} is ended", node_name(node)),
        Revert::SwitchOff { node, off_for } => {
            format!("{} is switched off for {off_for}, if it is empty", node_name(node))
        }
        Revert::UncordonInMaintenance { node } => format!("{} is uncordoned, if it is in maintenance", node_name(node)),
        Revert::FixSetting { node } => format!("the bad setting of {} is fixed", node_name(node)),
        Revert::FreeHost { node } => format!("a lock on {} is released", node_name(node)),
        Revert::FixCheck { node } => format!("the check on {} is mended", node_name(node)),
        Revert::EndOutage { workload } => format!("the outage of {} ends", workload_name(workload)),
        Revert::AllowScheduling { workload } => format!("{} can be scheduled", workload_name(workload)),
        Revert::EndPod { .. } => "that pod ends".into(),
        Revert::OpenGates => "the alert ends".into(),
        Revert::ReachOtherCluster => "the other cluster can be reached".into(),
        Revert::AcceptJobs => "the quota lets Jobs through".into(),
        Revert::StartController => "the controller starts".into(),
        Revert::EndWaves(version) => format!("the waves of {version} reach every host"),
        Revert::RestoreRepository => "the update repository is back".into(),
    }
}
