//! Cluster API's Machines.

use std::collections::{BTreeMap, BTreeSet};

/// The namespace and name of a Machine.
pub type MachineName = (String, String);

/// What is known of the Machines. They may be in another cluster, so no plan waits for them to be listed.
#[derive(Clone, Debug, Default)]
pub struct Machines {
    /// Whether their first list has ended. Until then, one that is not known may well exist.
    pub listed: bool,
    /// Those that are known.
    pub known: BTreeMap<MachineName, Machine>,
    /// Those to which a write is on its way.
    pub writing: BTreeSet<MachineName>,
}

/// A Cluster API Machine.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Machine {
    /// The version that was read.
    pub resource_version: String,
    /// Whether it is being deleted.
    pub deleting: bool,
    /// Whether it has the annotation `cluster.x-k8s.io/skip-remediation`.
    pub skips_remediation: bool,
    /// Whether we put it there.
    pub marked: bool,
}
