//! The Node object: what its kubelet posts, and what patches do to it.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::core::v1::{Node, NodeCondition, NodeSystemInfo},
    apimachinery::pkg::api::resource::Quantity,
};
use kube::ResourceExt;
use models::{names, time};
use semver::Version;
use serde_json::Value;

use super::{
    cluster::{Cluster, GPU, Machine},
    script::{Cue, NodeSpec},
};
use crate::host::{Defect, Host};

impl Cluster {
    pub fn add_node(&mut self, spec: NodeSpec, version: Version) -> usize {
        let number = self.nodes.len();
        let name = format!("node-{}", number + 1);
        let mut node = Node::default();
        node.metadata.name = Some(name.clone());
        node.metadata.uid = Some(name.clone());
        node.metadata.creation_timestamp = Some(time::to_kubernetes(self.now));
        let labels = node.labels_mut();
        labels.insert(names::INTERFACE_LABEL.into(), names::INTERFACE_VERSION.into());
        labels.insert("zone".into(), spec.zone.into());
        labels.extend(spec.pool.map(|pool| ("pool".into(), pool.into())));
        node.annotations_mut().insert("cluster.x-k8s.io/machine".into(), name.clone());
        node.annotations_mut().insert("cluster.x-k8s.io/cluster-namespace".into(), "default".into());
        self.nodes.push(Machine {
            launched_with_defect: self.repository.defect(&version),
            host: Host::new(&name, version),
            name,
            spec,
            node,
            shadow: None,
            present: true,
            kubelet_runs: true,
            booted: self.now,
            csi_driver_registered: false,
            skips_remediation: false,
            power_cut: false,
            fell_back_from: None,
            activated_by_hand: false,
            tally: Default::default(),
        });
        self.post_node_status(number);
        number
    }

    pub fn remove_node(&mut self, number: usize) {
        let machine = &mut self.nodes[number];
        machine.present = false;
        machine.kubelet_runs = false;
        machine.shadow = None;
        self.edit_node(number, |_| ());
        self.changes.shadows.insert(number);
    }

    /// Posts what the kubelet sees of its host.
    pub fn post_node_status(&mut self, number: usize) {
        let defect = self.defect(number);
        let machine = &mut self.nodes[number];
        machine.csi_driver_registered = machine.spec.has_csi_driver && defect != Some(Defect::NoCsiDriver);
        let gpus = machine.spec.has_gpus.then_some(if defect == Some(Defect::NoGpu) { "0" } else { "4" });
        let info = NodeSystemInfo {
            boot_id: machine.host.boots.to_string(),
            os_image: machine.host.os_image(),
            ..NodeSystemInfo::default()
        };
        self.edit_node(number, |node| {
            let status = node.status.get_or_insert_default();
            status.node_info = Some(info);
            status.allocatable = gpus.map(|count| BTreeMap::from([(GPU.into(), Quantity(count.into()))]));
        });
        self.set_node_ready(number, defect != Some(Defect::NodeNotReady));
    }

    pub fn set_node_ready(&mut self, number: usize, ready: bool) {
        if self.nodes[number].is_ready() == ready {
            return;
        }
        let condition = NodeCondition {
            type_: "Ready".into(),
            status: if ready { "True" } else { "False" }.into(),
            last_transition_time: Some(time::to_kubernetes(self.now)),
            ..NodeCondition::default()
        };
        self.edit_node(number, |node| node.status.get_or_insert_default().conditions = Some(vec![condition]));
    }

    /// Applies one of the operator's merge patches, and returns false if the Node has changed since it was read.
    pub fn patch_node(&mut self, number: usize, patch: &Value) -> bool {
        let machine = &self.nodes[number];
        if !machine.present
            || patch["metadata"]["resourceVersion"].as_str() != machine.node.resource_version().as_deref()
        {
            return false;
        }
        let was_cordoned = machine.is_cordoned();
        self.edit_node(number, |node| {
            merge(node.labels_mut(), &patch["metadata"]["labels"]);
            merge(node.annotations_mut(), &patch["metadata"]["annotations"]);
            let spec = node.spec.get_or_insert_default();
            if let Some(unschedulable) = patch["spec"].get("unschedulable") {
                spec.unschedulable = unschedulable.as_bool();
            }
            if let Some(taints) = patch["spec"].get("taints") {
                spec.taints = serde_json::from_value(taints.clone()).ok();
            }
        });
        match (was_cordoned, self.nodes[number].is_cordoned()) {
            (false, true) => self.operator_cordoned(number),
            (true, false) => self.operator_uncordoned(number),
            _ => {}
        }
        true
    }

    fn operator_cordoned(&mut self, number: usize) {
        self.cues.push(Cue::Cordon);
        for pod in self.pods.iter_mut().filter(|pod| pod.node == Some(number)) {
            pod.was_unhealthy = !pod.is_ready() || pod.crashes > 1;
        }
        self.tell(|cluster| format!("{} is cordoned", cluster.nodes[number].name));
    }

    fn operator_uncordoned(&mut self, number: usize) {
        self.cues.push(Cue::Uncordon);
        for pod in self.pods.iter_mut().filter(|pod| pod.node == Some(number)) {
            pod.crashes_in_service = 0;
        }
        self.tell(|cluster| format!("{} is uncordoned", cluster.nodes[number].name));
        let machine = &self.nodes[number];
        if machine.node.metadata.managed_fields.is_some() {
            self.violate("no trace", format!("somebody else's cordon of {} was lifted", machine.name));
        } else if machine.host.rebooting || (machine.host.is_activated() && !machine.activated_by_hand) {
            self.violate("drained first", format!("{} was uncordoned while it could still reboot", machine.name));
        }
    }
}

fn merge(map: &mut BTreeMap<String, String>, patch: &Value) {
    for (key, value) in patch.as_object().into_iter().flatten() {
        match value.as_str() {
            Some(text) => map.insert(key.clone(), text.into()),
            None => map.remove(key),
        };
    }
}
