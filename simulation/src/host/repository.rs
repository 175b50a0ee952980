//! The update repository that simulated hosts read. A test publishes releases in it, and says what is wrong with each.

use std::collections::{BTreeMap, BTreeSet};

use semver::Version;
use serde::{Deserialize, Serialize};

/// The update repository.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Repository {
    /// The published releases.
    pub releases: BTreeMap<Version, Release>,
    /// While this is set, the repository cannot be reached, and every update command fails with this text.
    pub error: Option<String>,
}

/// A published version of Bottlerocket.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Release {
    /// What goes wrong on a host that boots the release.
    pub defect: Option<Defect>,
    /// The names of the hosts that the release's waves have not reached.
    pub held_from: BTreeSet<String>,
    /// Whether the release is recalled. If so, no host is offered it, and hosts that run it choose a downgrade.
    pub recalled: bool,
    /// Why the release cannot be downloaded.
    pub image: Option<ImageFault>,
}

/// Why a release cannot be downloaded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ImageFault {
    /// The root image is not in the repository.
    Missing,
    /// The root image fails its checksum.
    Damaged,
    /// No migration of settings leads to the release.
    NoMigration,
}

/// What can be wrong with a release.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Defect {
    /// The image does not boot, and the host goes back to the old image.
    FallsBack,
    /// The image boots, but the kubelet never starts.
    NoKubelet,
    /// The kubelet runs, but the Node is not Ready.
    NodeNotReady,
    /// The pods of DaemonSets crash, except the agent's.
    DaemonsCrash,
    /// Application pods crash. These are all pods except those of DaemonSets, static pods and the operator's.
    AppsCrash,
    /// Application pods run, but never become Ready.
    AppsHang,
    /// Application pods become Ready, run for a while and exit, again and again.
    AppsFlap,
    /// The pods of DaemonSets, except the agent's, become Ready, run for a while and exit, again and again.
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
