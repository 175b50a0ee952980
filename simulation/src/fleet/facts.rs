//! Tells the oracles what is true of the model: it goes in, and entries of their [`History`](crate::oracle::History)
//! come out. Only the model knows whether a release or something else is behind a pod's trouble.

use std::{collections::BTreeMap, rc::Rc};

use kube::ResourceExt;
use models::{names, shadow::Reason};
use semver::Version;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::json;

use super::{
    Run,
    cluster::Cluster,
    events::policy,
    pod::{Pod, State},
    script::{Cue, Kind, Symptom},
};
use crate::{
    host::Defect,
    oracle::{Node, Policy},
};

/// The room that the ledger may take for each node, each release and each policy's rollout of a release. At these rates
/// 1,000 nodes out of service at once, with 50 releases and 10 policies, fit in a ConfigMap.
const BYTES_FOR_A_NODE: usize = 800;
const BYTES_FOR_A_RELEASE: usize = 600;
const BYTES_FOR_A_ROLLOUT: usize = 300;

/// The part of the ledger that the oracles read.
#[derive(Default, Deserialize)]
pub(super) struct Ledger {
    pub slots: BTreeMap<String, IgnoredAny>,
    pub releases: BTreeMap<Version, LedgerRelease>,
}

#[derive(Deserialize)]
pub(super) struct LedgerRelease {
    pub halt: Option<Halt>,
    #[serde(default)]
    pub failures: BTreeMap<String, IgnoredAny>,
    #[serde(default)]
    pub rollouts: BTreeMap<String, Rollout>,
}

#[derive(Deserialize)]
pub(super) struct Halt {
    message: String,
}

#[derive(Deserialize)]
pub(super) struct Rollout {
    pub finished: Option<IgnoredAny>,
}

impl Run<'_> {
    pub fn record(&mut self, cluster: &mut Cluster) {
        let now = cluster.now;
        self.history.controller_down.set(now, self.controller.is_none());
        self.history.gates_closed.set(now, cluster.gates_closed);
        for (version, release) in &cluster.repository.releases {
            self.history.releases.entry(version.clone()).or_default().bad.set(now, release.defect.is_some());
        }
        if self.ledger_version != cluster.ledger.metadata.resource_version {
            self.ledger_version = cluster.ledger.resource_version();
            self.record_ledger(cluster);
        }
        for (number, machine) in cluster.nodes.iter().enumerate() {
            if !self.history.nodes.contains_key(&machine.name) {
                self.history.nodes.insert(machine.name.clone(), Default::default());
            }
            let Some(timeline) = self.history.nodes.get_mut(&machine.name) else { continue };
            let facts = if machine.present { node(cluster, number, timeline.latest()) } else { Node::default() };
            timeline.set(now, facts);
        }
    }

    fn record_ledger(&mut self, cluster: &mut Cluster) {
        let (now, data) = (cluster.now, cluster.ledger.data.as_ref());
        let text = data.and_then(|data| data.get("ledger.json"));
        self.ledger = text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
        let bytes: usize = data.into_iter().flatten().map(|(_, text)| text.len()).sum();

        // A request to retry is open for as long as its annotation is there.
        let annotations = cluster.ledger.annotations();
        let asked = annotations.get(names::RETRY_ANNOTATION).and_then(|text| text.parse().ok());
        for version in std::mem::replace(&mut self.retry_asked, asked.clone()).into_iter().chain(asked) {
            self.history.releases.entry(version).or_default().retries.push(now);
        }
        self.history.fleet_paused.set(now, annotations.contains_key(names::PAUSE_ANNOTATION));
        for (version, release) in &mut self.history.releases {
            let halt = self.ledger.releases.get(version).and_then(|release| release.halt.as_ref());
            match (release.halted.latest(), halt) {
                (false, Some(halt)) => {
                    cluster.cues.push(Cue::Halt);
                    cluster.tell(|_| format!("{version} is halted: {}", halt.message));
                }
                (true, None) => cluster.tell(|_| format!("{version} is no longer halted")),
                _ => {}
            }
            release.halted.set(now, halt.is_some());
        }

        let rollouts: usize = self.ledger.releases.values().map(|release| release.rollouts.len()).sum();
        let room = BYTES_FOR_A_NODE * cluster.nodes.len()
            + BYTES_FOR_A_RELEASE * cluster.repository.releases.len()
            + BYTES_FOR_A_ROLLOUT * rollouts;
        if bytes > room {
            cluster.violate("ledger fits", format!("the ledger has {bytes} bytes, and this fleet's share is {room}"));
        }
    }

    /// Keeps the generated policy as the controller does, and records the policies.
    pub fn note_policies(&mut self, cluster: &mut Cluster) {
        let values = &self.script.values;
        if values["defaultPolicy"]["enabled"] != false && !cluster.policies.contains_key(names::DEFAULT_POLICY) {
            let limit = values["max_concurrent_updates"].as_u64().unwrap_or(1);
            let mut default = policy(names::DEFAULT_POLICY, &json!({"rollout": {"maxUnavailable": limit}}));
            default["metadata"]["labels"] = json!({names::GENERATED_LABEL: "true"});
            cluster.policies.insert(names::DEFAULT_POLICY.into(), default);
        }
        cluster.policies_changed();
        self.history.policies.set(cluster.now, cluster.policies.values().map(Policy::read).collect());
    }

    /// Three nodes that are deleted between their reboot and their return look like a release that kills machines.
    pub fn note_departure(&mut self, cluster: &Cluster, node: usize) {
        let machine = &cluster.nodes[node];
        let Some(admission) = machine.admission().filter(|_| machine.is_cordoned()) else { return };
        if machine.committed_at().is_some() {
            self.lost_in_reboot += 1;
            self.history.releases.entry(admission.order.version.clone()).or_default().may_halt |=
                self.lost_in_reboot >= 3;
        }
    }
}

fn node(cluster: &Cluster, number: usize, before: &Node) -> Node {
    let machine = &cluster.nodes[number];
    let labels = machine
        .node
        .labels()
        .iter()
        .filter(|(key, _)| ["pool", "zone", names::INTERFACE_LABEL].contains(&key.as_str()));
    let labels = match labels.clone().eq(before.labels.iter()) {
        true => before.labels.clone(),
        false => Rc::new(labels.map(|(key, value)| (key.clone(), value.clone())).collect()),
    };
    let pods = || cluster.pods.iter().filter(|pod| pod.node == Some(number) && pod.deleted_at.is_none());
    let status = machine.shadow.as_ref().and_then(|shadow| shadow.status.as_ref());
    let node_is_harmed = match cluster.defect(number) {
        Some(Defect::NoKubelet | Defect::NodeNotReady) => true,
        Some(Defect::NoGpu) => machine.spec.has_gpus,
        Some(Defect::NoCsiDriver) => machine.spec.has_csi_driver,
        _ => false,
    };
    let has_symptom = |pod: &Pod| cluster.symptom_of_release(pod).is_some() || has_unrelated_fault(cluster, pod);
    let hook_fails = cluster.defect(number) == Some(Defect::AppsCrash) && machine.admission().is_some();
    // What a node never had on another version, no release has taken from it.
    let was_updated = machine.host.reboots.last() == Some(&machine.host.version)
        && machine.host.reboots.len() == 1
        && machine.launched_with_defect != cluster.defect(number);
    let singled_out = pods().filter(|pod| is_singled_out(cluster, pod));
    let singled_out = singled_out.map(|pod| cluster.workloads[pod.workload].spec.name);
    let is_harmed = was_updated && (node_is_harmed || pods().any(|pod| shows_harm(cluster, pod)));
    Node {
        labels,
        running: Some(machine.host.version.clone()),
        held: machine.node.annotations().contains_key(names::HOLD_ANNOTATION),
        cordoned: machine.is_cordoned() && !machine.is_cordoned_by_hand(),
        attempt: machine.admission().map(|own| (own.order.attempt.clone(), own.order.version.clone())),
        attempt_failed: machine.admission().is_some_and(|own| own.failure.is_some()),
        backing_off: status.is_some_and(|status| status.reason == Some(Reason::BackingOff)),
        has_replicas: pods().any(|pod| {
            matches!(cluster.workloads[pod.workload].spec.kind, Kind::ReplicaSet | Kind::StatefulSet)
                && pod.scheduled >= machine.booted
        }),
        harmed_by: machine.fell_back_from.clone().or(is_harmed.then(|| machine.host.version.clone())),
        troubled: machine.power_cut || node_is_harmed || hook_fails || pods().any(has_symptom),
        singled_out: singled_out.chain(machine.power_cut.then_some("the power supply")).collect(),
    }
}

/// Whether a pod is visibly failing because of its node's version, while a twin on another version is Ready.
fn shows_harm(cluster: &Cluster, pod: &Pod) -> bool {
    let visible = match cluster.symptom_of_release(pod) {
        None => false,
        Some(Symptom::Flaps) => pod.crashes_in_service >= 3,
        Some(_) => true,
    };
    let is_witness = |twin: &Pod| twin.is_ready() && cluster.symptom_of_release(twin).is_none();
    // With several bad releases about, the pods on the other nodes may be broken too.
    visible
        && !pod.was_unhealthy
        && cluster.bad_releases == 1
        && !cluster.workloads[pod.workload].disturbed
        && twins_elsewhere(cluster, pod).any(is_witness)
}

fn has_unrelated_fault(cluster: &Cluster, pod: &Pod) -> bool {
    // A pod that waits for DNS is the operator's concern, unless DNS has trouble of its own.
    let dns_is_ill = || {
        let dns = &cluster.workloads[0];
        let is_stuck = |own: &Pod| own.workload == 0 && own.node.is_some() && !own.is_ready();
        let cannot_land = pod.node.is_some_and(|node| cluster.nodes[node].is_cordoned_by_hand());
        dns.disturbed || dns.unschedulable || cannot_land || cluster.pods.iter().any(is_stuck)
    };
    let recovering = pod.state == State::BackingOff && cluster.workloads[pod.workload].disturbed;
    cluster.symptom_of_workload(pod).is_some() || recovering || (cluster.lacks_dns(pod) && dns_is_ill())
}

fn is_singled_out(cluster: &Cluster, pod: &Pod) -> bool {
    // An outage and a bad revision strike every pod alike, so any twin shows that the version is not the cause.
    let strikes_all = !cluster.lacks_dns(pod);
    has_unrelated_fault(cluster, pod) && !(strikes_all && twins_elsewhere(cluster, pod).next().is_some())
}

/// The pods of the same revision on nodes that are in service and run another version.
fn twins_elsewhere<'c>(cluster: &'c Cluster, pod: &'c Pod) -> impl Iterator<Item = &'c Pod> {
    let version = pod.node.map(|node| &cluster.nodes[node].host.version);
    cluster.pods.iter().filter(move |twin| {
        let is_elsewhere = twin.node.map(|node| &cluster.nodes[node]).is_some_and(|machine| {
            Some(&machine.host.version) != version
                && machine.is_ready()
                && machine.kubelet_runs
                && machine.admission().is_none()
        });
        (twin.workload, twin.revision) == (pod.workload, pod.revision) && twin.deleted_at.is_none() && is_elsewhere
    })
}
