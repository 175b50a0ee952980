//! What the agent of a Linux node says of its host. A [`NodeView`] goes in, and facts come out.

use models::linux::{DueReboot, LinuxReport, RebootNeed};

use super::NodeView;

impl<'a> NodeView<'a> {
    /// The agent's report, if this is a Linux node and the report is of its present boot.
    pub fn linux_report(&self) -> Option<&'a LinuxReport> {
        let report = self.shadow?.linux.as_deref()?;
        (self.object.is_linux && report.boot_id == self.object.boot_id).then_some(report)
    }

    /// The reboot that the host asks for, whether or not it would help.
    pub fn due_reboot(&self) -> Option<&'a DueReboot> {
        match self.linux_report()?.need() {
            RebootNeed::Due(due) | RebootNeed::StillDue(due) => Some(due),
            RebootNeed::Unchecked | RebootNeed::CheckFailed(_) | RebootNeed::NotDue => None,
        }
    }

    /// Why the agent cannot tell whether a Linux host may be rebooted, or cannot reboot it.
    pub fn host_fault(&self) -> Option<&'a str> {
        self.report()?.check_error.as_deref().filter(|_| self.object.is_linux)
    }

    /// What keeps a Linux host from rebooting at the moment, such as a package manager's lock.
    pub fn host_obstacle(&self) -> Option<&'a str> {
        self.linux_report()?.obstacle.as_deref()
    }

    /// Whether the node's request is the controller's own, and has work to do.
    pub fn is_due_an_automatic_reboot(&self) -> bool {
        self.operation.is_some_and(|operation| operation.is_automatic) && self.is_due_a_reboot()
    }

    /// Whether the node's packages have changed since its automatic request was made.
    pub fn has_outdated_request(&self) -> bool {
        let (Some(operation), Some(due)) = (self.operation, self.due_reboot()) else { return false };
        self.is_due_an_automatic_reboot() && operation.due_for.as_ref() != Some(&due.installed)
    }
}
