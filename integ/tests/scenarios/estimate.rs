//! Compares the planner's estimate of room with the real scheduler, on seeded clusters.
//!
//! All the clusters share one control plane, and a label keeps each cluster's pods on its own nodes. Some nodes of each are
//! cordoned, and a copy of each of their pods stands for its replacement.

use std::collections::BTreeMap;

use brupop_integ::{ControlPlane, objects};
use fastrand::Rng;
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::Node;
use planner::{ClusterState, forecast::Downtime};

use crate::prelude::*;

const CLUSTERS: u64 = 240;
const PODS: &str = "/api/v1/namespaces/default/pods";
const ZONES: [&str; 2] = ["east", "west"];
const GPU: &str = "nvidia.com/gpu";

#[derive(Default)]
struct SeededCluster {
    nodes: Vec<Value>,
    pods: Vec<Value>,
    /// The zone of each volume, by the name of its pod.
    volumes: BTreeMap<String, &'static str>,
    leaving: Vec<String>,
}

fn one_of<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

impl SeededCluster {
    fn new(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let mut cluster = Self::default();
        let size = rng.usize(3..6);
        let leaving = if rng.u8(..4) == 0 { 2 } else { 1 };
        let load = one_of(rng, &[0.3, 0.5, 0.6, 0.7, 0.9]);
        for number in 0..size {
            cluster.add_node(rng, seed, &format!("c{seed}-n{number}"), number < leaving, load);
        }
        cluster
    }

    /// Adds a node, with pods that it could have been given, until they request the share `load` of its CPUs.
    fn add_node(&mut self, rng: &mut Rng, seed: u64, name: &str, is_leaving: bool, load: f64) {
        let zone = one_of(rng, &ZONES);
        let millicores = one_of(rng, &[4000, 4000, 8000]);
        let mut gpus = one_of(rng, &[0, 0, 2]);
        let most_pods = one_of(rng, &[3, 110, 110, 110]);
        let is_tainted = rng.u8(..6) == 0;
        let room = json!({"cpu": format!("{millicores}m"), "memory": "16Gi", "pods": most_pods.to_string(), GPU: gpus.to_string()});
        let taints = is_tainted.then(|| json!([{"key": "team", "value": "a", "effect": "NoSchedule"}]));
        self.nodes.push(json!({
            "metadata": {"name": name, "labels": {"cluster": seed.to_string(), "zone": zone, "kubernetes.io/hostname": name}},
            "spec": {"taints": taints, "unschedulable": is_leaving},
            "status": {"allocatable": room, "capacity": room, "conditions": [{"type": "Ready", "status": "True"}]},
        }));
        if is_leaving {
            self.leaving.push(name.into());
        }

        let mut requested = 0;
        for number in 0..most_pods.min(4) {
            let cpu = one_of(rng, &[250, 500, 1000, 1000, 1500, 2500]);
            requested += cpu;
            if f64::from(requested) > load * f64::from(millicores) && number > 0 {
                break;
            }
            let pod_name = format!("{name}-p{number}");
            let resources =
                json!({"requests": {"cpu": format!("{cpu}m"), "memory": one_of(rng, &["1Gi", "1Gi", "4Gi"])}});
            let mut spec = json!({
                "nodeName": name,
                "nodeSelector": {"cluster": seed.to_string()},
                "terminationGracePeriodSeconds": 0,
                "containers": [{"name": "main", "image": "none", "resources": resources}],
            });
            if is_tainted || rng.u8(..4) == 0 {
                spec["tolerations"] = json!([{"key": "team", "value": "a"}]);
            }
            match rng.u8(..14) {
                0 => spec["nodeSelector"]["zone"] = json!(zone),
                1 | 2 if number == 0 => spec["containers"][0]["ports"] = json!([{"containerPort": 80, "hostPort": 80}]),
                3 | 4 if gpus > 0 => {
                    gpus -= 1;
                    spec["containers"][0]["resources"]["limits"] = json!({GPU: "1"});
                }
                5 => {
                    self.volumes.insert(pod_name.clone(), zone);
                    spec["volumes"] = json!([{"name": "data", "persistentVolumeClaim": {"claimName": pod_name}}]);
                }
                6 => {
                    spec["initContainers"] =
                        json!([{"name": "init", "image": "none", "resources": {"requests": {"memory": "3Gi"}}}])
                }
                7 => spec["priorityClassName"] = json!(if is_leaving { "high" } else { "filler" }),
                // The estimate knows nothing of this, so it can only miss.
                8 => {
                    let term = json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"alone": "yes"}}});
                    spec["affinity"]["podAntiAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"] =
                        json!([term]);
                }
                _ => {}
            }
            let labels = json!({"alone": if spec["affinity"].is_object() { "yes" } else { "no" }});
            let owner = json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "name": pod_name, "uid": pod_name, "controller": true});
            self.pods.push(
                json!({"metadata": {"name": pod_name, "labels": labels, "ownerReferences": [owner]}, "spec": spec}),
            );
        }
    }

    /// Creates the objects, and returns the estimate, which is made from what the API server has stored.
    async fn create(&self, plane: &ControlPlane) -> Result<usize> {
        let mut state = ClusterState::default();
        for node in &self.nodes {
            let stored = plane.request("POST", "/api/v1/nodes", Some(node.clone())).await?;
            state.nodes.insert(objects::name(node).into(), Box::new((&serde_json::from_value::<Node>(stored)?).into()));
        }
        for (name, zone) in &self.volumes {
            state.volumes.apply(&serde_json::from_value(create_bound_volume(plane, name, zone).await?)?);
        }
        for pod in &self.pods {
            let mut stored = plane.request("POST", PODS, Some(pod.clone())).await?;
            // The estimate would take a pod that was created with its node to bypass the scheduler.
            stored["metadata"]["managedFields"].take();
            state.pods.apply(&serde_json::from_value(stored)?, NAMESPACE);
        }
        for mut replacement in self.replacements() {
            replacement["spec"]["nodeName"].take();
            plane.request("POST", PODS, Some(replacement)).await?;
        }

        // Under `Provision`, the estimate also counts the pods that could run on no other node, as the scheduler does.
        let policy = json!({"metadata": {"name": "all"}, "spec": {"availability": {"capacity": "Provision"}}});
        let read = serde_json::from_value::<service::policy::StoredPolicy>(policy)?.read();
        state.policies.insert("all".into(), planner::cluster::Policy::new(read.policy, &read.extensions, None));
        for node in state.nodes.values_mut() {
            node.managed = true;
        }
        let leaving: Vec<&str> = self.leaving.iter().map(String::as_str).collect();
        Ok(Downtime::of_batch(&state, &leaving, service::now()).without_room.len())
    }

    fn replacements(&self) -> Vec<Value> {
        let mut pods = self.pods.clone();
        pods.retain(|pod| self.leaving.iter().any(|node| pod["spec"]["nodeName"] == **node));
        for pod in &mut pods {
            pod["metadata"]["name"] = json!(format!("{}-new", objects::name(pod)));
        }
        pods
    }

    /// How many pods have lost their place: replacements that have none, and pods that a replacement has preempted.
    fn unplaced(&self, stored: &BTreeMap<String, Value>) -> usize {
        let is_placed =
            |pod: &Value| stored.get(objects::name(pod)).is_some_and(|pod| pod["spec"]["nodeName"].is_string());
        let wanted = self.pods.iter().filter(|pod| pod["spec"]["priorityClassName"] != "filler");
        wanted.chain(&self.replacements()).filter(|pod| !is_placed(pod)).count()
    }
}

/// No controller binds volumes here, so this does.
async fn create_bound_volume(plane: &ControlPlane, name: &str, zone: &str) -> Result<Value> {
    let size = json!({"storage": "1Gi"});
    let claim = json!({
        "metadata": {"name": name, "annotations": {"pv.kubernetes.io/bind-completed": "yes"}},
        "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": size}, "volumeName": name},
    });
    plane.request("POST", "/api/v1/namespaces/default/persistentvolumeclaims", Some(claim)).await?;
    let term = json!({"matchExpressions": [{"key": "zone", "operator": "In", "values": [zone]}]});
    let spec = json!({
        "accessModes": ["ReadWriteOnce"],
        "capacity": size,
        "claimRef": {"namespace": "default", "name": name},
        "csi": {"driver": "example.com", "volumeHandle": name},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
    });
    plane.request("POST", "/api/v1/persistentvolumes", Some(json!({"metadata": {"name": name}, "spec": spec}))).await?;
    let path = format!("/api/v1/persistentvolumes/{name}/status");
    plane.request("PATCH", &path, Some(json!({"status": {"phase": "Bound"}}))).await
}

/// Waits until the scheduler has bound or refused every pod, and is preempting for none. Returns the pods by name.
async fn wait_for_scheduler(plane: &ControlPlane) -> Result<BTreeMap<String, Value>> {
    loop {
        let unbound = plane.request("GET", &format!("{PODS}?fieldSelector=spec.nodeName%3D"), None).await?;
        let is_refused = |pod: &Value| {
            pod["status"]["conditions"][0]["reason"] == "Unschedulable" && pod["status"]["nominatedNodeName"].is_null()
        };
        if items(&unbound["items"]).iter().all(is_refused) {
            let all = plane.request("GET", PODS, None).await?;
            return Ok(items(&all["items"]).iter().map(|pod| (objects::name(pod).to_owned(), pod.clone())).collect());
        }
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    }
}

#[test]
fn the_estimate_never_strands_more_pods_than_the_scheduler_does() -> Result<()> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let plane = ControlPlane::start().await?;
        plane.kubectl("create serviceaccount default -n default").await?;
        plane.kubectl("create priorityclass high --value=1000").await?;
        plane.kubectl("create priorityclass filler --value=-1").await?;
        let clusters: Vec<_> = (0..CLUSTERS).map(SeededCluster::new).collect();
        let estimates: Vec<usize> =
            stream::iter(&clusters).map(|cluster| cluster.create(&plane)).buffered(4).try_collect().await?;
        plane.start_scheduler()?;
        let stored = tokio::time::timeout(std::time::Duration::from_secs(300), wait_for_scheduler(&plane)).await??;

        let mut short = 0;
        let mut missed = 0;
        for (seed, (cluster, estimate)) in clusters.iter().zip(estimates).enumerate() {
            let unplaced = cluster.unplaced(&stored);
            assert!(estimate <= unplaced, "seed {seed}: {estimate} pods were said not to fit, and {unplaced} did not");
            short += usize::from(unplaced > 0);
            missed += usize::from(unplaced > 0 && estimate == 0);
        }
        println!(
            "of {CLUSTERS} clusters, the scheduler left pods without a node in {short}; the estimate missed {missed}"
        );
        // An estimate that never found a shortage would pass the check above.
        assert!(short >= 50 && short + 50 <= clusters.len() && missed * 3 < short, "{missed} of {short} were missed");
        Ok(())
    })
}
