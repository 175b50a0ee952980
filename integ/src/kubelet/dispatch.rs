//! Routes pods to kubelets. A change to a pod goes in, and reaches the task that runs the pod on its machine.

use std::rc::Rc;

use serde_json::Value;
use tokio::sync::watch;

use super::pod;
use crate::{cluster::Cluster, objects};

/// Hands a change to the kubelet of the pod's node. A new pod has no `old`, and a deleted one has no `new`.
pub(crate) fn pod_changed(cluster: &Rc<Cluster>, old: Option<&Value>, new: Option<&Value>) {
    if let Some(old) = old {
        // A pod with the same name and another UID has replaced the old one.
        let still_exists = new.is_some_and(|new| objects::uid(new) == objects::uid(old));
        if !still_exists {
            pod_deleted(cluster, old);
        }
    }
    if let Some(new) = new {
        pod_applied(cluster, new);
    }
}

/// Closes the pod's channel, which ends its task.
fn pod_deleted(cluster: &Cluster, object: &Value) {
    if let Some(node) = object["spec"]["nodeName"].as_str()
        && let Some(machine) = cluster.machine(node)
    {
        machine.pods.borrow_mut().remove(objects::uid(object));
    }
}

/// Sends the pod to its task, which is started if the pod is new. A pod whose machine is gone is deleted.
fn pod_applied(cluster: &Rc<Cluster>, object: &Value) {
    let Some(node) = object["spec"]["nodeName"].as_str() else { return };
    let Some(machine) = cluster.machine(node) else {
        cluster.spawn(pod::delete(cluster.clone(), object.clone()));
        return;
    };
    let mut pods = machine.pods.borrow_mut();
    let uid = objects::uid(object);
    if let Some(updates) = pods.get(uid) {
        updates.send_replace(object.clone());
    } else {
        let (updates, receiver) = watch::channel(object.clone());
        cluster.spawn(pod::run(cluster.clone(), machine.clone(), receiver));
        pods.insert(uid.to_owned(), updates);
    }
}
