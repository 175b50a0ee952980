//! The objects of a large cluster, about as big as real ones.

use serde_json::{Value, json};

use crate::{LABEL, NAMESPACE, OLD, host::VARIANT};

pub(super) const NODES: usize = 5000;
const IMAGES: usize = 50;
pub(super) const REPLICAS: usize = 20;
pub(super) const NAMESPACES: usize = 100;
const LONG_AGO: &str = "2026-01-01T00:00:00Z";

pub(super) fn node_name(number: usize) -> String {
    format!("ip-10-0-{}-{}.eu-west-1.compute.internal", number / 250, number % 250)
}

pub(super) fn node(number: usize) -> Value {
    let name = node_name(number);
    let zone = format!("eu-west-1{}", ["a", "b", "c"][number % 3]);
    let labels = json!({
        LABEL: "2.0.0", "kubernetes.io/hostname": name, "kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64",
        "beta.kubernetes.io/os": "linux", "beta.kubernetes.io/arch": "amd64",
        "node.kubernetes.io/instance-type": "m6i.2xlarge", "beta.kubernetes.io/instance-type": "m6i.2xlarge",
        "topology.kubernetes.io/region": "eu-west-1", "topology.kubernetes.io/zone": zone,
        "eks.amazonaws.com/nodegroup": "general", "eks.amazonaws.com/capacityType": "ON_DEMAND",
    });
    let images = (0..IMAGES).map(|image| {
        let repository = format!("registry.example/team-{image}/service-{image}");
        json!({"names": [format!("{repository}@sha256:{image:064x}"), format!("{repository}:1.{image}.0")], "sizeBytes": 1 << 27})
    });
    let room = json!({"cpu": "8", "memory": "32Gi", "pods": "110", "ephemeral-storage": "80Gi"});
    let info = json!({"bootID": format!("{number:036x}"), "osImage": format!("Bottlerocket OS {OLD} ({VARIANT})"), "kubeletVersion": "v1.34.0"});
    let status = json!({"images": Vec::from_iter(images), "capacity": room, "allocatable": room, "nodeInfo": info, "conditions": conditions(LONG_AGO)});
    json!({"metadata": {"name": name, "uid": format!("{number:036x}"), "labels": labels}, "status": status})
}

/// What a kubelet posts when nothing has changed.
pub(super) fn conditions(heartbeat: &str) -> Value {
    let kinds = [("MemoryPressure", "False"), ("DiskPressure", "False"), ("PIDPressure", "False"), ("Ready", "True")];
    let condition = |(kind, status)| json!({"type": kind, "status": status, "reason": "KubeletSaysSo", "message": "the kubelet is posting its status", "lastHeartbeatTime": heartbeat, "lastTransitionTime": LONG_AGO});
    json!(kinds.map(condition))
}

/// The shadow of a node that has been updated five times, and whose host lists fifty versions up to `newest`.
pub(super) fn shadow(node: &Value, newest: &str) -> Value {
    let older = (1..50).map(|age| format!("1.{}.{}", 19 - age / 3, 2 - age % 3));
    let available: Vec<_> = std::iter::once(newest.to_owned()).chain(older).collect();
    let chosen = (newest != OLD).then_some(newest);
    let agent = json!({"sequence": 1, "flavor": format!("{VARIANT}/x86_64"), "available": available, "chosen": chosen, "checked_at": LONG_AGO});
    let durations = json!({"prepare": "2s", "drain": "31s", "reboot": "58s", "health": "12s"});
    let history = (16..=20).map(|minor| {
        let (from, to) = (format!("1.{}.0", minor - 1), format!("1.{minor}.0"));
        json!({"attempt": format!("0123abcd-{minor}"), "from": from, "to": to, "started": LONG_AGO, "ended": LONG_AGO, "durations": durations})
    });
    let (name, uid) = (node["metadata"]["name"].as_str().unwrap_or_default(), &node["metadata"]["uid"]);
    let owner = json!({"apiVersion": "v1", "kind": "Node", "name": name, "uid": uid});
    json!({
        "apiVersion": "brupop.bottlerocket.aws/v2", "kind": "BottlerocketShadow",
        "metadata": {"name": format!("brs-{name}"), "namespace": NAMESPACE, "ownerReferences": [owner]},
        "spec": {"state": "Idle"},
        "status": {"current_version": OLD, "target_version": newest, "current_state": "Idle", "crash_count": 0, "agent": agent, "history": Vec::from_iter(history)},
    })
}

/// The first pod on each node is a DaemonSet's. The others belong to workloads of twenty replicas, of which one in ten
/// is a StatefulSet. About one in a hundred of those pods is not Ready.
pub(super) fn pod(number: usize) -> Value {
    let (workload, replica) = (number / REPLICAS, number % REPLICAS);
    let (kind, app, suffix, team) = if number < NODES {
        ("DaemonSet", "logs".to_owned(), format!("{number:05}"), 0)
    } else if workload.is_multiple_of(10) {
        ("StatefulSet", format!("store-{workload}"), replica.to_string(), workload % NAMESPACES)
    } else {
        ("ReplicaSet", format!("service-{workload}-6d4cf56db6"), format!("{number:05}"), workload % NAMESPACES)
    };
    let name = format!("{app}-{suffix}");
    let owner = json!({"apiVersion": "apps/v1", "kind": kind, "name": app, "uid": app, "controller": true});
    let hash = if kind == "ReplicaSet" { "pod-template-hash" } else { "controller-revision-hash" };
    let mut labels = json!({"app": app, hash: "6d4cf56db6", "app.kubernetes.io/part-of": "shop"});
    if kind == "StatefulSet" {
        labels["statefulset.kubernetes.io/pod-name"] = json!(name);
        labels["apps.kubernetes.io/pod-index"] = json!(suffix);
    }
    let container =
        json!({"name": "main", "image": "registry.example/service:1", "resources": {"requests": {"cpu": "100m"}}});
    let running = json!({"name": "main", "image": container["image"], "imageID": "", "ready": true, "restartCount": 0, "containerID": format!("containerd://{number:064x}")});
    let ready = if number >= NODES && number.is_multiple_of(101) { "False" } else { "True" };
    json!({
        "metadata": {"name": name, "namespace": namespace(team), "uid": format!("{number:036x}"), "labels": labels, "ownerReferences": [owner]},
        "spec": {"nodeName": node_name(number % NODES), "containers": [container]},
        "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": ready, "lastTransitionTime": LONG_AGO}], "containerStatuses": [running]},
    })
}

pub(super) fn namespace(team: usize) -> String {
    format!("team-{team}")
}

/// The budget over the workload of this pod. About one in fifty is spent, which blocks 18% of the nodes. The others
/// allow enough for the limit to be what bounds a wave.
pub(super) fn budget(number: usize) -> Value {
    let metadata = &pod(number)["metadata"];
    let app = &metadata["labels"]["app"];
    let allowed = if (number / REPLICAS).is_multiple_of(51) { 0 } else { REPLICAS };
    json!({
        "metadata": {"name": app, "namespace": metadata["namespace"]},
        "spec": {"selector": {"matchLabels": {"app": app}}, "maxUnavailable": allowed},
        "status": {"disruptionsAllowed": allowed, "currentHealthy": REPLICAS, "desiredHealthy": REPLICAS - allowed, "expectedPods": REPLICAS},
    })
}
