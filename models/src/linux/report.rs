//! What the agent of a Linux node knows of its host. A shadow's metadata goes in and the report comes out, or the reverse.
//!
//! The report is an annotation, because a shadow's status is released and cannot gain a field.

use std::collections::BTreeMap;

use kube::core::ObjectMeta;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::text::one_line;

/// The most packages that a report names.
const MOST_PACKAGES: usize = 20;
/// The most bytes in the name of a package, a kernel or an OS.
const LONGEST_NAME: usize = 100;

/// The state of a Linux host in one boot.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct LinuxReport {
    /// The boot that the report is about. It says nothing of a Node with another boot ID.
    #[serde(rename = "bootID")]
    pub boot_id: String,
    /// The name of the OS, as the kubelet reports it.
    pub os: String,
    /// The release of the running kernel.
    pub kernel: String,
    /// Whether a check for a due reboot has been tried in this boot.
    pub checked: bool,
    /// Why the last check could not run.
    pub check_error: Option<String>,
    /// The reboot that was due at the last check that could run.
    pub due: Option<DueReboot>,
    /// What keeps the host from rebooting at the moment, such as a package manager's lock.
    pub obstacle: Option<String>,
    /// The boot before this one, if an agent reported in it.
    pub previous_boot: Option<PreviousBoot>,
    /// The [`DueReboot::installed`] that the host has rebooted with already. It is dropped once that reboot is seen to have
    /// helped.
    pub rebooted_for: Option<String>,
}

/// A reboot that a host asks for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct DueReboot {
    /// The packages that need the reboot, if the host names them.
    pub packages: Vec<String>,
    /// A fingerprint that changes whenever the host installs or removes any package.
    pub installed: String,
}

/// What is remembered of the boot that the last reboot ended.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct PreviousBoot {
    /// The release of the kernel that ran.
    pub kernel: String,
    /// The packages that needed the reboot.
    pub packages: Vec<String>,
}

/// Whether a host needs a reboot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RebootNeed<'a> {
    /// The agent has yet to check.
    Unchecked,
    /// The check could not run, for this reason.
    CheckFailed(&'a str),
    /// No reboot is due.
    NotDue,
    /// A reboot is due.
    Due(&'a DueReboot),
    /// A reboot is due, although the host has rebooted since its packages last changed. Another would not help.
    StillDue(&'a DueReboot),
}

impl LinuxReport {
    /// The annotation of a shadow that holds the report, as JSON.
    pub const ANNOTATION: &str = "brupop.bottlerocket.aws/linux-host";
    /// The annotation of a shadow that holds [`Self::runs`], for the column `VERSION` of `kubectl get brs`.
    pub const RUNS_ANNOTATION: &str = "brupop.bottlerocket.aws/runs";

    /// The report on a shadow. One that cannot be read counts as none, and the agent then writes it again.
    pub fn of(shadow: &ObjectMeta) -> Option<Self> {
        let text = shadow.annotations.as_ref()?.get(Self::ANNOTATION)?;
        serde_json::from_str(text).ok().map(Self::bounded)
    }

    /// The annotations that store the report.
    pub fn annotations(&self) -> BTreeMap<String, String> {
        let json = serde_json::json!(self).to_string();
        [(Self::ANNOTATION.into(), json), (Self::RUNS_ANNOTATION.into(), self.runs())].into()
    }

    /// The annotations of a Linux node's new shadow. They tell it from a Bottlerocket node's, even if no agent ever reports.
    pub fn annotations_before_first_report() -> BTreeMap<String, String> {
        [(Self::RUNS_ANNOTATION.into(), "Linux".into())].into()
    }

    /// The OS and the kernel, for people to read.
    pub fn runs(&self) -> String {
        format!("{}, kernel {}", self.os, self.kernel)
    }

    /// Whether the host needs a reboot.
    pub fn need(&self) -> RebootNeed<'_> {
        match (&self.check_error, &self.due) {
            (Some(error), _) => RebootNeed::CheckFailed(error),
            (None, Some(due)) if self.rebooted_for.as_ref() == Some(&due.installed) => RebootNeed::StillDue(due),
            (None, Some(due)) => RebootNeed::Due(due),
            (None, None) if self.checked => RebootNeed::NotDue,
            (None, None) => RebootNeed::Unchecked,
        }
    }

    /// The report with each text reduced to one short line, and with the first few packages. What a node says ends up in
    /// terminals, and in the controller's memory.
    pub fn bounded(mut self) -> Self {
        let mut names = vec![&mut self.boot_id, &mut self.os, &mut self.kernel];
        names.extend(&mut self.rebooted_for);
        if let Some(DueReboot { packages, installed }) = &mut self.due {
            packages.truncate(MOST_PACKAGES);
            names.extend(packages.iter_mut().chain([installed]));
        }
        if let Some(PreviousBoot { kernel, packages }) = &mut self.previous_boot {
            packages.truncate(MOST_PACKAGES);
            names.extend(packages.iter_mut().chain([kernel]));
        }
        for name in names {
            let line = one_line(name);
            *name = line[..line.floor_char_boundary(LONGEST_NAME)].trim_end().into();
        }
        for message in [&mut self.check_error, &mut self.obstacle].into_iter().flatten() {
            *message = one_line(message);
        }
        self
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn any_report() -> impl Strategy<Value = LinuxReport> {
        let text = || "(?s).{0,150}";
        (text(), "(?s).{0,900}", prop::collection::vec(text(), 0..30)).prop_map(|(name, message, packages)| {
            LinuxReport {
                boot_id: name.clone(),
                os: name.clone(),
                kernel: name.clone(),
                checked: true,
                check_error: Some(message.clone()),
                due: Some(DueReboot { packages: packages.clone(), installed: name.clone() }),
                obstacle: Some(message),
                previous_boot: Some(PreviousBoot { kernel: name.clone(), packages }),
                rebooted_for: Some(name),
            }
        })
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        /// The agent writes until the shadow shows its report, so a report that read back otherwise would never settle.
        #[test]
        fn a_bounded_report_is_small_and_reads_back_the_same(report in any_report()) {
            let report = report.bounded();
            let metadata = ObjectMeta { annotations: Some(report.annotations()), ..ObjectMeta::default() };
            prop_assert!(report.annotations()[LinuxReport::ANNOTATION].len() < 8 << 10);
            prop_assert!(!report.runs().contains(char::is_control));
            prop_assert_eq!(LinuxReport::of(&metadata), Some(report));
        }
    }

    #[test]
    fn a_failed_check_is_neither_due_nor_not_due() {
        for due in [None, Some(DueReboot::default())] {
            let report =
                LinuxReport { checked: true, check_error: Some("no such file".into()), due, ..Default::default() };
            assert_eq!(report.need(), RebootNeed::CheckFailed("no such file"));
        }
    }
}
