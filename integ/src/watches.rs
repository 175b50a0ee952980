//! Keeps the sandbox's view current. Watch events go in; each updates the view, and is then passed to the observer or
//! to the kubelets.

use std::{collections::BTreeMap, rc::Rc, time::Duration};

use anyhow::Result;
use futures::StreamExt;
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind},
    runtime::watcher::{self, Event},
};
use serde_json::{Value, json};

use crate::{NAMESPACE, View, cluster::Cluster, constants::LEDGER, kubelet::dispatch, objects};

/// How long to wait after a watch has failed.
pub(crate) const RETRY_DELAY: Duration = Duration::from_millis(200);
const OPERATOR_GROUP: &str = "brupop.bottlerocket.aws";

/// A kind of object that the view holds.
#[derive(Clone, Copy)]
enum Kind {
    Service,
    Node,
    Pod,
    ConfigMap,
    Shadow,
    Policy,
    Operation,
}

impl Kind {
    const ALL: [Self; 7] =
        [Self::Service, Self::Node, Self::Pod, Self::ConfigMap, Self::Shadow, Self::Policy, Self::Operation];

    fn api(self, client: Client) -> Api<DynamicObject> {
        let gvk = match self {
            Self::Service => GroupVersionKind::gvk("", "v1", "Service"),
            Self::Node => GroupVersionKind::gvk("", "v1", "Node"),
            Self::Pod => GroupVersionKind::gvk("", "v1", "Pod"),
            Self::ConfigMap => GroupVersionKind::gvk("", "v1", "ConfigMap"),
            Self::Shadow => GroupVersionKind::gvk(OPERATOR_GROUP, "v2", "BottlerocketShadow"),
            Self::Policy => GroupVersionKind::gvk(OPERATOR_GROUP, "v1", "UpdatePolicy"),
            Self::Operation => GroupVersionKind::gvk(OPERATOR_GROUP, "v1", "NodeOperation"),
        };
        let resource = ApiResource::from_gvk(&gvk);
        match self {
            Self::ConfigMap => Api::namespaced_with(client, NAMESPACE, &resource),
            _ => Api::all_with(client, &resource),
        }
    }

    fn objects_in(self, view: &mut View) -> &mut BTreeMap<String, Value> {
        match self {
            Self::Service => &mut view.services,
            Self::Node => &mut view.nodes,
            Self::Pod => &mut view.pods,
            Self::ConfigMap => &mut view.config_maps,
            Self::Shadow => &mut view.shadows,
            Self::Policy => &mut view.policies,
            Self::Operation => &mut view.operations,
        }
    }
}

/// Starts one watch for each kind.
pub(crate) fn start(cluster: &Rc<Cluster>) {
    for kind in Kind::ALL {
        cluster.spawn(watch(cluster.clone(), kind));
    }
}

async fn watch(cluster: Rc<Cluster>, kind: Kind) -> Result<()> {
    let api = kind.api(cluster.control_plane.client.clone());
    let mut events = watcher::watcher(api, watcher::Config::default()).boxed();
    let mut listed = BTreeMap::new();
    while let Some(event) = events.next().await {
        match event {
            Ok(Event::Init) => listed.clear(),
            Ok(Event::InitApply(object)) => {
                listed.insert(key(&object), json!(object));
            }
            Ok(Event::InitDone) => replace_all(&cluster, kind, &listed),
            Ok(Event::Apply(object)) => {
                let new = json!(object);
                let old = kind.objects_in(&mut cluster.view.borrow_mut()).insert(key(&object), new.clone());
                notify(&cluster, kind, old.as_ref(), Some(&new));
            }
            Ok(Event::Delete(object)) => {
                let old = kind.objects_in(&mut cluster.view.borrow_mut()).remove(&key(&object));
                notify(&cluster, kind, old.as_ref(), None);
            }
            Err(_) => tokio::time::sleep(RETRY_DELAY).await,
        }
        cluster.notify_changed();
    }
    Ok(())
}

/// An object's key in the view: `namespace/name`, or the bare name in the two namespaces that scenarios mostly use.
fn key(object: &DynamicObject) -> String {
    match object.namespace().as_deref() {
        None | Some("default" | NAMESPACE) => object.name_any(),
        Some(namespace) => format!("{namespace}/{}", object.name_any()),
    }
}

/// Puts a whole list into the view before anybody is notified, so that the observer never sees a mix of two moments.
fn replace_all(cluster: &Rc<Cluster>, kind: Kind, listed: &BTreeMap<String, Value>) {
    let previous = std::mem::replace(kind.objects_in(&mut cluster.view.borrow_mut()), listed.clone());
    for (key, old) in &previous {
        if !listed.contains_key(key) {
            notify(cluster, kind, Some(old), None);
        }
    }
    for (key, new) in listed {
        notify(cluster, kind, previous.get(key), Some(new));
    }
}

/// Passes on a change that is already in the view. A new object has no `old`, and a deleted one has no `new`.
fn notify(cluster: &Rc<Cluster>, kind: Kind, old: Option<&Value>, new: Option<&Value>) {
    let name = new.or(old).map(objects::name).unwrap_or_default();
    let view = cluster.view.borrow();
    match kind {
        Kind::Service => {}
        Kind::Pod => {
            cluster.observer.borrow_mut().pod_changed(&view, old);
            dispatch::pod_changed(cluster, old, new);
        }
        Kind::Node => {
            let host = cluster.host_snapshot(name);
            cluster.observer.borrow_mut().node_changed(&view, host.as_ref(), old, new);
        }
        Kind::Shadow => {
            if let Some(node) = name.strip_prefix("brs-") {
                let host = cluster.host_snapshot(node);
                cluster.observer.borrow_mut().record_node(&view, node, host.as_ref());
            }
        }
        Kind::Operation => {
            let host = cluster.host_snapshot(name);
            cluster.observer.borrow_mut().record_node(&view, name, host.as_ref());
        }
        Kind::ConfigMap => {
            if let Some(config_map) = new
                && name == LEDGER
            {
                cluster.observer.borrow_mut().ledger_changed(&view, config_map);
            }
        }
        Kind::Policy => cluster.observer.borrow_mut().policies_changed(&view),
    }
}
