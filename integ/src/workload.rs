//! Workloads for scenarios to deploy. They go into the namespace `default`.

use serde_json::{Value, json};

/// A workload, with perhaps a budget.
#[derive(Clone, Debug)]
pub struct Workload {
    pub(crate) name: String,
    /// How many pods become Ready, where that does not depend on the nodes.
    pub(crate) replicas: Option<usize>,
    kind: &'static str,
    template: Value,
    budget: Option<Value>,
}

impl Workload {
    fn new(kind: &'static str, name: &str, replicas: Option<usize>) -> Self {
        let container = json!({"name": "main", "image": "simulated", "resources": {"requests": {"cpu": "100m"}}});
        let template = json!({"metadata": {"labels": {"app": name}}, "spec": {"containers": [container]}});
        Self { name: name.into(), replicas, kind, template, budget: None }
    }

    /// A Deployment.
    pub fn deployment(name: &str, replicas: usize) -> Self {
        Self::new("Deployment", name, Some(replicas))
    }

    /// A StatefulSet.
    pub fn stateful_set(name: &str, replicas: usize) -> Self {
        Self::new("StatefulSet", name, Some(replicas))
    }

    /// A DaemonSet.
    pub fn daemon_set(name: &str) -> Self {
        Self::new("DaemonSet", name, None)
    }

    /// A pod with no controller.
    pub fn pod(name: &str) -> Self {
        Self::new("Pod", name, Some(1))
    }

    /// A Job that runs for so long.
    pub fn job(name: &str, millis: u64) -> Self {
        Self::new("Job", name, Some(1))
            .annotated("sandbox/runs-ms", &millis.to_string())
            .with("restartPolicy", json!("Never"))
    }

    /// With a budget of this `maxUnavailable`.
    pub fn budget(self, max_unavailable: impl Into<Value>) -> Self {
        Self { budget: Some(max_unavailable.into()), ..self }
    }

    /// On this node if it can be, and else anywhere.
    pub fn on(self, node: &str) -> Self {
        let term = json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}]});
        self.with("affinity", json!({"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": term}]}}))
    }

    /// With one of the habits that the simulated kubelets know: `crashes`, `flaps`, `hangs`, `fails`, `lingers` or
    /// `never-stops`; or `may-stay`, which tells the observer that a reboot may find it on the node.
    pub fn that(self, habit: &str) -> Self {
        self.annotated(&format!("sandbox/{habit}"), "")
    }

    /// With pods that take so long to start, after a reboot too.
    pub fn starts_in(self, millis: u64) -> Self {
        self.annotated("sandbox/start-ms", &millis.to_string())
    }

    /// With pods that are Ready only while the workload `other` has a Ready pod.
    pub fn needs(self, other: &str) -> Self {
        self.annotated("sandbox/needs", other)
    }

    /// With an annotation on its pods.
    pub fn annotated(mut self, key: &str, value: &str) -> Self {
        self.template["metadata"]["annotations"][key] = json!(value);
        self
    }

    /// With a field in the spec of its pods.
    pub fn with(mut self, field: &str, value: Value) -> Self {
        self.template["spec"][field] = value;
        self
    }

    /// The mirror pod that the kubelet of `node` would create for it as a static pod. `owner` refers to the Node.
    pub(crate) fn mirror_pod(&self, node: &str, owner: Value) -> Value {
        let mut pod = self.template.clone();
        pod["metadata"]["name"] = json!(format!("{}-{node}", self.name));
        pod["metadata"]["ownerReferences"] = json!([owner]);
        pod["metadata"]["annotations"]["kubernetes.io/config.source"] = json!("file");
        pod["metadata"]["annotations"]["kubernetes.io/config.hash"] = json!(self.name);
        pod["metadata"]["annotations"]["kubernetes.io/config.mirror"] = json!(self.name);
        pod["spec"]["nodeName"] = json!(node);
        pod
    }

    /// Its objects, for `kubectl apply`.
    pub fn manifest(&self) -> String {
        let (metadata, selector) =
            (json!({"name": self.name, "namespace": "default"}), json!({"matchLabels": {"app": self.name}}));
        let mut object = json!({"apiVersion": "apps/v1", "kind": self.kind, "metadata": metadata});
        match self.kind {
            "Pod" => {
                (object["apiVersion"], object["spec"]) = (json!("v1"), self.template["spec"].clone());
                ["labels", "annotations"]
                    .iter()
                    .for_each(|part| object["metadata"][part] = self.template["metadata"][part].clone());
            }
            "Job" => {
                (object["apiVersion"], object["spec"]) =
                    (json!("batch/v1"), json!({"template": self.template, "backoffLimit": 0}))
            }
            "DaemonSet" => object["spec"] = json!({"selector": selector, "template": self.template}),
            _ => object["spec"] = json!({"selector": selector, "template": self.template, "replicas": self.replicas}),
        }
        let budget = self.budget.as_ref().map(|max| {
            let spec = json!({"selector": selector, "maxUnavailable": max});
            json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": metadata, "spec": spec})
        });
        json!({"apiVersion": "v1", "kind": "List", "items": Vec::from_iter(budget.into_iter().chain([object]))})
            .to_string()
    }
}
