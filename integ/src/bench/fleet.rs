//! Makes the objects of a large cluster. The number of a node or a pod goes in, and JSON comes out that is about as
//! big as the real object.

use models::shadow::{self, BottlerocketShadow};
use serde_json::{Value, json};

use crate::{MANAGED_LABEL, NAMESPACE, OLD, host::VARIANT, objects};

/// How many pods each workload has, except the DaemonSet.
pub(super) const REPLICAS: usize = 20;
pub(super) const NAMESPACES: usize = 100;
const IMAGES_PER_NODE: usize = 50;
pub(super) const LONG_AGO: &str = "2026-01-01T00:00:00Z";
const REVISION_HASH: &str = "6d4cf56db6";

/// The size of a cluster.
#[derive(Clone, Copy)]
pub(super) struct Fleet {
    pub nodes: usize,
    pub pods: usize,
}

pub(super) fn node_name(number: usize) -> String {
    format!("ip-10-0-{}-{}.eu-west-1.compute.internal", number / 250, number % 250)
}

/// The number of the node that a shadow belongs to. It is the Node's UID.
pub(super) fn number_of(shadow: &BottlerocketShadow) -> Option<usize> {
    usize::from_str_radix(&shadow::owner(&shadow.metadata)?.uid, 16).ok()
}

pub(super) fn namespace(team: usize) -> String {
    format!("team-{team}")
}

fn zone(node_number: usize) -> String {
    format!("eu-west-1{}", ["a", "b", "c"][node_number % 3])
}

pub(super) fn node(number: usize) -> Value {
    let name = node_name(number);
    let labels = json!({
        MANAGED_LABEL: "2.0.0",
        "kubernetes.io/hostname": name,
        "kubernetes.io/os": "linux",
        "kubernetes.io/arch": "amd64",
        "beta.kubernetes.io/os": "linux",
        "beta.kubernetes.io/arch": "amd64",
        "node.kubernetes.io/instance-type": "m6i.2xlarge",
        "beta.kubernetes.io/instance-type": "m6i.2xlarge",
        "topology.kubernetes.io/region": "eu-west-1",
        "topology.kubernetes.io/zone": zone(number),
        "eks.amazonaws.com/nodegroup": "general",
        "eks.amazonaws.com/capacityType": "ON_DEMAND",
    });
    let images: Vec<Value> = (0..IMAGES_PER_NODE).map(image).collect();
    let capacity = json!({"cpu": "8", "memory": "32Gi", "pods": "110", "ephemeral-storage": "80Gi"});
    json!({
        "metadata": {"name": name, "uid": format!("{number:036x}"), "labels": labels},
        "status": {
            "images": images,
            "capacity": capacity,
            "allocatable": capacity,
            "nodeInfo": {
                "bootID": format!("{number:036x}"),
                "osImage": format!("Bottlerocket OS {OLD} ({VARIANT})"),
                "kubeletVersion": "v1.34.0",
            },
            "conditions": node_conditions(LONG_AGO),
        },
    })
}

fn image(number: usize) -> Value {
    let repository = format!("registry.example/team-{number}/service-{number}");
    let by_digest = format!("{repository}@sha256:{number:064x}");
    let by_tag = format!("{repository}:1.{number}.0");
    json!({"names": [by_digest, by_tag], "sizeBytes": 1 << 27})
}

/// The conditions that a kubelet posts at the time `heartbeat`, when nothing has changed.
pub(super) fn node_conditions(heartbeat: &str) -> Vec<Value> {
    let condition = |kind: &str, status: &str| {
        json!({
            "type": kind,
            "status": status,
            "reason": "KubeletSaysSo",
            "message": "the kubelet is posting its status",
            "lastHeartbeatTime": heartbeat,
            "lastTransitionTime": LONG_AGO,
        })
    };
    vec![
        condition("MemoryPressure", "False"),
        condition("DiskPressure", "False"),
        condition("PIDPressure", "False"),
        condition("Ready", "True"),
    ]
}

/// The shadow of a node that has been updated five times, and whose host lists fifty versions up to `newest`.
pub(super) fn shadow(node: &Value, newest: &str) -> Value {
    let mut available = vec![newest.to_owned()];
    for age in 1..50 {
        available.push(format!("1.{}.{}", 19 - age / 3, 2 - age % 3));
    }
    let chosen = (newest != OLD).then_some(newest);
    let history: Vec<Value> = (16..=20).map(past_update).collect();
    let name = objects::name(node);
    let owner = json!({"apiVersion": "v1", "kind": "Node", "name": name, "uid": node["metadata"]["uid"]});
    json!({
        "apiVersion": "brupop.bottlerocket.aws/v2",
        "kind": "BottlerocketShadow",
        "metadata": {"name": format!("brs-{name}"), "namespace": NAMESPACE, "ownerReferences": [owner]},
        "spec": {"state": "Idle"},
        "status": {
            "current_version": OLD,
            "target_version": newest,
            "current_state": "Idle",
            "crash_count": 0,
            "agent": {
                "sequence": 1,
                "flavor": format!("{VARIANT}/x86_64"),
                "available": available,
                "chosen": chosen,
                "checked_at": LONG_AGO,
            },
            "history": history,
        },
    })
}

/// The entry in a shadow's history for the update to `1.minor.0`.
fn past_update(minor: u32) -> Value {
    json!({
        "attempt": format!("0123abcd-{minor}"),
        "from": format!("1.{}.0", minor - 1),
        "to": format!("1.{minor}.0"),
        "started": LONG_AGO,
        "ended": LONG_AGO,
        "durations": {"prepare": "2s", "drain": "31s", "reboot": "58s", "health": "12s"},
    })
}

/// The controller that owns a pod.
struct Owner {
    kind: &'static str,
    name: String,
    namespace: String,
}

/// The volume that Kubernetes adds to every pod.
fn token_volume() -> Value {
    let namespace = json!({"path": "namespace", "fieldRef": {"apiVersion": "v1", "fieldPath": "metadata.namespace"}});
    let sources = json!([
        {"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}},
        {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
        {"downwardAPI": {"items": [namespace]}},
    ]);
    json!({"name": "token", "projected": {"sources": sources}})
}

/// The tolerations that Kubernetes adds to every pod.
fn default_tolerations() -> [Value; 2] {
    ["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"]
        .map(|key| json!({"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}))
}

impl Fleet {
    /// The first pod on each node is a DaemonSet's. The others belong to workloads of twenty replicas, of which one in ten
    /// is a StatefulSet.
    fn owner_of(self, pod_number: usize) -> Owner {
        if pod_number < self.nodes {
            return Owner { kind: "DaemonSet", name: "logs".into(), namespace: namespace(0) };
        }
        let workload = pod_number / REPLICAS;
        let namespace = namespace(workload % NAMESPACES);
        if workload.is_multiple_of(10) {
            Owner { kind: "StatefulSet", name: format!("store-{workload}"), namespace }
        } else {
            Owner { kind: "ReplicaSet", name: format!("service-{workload}-{REVISION_HASH}"), namespace }
        }
    }

    /// Whether a pod is a StatefulSet's.
    pub fn is_stateful(self, pod_number: usize) -> bool {
        self.owner_of(pod_number).kind == "StatefulSet"
    }

    /// The API path of a pod.
    pub fn pod_path(self, number: usize) -> String {
        let pod = self.pod(number);
        format!("/api/v1/namespaces/{}/pods/{}", objects::namespace(&pod), objects::name(&pod))
    }

    /// A running pod. Outside the DaemonSet, about one pod in a hundred is not Ready.
    pub fn pod(self, number: usize) -> Value {
        let owner = self.owner_of(number);
        let hash_label = if owner.kind == "ReplicaSet" { "pod-template-hash" } else { "controller-revision-hash" };
        let mut labels = json!({"app": owner.name, hash_label: REVISION_HASH, "app.kubernetes.io/part-of": "shop"});
        let mut name = format!("{}-{number:05}", owner.name);
        if owner.kind == "StatefulSet" {
            let ordinal = number % REPLICAS;
            name = format!("{}-{ordinal}", owner.name);
            labels["statefulset.kubernetes.io/pod-name"] = json!(name);
            labels["apps.kubernetes.io/pod-index"] = json!(ordinal.to_string());
        }
        let owner_reference = json!({
            "apiVersion": "apps/v1",
            "kind": owner.kind,
            "name": owner.name,
            "uid": owner.name,
            "controller": true,
        });

        let image = "registry.example/service:1";
        let token_mount = json!({"name": "token", "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount"});
        let resources = json!({"requests": {"cpu": "100m"}});
        let container = json!({"name": "main", "image": image, "resources": resources, "volumeMounts": [token_mount]});
        let container_status = json!({
            "name": "main",
            "image": image,
            "imageID": "",
            "ready": true,
            "restartCount": 0,
            "containerID": format!("containerd://{number:064x}"),
        });
        let claim = json!({"name": "data", "persistentVolumeClaim": {"claimName": format!("data-{name}")}});
        let mut volumes = Vec::from_iter((owner.kind == "StatefulSet").then_some(claim));
        volumes.push(token_volume());
        let spec = json!({
            "nodeName": node_name(number % self.nodes),
            "containers": [container],
            "volumes": volumes,
            "tolerations": default_tolerations(),
        });
        let ready = if number >= self.nodes && number.is_multiple_of(101) { "False" } else { "True" };
        json!({
            "metadata": {
                "name": name,
                "namespace": owner.namespace,
                "uid": format!("{number:036x}"),
                "labels": labels,
                "ownerReferences": [owner_reference],
            },
            "spec": spec,
            "status": {
                "phase": "Running",
                "conditions": [{"type": "Ready", "status": ready, "lastTransitionTime": LONG_AGO}],
                "containerStatuses": [container_status],
            },
        })
    }

    /// The PersistentVolume of a pod, if that is a StatefulSet's.
    pub fn volume(self, pod_number: usize) -> Option<Value> {
        let pod = self.is_stateful(pod_number).then(|| self.pod(pod_number))?;
        let claim = pod["spec"]["volumes"][0]["persistentVolumeClaim"]["claimName"].as_str()?;
        let in_zone =
            json!({"key": "topology.kubernetes.io/zone", "operator": "In", "values": [zone(pod_number % self.nodes)]});
        Some(json!({
            "metadata": {"name": format!("pvc-{pod_number:036x}")},
            "spec": {
                "accessModes": ["ReadWriteOnce"],
                "capacity": {"storage": "10Gi"},
                "claimRef": {"namespace": objects::namespace(&pod), "name": claim},
                "csi": {"driver": "ebs.csi.aws.com", "volumeHandle": format!("vol-{pod_number:017x}")},
                "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [in_zone]}]}},
            },
            "status": {"phase": "Bound"},
        }))
    }

    /// The Deployment of a pod, if the pod is the first of a ReplicaSet.
    pub fn deployment(self, pod_number: usize) -> Option<Value> {
        let owner = self.owner_of(pod_number);
        let name = owner.name.strip_suffix(&format!("-{REVISION_HASH}"))?;
        let labels = json!({"app": owner.name, "app.kubernetes.io/part-of": "shop"});
        pod_number.is_multiple_of(REPLICAS).then(|| {
            let mut spec = self.pod(pod_number)["spec"].take();
            spec["nodeName"].take();
            json!({
                "metadata": {"name": name, "namespace": owner.namespace, "labels": labels},
                "spec": {
                    "replicas": REPLICAS,
                    "selector": {"matchLabels": labels},
                    "template": {"metadata": {"labels": labels}, "spec": spec},
                },
            })
        })
    }

    /// The PDB over the workload of a pod. About one PDB in fifty allows no disruption, which blocks 18% of the nodes. The
    /// others allow so many that only the limit bounds a batch.
    pub fn pdb(self, pod_number: usize) -> Value {
        let owner = self.owner_of(pod_number);
        let workload = pod_number / REPLICAS;
        let allowed = if workload.is_multiple_of(51) { 0 } else { REPLICAS };
        json!({
            "metadata": {"name": owner.name, "namespace": owner.namespace},
            "spec": {"selector": {"matchLabels": {"app": owner.name}}, "maxUnavailable": allowed},
            "status": {
                "disruptionsAllowed": allowed,
                "currentHealthy": REPLICAS,
                "desiredHealthy": REPLICAS - allowed,
                "expectedPods": REPLICAS,
            },
        })
    }
}
