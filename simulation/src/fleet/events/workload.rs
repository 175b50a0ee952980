//! The events that affect one workload. An event goes in and the workload changes. Its pods follow at the next
//! reconcile.

use crate::fleet::{
    cluster::Cluster,
    run::{Revert, Run},
    script::WorkloadEvent,
};

impl Run<'_> {
    pub fn apply_workload_event(&mut self, cluster: &mut Cluster, index: usize, event: WorkloadEvent) {
        cluster.log(|cluster| format!("> {} {event}", cluster.workloads[index].spec.name));
        let now = cluster.now;
        let workload = &mut cluster.workloads[index];
        workload.upset_at = now;
        match event {
            WorkloadEvent::Deploy(symptom) => {
                workload.revisions.push(symptom);
                workload.had_unrelated_fault = true;
            }
            WorkloadEvent::Scale { replicas } => {
                // DNS keeps one replica, because other pods could never start without it.
                workload.spec.replicas = if workload.is_dns() { replicas.max(1) } else { replicas };
            }
            WorkloadEvent::Outage { symptom, lasts } => {
                workload.outage = Some(symptom);
                workload.had_unrelated_fault = true;
                self.revert_at(now + lasts, Revert::EndOutage { workload: index });
            }
            WorkloadEvent::Unschedulable { lasts } => {
                workload.spec.replicas += 1;
                workload.unschedulable = true;
                self.revert_at(now + lasts, Revert::AllowScheduling { workload: index });
            }
        }
    }
}
