//! The events that affect one node. An event goes in, and the Node, its host, its pods or its agent changes.

use k8s_openapi::{
    api::core::v1::Node,
    apimachinery::pkg::apis::meta::v1::{FieldsV1, ManagedFieldsEntry},
};
use kube::ResourceExt;
use models::{names, time::Span};
use serde_json::json;

use crate::fleet::{
    cluster::Cluster,
    run::{Revert, Run},
    script::{Candidates, Kind, NodeEvent},
};
use crate::oracle::RollbackOf;

/// How long a host takes to boot once its power is back.
const BOOT_TIME: Span = Span::seconds(20);

/// Picks the node that an event affects, if there is any candidate.
pub(super) fn choose(cluster: &Cluster, among: Candidates, choice: usize) -> Option<usize> {
    let newest = cluster.present().map(|(_, machine)| &machine.host.version).max()?;
    let mut candidates = Vec::new();
    for (node, machine) in cluster.present() {
        let is_candidate = match among {
            Candidates::All => true,
            Candidates::Linux => machine.linux.is_some(),
            Candidates::Admitted => machine.admission().is_some(),
            Candidates::Outdated => machine.host.version != *newest,
            Candidates::Updated => machine.host.version == *newest,
        };
        if is_candidate {
            candidates.push(node);
        }
    }
    pick(&candidates, choice)
}

fn pick(candidates: &[usize], choice: usize) -> Option<usize> {
    let position = choice.checked_rem(candidates.len())?;
    Some(candidates[position])
}

impl Run<'_> {
    pub fn apply_node_event(&mut self, cluster: &mut Cluster, node: usize, event: NodeEvent) {
        cluster.log(|cluster| format!("> {} {event}", cluster.nodes[node].name));
        let now = cluster.now;
        match event {
            NodeEvent::Hold { lasts } => {
                let hold = self.pause_annotation(now + lasts);
                cluster.edit_node(node, |object| {
                    object.annotations_mut().insert(names::HOLD_ANNOTATION.into(), hold);
                });
                self.revert_at(now + lasts, Revert::RemoveHold { node });
            }
            NodeEvent::Unlabel { lasts } => {
                cluster.rules_changed_at = now;
                let (key, _) = cluster.nodes[node].spec.managed_label();
                cluster.edit_node(node, |object| {
                    object.labels_mut().remove(key);
                });
                self.revert_at(now + lasts, Revert::Relabel { node });
            }
            NodeEvent::Cordon { lasts } => {
                if !cluster.nodes[node].is_cordoned() {
                    cluster.edit_node(node, cordon_with_kubectl);
                    self.revert_at(now + lasts, Revert::Uncordon { node });
                }
            }
            NodeEvent::MoveToPool(pool) => {
                cluster.rules_changed_at = now;
                cluster.edit_node(node, |object| set_pool(object, pool));
            }
            NodeEvent::Delete => {
                let has_other_nodes = cluster.present().count() > 1;
                if has_other_nodes {
                    self.recorder.record_deletion(cluster, node);
                    cluster.delete_node(node);
                }
            }
            NodeEvent::PowerCut { lasts } => {
                cluster.nodes[node].power_cut = true;
                self.host_timers[node].power_off(cluster, node, now + BOOT_TIME + lasts);
            }
            NodeEvent::Deselect => {
                let daemon_set = cluster.workloads.iter_mut().find(|workload| workload.spec.kind == Kind::DaemonSet);
                if let Some(daemon_set) = daemon_set {
                    daemon_set.deselected.insert(node);
                }
            }
            NodeEvent::RestartPod { choice } => self.restart_one_pod(cluster, node, choice),
            NodeEvent::RollBack | NodeEvent::ActivateByHand { .. } if cluster.nodes[node].linux.is_some() => {}
            NodeEvent::Linux(event) => self.apply_linux_event(cluster, node, event),
            NodeEvent::RollBack => {
                let machine = &cluster.nodes[node];
                let (version, name) = (machine.host.version.clone(), machine.name.clone());
                self.request_rollback(cluster, &version, RollbackOf::Node(name));
            }
            NodeEvent::Operation(event) => self.apply_operation_event(cluster, node, event),
            NodeEvent::RestartAgent => self.agents[node] = None,
            NodeEvent::ActivateByHand { mislabelled, lasts } => {
                self.host_timers[node].activate_by_hand(cluster, node, mislabelled);
                self.revert_at(now + lasts, Revert::DeactivateByHand { node });
            }
        }
    }

    /// Crashes one of the node's Ready pods once.
    fn restart_one_pod(&mut self, cluster: &mut Cluster, node: usize, choice: usize) {
        if !cluster.nodes[node].kubelet_runs {
            return;
        }
        let mut ready_pods = cluster.pod_indexes_on(node);
        ready_pods.retain(|index| cluster.pods[*index].is_ready());
        let Some(index) = pick(&ready_pods, choice) else { return };

        let workload = &mut cluster.workloads[cluster.pods[index].workload];
        workload.restarts += 1;
        if workload.restarts > 1 {
            workload.had_unrelated_fault = true;
        }
        cluster.log(|cluster| format!("> it is pod {}", cluster.pods[index].name));
        cluster.crash_container(index);

        // Restarts of one pod add up to a crash loop on its node alone, which looks like a defect of the release.
        let is_crash_loop = cluster.pods[index].crashes > 1;
        if cluster.nodes[node].linux.is_none() {
            self.recorder.release(&cluster.nodes[node].host.version).may_halt |= is_crash_loop;
        }
    }
}

/// Cordons a Node as `kubectl cordon` does, which makes `kubectl` a manager of the field.
fn cordon_with_kubectl(node: &mut Node) {
    let entry = ManagedFieldsEntry {
        manager: Some("kubectl".into()),
        fields_v1: Some(FieldsV1(json!({"f:spec": {"f:unschedulable": {}}}))),
        ..ManagedFieldsEntry::default()
    };
    node.spec.get_or_insert_default().unschedulable = Some(true);
    node.metadata.managed_fields = Some(vec![entry]);
}

fn set_pool(node: &mut Node, pool: Option<&str>) {
    if let Some(pool) = pool {
        node.labels_mut().insert("pool".into(), pool.into());
    } else {
        node.labels_mut().remove("pool");
    }
}
