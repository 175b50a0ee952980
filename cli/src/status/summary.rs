//! The whole output of `status`. A fleet goes in, and out come the halts, pauses and operations that concern every node, followed
//! by a section for each policy.

use std::collections::BTreeMap;

use models::{
    clock::Clock,
    ledger::Ledger,
    pause::Pause,
    schedule::Tz,
    shadow::Reason,
    time::{Span, Time},
};
use planner::{ClusterState, cluster::StoredLedger, forecast, halt_cause};
use serde_json::{Value, json};

use super::{
    operations, order,
    policy::{Estimate, PolicySection, nodes_json},
    steering,
};
use crate::{
    display::{NO_CONTROLLER, some_names},
    fleet::{Controller, Fleet, ManagedNode},
    output::{Format, Output, Style},
};

pub(crate) fn run(fleet: &Fleet, format: Option<Format>, now: Time) -> Output {
    let mut output = Output::default();

    if fleet.controller == Controller::Down {
        output.line(Style::Alarm, NO_CONTROLLER);
    }
    let parsed = fleet.ledger();
    let ledger_error = parsed.as_ref().err().map(|error| error.to_string());
    if let Some(error) = &ledger_error {
        output.line(Style::Alarm, format!("Nothing is updated: {error}"));
    }
    let stored = parsed.unwrap_or_default();

    let clock = Clock::new(Tz::UTC, now);
    show_halts(&mut output, fleet, &stored.ledger, clock);
    if stored.rollback.is_some() {
        output.line(Style::Alarm, "A rollback is requested, and the controller has not recorded it yet.");
    }
    let unknown: Vec<&str> = fleet.nodes().filter(ManagedNode::has_no_version).map(|node| node.name).collect();
    if !unknown.is_empty() {
        let nodes = some_names(&unknown);
        output.line(Style::Alarm, format!("Labelled for updates, but not known to run Bottlerocket: {nodes}"));
    }
    let paused = fleet_pause(fleet, now);
    if let Some(pause) = &paused {
        let until = pause.until.map(|until| format!(" until {}", clock.show(until))).unwrap_or_default();
        output.line(Style::Heading, format!("The whole fleet is paused{until}. {}", pause.reason));
    }
    let decommissioned = stored.ledger.leftovers.as_ref().map(ToString::to_string);
    if let Some(leftovers) = &decommissioned {
        output.line(Style::Heading, format!("The operator is decommissioned: {leftovers}"));
    }

    operations::show(&mut output, fleet, clock);

    let estimator = Estimator::if_needed(fleet, &stored);
    let mut nodes_by_policy = group_by_policy(fleet);
    let mut policies = Vec::new();
    let ordered = order::by_promotion(fleet.checked_policies().collect());
    for policy in &ordered {
        let nodes = nodes_by_policy.remove(&Some(policy.name.as_str())).unwrap_or_default();
        let estimate = estimator.as_ref().and_then(|estimator| estimator.estimate(&policy.name, now));
        let notes = steering::notes(policy, &nodes, &stored, now);
        let section = PolicySection::new(policy, nodes, notes, estimate, now);
        if !policies.is_empty() {
            output.line(Style::Plain, "");
        }
        section.show(&mut output, format, now);
        policies.push(section.json());
    }

    // The nodes that remain name no policy, or one that has been deleted.
    let without_policy: Vec<ManagedNode> = nodes_by_policy.into_values().flatten().collect();
    if !without_policy.is_empty() || policies.is_empty() {
        let heading = match without_policy.len() {
            1 => "1 node has no policy".to_owned(),
            count => format!("{count} nodes have no policy"),
        };
        output.line(Style::Heading, heading);
    }

    output.json = json!({
        "error": ledger_error,
        "controllerReady": (fleet.controller != Controller::Unreadable).then_some(fleet.controller == Controller::Ready),
        "paused": paused.map(|pause| pause.reason),
        "decommissioned": decommissioned,
        "halts": halts_json(&stored.ledger),
        "operations": operations::json(fleet),
        "policies": policies,
        "withoutPolicy": nodes_json(&without_policy),
    });
    output
}

fn show_halts(output: &mut Output, fleet: &Fleet, ledger: &Ledger, clock: Clock) {
    for (version, release) in &ledger.releases {
        let Some(halt) = &release.halt else { continue };
        // A halt that every node has moved past still bans its version, but needs nobody's attention.
        let concerns_a_node = fleet.nodes().any(|node| node.status.runs_or_awaits(version));
        if concerns_a_node {
            let since = clock.show(halt.since);
            output.line(Style::Alarm, format!("{version} is halted since {since}, {}", halt_cause(release)));
        }
    }
}

fn halts_json(ledger: &Ledger) -> Vec<Value> {
    let mut halts = Vec::new();
    for (version, release) in &ledger.releases {
        if let Some(halt) = &release.halt {
            halts.push(json!({"version": version, "since": halt.since, "message": halt.message}));
        }
    }
    halts
}

/// The pause of the whole fleet, if there is one: that of `kubectl brs pause --all`, or else the chart's.
fn fleet_pause(fleet: &Fleet, now: Time) -> Option<Pause> {
    let by_chart = fleet.settings.paused.then(|| Pause::new("fleet.paused is set", None));
    fleet.pause(now).or(by_chart)
}

fn group_by_policy(fleet: &Fleet) -> BTreeMap<Option<&str>, Vec<ManagedNode<'_>>> {
    let mut groups: BTreeMap<Option<&str>, Vec<ManagedNode>> = BTreeMap::new();
    for node in fleet.nodes() {
        groups.entry(node.status.policy.as_deref()).or_default().push(node);
    }
    groups
}

/// What the planner needs to say how long a policy's rollout will still take.
struct Estimator {
    state: ClusterState,
    per_node: Span,
}

impl Estimator {
    /// Returns `None` if no rollout is under way or no update has been measured. The planner's state is a copy of every
    /// shadow, which `status --watch` should not make each second for nothing.
    fn if_needed(fleet: &Fleet, stored: &StoredLedger) -> Option<Self> {
        let is_rolling_out = fleet
            .nodes()
            .any(|node| matches!(node.status.reason, Some(Reason::Updating | Reason::Downloading | Reason::Queued)));
        if !is_rolling_out {
            return None;
        }
        let per_node = fleet.median_update_time()?;
        Some(Self { state: fleet.to_cluster_state(stored.clone()), per_node })
    }

    fn estimate(&self, policy: &str, now: Time) -> Option<Estimate> {
        let time_left = forecast::time_left(&self.state, policy, self.per_node, now)?;
        Some(Estimate { time_left, per_node: self.per_node })
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use models::{
        policy::UpdatePolicy,
        shadow::{BottlerocketShadow, BottlerocketShadowStatus, Step},
    };
    use service::{Checked, policy::ReadPolicy};

    use super::*;

    #[test]
    fn five_thousand_nodes_fit_on_one_plain_screen() {
        let mut fleet = Fleet::default();
        let policy = UpdatePolicy::new("all", Default::default());
        fleet.policies.insert("all".into(), ReadPolicy { policy, extensions: Default::default(), fault: None });
        let reasons = [Reason::UpToDate, Reason::Updating, Reason::Queued, Reason::Blocked];
        for n in 0..5000 {
            let mut shadow = BottlerocketShadow::for_node(&format!("ip-10-0-{n}.eu-west-1.compute.internal"), "uid");
            shadow.status = Some(BottlerocketShadowStatus {
                policy: Some("all".into()),
                reason: Some(reasons[n % reasons.len()]),
                step: Some(Step::Draining),
                message: Some("\x1b]0;owned\x07 PodDisruptionBudget db allows no eviction\nof pod shop/db-0".into()),
                ..Default::default()
            });
            fleet.shadows.insert(n.to_string(), Arc::new(Checked::from(shadow)));
        }

        let text = run(&fleet, None, service::now()).text(Some(80), false);

        assert!(text.lines().count() <= 24, "{text}");
        assert!(text.lines().all(|line| line.len() <= 80), "{text}");
        assert!(text.contains("1250/5000"), "{text}");
        assert!(text.contains("and 1247 more"), "{text}");
        assert!(!text.contains(['\x1b', '\x07']), "{text}");
    }
}
