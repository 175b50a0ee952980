//! Puts the parts of a script into words, for the story of a run.
//!
//! The words for an event of a release, a node or a workload leave out the subject, which is chosen only when the event
//! happens. The story puts the subject's name in front.

use std::fmt::{Display, Formatter, Result};

use super::{ClusterEvent, Kind, NewRelease, NodeEvent, NodeSpec, ReleaseEvent, Script, WorkloadEvent, WorkloadSpec};

impl Script {
    /// Describes the cluster that the script starts from, one thing a line.
    pub(crate) fn describe(&self) -> String {
        let mut lines = vec![format!("chart values: {}", self.values)];
        for policy in &self.policies {
            lines.push(format!("policy {}: {}", policy.name, policy.spec));
        }
        for (index, node) in self.nodes.iter().enumerate() {
            lines.push(format!("node-{}: {node}", index + 1));
        }
        for workload in &self.workloads {
            lines.push(workload.to_string());
        }
        if self.shows_room {
            lines.push(format!("pods have requests, and an autoscaler may add {} nodes", self.spare_nodes));
        }
        if self.flaky {
            lines.push("some of the controller's writes are lost, and it sometimes dies after one".into());
        }
        lines.join("\n")
    }
}

impl Display for NodeSpec {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        let pool = self.pool.unwrap_or("none");
        write!(f, "pool {pool}, zone {}, room for {} replicas", self.zone, self.capacity)?;
        if self.is_linux {
            write!(f, ", Linux")?;
        }
        if self.has_gpus {
            write!(f, ", GPUs")?;
        }
        if self.has_csi_driver {
            write!(f, ", a CSI driver")?;
        }
        if self.has_static_pod {
            write!(f, ", a static pod")?;
        }
        Ok(())
    }
}

impl Display for WorkloadSpec {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        write!(f, "{:?} {}: starts in {}", self.kind, self.name, self.startup_time)?;
        if self.kind == Kind::DaemonSet {
            if self.needs_dns {
                write!(f, ", needs dns")?;
            }
            return Ok(());
        }
        write!(f, ", {} replicas", self.replicas)?;
        if let Some(max_unavailable) = self.pdb_max_unavailable {
            write!(f, ", of which {max_unavailable} may be down")?;
        }
        Ok(())
    }
}

impl Display for NewRelease {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        write!(f, "is published")?;
        if self.in_waves {
            write!(f, " in waves")?;
        }
        if let Some(defect) = self.defect {
            write!(f, ", with the defect {defect:?}")?;
        }
        Ok(())
    }
}

impl Display for ReleaseEvent {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        match self {
            Self::Recall => write!(f, "is recalled"),
            Self::Fix => write!(f, "loses any defect"),
            Self::Retry => write!(f, "is retried"),
            Self::Approve => write!(f, "is approved"),
            Self::Revoke => write!(f, "is no longer approved"),
            Self::FinishInOtherCluster => write!(f, "finishes in the other cluster"),
            Self::HaltInOtherCluster => write!(f, "is halted in the other cluster"),
        }
    }
}

impl Display for NodeEvent {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        match self {
            Self::Hold { lasts } => write!(f, "is held for {lasts}"),
            Self::MoveToPool(pool) => write!(f, "moves to pool {}", pool.unwrap_or("none")),
            Self::Unlabel { lasts } => write!(f, "loses the operator's label for {lasts}"),
            Self::Cordon { lasts } => write!(f, "is cordoned by hand for {lasts}"),
            Self::Delete => write!(f, "is deleted"),
            Self::PowerCut { lasts } => write!(f, "loses its power for {lasts}"),
            Self::Deselect => write!(f, "is no longer selected by the DaemonSet"),
            Self::RestartPod { .. } => write!(f, "has one pod restart once"),
            Self::RollBack => write!(f, "is to roll back, on request"),
            Self::Operation(event) => write!(f, "gets the event {event:?}"),
            Self::Linux(event) => write!(f, "has the Linux event {event:?}"),
            Self::RestartAgent => write!(f, "has its agent restart"),
            Self::ActivateByHand { mislabelled, lasts } => {
                let label = if *mislabelled { ", under an older label" } else { "" };
                write!(f, "has the newest release activated by hand for {lasts}{label}")
            }
        }
    }
}

impl Display for WorkloadEvent {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        match self {
            Self::Deploy(Some(symptom)) => write!(f, "gets a new revision that {symptom:?}"),
            Self::Deploy(None) => write!(f, "gets a new revision"),
            Self::Scale { replicas } => write!(f, "is scaled to {replicas}"),
            Self::Outage { symptom, lasts } => write!(f, "{symptom:?} on every node for {lasts}"),
            Self::Unschedulable { lasts } => write!(f, "gets one more replica, and cannot be scheduled for {lasts}"),
        }
    }
}

impl Display for ClusterEvent {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        match self {
            Self::PauseFleet { lasts } => write!(f, "the fleet is paused for {lasts}"),
            Self::AddNode { spec, on_newest } => {
                let which = if *on_newest { "newest" } else { "first" };
                write!(f, "a node joins on the {which} version: {spec}")
            }
            Self::RunPod { kind, do_not_disrupt, lasts } => {
                write!(f, "a {kind:?} pod runs for {lasts}, with do-not-disrupt: {do_not_disrupt}")
            }
            Self::CloseGates { lasts } => write!(f, "an alert fires for {lasts}"),
            Self::RefuseJobs { lasts } => write!(f, "a quota refuses Jobs for {lasts}"),
            Self::StopController { lasts } => write!(f, "the controller stops for {lasts}"),
            Self::OtherClusterDown { lasts } => write!(f, "the other cluster cannot be reached for {lasts}"),
            Self::Relist => write!(f, "the controller lists everything anew"),
            Self::RepositoryDown { lasts } => write!(f, "the update repository is down for {lasts}"),
        }
    }
}
