//! The parts of a script in words, for the story of a run.

use std::fmt::{Display, Formatter, Result};

use super::{
    cluster::Cluster,
    events::Undo,
    script::{Event, Kind, NodeSpec, WorkloadSpec},
};

impl Display for NodeSpec {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        write!(f, "pool {}, zone {}, room for {} replicas", self.pool.unwrap_or("none"), self.zone, self.room)?;
        let extras =
            [(self.has_gpus, "GPUs"), (self.has_csi_driver, "a CSI driver"), (self.has_static_pod, "a static pod")];
        extras.into_iter().filter(|(has, _)| *has).try_for_each(|(_, what)| write!(f, ", {what}"))
    }
}

impl Display for WorkloadSpec {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        write!(f, "{:?} {}: starts in {}", self.kind, self.name, self.start_time)?;
        if self.kind == Kind::DaemonSet {
            return if self.needs_dns { write!(f, ", needs dns") } else { Ok(()) };
        }
        write!(f, ", {} replicas", self.replicas)?;
        self.budget.map_or(Ok(()), |most| write!(f, ", of which {most} may be down"))
    }
}

/// An event that strikes a node, a workload or a release reads as what follows the name of that.
impl Display for Event {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        match self {
            Self::Publish { defect, in_waves } => {
                let waves = if *in_waves { " in waves" } else { "" };
                match defect {
                    Some(defect) => write!(f, "is published{waves}, with the defect {defect:?}"),
                    None => write!(f, "is published{waves}"),
                }
            }
            Self::Withdraw => write!(f, "is recalled"),
            Self::Mend => write!(f, "loses any defect"),
            Self::Retry => write!(f, "is retried"),
            Self::PauseFleet(lasts) => write!(f, "the fleet is paused for {lasts}"),
            Self::PausePolicy(policy, lasts) => write!(f, "policy {policy} is paused for {lasts}"),
            Self::Hold(_, lasts) => write!(f, "is held for {lasts}"),
            Self::Expedite { policy, lasts, cross_freezes, .. } => {
                write!(f, "is expedited in policy {policy} for {lasts}, with crossFreezes: {cross_freezes}")
            }
            Self::Pin { policy, .. } => write!(f, "becomes the version.allow of policy {policy}"),
            Self::Apply(policy, spec) => write!(f, "policy {policy} is applied: {spec}"),
            Self::BreakPolicy(policy) => write!(f, "policy {policy} gets a mistake"),
            Self::DeletePolicy(policy) => write!(f, "policy {policy} is deleted"),
            Self::MoveToPool(_, pool) => write!(f, "moves to pool {}", pool.unwrap_or("none")),
            Self::Unlabel(_, lasts) => write!(f, "loses the operator's label for {lasts}"),
            Self::Cordon(_, lasts) => write!(f, "is cordoned by hand for {lasts}"),
            Self::Join { node, on_newest: true } => write!(f, "a node joins on the newest version: {node}"),
            Self::Join { node, .. } => write!(f, "a node joins on the first version: {node}"),
            Self::Leave(_) => write!(f, "is deleted"),
            Self::PowerCut(_, lasts) => write!(f, "loses its power for {lasts}"),
            Self::Deploy(_, Some(symptom)) => write!(f, "gets a new revision that {symptom:?}"),
            Self::Deploy(_, None) => write!(f, "gets a new revision"),
            Self::Scale(_, replicas) => write!(f, "is scaled to {replicas}"),
            Self::Outage(_, symptom, lasts) => write!(f, "{symptom:?} on every node for {lasts}"),
            Self::Unschedulable(_, lasts) => write!(f, "gets one more replica, and cannot be scheduled for {lasts}"),
            Self::Deselect(_) => write!(f, "is no longer selected by the DaemonSet"),
            Self::RestartPod(..) => write!(f, "has one pod restart once"),
            Self::RunPod { kind, protected, lasts } => {
                write!(f, "a {kind:?} pod runs for {lasts}, with do-not-disrupt: {protected}")
            }
            Self::CloseGates(lasts) => write!(f, "an alert fires for {lasts}"),
            Self::RefuseJobs(lasts) => write!(f, "a quota refuses Jobs for {lasts}"),
            Self::StopController(lasts) => write!(f, "the controller stops for {lasts}"),
            Self::Relist => write!(f, "the controller lists everything anew"),
            Self::RestartAgent(_) => write!(f, "has its agent restart"),
            Self::ActivateByHand { mislabelled, lasts, .. } => {
                let label = if *mislabelled { ", under an older label" } else { "" };
                write!(f, "has the newest release activated by hand for {lasts}{label}")
            }
            Self::RepositoryDown(lasts) => write!(f, "the update repository is down for {lasts}"),
        }
    }
}

impl Event {
    /// Whether its words are a whole sentence.
    pub(super) fn stands_alone(&self) -> bool {
        matches!(
            self,
            Self::PauseFleet(_)
                | Self::PausePolicy(..)
                | Self::Apply(..)
                | Self::BreakPolicy(_)
                | Self::DeletePolicy(_)
                | Self::Join { .. }
                | Self::RunPod { .. }
                | Self::CloseGates(_)
                | Self::RefuseJobs(_)
                | Self::StopController(_)
                | Self::Relist
                | Self::RepositoryDown(_)
        )
    }
}

impl Undo {
    pub(super) fn describe(&self, cluster: &Cluster) -> String {
        match self {
            Self::ResumeFleet => "the fleet is resumed".into(),
            Self::ResumePolicy(policy) => format!("policy {policy} is resumed"),
            Self::Unhold(node) => format!("{} is no longer held", cluster.nodes[*node].name),
            Self::Relabel(node) => format!("{} gets the operator's label back", cluster.nodes[*node].name),
            Self::Uncordon(node) => {
                format!("{} is uncordoned by hand, unless it is updating", cluster.nodes[*node].name)
            }
            Self::EndOutage(workload) => format!("the outage of {} ends", cluster.workloads[*workload].spec.name),
            Self::LetSchedule(workload) => format!("{} can be scheduled", cluster.workloads[*workload].spec.name),
            Self::EndPod(_) => "that pod ends".into(),
            Self::OpenGates => "the alert ends".into(),
            Self::AcceptJobs => "the quota lets Jobs through".into(),
            Self::StartController => "the controller starts".into(),
            Self::EndWaves(version) => format!("the waves of {version} reach every host"),
            Self::DeactivateByHand(node) => {
                format!("{} has any image that was activated by hand deactivated", cluster.nodes[*node].name)
            }
            Self::RestoreRepository => "the update repository is back".into(),
        }
    }
}
