//! The oracles for what the operator tells others: `silenced`, `late` and `audited`. The controller's view and the cluster
//! go in, and a violation is reported wherever they differ.

use models::{attribution, audit::SUCCEEDED, marks::Marks, operation::OperationType, time::Span};
use planner::lateness;
use serde_json::Value;

use super::{
    cluster::Cluster,
    controller::Controller,
    ending::limits_versions,
    events::{APPROVER, EXPEDITER, ROLLBACK_REQUESTER},
    machine::Machine,
    operation::REQUESTER,
    run::Run,
};

impl Run<'_> {
    /// Checks the plan that the controller has just made.
    pub fn check_plan(&self, cluster: &mut Cluster) {
        for machine in &mut cluster.nodes {
            machine.checks.was_due_unoffered |= is_due_unoffered(machine);
        }
        if self.controller.as_ref().is_some_and(Controller::is_idle) {
            cluster.check_conventions();
        }
        if let Some(message) = self.wrong_silence(cluster) {
            cluster.report_violation("silenced", message);
        }
        if let Some(message) = self.wrong_lateness(cluster) {
            cluster.report_violation("late", message);
        }
    }

    /// The spec of the policy that governs a node, if `is_wanted` holds for any policy's. That saves most of the lookups.
    fn spec_of<'c>(&self, cluster: &'c Cluster, machine: &Machine, is_wanted: fn(&Value) -> bool) -> Option<&'c Value> {
        cluster.policies.values().find(|policy| is_wanted(&policy["spec"]))?;
        let spec = &cluster.policies.get(self.recorder.history.policy_of(&machine.name)?)?["spec"];
        is_wanted(spec).then_some(spec)
    }

    /// A node is silenced while it reboots, and not once it has failed or is back in service.
    fn wrong_silence(&self, cluster: &Cluster) -> Option<String> {
        for (_, machine) in cluster.present() {
            let is_silenced = cluster.silenced.contains(&machine.name);
            let is_going_well = machine.admission().is_some_and(|admission| admission.failure.is_none());
            let has_returned = || Marks::of(&machine.node).is_ok_and(|marks| marks.record.returned_at.is_some());
            if is_silenced && (!is_going_well || has_returned()) {
                return Some(format!("{} is silenced, but is not out for its update", machine.name));
            }
            let must_be_silenced = || self.spec_of(cluster, machine, |spec| spec["silences"].is_array()).is_some();
            if !is_silenced && is_going_well && machine.host.rebooting && must_be_silenced() {
                return Some(format!("{} reboots, and is not silenced", machine.name));
            }
        }
        None
    }

    /// A node is late only if a newer release is older than the deadline, and is late if it has been due one for so long.
    fn wrong_lateness(&self, cluster: &Cluster) -> Option<String> {
        let late = lateness::find(self.controller.as_ref()?.state(), cluster.now);
        for (_, machine) in cluster.present() {
            let Some(spec) = self.spec_of(cluster, machine, |spec| spec["version"]["deadline"].is_string()) else {
                continue;
            };
            let deadline: Span = spec["version"]["deadline"].as_str()?.parse().ok()?;
            let Some(status) = machine.shadow_status() else { continue };
            if status.policy.as_deref() != self.recorder.history.policy_of(&machine.name) {
                continue;
            }
            match late.iter().find(|late| late.name == machine.name) {
                Some(late) if cluster.now < self.recorder.history.releases.get(late.version)?.published + deadline => {
                    return Some(format!(
                        "{} is called late for {}, which is too new for that",
                        machine.name, late.version
                    ));
                }
                Some(_) => {}
                None => {
                    let Some(due) = status.due.as_ref().filter(|due| due.since + deadline <= cluster.now) else {
                        continue;
                    };
                    // A node that is pinned, expedited or ignores waves is due a version before it is offered.
                    let is_due_by_offer = !limits_versions(spec) && !machine.checks.was_due_unoffered;
                    if due.version > machine.host.version && is_due_by_offer {
                        return Some(format!(
                            "{} has waited too long for {}, and is not late",
                            machine.name, due.version
                        ));
                    }
                }
            }
        }
        None
    }

    /// Checks at the end of a run that the trail has each node's last update, and names the right people.
    pub fn check_audit_trail(&self, cluster: &mut Cluster) {
        let mut problems = Vec::new();
        for (_, machine) in cluster.present() {
            let Some(attempt) = &machine.checks.rebooted_for else { continue };
            if OperationType::of_attempt(attempt).is_some() {
                let is_recorded = cluster.audit_trail.iter().any(|record| record.attempt == *attempt);
                if !is_recorded && !machine.checks.has_lost_an_operation {
                    problems.push(format!("no record says that {} rebooted on request", machine.name));
                }
                continue;
            }
            let Some(version) = machine.host.reboots.last() else { continue };
            if !cluster.audit_trail.iter().any(|record| record.node == machine.name && record.to == version.to_string())
            {
                problems.push(format!("no record says that {} rebooted for {version}", machine.name));
            }
        }
        for record in &cluster.audit_trail {
            let Some(authors) = &record.authors else { continue };
            let is_one_of =
                |name: &Option<String>, names: [&str; 2]| name.as_deref().is_none_or(|name| names.contains(&name));
            let is_linux = cluster.nodes.iter().any(|machine| machine.name == record.node && machine.linux.is_some());
            let is_automatic = is_linux && authors.requested_by.as_deref() == Some(attribution::OPERATOR);
            let has_right_names = is_one_of(&authors.approved_by, [APPROVER, attribution::UNKNOWN])
                && is_one_of(&authors.expedited_by, [EXPEDITER, attribution::UNKNOWN])
                && (is_automatic || is_one_of(&authors.requested_by, [REQUESTER, attribution::UNKNOWN]))
                && is_one_of(&authors.rolled_back_by, [ROLLBACK_REQUESTER, attribution::OPERATOR]);
            let since = record.offered.unwrap_or_default();
            let needs_a_name = record.outcome == SUCCEEDED
                && (record.operation().is_some()
                    || self.recorder.history.needed_approval(&record.node, since, record.finished));
            if !has_right_names || (needs_a_name && authors.is_empty()) {
                problems.push(format!("the update of {} to {} is recorded with {authors:?}", record.node, record.to));
            }
        }
        for problem in problems {
            cluster.report_violation("audited", problem);
        }
    }
}

fn is_due_unoffered(machine: &Machine) -> bool {
    let Some(status) = machine.shadow_status() else { return false };
    let is_offered = |version| status.agent.as_ref().is_some_and(|report| report.available.contains(version));
    status.due.as_ref().is_some_and(|due| !is_offered(&due.version))
}
