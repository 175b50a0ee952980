//! Fills a control plane with a large cluster. A [`Fleet`] goes in, and its objects land in kube-apiserver's cache.
//!
//! Creating 150,000 pods through the API would take most of an hour. So only the first object of each kind is created that
//! way. The others are written to etcd, as a restore would, with that object's `managedFields`.

use anyhow::{Result, ensure};
use k8s_openapi::ByteString;
use serde_json::{Value, json};
use tokio::time::{Duration, Instant, sleep};

use super::fleet::{self, Fleet};
use crate::{ControlPlane, OLD, objects};

/// etcd takes at most 128 operations and 1.5 MiB in one transaction.
const OBJECTS_PER_TRANSACTION: usize = 100;
const WAIT_TIMEOUT: Duration = Duration::from_secs(600);

struct Kind {
    api_version: &'static str,
    name: &'static str,
    resource: &'static str,
    /// The folder of the kind's keys in etcd.
    storage: &'static str,
}

impl Kind {
    const fn core(name: &'static str, resource: &'static str) -> Self {
        Self { api_version: "v1", name, resource, storage: resource }
    }

    fn collection(&self, object: &Value) -> String {
        let root = if self.api_version == "v1" { "api" } else { "apis" };
        match objects::namespace(object) {
            "" => format!("/{root}/{}/{}", self.api_version, self.resource),
            namespace => format!("/{root}/{}/namespaces/{namespace}/{}", self.api_version, self.resource),
        }
    }

    fn key(&self, object: &Value) -> String {
        match objects::namespace(object) {
            "" => format!("/registry/{}/{}", self.storage, objects::name(object)),
            namespace => format!("/registry/{}/{namespace}/{}", self.storage, objects::name(object)),
        }
    }
}

const NODE: Kind = Kind { storage: "minions", ..Kind::core("Node", "nodes") };
const POD: Kind = Kind::core("Pod", "pods");
const VOLUME: Kind = Kind::core("PersistentVolume", "persistentvolumes");
const DEPLOYMENT: Kind = Kind { api_version: "apps/v1", ..Kind::core("Deployment", "deployments") };
const PDB: Kind = Kind { api_version: "policy/v1", ..Kind::core("PodDisruptionBudget", "poddisruptionbudgets") };
const SHADOW: Kind = Kind {
    api_version: "brupop.bottlerocket.aws/v2",
    storage: "brupop.bottlerocket.aws/bottlerocketshadows",
    ..Kind::core("BottlerocketShadow", "bottlerocketshadows")
};

/// Adds the fleet's Nodes, shadows and pods. Each StatefulSet has volumes and a PDB, and each ReplicaSet a Deployment.
pub(super) async fn add_fleet(plane: &ControlPlane, fleet: Fleet) -> Result<()> {
    add_namespaces(plane).await?;
    add(plane, &NODE, (0..fleet.nodes).map(fleet::node)).await?;
    add(plane, &SHADOW, (0..fleet.nodes).map(|number| fleet::shadow(&fleet::node(number), OLD))).await?;

    let first_pods = (fleet.nodes..fleet.pods).step_by(fleet::REPLICAS);
    add(plane, &DEPLOYMENT, first_pods.clone().filter_map(|pod| fleet.deployment(pod))).await?;
    add(plane, &PDB, first_pods.filter(|pod| fleet.is_stateful(*pod)).map(|pod| fleet.pdb(pod))).await?;
    add(plane, &VOLUME, (0..fleet.pods).filter_map(|pod| fleet.volume(pod))).await?;
    add(plane, &POD, (0..fleet.pods).map(|pod| fleet.pod(pod))).await
}

async fn add_namespaces(plane: &ControlPlane) -> Result<()> {
    for namespace in (0..fleet::NAMESPACES).map(fleet::namespace) {
        plane.request("POST", "/api/v1/namespaces", Some(json!({"metadata": {"name": namespace}}))).await?;
        let accounts = format!("/api/v1/namespaces/{namespace}/serviceaccounts");
        plane.request("POST", &accounts, Some(json!({"metadata": {"name": "default"}}))).await?;
    }
    Ok(())
}

async fn add(plane: &ControlPlane, kind: &Kind, all: impl Iterator<Item = Value>) -> Result<()> {
    let mut all = all.peekable();
    let Some(first) = all.peek().cloned() else { return Ok(()) };
    let managed_fields = create(plane, kind, first).await?["metadata"]["managedFields"].take();

    let etcd = reqwest::Client::builder().no_proxy().build()?;
    let url = format!("{}/v3/kv/txn", plane.etcd_url());
    let mut last_path = String::new();
    while all.peek().is_some() {
        let mut puts = Vec::new();
        for mut object in all.by_ref().take(OBJECTS_PER_TRANSACTION) {
            let key = kind.key(&object);
            object["apiVersion"] = json!(kind.api_version);
            object["kind"] = json!(kind.name);
            let metadata = &mut object["metadata"];
            metadata["managedFields"] = managed_fields.clone();
            metadata["creationTimestamp"] = json!(fleet::LONG_AGO);
            metadata["generation"] = json!(1);
            if metadata["uid"].is_null() {
                metadata["uid"] = json!(format!("{:032x}", fastrand::u128(..)));
            }
            last_path = format!("{}/{}", kind.collection(&object), objects::name(&object));
            // etcd's JSON gateway takes Base64, which is how a `ByteString` is serialized.
            let put = json!({"key": ByteString(key.into()), "value": ByteString(object.to_string().into())});
            puts.push(json!({"requestPut": put}));
        }
        etcd.post(&url).json(&json!({"success": puts})).send().await?.error_for_status()?;
    }
    wait_for_object(plane, &last_path, |_| true).await
}

/// Creates an object, and then writes its status, which a creation ignores.
async fn create(plane: &ControlPlane, kind: &Kind, mut object: Value) -> Result<Value> {
    let collection = kind.collection(&object);
    let status = object["status"].take();
    let mut stored = plane.request("POST", &collection, Some(object)).await?;
    let path = format!("{collection}/{}/status", objects::name(&stored));
    stored["status"] = status;
    plane.request("PUT", &path, Some(stored)).await
}

/// Waits until kube-apiserver's cache has the object at `path`, in a state that `accepts` is true of.
pub(super) async fn wait_for_object(plane: &ControlPlane, path: &str, accepts: impl Fn(&Value) -> bool) -> Result<()> {
    let deadline = Instant::now() + WAIT_TIMEOUT;
    loop {
        let answer = plane.request("GET", &format!("{path}?resourceVersion=0"), None).await;
        if answer.as_ref().is_ok_and(&accepts) {
            return Ok(());
        }
        ensure!(Instant::now() < deadline, "gave up waiting for {path}: {answer:?}");
        sleep(Duration::from_millis(100)).await;
    }
}
