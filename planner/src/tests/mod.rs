//! The rules that need no cluster. [`Cluster`] applies every write at once, and has agents that never fail.

mod decommission;
mod health;
mod hours;
mod limits;
mod queue;
mod rollback;
mod stored;
mod verdicts;
mod versions;
mod world;

use std::collections::BTreeMap;

use k8s_openapi::api::{core::v1 as core, policy::v1::PodDisruptionBudget};
use models::{
    marks::{DrainRecord, Mark},
    names,
    policy::UpdatePolicy,
    shadow::{BottlerocketShadow, BottlerocketShadowStatus, Reason, Report, State},
    time::{Span, Time},
    version::Version,
};
use serde_json::{Value, json};

use crate::{
    ClusterState,
    cluster::{Node, Shadow},
    forecast, plan,
};

const DAY: Span = Span::minutes(24 * 60);
/// The default of `failure.healthTimeout`.
const TIMEOUT: Span = Span::minutes(10);

fn v(text: &str) -> Version {
    text.parse().unwrap()
}

struct Cluster {
    world: ClusterState,
    now: Time,
    /// When each pod was first put on its node.
    scheduled: BTreeMap<String, String>,
}

impl Cluster {
    /// Nodes `a`, `b` and so on, on 1.20.0 and offered 1.21.0, under one policy.
    fn new(nodes: usize, policy: Value) -> Self {
        let mut cluster = Self {
            world: ClusterState::default(),
            now: "2026-06-01T12:00:00Z".parse().unwrap(),
            scheduled: BTreeMap::new(),
        };
        ('a'..='z').take(nodes).for_each(|name| cluster.join(&name.to_string(), json!({})));
        cluster.policy("all", policy);
        cluster
    }

    fn policy(&mut self, name: &str, spec: Value) {
        let policy = UpdatePolicy::new(name, serde_json::from_value(spec).unwrap());
        self.world.policies.insert(name.into(), policy.into());
    }

    /// Adds a node, or replaces one.
    fn join(&mut self, name: &str, mut labels: Value) {
        labels[names::INTERFACE_LABEL] = json!("2.0.0");
        let metadata = json!({"uid": name, "labels": labels, "creationTimestamp": models::time::show(self.now)});
        let status = json!({"conditions": [{"type": "Ready", "status": "True"}], "nodeInfo": {"bootID": "0"}});
        let node: core::Node = serde_json::from_value(json!({"metadata": metadata, "status": status})).unwrap();
        self.world.nodes.insert(name.into(), (&node).into());
        let report = Report { checked_at: Some(self.now), ..Report::default() };
        let status =
            BottlerocketShadowStatus { agent: Some(report), ..BottlerocketShadowStatus::running(&v("1.20.0")) };
        let shadow =
            Shadow { uid: name.into(), status: Some(status), ..BottlerocketShadow::for_node(name, name).into() };
        self.world.shadows.insert(names::shadow_name(name), Ok(shadow));
        self.offer_to(name, &["1.21.0", "1.20.0"]);
    }

    fn offer(&mut self, versions: &[&str]) {
        self.world.nodes.clone().keys().for_each(|node| self.offer_to(node, versions));
    }

    fn offer_to(&mut self, node: &str, versions: &[&str]) {
        let running = v(&self.status(node).current_version);
        let report = self.report(node);
        report.available = versions.iter().map(|version| v(version)).collect();
        report.chosen = report.available.first().filter(|newest| **newest > running).cloned();
    }

    fn shadow(&mut self, node: &str) -> &mut Shadow {
        self.world.shadows.get_mut(&names::shadow_name(node)).unwrap().as_mut().unwrap()
    }

    fn status(&mut self, node: &str) -> &mut BottlerocketShadowStatus {
        self.shadow(node).status.as_mut().unwrap()
    }

    fn report(&mut self, node: &str) -> &mut Report {
        self.status(node).agent.as_mut().unwrap()
    }

    /// Plans until nothing is left to write, with downloads that take no time. Returns the nodes that hold a slot.
    fn settle(&mut self) -> String {
        for _ in 0..50 {
            let writes = plan(&self.world, self.now).writes;
            if writes.is_empty() {
                return self.world.ledger.ledger.slots.keys().map(String::as_str).collect();
            }
            writes.into_iter().for_each(|write| forecast::apply(&mut self.world, write));
        }
        panic!("the plan never settles: {:?}", plan(&self.world, self.now).writes);
    }

    /// Reboots these nodes into what they were admitted for, and settles.
    fn reboot(&mut self, nodes: &str) -> String {
        for node in nodes.chars().map(String::from) {
            assert_eq!(self.shadow(&node).spec.state, State::RebootedIntoUpdate, "{node}");
            forecast::arrive(&mut self.world, &node, self.now);
        }
        self.settle()
    }

    /// Lets time pass with a controller that wakes for every deadline.
    fn pass_time(&mut self, span: Span) -> String {
        let end = self.now + span;
        self.settle();
        while let Some(wake_at) = plan(&self.world, self.now).wake_at.filter(|wake_at| *wake_at < end) {
            self.now = wake_at;
            self.settle();
        }
        self.wait(Span::between(self.now, end))
    }

    fn node(&mut self, name: &str) -> &mut Node {
        self.world.nodes.get_mut(name).unwrap()
    }

    fn has(&mut self, node: &str, mark: Mark) -> bool {
        self.settle();
        self.node(node).marks.as_ref().unwrap().has(mark)
    }

    /// Cordons an admitted node, as its drain does.
    fn cordon(&mut self, node: &str) {
        let attempt = self.shadow(node).spec.order().unwrap().attempt.clone();
        let drain = DrainRecord { attempt, cordoned_at: Some(self.now), ..DrainRecord::default() };
        let marks = self.node(node).marks.as_mut().unwrap();
        marks.add(Mark::Cordon);
        marks.record.drain = Some(drain);
    }

    fn has_finished(&mut self, version: &str) -> bool {
        self.settle();
        self.world.ledger.ledger.rollout(&v(version), "all").is_some_and(|rollout| rollout.finished.is_some())
    }

    /// Lets time pass with no controller, and then settles.
    fn wait(&mut self, span: Span) -> String {
        self.now = self.now + span;
        self.settle()
    }

    fn wakes_in(&self) -> Option<Span> {
        plan(&self.world, self.now).wake_at.map(|time| Span::between(self.now, time))
    }

    #[track_caller]
    fn says(&mut self, node: &str, reason: Reason, text: &str) {
        self.settle();
        let status = self.status(node);
        assert!(
            status.reason == Some(reason) && status.message.as_ref().unwrap().contains(text),
            "{:?}: {:?}",
            status.reason,
            status.message
        );
    }

    fn target(&mut self, node: &str) -> Option<String> {
        self.settle();
        self.shadow(node).spec.order().map(|order| order.version.to_string())
    }

    /// Puts a pod on a node. Its name is its workload's with a number; `state` is `ready`, `starting`, `crashing`,
    /// `unschedulable` or `gone`, or else Ready after a restart: `restarted` (an error), `exited` (code 0), `rebooted`
    /// (with its host) or `flapping` (one of several).
    fn pod(&mut self, name: &str, node: &str, state: &str) {
        self.edited_pod(name, node, state, |_| ());
    }

    fn edited_pod(&mut self, name: &str, node: &str, state: &str, edit: impl FnOnce(&mut Value)) {
        let (workload, now) = (name.trim_end_matches(char::is_numeric), models::time::show(self.now));
        let kind = if workload == "daemon" { "DaemonSet" } else { "ReplicaSet" };
        let owner =
            json!({"apiVersion": "apps/v1", "kind": kind, "name": workload, "uid": workload, "controller": true});
        let boot = self.world.nodes.get(node).map(|node| &node.boot_id);
        let mut container = json!({"name": "main", "containerID": boot});
        if state == "crashing" {
            container["state"] = json!({"waiting": {"reason": "CrashLoopBackOff"}});
        }
        let a_moment_ago = models::time::show(self.now - Span::seconds(40).duration());
        container["lastState"]["terminated"] = match state {
            "crashing" | "restarted" => json!({"exitCode": 1, "finishedAt": now}),
            "exited" => json!({"exitCode": 0, "finishedAt": now}),
            "rebooted" => json!({"exitCode": 255, "reason": "Unknown", "finishedAt": now}),
            "flapping" => json!({"exitCode": 1, "startedAt": a_moment_ago, "finishedAt": now}),
            _ => Value::Null,
        };
        container["restartCount"] = json!(if state == "flapping" { 2 } else { 1 });
        let is_ready = !["starting", "crashing", "unschedulable", "gone"].contains(&state);
        let ready =
            json!({"type": "Ready", "status": if is_ready { "True" } else { "False" }, "lastTransitionTime": now});
        let since = self.scheduled.entry(format!("{name} on {node}")).or_insert(now);
        let scheduled = json!({"type": "PodScheduled", "status": if node.is_empty() { "False" } else { "True" }, "lastTransitionTime": since});
        let mut pod = json!({
            "metadata": {"name": name, "namespace": "shop", "uid": format!("{name}-{node}"), "labels": {"app": workload}, "ownerReferences": [owner]},
            "spec": {"nodeName": node, "terminationGracePeriodSeconds": if workload == "patient" { 3600 } else { 30 }},
            "status": {"phase": if state == "gone" { "Failed" } else { "Running" }, "conditions": [ready, scheduled], "containerStatuses": [container]},
        });
        if name.starts_with("static") {
            pod["metadata"]["annotations"] = json!({"kubernetes.io/config.mirror": ""});
        }
        edit(&mut pod);
        self.world.pods.apply(&serde_json::from_value(pod).unwrap(), "brupop");
    }

    fn budget(&mut self, namespace: &str, name: &str, selector: Value, allowed: u32) {
        let status = json!({"disruptionsAllowed": allowed});
        let budget = json!({"metadata": {"namespace": namespace}, "spec": {"selector": selector}, "status": status});
        let budget: PodDisruptionBudget = serde_json::from_value(budget).unwrap();
        self.world.pdbs.insert((namespace.into(), name.into()), (&budget).into());
    }

    fn is_halted(&mut self) -> bool {
        self.settle();
        self.world.ledger.ledger.halt(&v("1.21.0")).is_some()
    }
}

/// The canary `a` is done, `b` is draining, and `prepare` has set the scene before any of it.
fn after_the_canary(policy: Value, prepare: impl FnOnce(&mut Cluster)) -> Cluster {
    let mut cluster = Cluster::new(5, policy);
    prepare(&mut cluster);
    cluster.settle();
    assert_eq!(cluster.reboot("a"), "b");
    cluster
}

/// Moves `web1` from `b` to the canary, where it is in `state`, and lets `b` come back.
fn move_to_canary(cluster: &mut Cluster, state: &str) -> String {
    cluster.pod("web1", "b", "gone");
    cluster.pod("web100", "a", state);
    cluster.reboot("b")
}
