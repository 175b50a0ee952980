//! The update repository.

use std::collections::{BTreeMap, BTreeSet};

use semver::Version;
use serde::{Deserialize, Serialize};

/// The update repository.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Repository {
    /// What is published.
    pub releases: BTreeMap<Version, Release>,
    /// While this is set, it cannot be reached.
    pub error: Option<String>,
}

/// A release.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Release {
    /// What is wrong with it.
    pub defect: Option<Defect>,
    /// The hosts that its wave has not reached.
    pub held_from: BTreeSet<String>,
    /// It is no longer offered, and hosts that run it choose a downgrade.
    pub recalled: bool,
    /// Why it cannot be downloaded.
    pub image: Option<ImageFault>,
}

/// Why a release cannot be downloaded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ImageFault {
    /// Its root image is not in the repository.
    Missing,
    /// Its root image fails its checksum.
    Damaged,
    /// No migration of settings leads to it.
    NoMigration,
}

/// What can be wrong with a release.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Defect {
    /// It does not boot, and the host goes back to the old image.
    FallsBack,
    /// It boots, but the kubelet never starts.
    NoKubelet,
    /// The kubelet runs, but the Node is not Ready.
    NodeNotReady,
    /// The pods of DaemonSets crash, but for the agent's.
    DaemonsCrash,
    /// All other pods crash, but for the operator's.
    AppsCrash,
    /// Those pods run, but never become Ready.
    AppsHang,
    /// Those pods become Ready, run for a while and exit, again and again.
    AppsFlap,
    /// So do the pods of DaemonSets, but for the agent's.
    DaemonsFlap,
    /// Static pods crash.
    StaticPodsCrash,
    /// The Node offers none of its GPUs.
    NoGpu,
    /// No CSI driver registers with the kubelet.
    NoCsiDriver,
}

impl Repository {
    /// What is wrong with a version.
    pub fn defect(&self, version: &Version) -> Option<Defect> {
        self.releases.get(version)?.defect
    }
}
