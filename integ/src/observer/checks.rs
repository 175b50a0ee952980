//! The promises that can be checked on one node at one moment. Snapshots go in, and what is wrong comes out in words.
//! The sandbox and the kind suite share these checks.

use anyhow::{Result, ensure};
use serde_json::Value;

use super::snapshot::HostSnapshot;
use crate::{
    NAMESPACE, View,
    constants::{KEY_PREFIX, LOAD_BALANCER_LABEL, REMEDIATION_LABEL},
    objects,
};

/// The annotations that keep an autoscaler from removing a node.
const AUTOSCALER_PROTECTIONS: [&str; 2] =
    ["cluster-autoscaler.kubernetes.io/scale-down-disabled", "karpenter.sh/do-not-disrupt"];

/// Promise 2, "drained first": fails unless the Node is cordoned and every pod in `pod_list` may stay for a reboot.
pub(crate) fn ensure_drained(node: &Value, pod_list: &Value) -> Result<()> {
    let pods = objects::elements(&pod_list["items"]);
    let remaining: Vec<&str> = pods.iter().filter(|pod| !may_stay(pod)).map(objects::name).collect();
    let cordoned = objects::is_cordoned(node);
    ensure!(cordoned && remaining.is_empty(), "with cordoned={cordoned} and the pods {remaining:?}");
    Ok(())
}

fn may_stay(pod: &Value) -> bool {
    let annotations = &pod["metadata"]["annotations"];
    objects::owner_kind(pod) == Some("DaemonSet")
        || objects::namespace(pod) == NAMESPACE
        || annotations["kubernetes.io/config.mirror"].is_string()
        || annotations["sandbox/may-stay"].is_string()
        || objects::is_finished(pod)
}

/// Promise 5, "never silent": whether a managed node's shadow lacks a reason or a message.
pub(super) fn is_silent(view: &View, node: &str) -> bool {
    let status = view.status(node);
    let reason = status["reason"].as_str().unwrap_or_default();
    let message = status["message"].as_str().unwrap_or_default();
    objects::is_managed(view.node(node)) && (reason.is_empty() || message.is_empty())
}

/// Promise 3, "no trace": what the operator has left on a host, on its Node, and among the pods.
///
/// If the node is `marked_by_others`, changes that anybody might have made, such as a cordon, are not counted.
pub(crate) fn leftovers<'v>(view: &'v View, host: &HostSnapshot, marked_by_others: bool) -> Vec<&'v str> {
    let node = view.node(&host.name);
    let mut leftovers = Vec::new();
    for key in label_annotation_and_taint_keys(node) {
        let is_leftover = match key.strip_prefix(KEY_PREFIX) {
            // A hold is the user's, although it has the operator's prefix.
            Some(name) => name != "hold",
            None => {
                !marked_by_others
                    && ([LOAD_BALANCER_LABEL, REMEDIATION_LABEL].contains(&key)
                        || AUTOSCALER_PROTECTIONS.contains(&key))
            }
        };
        if is_leftover {
            leftovers.push(key);
        }
    }
    if !marked_by_others && objects::is_cordoned(node) {
        leftovers.push("a cordon");
    }
    if !marked_by_others && host.is_activated {
        leftovers.push("an activated image");
    }
    for condition in objects::elements(&node["status"]["conditions"]) {
        let is_ours = condition["reason"].as_str().is_some_and(|reason| reason.starts_with("Brupop"));
        let is_still_planned = condition["type"] == "MaintenancePlanned" && view.has_phase(&host.name, "Pending", "");
        if is_ours && !is_still_planned {
            leftovers.extend(condition["type"].as_str());
        }
    }
    if view.operation(&host.name)["metadata"]["finalizers"].is_array() {
        leftovers.push("a finalizer on its NodeOperation");
    }
    if host.has_changed_settings {
        leftovers.push("changed host settings");
    }
    for pod in view.pods.values().filter(|pod| !objects::is_terminating(pod)) {
        let is_placeholder = pod["metadata"]["labels"][format!("{KEY_PREFIX}component")] == "placeholder";
        let is_detached = objects::operator_annotation(pod, "detached-from").is_some();
        if is_placeholder || is_detached {
            leftovers.push(objects::name(pod));
        }
    }
    if view.ledger()["slots"][&host.name].is_object() {
        leftovers.push("a slot");
    }
    leftovers
}

fn label_annotation_and_taint_keys(node: &Value) -> Vec<&str> {
    let mut keys = Vec::new();
    for field in ["labels", "annotations"] {
        if let Some(map) = node["metadata"][field].as_object() {
            keys.extend(map.keys().map(String::as_str));
        }
    }
    let taints = objects::elements(&node["spec"]["taints"]);
    keys.extend(taints.iter().filter_map(|taint| taint["key"].as_str()));
    keys
}
