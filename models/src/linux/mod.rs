//! Linux nodes, which patch themselves and need only a reboot. A Node's labels go in, and whether it is one comes out.
//!
//! The agent of such a node keeps a [`LinuxReport`] on its shadow. While that says that a reboot is due, the controller keeps a
//! NodeOperation for the reboot.

mod report;

use std::collections::BTreeMap;

pub use report::{DueReboot, LinuxReport, PreviousBoot, RebootNeed};

use crate::names::KEEP_AGENT_LABEL;

/// A node is a Linux node while it has this label with the value [`DRIVER`].
pub const DRIVER_LABEL: &str = "brupop.bottlerocket.aws/driver";
/// The value of [`DRIVER_LABEL`] on a Linux node. [`KEEP_AGENT_LABEL`] has it too, so that the right agent is kept.
pub const DRIVER: &str = "linux";

/// The annotation of a NodeOperation that the controller has made because the host is due a reboot. The value is the boot ID
/// that the request was made with.
pub const DUE_IN_BOOT_ANNOTATION: &str = "brupop.bottlerocket.aws/due-in-boot";
/// The annotation of such a NodeOperation that holds the [`DueReboot::installed`] that it was made for.
pub const DUE_FOR_ANNOTATION: &str = "brupop.bottlerocket.aws/due-for";

/// Whether a Node with these labels is opted in to reboots as a Linux node.
pub fn is_labelled(labels: &BTreeMap<String, String>) -> bool {
    labels.get(DRIVER_LABEL).is_some_and(|value| value == DRIVER)
}

/// Whether a Node with these labels is a Linux node, or has lost that label in the middle of its reboot.
pub fn is_linux_node(labels: &BTreeMap<String, String>) -> bool {
    is_labelled(labels) || labels.get(KEEP_AGENT_LABEL).is_some_and(|value| value == DRIVER)
}
