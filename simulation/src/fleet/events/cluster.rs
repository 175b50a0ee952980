//! The events that affect the cluster as a whole. An event goes in, and the cluster or the controller changes.

use kube::ResourceExt;
use models::{names, time::Span};
use semver::Version;

use crate::{
    fleet::{
        cluster::Cluster,
        run::{Revert, Run},
        script::{ClusterEvent, FIRST_MINOR, Kind, WorkloadSpec},
        workload::Workload,
    },
    host::Defect,
};

/// A quota refuses Jobs for no longer than this, whatever the script says.
const MAX_JOB_REFUSAL: Span = Span::minutes(40);

impl Run<'_> {
    pub fn apply_cluster_event(&mut self, cluster: &mut Cluster, event: &ClusterEvent) {
        cluster.log(|_| format!("> {event}"));
        let now = cluster.now;
        match *event {
            ClusterEvent::PauseFleet { lasts } => {
                let pause = self.pause_annotation(now + lasts);
                cluster.edit_ledger(|ledger| {
                    ledger.annotations_mut().insert(names::PAUSE_ANNOTATION.into(), pause);
                });
                self.revert_at(now + lasts, Revert::ResumeFleet);
            }
            ClusterEvent::AddNode { ref spec, on_newest } => {
                let version = launch_version(cluster, on_newest);
                cluster.add_node(spec.clone(), version);
            }
            ClusterEvent::RunPod { kind, do_not_disrupt, lasts } => {
                let workload = run_backup_pod(cluster, kind, do_not_disrupt);
                self.revert_at(now + lasts, Revert::EndPod { workload });
            }
            ClusterEvent::CloseGates { lasts } => {
                cluster.gates_closed = true;
                cluster.changes.any = true;
                self.revert_at(now + lasts, Revert::OpenGates);
            }
            ClusterEvent::RefuseJobs { lasts } => {
                cluster.refuses_jobs = true;
                self.revert_at(now + lasts.min(MAX_JOB_REFUSAL), Revert::AcceptJobs);
            }
            ClusterEvent::StopController { lasts } => {
                if self.controller.is_some() {
                    self.controller = None;
                    self.revert_at(now + lasts, Revert::StartController);
                }
            }
            ClusterEvent::OtherClusterDown { lasts } => {
                cluster.other_cluster.unreachable = true;
                cluster.changes.any = true;
                self.revert_at(now + lasts, Revert::ReachOtherCluster);
            }
            ClusterEvent::Relist => {
                if let Some(controller) = &mut self.controller {
                    controller.relist(cluster);
                }
            }
            ClusterEvent::RepositoryDown { lasts } => {
                cluster.repository.error = Some("Failed to fetch the repository's metadata".into());
                self.revert_at(now + lasts, Revert::RestoreRepository);
            }
        }
    }
}

/// The version that a new node runs. A node cannot join on a release that never gets as far as a Ready Node.
fn launch_version(cluster: &Cluster, on_newest: bool) -> Version {
    if on_newest && let Some(newest) = cluster.newest_release() {
        let defect = cluster.repository.defect(&newest);
        if !matches!(defect, Some(Defect::FallsBack | Defect::NoKubelet | Defect::NodeNotReady)) {
            return newest;
        }
    }
    Version::new(1, FIRST_MINOR, 0)
}

/// Adds a workload with one pod, and returns the workload's index. Some policies name that pod in `blockingPods`.
fn run_backup_pod(cluster: &mut Cluster, kind: Kind, do_not_disrupt: bool) -> usize {
    let spec = WorkloadSpec {
        name: "backup",
        kind,
        replicas: 1,
        pdb_max_unavailable: None,
        startup_time: Span::seconds(2),
        needs_dns: false,
    };
    let workload = cluster.workloads.len();
    cluster.workloads.push(Workload { do_not_disrupt, ..Workload::new(spec) });
    cluster.create_pod(workload, None);
    workload
}
