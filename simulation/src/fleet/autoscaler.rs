//! A model of placeholder pods, their Jobs and an autoscaler. The controller's Jobs go in. Their pods are scheduled,
//! preempted or expire, and a node joins for those that fit nowhere.

use k8s_openapi::api::core::v1::{Pod as PodObject, PodSpec, PodStatus};
use kube::core::ObjectMeta;
use models::{names, time::Span};
use planner::{PlaceholderSpec, cluster::PlaceholderJob};

use super::{
    cluster::{Cluster, NAMESPACE, PodChange},
    placeholder::{Job, Placeholder},
    pod_object::{condition, container_with_one_cpu, owner},
    script::{FIRST_MINOR, NodeSpec},
};

/// How long the autoscaler takes to add a node.
const SCALE_UP_TIME: Span = Span::seconds(80);
/// The node that the autoscaler adds.
const NEW_NODE: NodeSpec = NodeSpec {
    pool: None,
    zone: "east",
    has_gpus: false,
    has_csi_driver: false,
    has_static_pod: false,
    is_linux: false,
    capacity: 4,
};

impl Cluster {
    pub fn create_placeholders(&mut self, spec: &PlaceholderSpec) {
        if self.refuses_jobs || self.placeholders.jobs.contains_key(&spec.job) {
            return;
        }
        self.log(|_| format!("{} placeholder pods are created for {}", spec.count, spec.node));
        let expires_at = Some(self.now + spec.expires_after);
        self.placeholders
            .jobs
            .insert(spec.job.clone(), Job { state: PlaceholderJob::Whole, for_node: spec.node.clone(), expires_at });
        for _ in 0..spec.count {
            let name = format!("placeholder-{:0>5}", self.next_resource_version());
            let pod = Placeholder { name, job: spec.job.clone(), node: None };
            self.queue_pod_change(PodChange::Applied(self.placeholder_object(&pod)));
            self.placeholders.pods.push(pod);
        }
    }

    pub fn delete_placeholders(&mut self, job: &str) {
        self.remove_placeholders(|pod| pod.job == job);
        self.placeholders.jobs.remove(job);
        self.changes.any = true;
    }

    /// Binds the placeholders that fit, and has the autoscaler notice the others.
    pub fn schedule_placeholders(&mut self) {
        if self.placeholders.pods.is_empty() {
            return;
        }
        let present: Vec<bool> = self.nodes.iter().map(|machine| machine.present).collect();
        self.remove_placeholders(|pod| pod.node.is_some_and(|node| !present[node]));
        while let Some(index) = self.placeholders.pods.iter().position(|pod| pod.node.is_none()) {
            let Some(node) = (0..self.nodes.len()).find(|node| self.takes_pods(*node) && self.has_room(*node)) else {
                if self.placeholders.spare_nodes > 0 {
                    self.placeholders.scale_up_at.get_or_insert(self.now + SCALE_UP_TIME);
                }
                return;
            };
            self.placeholders.pods[index].node = Some(node);
            self.queue_pod_change(PodChange::Applied(self.placeholder_object(&self.placeholders.pods[index])));
        }
    }

    /// Frees the room of one placeholder for a real pod, and returns its node.
    pub fn preempt_placeholder(&mut self) -> Option<usize> {
        let is_victim = |pod: &&Placeholder| pod.node.is_some_and(|node| self.takes_pods(node));
        let victim = self.placeholders.pods.iter().find(is_victim)?;
        let node = victim.node;
        let name = victim.name.clone();
        self.remove_placeholders(|pod| pod.name == name);
        node
    }

    /// Does what is due: a node joins, or Jobs expire.
    pub fn step_placeholders(&mut self) {
        let now = self.now;
        if self.placeholders.scale_up_at.take_if(|at| *at <= now).is_some() {
            self.log(|_| "the autoscaler adds a node".into());
            self.placeholders.spare_nodes = self.placeholders.spare_nodes.saturating_sub(1);
            self.add_node(NEW_NODE, semver::Version::new(1, FIRST_MINOR, 0));
        }
        let mut expired = Vec::new();
        for (name, job) in &mut self.placeholders.jobs {
            if job.expires_at.take_if(|at| *at <= now).is_some() {
                expired.push(name.clone());
            }
        }
        self.remove_placeholders(|pod| expired.contains(&pod.job));
    }

    pub fn placeholder_objects(&self) -> impl Iterator<Item = PodObject> {
        self.placeholders.pods.iter().map(|pod| self.placeholder_object(pod))
    }

    fn remove_placeholders(&mut self, is_removed: impl Fn(&Placeholder) -> bool) {
        let removed: Vec<_> = self.placeholders.pods.extract_if(.., |pod| is_removed(pod)).collect();
        for pod in removed {
            if let Some(job) = self.placeholders.jobs.get_mut(&pod.job) {
                job.state = PlaceholderJob::HasLostPod;
            }
            self.queue_pod_change(PodChange::Deleted(self.placeholder_object(&pod)));
        }
    }

    fn placeholder_object(&self, pod: &Placeholder) -> PodObject {
        let metadata = ObjectMeta {
            name: Some(pod.name.clone()),
            namespace: Some(NAMESPACE.into()),
            labels: Some([(names::COMPONENT_LABEL.into(), names::PLACEHOLDER.into())].into()),
            owner_references: Some(vec![owner("batch/v1", "Job", &pod.job)]),
            ..ObjectMeta::default()
        };
        let spec = PodSpec {
            node_name: pod.node.map(|node| self.nodes[node].name.clone()),
            containers: vec![container_with_one_cpu()],
            priority: Some(-10),
            ..PodSpec::default()
        };
        let conditions = Some(vec![condition("PodScheduled", pod.node.is_some(), self.now)]);
        PodObject { metadata, spec: Some(spec), status: Some(PodStatus { conditions, ..PodStatus::default() }) }
    }
}
