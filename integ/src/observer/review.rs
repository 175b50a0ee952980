//! The checks that run once, when a scenario has ended. The hosts' reboots and the audit log go in, and the violations
//! come out in words.

use serde_json::Value;

use super::snapshot::{HostSnapshot, breaks_only_workloads};
use crate::host::Repository;

/// Checks that no node rebooted into a version twice, and that no bad release reached more nodes than it had to.
/// `limit` is how many nodes may be out of service.
pub(super) fn reboot_violations(hosts: &[HostSnapshot], repository: &Repository, limit: usize) -> Vec<String> {
    let mut violations = Vec::new();
    for (version, release) in &repository.releases {
        let reboots: Vec<usize> = hosts.iter().map(|host| host.reboots_into(version)).collect();
        if reboots.iter().any(|count| *count > 1) {
            violations.push(format!("crash-only: the nodes rebooted into {version} {reboots:?} times"));
        }

        let Some(defect) = release.defect else { continue };
        // A defect that only workloads show can pass the canary, and so reach one more batch.
        let allowed = if breaks_only_workloads(defect) { limit.saturating_add(1) } else { 1 };
        let reached: usize = reboots.iter().sum();
        if reached > allowed {
            let message = format!("contained: the bad release {version} reached more than {allowed} nodes");
            violations.push(format!("{message}: {reboots:?}"));
        }
    }
    violations
}

/// Checks that no agent was allowed to write, and that the operator deleted no pod.
pub(super) fn audit_violations(audit_log: &[Value]) -> Vec<String> {
    let mut violations = Vec::new();
    for event in audit_log {
        let user = event["user"]["username"].as_str().unwrap_or_default();
        let verb = event["verb"].as_str().unwrap_or_default();
        let uri = &event["requestURI"];

        let is_agent = user.ends_with("brupop-agent-service-account");
        let is_read = matches!(verb, "get" | "list" | "watch");
        let was_forbidden = event["responseStatus"]["code"] == 403;
        if is_agent && !is_read && !was_forbidden {
            violations.push(format!("own node only: an agent could {verb} {uri}"));
        }

        let deletes_pods = verb.starts_with("delete") && event["objectRef"]["resource"] == "pods";
        if user.contains("brupop") && deletes_pods {
            violations.push(format!("drained first: {user} deleted {uri}"));
        }
    }
    violations
}
