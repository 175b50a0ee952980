//! What the observer knows of a simulated host. A host goes in, and a plain copy of the facts that matter comes out.

use semver::Version;

use crate::host::{Defect, Host, Settings};

/// A host at one moment.
pub(crate) struct HostSnapshot {
    /// The name of the host's Node.
    pub name: String,
    /// The version that the host runs.
    pub version: Version,
    /// The defect of that version, if it is a bad release.
    pub defect: Option<Defect>,
    pub is_rebooting: bool,
    /// Whether the next boot would start another image.
    pub is_activated: bool,
    /// Whether the host's settings differ from those that its owner chose.
    pub has_changed_settings: bool,
    /// The version that each requested reboot went into.
    reboots: Vec<Version>,
}

impl HostSnapshot {
    pub fn new(host: &Host, owner_settings: &Settings, defect: Option<Defect>) -> Self {
        Self {
            name: host.name.clone(),
            version: host.version.clone(),
            defect,
            is_rebooting: host.rebooting,
            is_activated: host.is_activated(),
            has_changed_settings: host.settings != *owner_settings,
            reboots: host.reboots.clone(),
        }
    }

    pub fn reboots_into(&self, version: &Version) -> usize {
        self.reboots.iter().filter(|into| *into == version).count()
    }
}

/// Whether a defect breaks only workloads. Such a release does no harm until a workload lands on the node.
pub(super) fn breaks_only_workloads(defect: Defect) -> bool {
    matches!(defect, Defect::AppsCrash | Defect::AppsHang | Defect::AppsFlap | Defect::DaemonsFlap)
}
