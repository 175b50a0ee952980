//! Checks the promises during every scenario, from outside and with none of the operator's logic. At the end it also
//! asks the simulation's oracles.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use serde_json::Value;
use simulation::oracle::History;

use crate::{
    LABEL, NAMESPACE, View,
    cluster::Cluster,
    facts,
    host::{Defect, Host, Settings},
};

pub(crate) const LOAD_BALANCER_LABEL: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
const PROTECTIONS: [&str; 2] = ["cluster-autoscaler.kubernetes.io/scale-down-disabled", "karpenter.sh/do-not-disrupt"];

/// What the observer has been told to expect, and what it has seen.
#[derive(Default)]
pub struct Observer {
    /// How many nodes may be out of service.
    pub limit: usize,
    /// The nodes that the scenario has put marks of its own on. It checks those itself.
    pub marked_by_others: BTreeSet<String>,
    /// The scenario gives a good release cause to be halted.
    pub halt_expected: bool,
    /// The scenario has a node reboot into one version twice.
    pub second_reboot_expected: bool,
    /// The most nodes that have been out of service at once.
    pub most_out: usize,
    /// Every cordon, in order.
    pub cordons: Vec<String>,
    /// How long each cordon that has ended lasted.
    pub outages: Vec<Duration>,
    /// When the first download began.
    pub first_download: Option<Instant>,
    /// When the last cordon was lifted.
    pub last_uncordon: Option<Instant>,
    pub(crate) broken: Vec<String>,
    pub(crate) history: History,
    out: BTreeSet<String>,
    cordoned_at: BTreeMap<String, Instant>,
}

impl Observer {
    pub(crate) fn download_began(&mut self) {
        self.first_download.get_or_insert_with(Instant::now);
    }
}

pub(crate) fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

fn is_cordoned(node: &Value) -> bool {
    node["spec"]["unschedulable"] == true
}

/// Promise 1: the limit. A watch shows Nodes in the order in which they were written, so the count is exact.
pub(crate) fn node_changed(cluster: &Rc<Cluster>, old: Option<&Value>, new: Option<&Value>) {
    let node = new.or(old).map(name).unwrap_or_default();
    facts::node_changed(cluster, node);
    let observer = &mut *cluster.observer.borrow_mut();
    if observer.marked_by_others.contains(node) {
        observer.out.remove(node);
        return;
    }
    let is_out = |node: &Value| is_cordoned(node) || node["metadata"]["labels"][LOAD_BALANCER_LABEL].is_string();
    observer.out.insert(node.into());
    observer.out.retain(|node| is_out(cluster.view.borrow().node(node)));
    observer.most_out = observer.most_out.max(observer.out.len());
    if observer.out.len() > observer.limit {
        observer.broken.push(format!("limit: {:?} are out of service, and {} may be", observer.out, observer.limit));
    }
    match (old.is_some_and(is_cordoned), new.map(is_cordoned)) {
        (false, Some(true)) => {
            observer.cordons.push(node.into());
            observer.cordoned_at.insert(node.into(), Instant::now());
        }
        (true, Some(false)) => {
            observer.outages.extend(observer.cordoned_at.remove(node).map(|since| since.elapsed()));
            observer.last_uncordon = Some(Instant::now());
            if cluster.machines.borrow().get(node).is_some_and(|machine| machine.host.borrow().rebooting) {
                observer.broken.push(format!("drained first: {node} was uncordoned while it was rebooting"));
            }
        }
        _ => {}
    }
}

/// Promise 2: drained first. This asks the API server, since a watch might be behind.
pub(crate) async fn check_drained(cluster: &Cluster, node: &str, did: &str) {
    let (node_path, pods_path) =
        (format!("/api/v1/nodes/{node}"), format!("/api/v1/pods?fieldSelector=spec.nodeName%3D{node}"));
    let (object, pods) = tokio::join!(cluster.insist("GET", &node_path, None), cluster.insist("GET", &pods_path, None));
    let (Ok(Some(object)), Ok(Some(pods))) = (object, pods) else { return };
    if let Err(undrained) = drained(&object, &pods) {
        cluster.observer.borrow_mut().broken.push(format!("drained first: {node} {did} {undrained}"));
    }
}

/// Whether a Node with this list of pods may reboot.
pub(crate) fn drained(node: &Value, pods: &Value) -> Result<()> {
    let may_stay = |pod: &&Value| {
        let metadata = &pod["metadata"];
        metadata["ownerReferences"][0]["kind"] == "DaemonSet"
            || metadata["namespace"] == NAMESPACE
            || ["kubernetes.io/config.mirror", "sandbox/may-stay"]
                .iter()
                .any(|key| metadata["annotations"][key].is_string())
            || ["Succeeded", "Failed"].iter().any(|phase| pod["status"]["phase"] == *phase)
    };
    let left: Vec<_> = pods["items"].as_array().into_iter().flatten().filter(|pod| !may_stay(pod)).map(name).collect();
    ensure!(is_cordoned(node) && left.is_empty(), "with cordoned={} and the pods {left:?}", is_cordoned(node));
    Ok(())
}

/// Promises 3 and 5, which hold once things have come to rest: no trace, and every node says why.
pub(crate) fn loose_ends(cluster: &Cluster) -> Vec<String> {
    let (view, observer) = (cluster.view.borrow(), cluster.observer.borrow());
    let mut ends = Vec::new();
    for (name, machine) in cluster.machines.borrow().iter() {
        let (node, status, host) = (view.node(name), view.status(name), machine.host.borrow());
        let silent = ["reason", "message"].iter().any(|field| status[field].as_str().is_none_or(str::is_empty));
        if node["metadata"]["labels"][LABEL].is_string() && silent {
            ends.push(format!("never silent: {name} gives no reason"));
        }
        if status["reason"] == "Unhealthy" {
            continue;
        }
        let traces = traces(&view, &host, &machine.owners_settings.borrow(), observer.marked_by_others.contains(name));
        if !traces.is_empty() {
            ends.push(format!("no trace: {name} is left with {traces:?}"));
        }
    }
    ends
}

/// What of the operator's is on a host and its Node. With `theirs`, marks that anybody might have made are left out.
pub(crate) fn traces<'v>(view: &'v View, host: &Host, owners: &Settings, theirs: bool) -> Vec<&'v str> {
    let node = view.node(&host.name);
    let keys = ["labels", "annotations"]
        .iter()
        .filter_map(|part| node["metadata"][part].as_object())
        .flat_map(|map| map.keys());
    let taints = node["spec"]["taints"].as_array().into_iter().flatten().filter_map(|taint| taint["key"].as_str());
    let is_ours = |key: &&str| match key.strip_prefix("brupop.bottlerocket.aws/") {
        Some(rest) => rest != "hold",
        None => !theirs && (*key == LOAD_BALANCER_LABEL || PROTECTIONS.contains(key)),
    };
    let mut traces: Vec<_> = keys.map(String::as_str).chain(taints).filter(is_ours).collect();
    traces.extend((!theirs && is_cordoned(node)).then_some("a cordon"));
    traces.extend((!theirs && host.is_activated()).then_some("an activated image"));
    traces.extend((host.settings != *owners).then_some("changed host settings"));
    traces.extend(view.ledger()["slots"][&host.name].is_object().then_some("a slot"));
    traces
}

/// What only the whole history shows: promises 2, 4, 6, 7 and 8, each policy's limit, and the canaries.
pub(crate) fn review(cluster: &Cluster) -> Result<Vec<String>> {
    let (observer, machines) = (cluster.observer.borrow(), cluster.machines.borrow());
    let mut broken = Vec::from_iter(observer.history.review().iter().map(ToString::to_string));
    for (version, release) in cluster.repository.borrow().releases.iter().filter(|_| !observer.second_reboot_expected) {
        let reboots = machines
            .values()
            .map(|machine| machine.host.borrow().reboots.iter().filter(|into| *into == version).count());
        let reboots: Vec<_> = reboots.collect();
        if reboots.iter().any(|count| *count > 1) {
            broken.push(format!("crash-only: the nodes rebooted into {version} {reboots:?} times"));
        }
        let allowed = match release.defect {
            None => usize::MAX,
            Some(Defect::AppsCrash | Defect::AppsHang | Defect::AppsFlap | Defect::DaemonsFlap) => {
                observer.limit.saturating_add(1)
            }
            Some(_) => 1,
        };
        if reboots.iter().sum::<usize>() > allowed {
            broken.push(format!("contained: the bad release {version} reached more than {allowed} nodes: {reboots:?}"));
        }
    }
    for event in cluster.plane.audit()? {
        let (user, verb) =
            (event["user"]["username"].as_str().unwrap_or_default(), event["verb"].as_str().unwrap_or_default());
        if user.ends_with("brupop-agent-service-account")
            && !["get", "list", "watch"].contains(&verb)
            && event["responseStatus"]["code"] != 403
        {
            broken.push(format!("own node only: an agent could {verb} {}", event["requestURI"]));
        }
        if user.contains("brupop") && verb.starts_with("delete") && event["objectRef"]["resource"] == "pods" {
            broken.push(format!("drained first: {user} deleted {}", event["requestURI"]));
        }
    }
    Ok(broken)
}
