//! Records what the sandbox's watches show as the plain facts that the simulation's oracles judge.

use std::rc::Rc;

use chrono::Utc;
use serde_json::Value;
use simulation::oracle::{Node, Policy};

use crate::{
    cluster::Cluster,
    host::Defect,
    observer::{LOAD_BALANCER_LABEL, name},
};

const PREFIX: &str = "brupop.bottlerocket.aws/";

/// Records a node as its Node, its shadow and its host are now.
pub(crate) fn node_changed(cluster: &Cluster, name: &str) {
    let (view, observer) = (cluster.view.borrow(), &mut *cluster.observer.borrow_mut());
    let timeline = observer.history.nodes.entry(name.into()).or_default();
    let machine = cluster.machines.borrow().get(name).cloned();
    let (Some(object), Some(machine)) = (view.nodes.get(name), machine) else {
        return timeline.set(Utc::now(), Node::default());
    };
    let annotation = |key: &str| object["metadata"]["annotations"][format!("{PREFIX}{key}")].as_str();
    let labels = object["metadata"]["labels"].as_object().into_iter().flatten();
    let labels = labels.filter(|(key, _)| !key.starts_with(PREFIX) && *key != LOAD_BALANCER_LABEL);
    let labels = Rc::new(labels.filter_map(|(key, value)| Some((key.clone(), value.as_str()?.to_owned()))).collect());
    let admission = &view.shadow(name)["spec"]["admission"];
    let order = |field: &str| admission["order"][field].as_str().filter(|_| admission["ended"] != true);
    let (running, defect) = (machine.host.borrow().version.clone(), machine.defect(cluster));
    // A release that breaks only applications does no harm until one lands on the node.
    let spares_the_node =
        matches!(defect, None | Some(Defect::AppsCrash | Defect::AppsHang | Defect::AppsFlap | Defect::DaemonsFlap));
    let facts = Node {
        labels: if labels == timeline.latest().labels { timeline.latest().labels.clone() } else { labels },
        held: annotation("hold").is_some(),
        cordoned: view.is_cordoned(name) && annotation("marks").is_some_and(|marks| marks.contains("\"cordon\"")),
        attempt: order("attempt").map(str::to_owned).zip(order("version").and_then(|text| text.parse().ok())),
        attempt_failed: admission["failure"].is_object(),
        backing_off: view.status(name)["reason"] == "BackingOff",
        has_replicas: true,
        harmed_by: (!spares_the_node).then(|| running.clone()),
        troubled: defect.is_some() || observer.halt_expected,
        singled_out: Default::default(),
        running: Some(running),
    };
    timeline.set(Utc::now(), facts);
}

pub(crate) fn shadow_changed(cluster: &Rc<Cluster>, old: Option<&Value>, new: Option<&Value>) {
    if let Some(node) = new.or(old).and_then(|shadow| name(shadow).strip_prefix("brs-")) {
        node_changed(cluster, node);
    }
}

pub(crate) fn policy_changed(cluster: &Rc<Cluster>, _: Option<&Value>, _: Option<&Value>) {
    let policies = cluster.view.borrow().policies.values().map(Policy::read).collect();
    cluster.observer.borrow_mut().history.policies.set(Utc::now(), policies);
}

/// Records the ledger's halts and annotations. A halt of a good release fails the scenario at once.
pub(crate) fn config_map_changed(cluster: &Rc<Cluster>, _: Option<&Value>, new: Option<&Value>) {
    let Some(stored) = new.filter(|stored| name(stored) == "brupop-ledger") else { return };
    let annotation = |key: &str| stored["metadata"]["annotations"][format!("{PREFIX}{key}")].as_str();
    let (ledger, observer, now) = (cluster.view.borrow().ledger(), &mut *cluster.observer.borrow_mut(), Utc::now());
    observer.history.fleet_paused.set(now, annotation("paused").is_some());
    let mut has_new_halt = false;
    for (version, release) in &mut observer.history.releases {
        let text = version.to_string();
        if annotation("retry").is_some_and(|asked| asked.trim_start_matches('v') == text) {
            release.retries.push(now);
        }
        let is_halted = ledger["releases"][&text]["halt"].is_object();
        has_new_halt |= is_halted && !release.halted.latest();
        release.may_halt = observer.halt_expected;
        release.halted.set(now, is_halted);
    }
    if has_new_halt {
        let violations = observer.history.review().into_iter().filter(|violation| violation.oracle == "good release");
        observer.broken.extend(violations.map(|violation| format!("{violation}; the ledger is {ledger}")));
    }
}

pub(crate) fn repository_changed(cluster: &Cluster) {
    let (history, now) = (&mut cluster.observer.borrow_mut().history, Utc::now());
    for (version, published) in &cluster.repository.borrow().releases {
        let release = history
            .releases
            .entry(version.clone())
            .or_insert_with(|| simulation::oracle::Release { published: now, ..Default::default() });
        release.bad.set(now, published.defect.is_some());
        release.recalled |= published.recalled;
    }
}
