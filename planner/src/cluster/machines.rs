//! What the controller knows of Cluster API's Machines.

use std::collections::BTreeSet;

use super::Tracked;

/// The namespace and name of a Machine.
pub type MachineName = (String, String);

/// The Machines. They may be in another cluster, so the controller plans without waiting for their first list.
#[derive(Clone, Debug, Default)]
pub struct Machines {
    /// Whether the first list has ended. Until then, a Machine that is not known may still exist.
    pub listed: bool,
    /// The Machines that have been read.
    pub known: Tracked<MachineName, Machine>,
    /// The Machines to which a write is in progress.
    pub writing: BTreeSet<MachineName>,
}

impl Machines {
    /// Whether the Machine is known, and is not being deleted.
    pub(crate) fn is_in_service(&self, name: &MachineName) -> bool {
        self.known.get(name).is_some_and(|machine| !machine.deleting)
    }
}

/// A Cluster API Machine.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Machine {
    /// The version of the object that was read.
    pub resource_version: String,
    /// Whether the Machine is being deleted.
    pub deleting: bool,
    /// Whether the Machine has the annotation `cluster.x-k8s.io/skip-remediation`.
    pub skips_remediation: bool,
    /// Whether the operator has added that annotation.
    pub marked: bool,
}
