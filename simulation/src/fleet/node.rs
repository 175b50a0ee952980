//! The life of a Node object. Joins, deletions, the kubelet's status and the operator's patches go in, and the stored
//! Node changes. An uncordon by the operator is checked here as it happens.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::core::v1::{Node, NodeCondition, NodeSystemInfo},
    apimachinery::pkg::api::resource::Quantity,
};
use kube::ResourceExt;
use models::{
    time::{self, Time},
    version,
};
use semver::Version;
use serde_json::Value;

use super::{
    cluster::Cluster,
    linux_state::LinuxState,
    machine::{CheckState, Machine},
    script::{Cue, NodeSpec},
};
use crate::host::{Defect, Host};

const GPU_RESOURCE: &str = "nvidia.com/gpu";

impl Cluster {
    pub fn add_node(&mut self, spec: NodeSpec, version: Version) {
        let version = if spec.is_linux { version::UNKNOWN } else { version };
        let index = self.nodes.len();
        let name = format!("node-{}", index + 1);
        let node = new_node_object(&name, &spec, self.now);
        let launched_with_defect = self.repository.defect(&version);
        let host = Host::new(&name, version);
        self.nodes.push(Machine {
            name,
            linux: spec.is_linux.then(LinuxState::default),
            spec,
            host,
            node,
            shadow: None,
            operation: None,
            has_bad_setting: false,
            booted_with_bad_setting: false,
            present: true,
            kubelet_runs: true,
            booted_at: self.now,
            csi_driver_registered: false,
            skips_remediation: false,
            power_cut: false,
            launched_with_defect,
            fell_back_from: None,
            activated_by_hand: false,
            checks: CheckState::default(),
        });
        self.post_node_status(index);
    }

    /// Deletes a Node, and with it the shadow that the Node owns.
    pub fn delete_node(&mut self, node: usize) {
        let machine = &mut self.nodes[node];
        machine.present = false;
        machine.kubelet_runs = false;
        machine.shadow = None;
        // An empty edit makes the watches deliver the deletion.
        self.edit_node(node, |_| ());
        self.changes.shadows.insert(node);
    }

    /// Posts what the kubelet sees of its host.
    pub fn post_node_status(&mut self, node: usize) {
        let defect = self.defect(node);
        let machine = &mut self.nodes[node];
        machine.csi_driver_registered = machine.spec.has_csi_driver && defect != Some(Defect::NoCsiDriver);

        let mut allocatable = None;
        if machine.spec.has_gpus {
            let count = if defect == Some(Defect::NoGpu) { "0" } else { "4" };
            allocatable = Some(BTreeMap::from([(GPU_RESOURCE.to_owned(), Quantity(count.into()))]));
        }
        if self.shows_room {
            let cpus = Quantity(machine.spec.capacity.min(1000).to_string());
            allocatable.get_or_insert_default().insert("cpu".into(), cpus);
        }
        let info = NodeSystemInfo {
            boot_id: machine.host.boots.to_string(),
            os_image: if machine.spec.is_linux { "Debian GNU/Linux".into() } else { machine.host.os_image() },
            ..NodeSystemInfo::default()
        };
        self.edit_node(node, |object| {
            let status = object.status.get_or_insert_default();
            status.node_info = Some(info);
            status.allocatable = allocatable;
        });
        self.set_node_ready(node, defect != Some(Defect::NodeNotReady) && !self.nodes[node].booted_with_bad_setting);
    }

    pub fn set_node_ready(&mut self, node: usize, ready: bool) {
        if self.nodes[node].is_ready() == ready {
            return;
        }
        let status = if ready { "True" } else { "False" };
        let condition = NodeCondition {
            type_: "Ready".into(),
            status: status.into(),
            last_transition_time: Some(time::to_kubernetes(self.now)),
            ..NodeCondition::default()
        };
        self.edit_node(node, |object| {
            let conditions = object.status.get_or_insert_default().conditions.get_or_insert_default();
            conditions.retain(|other| other.type_ != condition.type_);
            conditions.push(condition);
        });
    }

    /// Applies one of the operator's merge patches. Returns false if the Node has changed since it was read.
    pub fn patch_node(&mut self, node: usize, patch: &Value) -> bool {
        let machine = &self.nodes[node];
        let read_version = patch["metadata"]["resourceVersion"].as_str();
        if !machine.present || read_version != machine.node.metadata.resource_version.as_deref() {
            return false;
        }
        let was_cordoned = machine.is_cordoned();
        let was_excluded = machine.is_out_of_load_balancers();
        self.edit_node(node, |object| apply_patch(object, patch));
        if was_excluded && !self.nodes[node].is_out_of_load_balancers() {
            self.nodes[node].checks.back_in_load_balancers_at = Some(self.now);
        }
        let is_cordoned = self.nodes[node].is_cordoned();

        if is_cordoned && !was_cordoned {
            self.operator_cordoned(node);
        } else if was_cordoned && !is_cordoned {
            self.operator_uncordoned(node);
        }
        true
    }

    fn operator_cordoned(&mut self, node: usize) {
        self.cues.push(Cue::Cordon);
        for index in self.pod_indexes_on(node) {
            let pod = &mut self.pods[index];
            pod.was_unhealthy_at_cordon = !pod.is_ready() || pod.crashes > 1;
        }
        self.log(|cluster| format!("{} is cordoned", cluster.nodes[node].name));
    }

    fn operator_uncordoned(&mut self, node: usize) {
        self.cues.push(Cue::Uncordon);
        for index in self.pod_indexes_on(node) {
            self.pods[index].crashes_since_uncordon = 0;
        }
        self.log(|cluster| format!("{} is uncordoned", cluster.nodes[node].name));
        self.check_uncordon(node);
        self.check_stays_out(node);
    }
}

fn new_node_object(name: &str, spec: &NodeSpec, now: Time) -> Node {
    let mut node = Node::default();
    node.metadata.name = Some(name.into());
    node.metadata.uid = Some(name.into());
    node.metadata.creation_timestamp = Some(time::to_kubernetes(now));

    let labels = node.labels_mut();
    let (key, value) = spec.managed_label();
    labels.insert(key.into(), value.into());
    labels.insert("zone".into(), spec.zone.into());
    if let Some(pool) = spec.pool {
        labels.insert("pool".into(), pool.into());
    }

    let annotations = node.annotations_mut();
    annotations.insert("cluster.x-k8s.io/machine".into(), name.into());
    annotations.insert("cluster.x-k8s.io/cluster-namespace".into(), "default".into());
    node
}

/// Applies those fields of a merge patch that the operator writes.
fn apply_patch(node: &mut Node, patch: &Value) {
    merge(node.labels_mut(), &patch["metadata"]["labels"]);
    merge(node.annotations_mut(), &patch["metadata"]["annotations"]);
    let spec = node.spec.get_or_insert_default();
    if let Some(unschedulable) = patch["spec"].get("unschedulable") {
        spec.unschedulable = unschedulable.as_bool();
    }
    if let Some(taints) = patch["spec"].get("taints") {
        spec.taints = serde_json::from_value(taints.clone()).ok();
    }
    // Conditions come in a strategic merge patch, which replaces or deletes each by its type.
    for change in patch["status"]["conditions"].as_array().into_iter().flatten() {
        let conditions = node.status.get_or_insert_default().conditions.get_or_insert_default();
        conditions.retain(|condition| change["type"] != condition.type_);
        if change["$patch"] != "delete" {
            conditions.extend(serde_json::from_value::<NodeCondition>(change.clone()));
        }
    }
}

/// Merges a patch into labels or annotations. A null removes its key.
fn merge(map: &mut BTreeMap<String, String>, patch: &Value) {
    let Some(patch) = patch.as_object() else { return };
    for (key, value) in patch {
        if let Some(text) = value.as_str() {
            map.insert(key.clone(), text.into());
        } else {
            map.remove(key);
        }
    }
}
