//! The state of the placeholder pods, their Jobs and the autoscaler. `autoscaler.rs` changes it.

use std::collections::BTreeMap;

use models::time::Time;
use planner::cluster::PlaceholderJob;

#[derive(Default)]
pub(super) struct Placeholders {
    /// How many more nodes the autoscaler may add.
    pub spare_nodes: usize,
    pub jobs: BTreeMap<String, Job>,
    pub pods: Vec<Placeholder>,
    /// When the node that the autoscaler is adding joins.
    pub scale_up_at: Option<Time>,
}

pub(super) struct Job {
    pub state: PlaceholderJob,
    /// The name of the node that the Job is for.
    pub for_node: String,
    pub expires_at: Option<Time>,
}

pub(super) struct Placeholder {
    pub name: String,
    pub job: String,
    pub node: Option<usize>,
}

impl Placeholders {
    pub fn count_on(&self, node: usize) -> usize {
        self.pods.iter().filter(|pod| pod.node == Some(node)).count()
    }

    /// How many placeholders hold room for the pods of the node with this name.
    pub fn scheduled_for(&self, node: &str) -> usize {
        self.pods.iter().filter(|pod| pod.node.is_some() && self.jobs[&pod.job].for_node == node).count()
    }

    /// When a Job next expires, or a node joins.
    pub fn due(&self) -> Option<Time> {
        self.jobs.values().filter_map(|job| job.expires_at).chain(self.scale_up_at).min()
    }
}
