//! A model of the API server. Writes go in, and every past state is kept, so that a watch can lag by any amount.

use std::collections::BTreeMap;

use brupop_integ::host::Host;
use fastrand::Rng;
use models::{marks::Marks, names, policy::UpdatePolicy, shadow::BottlerocketShadow};
use planner::cluster::{Node, Policy, Shadow, StoredLedger};
use serde_json::json;

use super::setup::Setup;

/// Every state that the objects of one kind have had, oldest first. There is always at least one.
pub struct History<T>(Vec<T>);

/// How far one watch has come.
#[derive(Clone, Copy, Default)]
pub struct Cursor(usize);

/// The objects of the simulated cluster.
pub struct Store {
    /// The latest resource version, which all kinds share.
    pub version: u64,
    pub nodes: History<BTreeMap<String, Node>>,
    pub shadows: History<BTreeMap<String, Result<Shadow, String>>>,
    pub ledger: History<StoredLedger>,
    pub policy: History<Policy>,
}

impl<T: Clone> History<T> {
    pub fn last(&self) -> &T {
        &self.0[self.0.len() - 1]
    }

    pub fn at(&self, cursor: Cursor) -> &T {
        &self.0[cursor.0]
    }

    pub fn end(&self) -> Cursor {
        Cursor(self.0.len() - 1)
    }

    /// Advances a watch, and returns what it shows. With `lag`, the watch may stay where it is or go only part way.
    pub fn follow(&self, cursor: &mut Cursor, lag: Option<&mut Rng>) -> &T {
        let end = self.end();
        if let Some(rng) = lag {
            let part_way = Cursor(rng.usize(cursor.0..=end.0));
            let choices = [*cursor, part_way, end, end];
            *cursor = choices[rng.usize(..4)];
        } else {
            *cursor = end;
        }
        self.at(*cursor)
    }

    /// Appends an edited copy of the latest state.
    pub fn edit(&mut self, edit: impl FnOnce(&mut T)) {
        let mut next = self.last().clone();
        edit(&mut next);
        self.0.push(next);
    }
}

impl Store {
    /// A cluster with a managed Node for each name and host, and the one policy `all`.
    pub fn new<'h>(setup: Setup, hosts: impl Iterator<Item = (&'h str, &'h Host)>) -> Self {
        let nodes = hosts.map(|(name, host)| (name.to_owned(), ready_node(name, host))).collect();
        let allowed_version = if setup.pinned { "1.21.0" } else { "latest" };
        let spec = json!({"rollout": {"maxUnavailable": setup.limit}, "version": {"allow": allowed_version}});
        let policy = UpdatePolicy::new("all", serde_json::from_value(spec).unwrap_or_default());
        Self {
            version: 0,
            nodes: History(vec![nodes]),
            shadows: History(vec![BTreeMap::new()]),
            ledger: History(vec![StoredLedger::default()]),
            policy: History(vec![policy.into()]),
        }
    }

    pub fn next_version(&mut self) -> String {
        self.version += 1;
        self.version.to_string()
    }

    pub fn node(&self, name: &str) -> &Node {
        &self.nodes.last()[name]
    }

    pub fn marks(&self, node: &str) -> &Marks {
        self.node(node).marks.as_ref().unwrap_or_else(|bad| unreachable!("{bad}"))
    }

    pub fn shadow(&self, node: &str) -> Option<&Shadow> {
        self.shadows.last().get(&names::shadow_name(node))?.as_ref().ok()
    }

    /// Edits a Node. Returns false, and changes nothing, if `version` is given and the Node is not at that version.
    ///
    /// As in Kubernetes, a write that changes nothing makes no new version.
    pub fn edit_node(&mut self, name: &str, version: Option<&str>, edit: impl FnOnce(&mut Node)) -> bool {
        let mut node = self.node(name).clone();
        if version.is_some_and(|version| version != node.resource_version) {
            return false;
        }
        edit(&mut node);
        if node != *self.node(name) {
            node.resource_version = self.next_version();
            self.nodes.edit(|nodes| {
                nodes.insert(name.into(), node);
            });
        }
        true
    }

    /// Edits a node's shadow, under the rules of [`Self::edit_node`]. Also returns false if there is no shadow.
    pub fn edit_shadow(&mut self, node: &str, version: Option<&str>, edit: impl FnOnce(&mut Shadow)) -> bool {
        let Some(old) = self.shadow(node).cloned() else { return false };
        if version.is_some_and(|version| version != old.resource_version) {
            return false;
        }
        let mut new = old.clone();
        edit(&mut new);
        if new != old {
            new.resource_version = self.next_version();
            new.generation = if new.spec == old.spec { old.generation } else { old.generation + 1 };
            self.put_shadow(node, new);
        }
        true
    }

    /// Creates a node's shadow, unless it has one.
    pub fn create_shadow(&mut self, node: &str) {
        if self.shadow(node).is_some() {
            return;
        }
        let version = self.next_version();
        let mut shadow = Shadow::from(BottlerocketShadow::for_node(node, node));
        shadow.uid = format!("{version:0>8}");
        shadow.resource_version = version;
        shadow.generation = 1;
        self.put_shadow(node, shadow);
    }

    fn put_shadow(&mut self, node: &str, shadow: Shadow) {
        self.shadows.edit(|shadows| {
            shadows.insert(names::shadow_name(node), Ok(shadow));
        });
    }

    /// One line for every write, in order, with which to explain a failure.
    pub fn write_log(&self) -> String {
        let number = |resource_version: &str| resource_version.parse::<u64>().unwrap_or(0);
        let mut lines = BTreeMap::new();
        for (name, node) in self.nodes.0.iter().flatten() {
            lines.insert(number(&node.resource_version), describe_node(name, node));
        }
        for (name, shadow) in self.shadows.0.iter().flatten() {
            if let Ok(shadow) = shadow {
                lines.insert(number(&shadow.resource_version), describe_shadow(name, shadow));
            }
        }
        for stored in &self.ledger.0 {
            lines.insert(number(&stored.resource_version), format!("ledger {}", json!(stored.ledger.slots)));
        }
        lines.iter().map(|(version, line)| format!("{version:4} {line}\n")).collect()
    }

    /// Pauses or resumes the policy, as a user would.
    pub fn set_pause(&mut self, paused: bool) {
        self.policy.edit(|policy| policy.paused_by_spec = paused);
    }

    /// Adds or removes the label that makes a node managed, as a user would.
    pub fn set_label(&mut self, node: &str, managed: bool) {
        self.edit_node(node, None, |node| node.managed = managed);
    }

    /// Resumes the policy, and makes every node managed.
    pub fn resume_and_relabel(&mut self) {
        self.set_pause(false);
        let node_names: Vec<String> = self.nodes.last().keys().cloned().collect();
        for name in node_names {
            self.set_label(&name, true);
        }
    }
}

fn ready_node(name: &str, host: &Host) -> Node {
    let object = json!({
        "metadata": {"uid": name, "resourceVersion": "0", "labels": {names::INTERFACE_LABEL: "2.0.0"}},
        "status": {
            "conditions": [{"type": "Ready", "status": "True"}],
            "nodeInfo": {"bootID": "0", "osImage": host.os_image()},
        },
    });
    let node: k8s_openapi::api::core::v1::Node = serde_json::from_value(object).unwrap_or_default();
    Node::from(&node)
}

fn describe_node(name: &str, node: &Node) -> String {
    let record = node.marks.as_ref().map(|marks| json!(marks.record)).unwrap_or_default();
    format!("{name} managed={} boot={} {record}", node.managed, node.boot_id)
}

fn describe_shadow(name: &str, shadow: &Shadow) -> String {
    let spec = json!(shadow.spec);
    let status = json!(shadow.status);
    let admission = ["id", "failure", "inherited", "ended"].map(|field| &spec["admission"][field]);
    let summary = json!([
        spec["state"],
        admission,
        status["current_version"],
        status["agent"]["progress"],
        status["commit"],
        status["message"],
    ]);
    format!("{name} generation={} {summary}", shadow.generation)
}
