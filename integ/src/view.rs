//! A snapshot of the cluster's objects, as plain JSON. Watches or lists fill it in, and tests and the observer ask it
//! questions. It does no I/O.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::{constants::LEDGER, objects};

/// The cluster's objects by name. A missing object reads as JSON's null, and so do its fields.
#[derive(Default)]
pub struct View {
    /// The Nodes.
    pub nodes: BTreeMap<String, Value>,
    /// The shadows.
    pub shadows: BTreeMap<String, Value>,
    /// The pods of all namespaces.
    pub pods: BTreeMap<String, Value>,
    /// The policies.
    pub policies: BTreeMap<String, Value>,
    /// The NodeOperations.
    pub operations: BTreeMap<String, Value>,
    /// The ConfigMaps of the operator's namespace.
    pub config_maps: BTreeMap<String, Value>,
    /// The Services.
    pub services: BTreeMap<String, Value>,
}

impl View {
    /// A Node.
    pub fn node(&self, name: &str) -> &Value {
        self.nodes.get(name).unwrap_or(&Value::Null)
    }

    /// A node's shadow.
    pub fn shadow(&self, node: &str) -> &Value {
        self.shadows.get(&format!("brs-{node}")).unwrap_or(&Value::Null)
    }

    /// The status of a node's shadow.
    pub fn status(&self, node: &str) -> &Value {
        &self.shadow(node)["status"]
    }

    /// A node's NodeOperation.
    pub fn operation(&self, node: &str) -> &Value {
        self.operations.get(node).unwrap_or(&Value::Null)
    }

    /// Whether a node's NodeOperation is in this phase, with a message that contains `text`.
    pub fn has_phase(&self, node: &str, phase: &str, text: &str) -> bool {
        let status = &self.operation(node)["status"];
        status["phase"] == phase && status["message"].as_str().is_some_and(|message| message.contains(text))
    }

    /// The types of a Node's conditions that tell of maintenance, and are true.
    pub fn maintenance_conditions(&self, node: &str) -> Vec<&str> {
        let conditions = objects::elements(&self.node(node)["status"]["conditions"]);
        let is_true =
            |type_: &&str| conditions.iter().any(|stored| stored["type"] == *type_ && stored["status"] == "True");
        ["MaintenancePlanned", "MaintenanceInProgress", "DrainInProgress", "Drained"]
            .into_iter()
            .filter(is_true)
            .collect()
    }

    /// The status of a policy.
    pub fn policy_status(&self, name: &str) -> &Value {
        let policy = self.policies.get(name).unwrap_or(&Value::Null);
        &policy["status"]
    }

    /// The ledger, parsed from its ConfigMap.
    pub fn ledger(&self) -> Value {
        let text = self.config_map_entry(LEDGER, "ledger.json").unwrap_or_default();
        serde_json::from_str(text).unwrap_or_default()
    }

    /// The certificate authorities that agents trust, as PEM.
    pub(crate) fn trust_bundle(&self) -> Option<&str> {
        self.config_map_entry("brupop-trust", "ca.crt")
    }

    fn config_map_entry(&self, name: &str, key: &str) -> Option<&str> {
        self.config_maps.get(name)?["data"][key].as_str()
    }

    /// Whether a version is halted.
    pub fn is_halted(&self, version: &str) -> bool {
        self.ledger()["releases"][version]["halt"].is_object()
    }

    /// Whether the node's kubelet has stopped reporting.
    pub fn is_down(&self, node: &str) -> bool {
        let conditions = objects::elements(&self.node(node)["status"]["conditions"]);
        conditions.iter().any(|condition| condition["type"] == "Ready" && condition["status"] == "Unknown")
    }

    /// Whether a node is cordoned.
    pub fn is_cordoned(&self, node: &str) -> bool {
        objects::is_cordoned(self.node(node))
    }

    /// Whether a node's shadow gives this reason, with a message that contains `text`.
    pub fn has_reason(&self, node: &str, reason: &str, text: &str) -> bool {
        let status = self.status(node);
        status["reason"] == reason && status["message"].as_str().is_some_and(|message| message.contains(text))
    }

    /// The pods of a workload.
    pub fn pods_of<'v>(&'v self, app: &'v str) -> impl Iterator<Item = &'v Value> {
        self.pods.values().filter(move |pod| pod["metadata"]["labels"]["app"] == app)
    }

    /// How many pods of a workload are Ready.
    pub fn ready_pods(&self, app: &str) -> usize {
        self.pods_of(app).filter(|pod| objects::is_ready(pod)).count()
    }

    /// A table with one line for each node: its version, its cordon, and its shadow's reason and message.
    pub fn table(&self) -> String {
        let mut table = String::new();
        for node in self.nodes.keys() {
            let status = self.status(node);
            let version = status["current_version"].as_str().unwrap_or("-");
            let reason = status["reason"].as_str().unwrap_or("-");
            let message = status["message"].as_str().unwrap_or("-");
            let cordon = if self.is_cordoned(node) { "cordoned" } else { "" };
            table += &format!("{node:8} {version:7} {cordon:8} {reason:11} {message}\n");
            if let Some(request) = self.operation(node)["status"]["message"].as_str() {
                table += &format!("{:8} its request: {request}\n", "");
            }
        }
        table
    }
}
