//! A model of Deployments under a surge. The controller's patches of a pod go in, and the pod leaves or rejoins its
//! ReplicaSet. The Deployments come out as the controller's watch shows them.

use k8s_openapi::api::apps::v1::Deployment;
use models::surge::Attachment;
use serde_json::json;

use super::{cluster::Cluster, script::Kind, workload::WORKLOAD_NAMESPACE};

impl Cluster {
    pub fn detach_pod(&mut self, name: &str) {
        if let Some(index) = self.running_pod(name).filter(|index| self.pods[*index].attachment == Attachment::Attached)
        {
            self.log(|_| format!("pod {name} is detached"));
            self.pods[index].attachment = Attachment::Detached;
            self.pod_changed(index);
        }
    }

    /// Takes one step back. The model's ReplicaSets adopt a pod at once, and are never deleted.
    pub fn reattach_pod(&mut self, name: &str) {
        let Some(index) = self.running_pod(name) else { return };
        self.pods[index].attachment = match self.pods[index].attachment {
            Attachment::Detached => Attachment::Reattaching,
            _ => Attachment::Attached,
        };
        self.log(|cluster| format!("pod {name} is {:?}", cluster.pods[index].attachment));
        self.pod_changed(index);
    }

    /// Whether some pod of a workload is of an older revision.
    pub fn is_rolling_out(&self, workload: usize) -> bool {
        let latest = self.workloads[workload].latest_revision();
        self.pods.iter().any(|pod| pod.workload == workload && pod.is_outdated(latest))
    }

    /// The Deployment of each workload that has ReplicaSets.
    pub fn deployments(&self) -> Vec<Deployment> {
        let mut deployments = Vec::new();
        for (index, workload) in
            self.workloads.iter().enumerate().filter(|(_, workload)| workload.spec.kind == Kind::ReplicaSet)
        {
            let strategy = if workload.is_recreated() { "Recreate" } else { "RollingUpdate" };
            let name = workload.spec.name;
            let deployment = json!({
                "metadata": {"name": name, "namespace": WORKLOAD_NAMESPACE, "labels": {"app": name}},
                "spec": {"replicas": workload.spec.replicas, "selector": {}, "template": {}, "strategy": {"type": strategy}},
                "status": {"replicas": 1, "updatedReplicas": u8::from(!self.is_rolling_out(index))},
            });
            deployments.extend(serde_json::from_value::<Deployment>(deployment).ok());
        }
        deployments
    }

    fn running_pod(&self, name: &str) -> Option<usize> {
        self.pods.iter().position(|pod| pod.name == name && !pod.is_terminating())
    }
}
