//! Builds the workloads that scenarios deploy. A name and a few options go in, and a manifest for the namespace
//! `default` comes out.

use serde_json::{Value, json};

/// A workload, with perhaps a PodDisruptionBudget.
#[derive(Clone, Debug)]
pub struct Workload {
    pub(crate) name: String,
    kind: Kind,
    pod_template: Value,
    /// The `maxUnavailable` of the workload's PDB, if it has one.
    pdb_max_unavailable: Option<Value>,
}

#[derive(Clone, Copy, Debug)]
enum Kind {
    Deployment { replicas: usize },
    StatefulSet { replicas: usize },
    DaemonSet,
    Job,
    Pod,
}

impl Workload {
    fn new(kind: Kind, name: &str) -> Self {
        let container = json!({"name": "main", "image": "simulated", "resources": {"requests": {"cpu": "100m"}}});
        let pod_template = json!({"metadata": {"labels": {"app": name}}, "spec": {"containers": [container]}});
        Self { name: name.into(), kind, pod_template, pdb_max_unavailable: None }
    }

    /// A Deployment.
    pub fn deployment(name: &str, replicas: usize) -> Self {
        Self::new(Kind::Deployment { replicas }, name)
    }

    /// A StatefulSet.
    pub fn stateful_set(name: &str, replicas: usize) -> Self {
        Self::new(Kind::StatefulSet { replicas }, name)
    }

    /// A DaemonSet.
    pub fn daemon_set(name: &str) -> Self {
        Self::new(Kind::DaemonSet, name)
    }

    /// A pod with no controller.
    pub fn pod(name: &str) -> Self {
        Self::new(Kind::Pod, name)
    }

    /// A Job whose pod runs for `millis` milliseconds.
    pub fn job(name: &str, millis: u64) -> Self {
        let job = Self::new(Kind::Job, name).with_pod_spec("restartPolicy", json!("Never"));
        job.annotated("sandbox/runs-ms", &millis.to_string())
    }

    /// Adds a PodDisruptionBudget with this `maxUnavailable`.
    pub fn pdb(self, max_unavailable: impl Into<Value>) -> Self {
        Self { pdb_max_unavailable: Some(max_unavailable.into()), ..self }
    }

    /// Makes the pods prefer this node. They run elsewhere while it is not schedulable.
    pub fn prefer_node(self, node: &str) -> Self {
        let requirement = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": [node]});
        let term = json!({"weight": 100, "preference": {"matchExpressions": [requirement]}});
        let affinity = json!({"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [term]}});
        self.with_pod_spec("affinity", affinity)
    }

    /// Makes the pods request this much CPU. A node has 4.
    pub fn requests_cpu(mut self, cpu: &str) -> Self {
        self.pod_template["spec"]["containers"][0]["resources"]["requests"]["cpu"] = json!(cpu);
        self
    }

    /// Gives the pods a behavior that the simulated kubelets or the observer know:
    ///
    /// - `crashes`: the container crashes as soon as it starts.
    /// - `flaps`: the container is Ready for a moment, and then crashes.
    /// - `hangs`: the container runs, and never becomes Ready.
    /// - `fails`: a Job's pod fails at the end of its run.
    /// - `lingers`: a Job's pod does not end while it has this annotation.
    /// - `never-stops`: a deleted pod does not stop.
    /// - `may-stay`: the observer allows a reboot to find the pod on the node.
    pub fn with_behavior(self, behavior: &str) -> Self {
        self.annotated(&format!("sandbox/{behavior}"), "")
    }

    /// Makes the pods take `millis` milliseconds to start, after a reboot too.
    pub fn starts_in(self, millis: u64) -> Self {
        self.annotated("sandbox/start-ms", &millis.to_string())
    }

    /// Makes the pods Ready only while the workload `other` has a Ready pod.
    pub fn needs(self, other: &str) -> Self {
        self.annotated("sandbox/needs", other)
    }

    /// Sets an annotation on the pods.
    pub fn annotated(mut self, key: &str, value: &str) -> Self {
        self.pod_template["metadata"]["annotations"][key] = json!(value);
        self
    }

    /// Sets a field in the spec of the pods.
    pub fn with_pod_spec(mut self, field: &str, value: Value) -> Self {
        self.pod_template["spec"][field] = value;
        self
    }

    /// How many pods the workload has, or `None` if it has one on each node.
    pub(crate) fn replicas(&self) -> Option<usize> {
        match self.kind {
            Kind::Deployment { replicas } | Kind::StatefulSet { replicas } => Some(replicas),
            Kind::Job | Kind::Pod => Some(1),
            Kind::DaemonSet => None,
        }
    }

    /// The mirror pod that the kubelet of `node` would create if this were a static pod. `owner` refers to the Node.
    pub(crate) fn mirror_pod(&self, node: &str, owner: Value) -> Value {
        let mut pod = self.pod_template.clone();
        pod["metadata"]["name"] = json!(format!("{}-{node}", self.name));
        pod["metadata"]["ownerReferences"] = json!([owner]);
        pod["metadata"]["annotations"]["kubernetes.io/config.source"] = json!("file");
        pod["metadata"]["annotations"]["kubernetes.io/config.hash"] = json!(self.name);
        pod["metadata"]["annotations"]["kubernetes.io/config.mirror"] = json!(self.name);
        pod["spec"]["nodeName"] = json!(node);
        pod
    }

    /// The workload's objects, for `kubectl apply`. The PDB comes first.
    pub fn manifest(&self) -> String {
        let mut items = Vec::new();
        if let Some(max_unavailable) = &self.pdb_max_unavailable {
            let spec = json!({"selector": self.selector(), "maxUnavailable": max_unavailable});
            items.push(self.object("policy/v1", "PodDisruptionBudget", spec));
        }
        items.push(self.workload_object());
        json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string()
    }

    fn workload_object(&self) -> Value {
        let template = &self.pod_template;
        let selector = self.selector();
        match self.kind {
            Kind::Deployment { replicas } => {
                let spec = json!({"selector": selector, "template": template, "replicas": replicas});
                self.object("apps/v1", "Deployment", spec)
            }
            Kind::StatefulSet { replicas } => {
                let spec = json!({"selector": selector, "template": template, "replicas": replicas});
                self.object("apps/v1", "StatefulSet", spec)
            }
            Kind::DaemonSet => self.object("apps/v1", "DaemonSet", json!({"selector": selector, "template": template})),
            Kind::Job => self.object("batch/v1", "Job", json!({"template": template, "backoffLimit": 0})),
            Kind::Pod => {
                let mut pod = self.object("v1", "Pod", template["spec"].clone());
                pod["metadata"]["labels"] = template["metadata"]["labels"].clone();
                pod["metadata"]["annotations"] = template["metadata"]["annotations"].clone();
                pod
            }
        }
    }

    fn object(&self, api_version: &str, kind: &str, spec: Value) -> Value {
        json!({
            "apiVersion": api_version,
            "kind": kind,
            "metadata": {"name": self.name, "namespace": "default"},
            "spec": spec,
        })
    }

    fn selector(&self) -> Value {
        json!({"matchLabels": {"app": self.name}})
    }
}
