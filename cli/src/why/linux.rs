//! What `why` says of a Linux host. Its agent's report and its policy go in, and a line for each fact comes out.

use models::linux::LinuxReport;
use planner::{cluster::Policy, describe_fields_not_applied};

pub(super) fn details(report: &LinuxReport, policy: Option<&Policy>) -> Vec<String> {
    let mut lines = vec![format!("Runs: {}", report.runs())];
    if let Some(due) = report.due.as_ref().filter(|due| !due.packages.is_empty()) {
        lines.push(format!("Needs a reboot for: {}", due.packages.join(", ")));
    }
    if let Some(previous) = &report.previous_boot {
        let mut line = format!("Last reboot: from kernel {} to {}", previous.kernel, report.kernel);
        if !previous.packages.is_empty() {
            line += &format!(", for {}", previous.packages.join(", "));
        }
        lines.push(line);
    }
    lines.extend(policy.and_then(describe_fields_not_applied).map(|fields| format!("In its policy, {fields}")));
    lines
}
