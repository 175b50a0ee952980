//! The cluster as an administrator's watches show it.

use std::{collections::BTreeMap, fmt::Write, rc::Rc, time::Duration};

use anyhow::Result;
use futures::StreamExt;
use kube::{
    Api, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind},
    runtime::watcher::{self, Event},
};
use serde_json::{Value, json};

use crate::{NAMESPACE, cluster::Cluster, facts, kubelet, observer};

/// Objects by name. One that is missing reads as JSON's null, as do its fields.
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
    /// The ConfigMaps.
    pub config_maps: BTreeMap<String, Value>,
    /// The Services.
    pub services: BTreeMap<String, Value>,
}

type Part = fn(&mut View) -> &mut BTreeMap<String, Value>;
type Reaction = fn(&Rc<Cluster>, Option<&Value>, Option<&Value>);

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

    /// The status of a policy.
    pub fn policy(&self, name: &str) -> &Value {
        &self.policies.get(name).unwrap_or(&Value::Null)["status"]
    }

    /// The ledger.
    pub fn ledger(&self) -> Value {
        let text = self.config_maps.get("brupop-ledger").and_then(|ledger| ledger["data"]["ledger.json"].as_str());
        text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }

    /// Whether a version is halted.
    pub fn is_halted(&self, version: &str) -> bool {
        self.ledger()["releases"][version]["halt"].is_object()
    }

    /// Whether a node is cordoned.
    pub fn is_cordoned(&self, node: &str) -> bool {
        self.node(node)["spec"]["unschedulable"] == true
    }

    /// Whether a node's shadow gives this reason, with a message that holds `text`.
    pub fn says(&self, node: &str, reason: &str, text: &str) -> bool {
        let status = self.status(node);
        status["reason"] == reason && status["message"].as_str().is_some_and(|message| message.contains(text))
    }

    /// The pods of a workload.
    pub fn pods_of<'v>(&'v self, app: &'v str) -> impl Iterator<Item = &'v Value> {
        self.pods.values().filter(move |pod| pod["metadata"]["labels"]["app"] == app)
    }

    /// How many pods of a workload are Ready.
    pub fn ready(&self, app: &str) -> usize {
        self.pods_of(app).filter(|pod| is_ready(pod)).count()
    }

    /// One line for each node.
    pub fn table(&self) -> String {
        let mut table = String::new();
        for node in self.nodes.keys() {
            let field = |name| self.status(node)[name].as_str().unwrap_or("-");
            let cordon = if self.is_cordoned(node) { "cordoned" } else { "" };
            let _ = writeln!(
                table,
                "{node:8} {:7} {cordon:8} {:11} {}",
                field("current_version"),
                field("reason"),
                field("message")
            );
        }
        table
    }
}

pub(crate) fn is_ready(pod: &Value) -> bool {
    let mut conditions = pod["status"]["conditions"].as_array().into_iter().flatten();
    pod["metadata"]["deletionTimestamp"].is_null() && conditions.any(|c| c["type"] == "Ready" && c["status"] == "True")
}

/// Keeps the view current, and tells the observer and the kubelets of each change.
pub(crate) fn watch(cluster: &Rc<Cluster>) {
    let ours = "brupop.bottlerocket.aws";
    let kinds: [(&str, &str, &str, Part, Reaction); 6] = [
        ("", "v1", "Service", |view| &mut view.services, |_, _, _| {}),
        ("", "v1", "Node", |view| &mut view.nodes, observer::node_changed),
        ("", "v1", "Pod", |view| &mut view.pods, kubelet::pod_changed),
        ("", "v1", "ConfigMap", |view| &mut view.config_maps, facts::config_map_changed),
        (ours, "v2", "BottlerocketShadow", |view| &mut view.shadows, facts::shadow_changed),
        (ours, "v1", "UpdatePolicy", |view| &mut view.policies, facts::policy_changed),
    ];
    for (group, version, kind, part, react) in kinds {
        let (client, resource) =
            (cluster.plane.client.clone(), ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind)));
        let api = if kind == "ConfigMap" {
            Api::namespaced_with(client, NAMESPACE, &resource)
        } else {
            Api::all_with(client, &resource)
        };
        cluster.spawn(follow(cluster.clone(), api, part, react));
    }
    cluster.spawn(kubelet::services::proxy_apiserver(cluster.clone()));
}

/// The bare name, in the two namespaces that scenarios mostly use.
fn key(object: &DynamicObject) -> String {
    match object.namespace().filter(|namespace| !["default", NAMESPACE].contains(&namespace.as_str())) {
        Some(namespace) => format!("{namespace}/{}", object.name_any()),
        None => object.name_any(),
    }
}

async fn follow(cluster: Rc<Cluster>, api: Api<DynamicObject>, part: Part, react: Reaction) -> Result<()> {
    let set = |name: String, new: Option<Value>| {
        let old = match new.clone() {
            Some(new) => part(&mut cluster.view.borrow_mut()).insert(name, new),
            None => part(&mut cluster.view.borrow_mut()).remove(&name),
        };
        react(&cluster, old.as_ref(), new.as_ref());
    };
    let mut events = watcher::watcher(api, watcher::Config::default()).boxed();
    let mut listed = BTreeMap::new();
    while let Some(event) = events.next().await {
        match event {
            Ok(Event::Init) => listed.clear(),
            Ok(Event::InitApply(object)) => drop(listed.insert(key(&object), json!(object))),
            Ok(Event::InitDone) => {
                // All at once, so that the observer never judges a mix of two moments.
                let old = std::mem::replace(part(&mut cluster.view.borrow_mut()), listed.clone());
                old.iter()
                    .filter(|(name, _)| !listed.contains_key(*name))
                    .for_each(|(_, old)| react(&cluster, Some(old), None));
                listed.iter().for_each(|(name, new)| react(&cluster, old.get(name), Some(new)));
            }
            Ok(Event::Apply(object)) => set(key(&object), Some(json!(object))),
            Ok(Event::Delete(object)) => set(key(&object), None),
            Err(_) => tokio::time::sleep(Duration::from_millis(200)).await,
        }
        cluster.changed();
    }
    Ok(())
}
