//! Makes a script's events happen. An event goes in and the cluster changes. An event that lasts for a while also
//! schedules the revert that ends it.
//!
//! In the story, each line that comes from the script begins with `>`.

mod advice;
mod cluster;
mod linux;
mod node;
mod operation;
mod policy;
mod release;
mod revert;
mod workload;

use self::advice::Followed;
pub(super) use self::policy::{APPROVER, EXPEDITER};
pub(super) use self::release::ROLLBACK_REQUESTER;
use super::{cluster::Cluster, run::Run, script::Event};

impl Run<'_> {
    /// Returns the advice that the event has followed, if any, for the caller to check its effect.
    pub fn apply_event(&mut self, cluster: &mut Cluster, event: &Event) -> Option<Followed> {
        cluster.needs_reconciling = true;
        cluster.needs_recording = true;
        cluster.last_event_at = cluster.now;
        match event {
            Event::Publish(release) => self.publish_release(cluster, *release),
            Event::Release(event) => self.apply_release_event(cluster, *event),
            Event::Policy { name, event } => self.apply_policy_event(cluster, name, event),
            Event::Node { among, choice, event } => {
                if let Some(node) = node::choose(cluster, *among, *choice) {
                    self.apply_node_event(cluster, node, *event);
                }
            }
            Event::Workload { choice, event } => {
                // The script's workloads are the first in the cluster, and events affect no others.
                if let Some(workload) = choice.checked_rem(self.script.workloads.len()) {
                    self.apply_workload_event(cluster, workload, *event);
                }
            }
            Event::Cluster(event) => self.apply_cluster_event(cluster, event),
            Event::FollowAdvice { choice } => return self.follow_advice(cluster, *choice),
        }
        None
    }
}
