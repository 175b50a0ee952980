//! Writes the history that the simulation's oracles check. Snapshots go in, and are appended to a [`History`] as plain
//! facts, with the present time.

use std::{collections::BTreeMap, rc::Rc};

use chrono::{DateTime, Utc};
use serde_json::Value;
use simulation::oracle::{
    AdmittedAttempt, History, Node, Policy, Release, Request, RollbackOf, RollbackRequest, is_pause_in_force,
};

use super::snapshot::{HostSnapshot, breaks_only_workloads};
use crate::{
    View,
    constants::{KEY_PREFIX, LOAD_BALANCER_LABEL, REMEDIATION_LABEL},
    host::Repository,
    objects::{is_terminating, operator_annotation},
};

/// Records a node as its Node, its shadow and its host show it. A node that lacks a Node or a host is recorded as gone.
pub(super) fn record_node(
    history: &mut History,
    view: &View,
    name: &str,
    host: Option<&HostSnapshot>,
    halt_expected: bool,
) {
    let timeline = history.nodes.entry(name.into()).or_default();
    let (Some(node), Some(host)) = (view.nodes.get(name), host) else {
        timeline.set(Utc::now(), Node::default());
        return;
    };

    let mut labels = Rc::new(user_labels(node));
    if labels == timeline.latest().labels {
        // Labels rarely change, so the entries of a timeline share one copy.
        labels = timeline.latest().labels.clone();
    }
    let has_cordon_mark = operator_annotation(node, "marks").is_some_and(|marks| marks.contains("\"cordon\""));
    let mut admission = &view.shadow(name)["spec"]["admission"];
    if admission.is_null() {
        admission = &view.operation(name)["status"]["admission"];
    }
    let is_harmed = host.defect.is_some_and(|defect| !breaks_only_workloads(defect));
    let facts = Node {
        created: node["metadata"]["creationTimestamp"].as_str().and_then(|text| text.parse().ok()),
        labels,
        held: operator_annotation(node, "hold").is_some_and(|text| is_pause_in_force(text, Utc::now())),
        cordoned: view.is_cordoned(name) && has_cordon_mark,
        attempt: current_attempt(admission),
        attempt_failed: admission["failure"].is_object(),
        came_back_unhealthy: admission["failure"]["cause"] == "Unhealthy",
        request: standing_request(view.operation(name), node),
        backing_off: view.status(name)["reason"] == "BackingOff",
        has_replicas: true,
        harmed_by: is_harmed.then(|| host.version.clone()),
        unhealthy: host.defect.is_some() || halt_expected,
        unrelated_faults: Default::default(),
        running: Some(host.version.clone()),
    };
    timeline.set(Utc::now(), facts);
}

/// A Node's labels, without those that the operator sets.
fn user_labels(node: &Value) -> BTreeMap<String, String> {
    let mut labels = BTreeMap::new();
    for (key, value) in node["metadata"]["labels"].as_object().into_iter().flatten() {
        let is_set_by_operator = key.starts_with(KEY_PREFIX) || key == LOAD_BALANCER_LABEL || key == REMEDIATION_LABEL;
        if !is_set_by_operator && let Some(value) = value.as_str() {
            labels.insert(key.clone(), value.to_owned());
        }
    }
    labels
}

/// What an operation asks for, unless it is deleted or names a boot that the Node has left.
fn standing_request(operation: &Value, node: &Value) -> Option<Request> {
    let spec = &operation["spec"];
    let is_maintenance = spec["type"].as_str()? == "Maintenance";
    let is_due = is_maintenance || spec["bootID"] == node["status"]["nodeInfo"]["bootID"];
    let request = Request { is_maintenance, now: spec["now"] == true, crosses_freezes: spec["crossFreezes"] == true };
    (is_due && !is_terminating(operation)).then_some(request)
}

/// The attempt that an admission orders, unless the admission has ended.
fn current_attempt(admission: &Value) -> Option<AdmittedAttempt> {
    if admission["ended"] == true {
        return None;
    }
    let order = &admission["order"];
    let id = order["attempt"].as_str()?.to_owned();
    let version = order["version"].as_str()?.parse().ok()?;
    Some(AdmittedAttempt { id, version })
}

pub(super) fn record_policies(history: &mut History, view: &View) {
    let now = Utc::now();
    let policies = view.policies.values().map(|object| Policy::read(object, now)).collect();
    history.policies.set(now, policies);
    if view.policies.values().any(|policy| operator_annotation(policy, "retry").is_some()) {
        history.reboot_retries.push(now);
    }
}

/// Records the ledger's halts, and the annotations of its ConfigMap. Returns whether a release has just been halted.
pub(super) fn record_ledger(history: &mut History, config_map: &Value, ledger: &Value, halt_expected: bool) -> bool {
    let now = Utc::now();
    history
        .fleet_paused
        .set(now, operator_annotation(config_map, "paused").is_some_and(|text| is_pause_in_force(text, now)));
    record_rollback_requests(history, config_map, now);

    let version_to_retry = operator_annotation(config_map, "retry").map(|version| version.trim_start_matches('v'));
    let mut has_new_halt = false;
    for (version, release) in &mut history.releases {
        let version = version.to_string();
        if version_to_retry == Some(version.as_str()) {
            release.retries.push(now);
        }
        let is_halted = ledger["releases"][&version]["halt"].is_object();
        if is_halted && !release.halted.latest() {
            has_new_halt = true;
        }
        release.may_halt = halt_expected;
        release.halted.set(now, is_halted);
    }
    has_new_halt
}

pub(super) fn record_repository(history: &mut History, repository: &Repository) {
    let now = Utc::now();
    for (version, published) in &repository.releases {
        let entry = history.releases.entry(version.clone());
        let release = entry.or_insert_with(|| Release { published: now, ..Default::default() });
        release.bad.set(now, published.defect.is_some());
        release.recalled |= published.recalled;
    }
}

fn record_rollback_requests(history: &mut History, config_map: &Value, at: DateTime<Utc>) {
    let Some(text) = operator_annotation(config_map, "rollback") else { return };
    let requests: Value = text.parse().unwrap_or_default();
    for (version, release) in &mut history.releases {
        let names = |list: &str| {
            let names = requests[version.to_string()][list].as_array().into_iter().flatten();
            names.filter_map(Value::as_str).map(String::from).collect::<Vec<_>>()
        };
        let nodes = names("nodes").into_iter().map(RollbackOf::Node);
        let policies = names("policies").into_iter().map(RollbackOf::Policy);
        release.rollbacks.extend(nodes.chain(policies).map(|of| RollbackRequest { at, of }));
    }
}
