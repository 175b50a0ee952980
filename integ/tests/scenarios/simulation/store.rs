//! A model of the API server: every version that each kind has had, so that a watch can be at any of them.

use std::collections::BTreeMap;

use fastrand::Rng;
use models::{marks::Marks, names, policy::UpdatePolicy, shadow::BottlerocketShadow};
use planner::cluster::{Node, Policy, Shadow, StoredLedger};
use serde_json::json;

use super::{Setup, node::Machine};

pub struct History<T>(Vec<T>);

/// How far one watch has come.
#[derive(Clone, Copy, Default)]
pub struct Cursor(usize);

pub struct Store {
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

    /// Moves a watch on: all the way, or with `lag` perhaps only some of it, or not at all.
    pub fn follow(&self, cursor: &mut Cursor, lag: Option<&mut Rng>) -> &T {
        let end = self.end().0;
        cursor.0 = lag.map_or(end, |rng| [cursor.0, rng.usize(cursor.0..=end), end, end][rng.usize(..4)]);
        self.at(*cursor)
    }

    pub fn edit(&mut self, edit: impl FnOnce(&mut T)) {
        let mut next = self.last().clone();
        edit(&mut next);
        self.0.push(next);
    }
}

impl Store {
    pub fn new(setup: Setup, machines: &[Machine]) -> Self {
        let node = |machine: &Machine| {
            let status = json!({"conditions": [{"type": "Ready", "status": "True"}], "nodeInfo": {"bootID": "0", "osImage": machine.host.os_image()}});
            let metadata =
                json!({"uid": machine.name, "resourceVersion": "0", "labels": {names::INTERFACE_LABEL: "2.0.0"}});
            let node = serde_json::from_value(json!({"metadata": metadata, "status": status})).unwrap_or_default();
            (machine.name.clone(), Node::from(&node))
        };
        let spec = json!({"rollout": {"maxUnavailable": setup.limit}, "version": {"allow": if setup.pinned { "1.21.0" } else { "latest" }}});
        let policy = UpdatePolicy::new("all", serde_json::from_value(spec).unwrap_or_default());
        Self {
            version: 0,
            nodes: History(vec![machines.iter().map(node).collect()]),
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

    /// Changes a Node if it is at `version`, or with none whatever it is at. A write that changes nothing is no new version.
    pub fn edit_node(&mut self, name: &str, version: Option<&str>, edit: impl FnOnce(&mut Node)) -> bool {
        let mut node = self.node(name).clone();
        if version.is_some_and(|version| version != node.resource_version) {
            return false;
        }
        edit(&mut node);
        if node != *self.node(name) {
            node.resource_version = self.next_version();
            self.nodes.edit(|nodes| drop(nodes.insert(name.into(), node)));
        }
        true
    }

    /// The same for a node's shadow.
    pub fn edit_shadow(&mut self, node: &str, version: Option<&str>, edit: impl FnOnce(&mut Shadow)) -> bool {
        let Some(old) =
            self.shadow(node).filter(|old| version.is_none_or(|version| version == old.resource_version)).cloned()
        else {
            return false;
        };
        let mut new = old.clone();
        edit(&mut new);
        if new != old {
            (new.resource_version, new.generation) =
                (self.next_version(), old.generation + i64::from(new.spec != old.spec));
            self.shadows.edit(|shadows| drop(shadows.insert(names::shadow_name(node), Ok(new))));
        }
        true
    }

    pub fn create_shadow(&mut self, node: &str) {
        if self.shadow(node).is_none() {
            let (version, new) = (self.next_version(), Shadow::from(BottlerocketShadow::for_node(node, node)));
            let new = Shadow { uid: format!("{version:0>8}"), resource_version: version, generation: 1, ..new };
            self.shadows.edit(|shadows| drop(shadows.insert(names::shadow_name(node), Ok(new))));
        }
    }

    /// Every write, in order, for whoever has to explain a failure.
    pub fn story(&self) -> String {
        let mut lines = BTreeMap::new();
        let mut note = |version: &str, line: String| drop(lines.insert(version.parse::<u64>().unwrap_or(0), line));
        for (name, node) in self.nodes.0.iter().flatten() {
            let record = node.marks.as_ref().map(|marks| json!(marks.record)).unwrap_or_default();
            note(&node.resource_version, format!("{name} managed={} boot={} {record}", node.managed, node.boot_id));
        }
        for (name, shadow) in
            self.shadows.0.iter().flatten().filter_map(|(name, shadow)| Some((name, shadow.as_ref().ok()?)))
        {
            let (spec, status) = (json!(shadow.spec), json!(shadow.status));
            let admission = ["id", "failure", "inherited", "ended"].map(|field| &spec["admission"][field]);
            let told = json!([
                spec["state"],
                admission,
                status["current_version"],
                status["agent"]["progress"],
                status["commit"],
                status["message"]
            ]);
            note(&shadow.resource_version, format!("{name} generation={} {told}", shadow.generation));
        }
        self.ledger
            .0
            .iter()
            .for_each(|stored| note(&stored.resource_version, format!("ledger {}", json!(stored.ledger.slots))));
        lines.iter().map(|(version, line)| format!("{version:4} {line}\n")).collect()
    }

    pub fn set_pause(&mut self, paused: bool) {
        self.policy.edit(|policy| policy.paused = paused.then(String::new));
    }

    pub fn set_label(&mut self, node: &str, managed: bool) {
        self.edit_node(node, None, |node| node.managed = managed);
    }

    pub fn resume_and_relabel(&mut self) {
        self.set_pause(false);
        self.nodes.last().clone().keys().for_each(|node| self.set_label(node, true));
    }
}
