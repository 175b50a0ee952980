//! What the controller knows of Cluster API's Machines.

use std::collections::{BTreeMap, BTreeSet};

/// The namespace and name of a Machine.
pub type MachineName = (String, String);

/// The Machines. They may be in another cluster, so the controller plans without waiting for their first list.
#[derive(Clone, Debug, Default)]
pub struct Machines {
    /// Whether the first list has ended. Until then, a Machine that is not known may still exist.
    pub listed: bool,
    /// The Machines that have been read.
    pub known: BTreeMap<MachineName, Machine>,
    /// The Machines to which a write is in progress.
    pub writing: BTreeSet<MachineName>,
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
