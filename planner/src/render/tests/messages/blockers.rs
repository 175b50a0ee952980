//! The cases of the eligibility stage. Each [`Blocker`] and each [`Idle`] goes in, and its lines come out.

use models::{
    drain::Protection,
    ledger::{Blame, Halt, Release},
    ledger_extensions::RebootStop,
    linux::{DueReboot, LinuxReport},
    pause::Pause,
    policy::{ClusterSpec, PrometheusGate},
    shadow::{Cause, Failure},
    time::Time,
};
use serde_json::json;

use super::examples::{self, OTHER_NODE, POLICY};
use crate::{
    analysis::{ROLLED_BACK, rollback::NoWayBack},
    cluster::{Gate, Remover},
    eligibility::{Blocker, ClusterWait, Idle},
    fixture::{Cluster, DAY, HOUR, v},
    ledger_draft::halt_message,
    render::{Adviser, blockers},
    snapshot::Standstill,
};

pub(super) fn lines() -> Vec<String> {
    let spec = json!({"version": {"after": ["staging", "batch"], "skip": ["1.19.5"]}, "hooks": {"beforeDrain": ["move-leader"]}});
    let cluster = &examples::cluster(spec);
    let groups = [policy, host, failed_release, promotion, vetoes, availability, schedule, backoff, gates];
    groups.iter().flat_map(|group| group(cluster)).collect()
}

/// No expedite is advised in the first policy, because it would skip the approval too.
pub(super) fn lines_before_approval() -> Vec<String> {
    let specs = [json!({"version": {"approval": "Required"}}), json!({})];
    let too_new = |cluster: Cluster| {
        show(&cluster, &[Blocker::ReleaseTooNew { version: &v("1.21.0"), until: cluster.now + DAY }])
    };
    specs.map(examples::cluster).map(too_new).concat()
}

/// The chart's values stand in for the spec of the generated policy. The host is offered an older version too.
pub(super) fn lines_under_the_chart() -> Vec<String> {
    let mut cluster = examples::cluster(json!({}));
    cluster.state.policies.clear();
    cluster.generate_default_policy(json!({}));
    cluster.state.fleet.decommission = true;
    cluster.offer(&["1.21.0", "1.20.0", "1.19.4"]);
    let cases = [
        Blocker::Decommissioned,
        Blocker::PolicyLimitIsZero("default"),
        Blocker::OutsideWindow { opens: None },
        Blocker::FailedOnThisNode(&v("1.21.0")),
        Blocker::CannotRollBack(NoWayBack::NoEarlierVersion),
    ];
    show(&cluster, &cases)
}

/// No expedite is advised here, because the release is suspect.
pub(super) fn lines_after_a_failure() -> Vec<String> {
    let mut cluster = examples::cluster(json!({}));
    let version = &v("1.21.0");
    let until = cluster.now + DAY;
    let release = Release { halt: None, ..halted_release(&[OTHER_NODE]) };
    cluster.state.ledger.ledger.releases.insert(version.clone(), release);
    let cases = [
        Blocker::ReleaseTooNew { version, until },
        Blocker::OutsideWindow { opens: Some(until) },
        Blocker::Frozen { reason: "summer sale".into(), ends: until, opens: Some(until) },
    ];
    show(&cluster, &cases)
}

pub(super) fn operation_lines() -> Vec<String> {
    let cluster = &examples::cluster(json!({}));
    let until = cluster.now + DAY;
    let mut stop = RebootStop::default();
    stop.node = OTHER_NODE.into();
    stop.message = examples::unhealthy().message;
    let cases = [
        Blocker::AgentHasNotAnswered { is_overdue: false },
        Blocker::AgentHasNotAnswered { is_overdue: true },
        Blocker::RebootsStopped { policy: POLICY, stop: &stop },
        Blocker::OutsideWindow { opens: Some(until) },
        Blocker::Frozen { reason: "summer sale".into(), ends: until, opens: Some(until) },
    ];
    let mut lines = Vec::new();
    for blocker in &cases {
        lines.push(examples::line(&blockers::status(blocker, examples::clock(cluster))));
        lines.push(examples::advice(cluster, |adviser| {
            Adviser { due: None, ..*adviser }.for_operation_blocker(blocker)
        }));
    }
    lines
}

pub(super) fn linux_lines() -> Vec<String> {
    let mut cluster = examples::cluster(json!({}));
    cluster.state.fleet.linux_enabled = true;
    for node in cluster.state.nodes.values_mut() {
        node.is_linux = true;
    }
    let report: LinuxReport =
        serde_json::from_value(json!({"os": "Ubuntu 24.04.1 LTS", "kernel": "6.8.0-51-generic"})).unwrap();
    let due = |packages: &[&str]| serde_json::from_value::<DueReboot>(json!({"packages": packages})).unwrap();
    let (unnamed, one, many) = (due(&[]), due(&["libc6"]), due(&["dbus", "libc6", "linux-base", "systemd"]));
    let idle = [
        Idle::NoRebootDue { report: &report, checked_at: Some(cluster.now) },
        Idle::RebootDue(&unnamed),
        Idle::RebootDue(&many),
    ];
    let cases = [
        Blocker::Unmanaged,
        Blocker::NoAgent,
        Blocker::RebootNotChecked { is_overdue: false },
        Blocker::RebootNotChecked { is_overdue: true },
        Blocker::StillDue(&one),
        Blocker::RequestInTheWay,
        Blocker::HostBusy("the host is installing packages: dpkg holds /var/lib/dpkg/lock"),
    ];
    let idle_lines = idle.iter().map(|idle| examples::line(&blockers::idle_status(idle, examples::clock(&cluster))));
    idle_lines.chain(show(&cluster, &cases)).collect()
}

pub(super) fn idle_lines() -> Vec<String> {
    let cluster = examples::cluster(json!({}));
    let (running, newer) = (&v("1.20.0"), &v("1.21.0"));
    let checked_at = cluster.now;
    let cases = [
        Idle::UpToDate { running, not_allowed: None, checked_at },
        Idle::UpToDate { running, not_allowed: Some(newer), checked_at },
        Idle::NotOffered { wanted: newer, checked_at },
        Idle::LockedByHost("v1.20.0"),
    ];
    let mut lines = Vec::new();
    for idle in &cases {
        lines.push(examples::line(&blockers::idle_status(idle, examples::clock(&cluster))));
        if !matches!(idle, Idle::UpToDate { .. }) {
            lines.push(examples::advice(&cluster, |adviser| adviser.for_idle(idle).unwrap()));
        }
    }
    lines
}

/// Two lines for each blocker of a node that is due 1.21.0: its status, and the advice.
fn show(cluster: &Cluster, cases: &[Blocker]) -> Vec<String> {
    let mut lines = Vec::new();
    for blocker in cases {
        lines.push(examples::line(&blockers::status(blocker, examples::clock(cluster))));
        lines.push(examples::advice(cluster, |adviser| adviser.for_blocker(blocker)));
    }
    lines
}

/// A release that is halted, with a failure under each of these names.
fn halted_release(failed: &[&str]) -> Release {
    let blame = Blame { failure: examples::unhealthy(), policy: POLICY.into(), revision: None };
    Release {
        halt: Some(Halt { since: Time::UNIX_EPOCH, message: halt_message(OTHER_NODE, &blame) }),
        failures: failed.iter().map(|name| ((*name).to_owned(), blame.clone())).collect(),
        ..Release::default()
    }
}

fn policy(cluster: &Cluster) -> Vec<String> {
    let invalid = examples::cluster(json!({"schedule": {"timeZone": "America/NewYork"}}));
    let mistake = invalid.state.policies[POLICY].rules.as_ref().unwrap_err();
    let cases = [
        Blocker::Unmanaged,
        Blocker::NoPolicy,
        Blocker::PolicyLost { adopted_at: None },
        Blocker::PolicyLost { adopted_at: Some(cluster.now + HOUR) },
        Blocker::InvalidPolicy { policy: POLICY, mistake },
    ];
    show(cluster, &cases)
}

fn host(cluster: &Cluster) -> Vec<String> {
    let cases = [
        Blocker::NotBottlerocket,
        Blocker::NoAgent,
        Blocker::HostNeverReached("cannot connect to /run/api.sock: No such file or directory"),
        Blocker::CheckFailed("cannot fetch the update repository's metadata: connection timed out"),
        Blocker::NotChecked,
    ];
    show(cluster, &cases)
}

fn failed_release(cluster: &Cluster) -> Vec<String> {
    let (version, earlier) = (&v("1.21.0"), &v("1.19.5"));
    let failed = halted_release(&[OTHER_NODE]);
    let rolled_back = halted_release(&[ROLLED_BACK]);
    let both = halted_release(&[OTHER_NODE, ROLLED_BACK]);
    let cases = [
        Blocker::Halted { version, release: &failed },
        Blocker::Halted { version, release: &rolled_back },
        Blocker::Halted { version, release: &both },
        Blocker::RollbackPending { version, node: OTHER_NODE },
        Blocker::FailedOnThisNode(version),
        Blocker::CannotRollBack(NoWayBack::NoEarlierVersion),
        Blocker::CannotRollBack(NoWayBack::LockedByHost),
        Blocker::CannotRollBack(NoWayBack::HasFailed(earlier)),
        Blocker::CannotRollBack(NoWayBack::Withdrawn(earlier)),
        Blocker::CannotRollBack(NoWayBack::Halted(earlier)),
        Blocker::CannotRollBack(NoWayBack::Newer(earlier)),
        Blocker::CannotRollBack(NoWayBack::Skipped(earlier)),
    ];
    show(cluster, &cases)
}

fn promotion(cluster: &Cluster) -> Vec<String> {
    let version = &v("1.21.0");
    let until = cluster.now + DAY;
    let staging = json!({"name": "staging", "secretName": "staging-kubeconfig", "policy": "default"});
    let staging: ClusterSpec = serde_json::from_value(staging).unwrap();
    let awaiting_staging = |why| Blocker::AwaitingCluster { version, cluster: &staging, why };
    let cases = [
        Blocker::ReleaseHasNoAge(version),
        Blocker::ReleaseTooNew { version, until },
        Blocker::AwaitingPolicy { version, policy: "batch", exists: true },
        Blocker::AwaitingPolicy { version, policy: "batch", exists: false },
        Blocker::SoakingInPolicy { version, policy: "batch", until },
        awaiting_staging(ClusterWait::NotReadYet),
        awaiting_staging(ClusterWait::Unreadable("connection timed out")),
        awaiting_staging(ClusterWait::Halted),
        awaiting_staging(ClusterWait::Unfinished),
        awaiting_staging(ClusterWait::Soaking { until }),
        Blocker::AwaitingApproval { version, policy: POLICY },
    ];
    show(cluster, &cases)
}

fn vetoes(cluster: &Cluster) -> Vec<String> {
    let until = Some(cluster.now + HOUR);
    let (bare, with_reason) = (&Pause::new("", None), &Pause::new("incident 4312", None));
    let (with_end, with_both) = (&Pause::new("", until), &Pause::new("incident 4312", until));
    let cases = [
        Blocker::Decommissioned,
        Blocker::FleetPaused(bare),
        Blocker::FleetPaused(with_reason),
        Blocker::FleetPaused(with_end),
        Blocker::FleetPaused(with_both),
        Blocker::FleetPausedByChart,
        Blocker::PolicyPaused { policy: POLICY, pause: bare },
        Blocker::PolicyPaused { policy: POLICY, pause: with_both },
        Blocker::PolicyPausedBySpec(POLICY),
        Blocker::PolicyLimitIsZero(POLICY),
        Blocker::FleetLimitIsZero,
        Blocker::Held(bare),
        Blocker::Held(with_both),
        Blocker::DoNotDisrupt,
        Blocker::BeingRemoved(Remover::ClusterAutoscaler),
        Blocker::BeingRemoved(Remover::Karpenter),
        Blocker::BeingRemoved(Remover::Unknown),
        Blocker::MachineBeingDeleted,
    ];
    show(cluster, &cases)
}

fn availability(cluster: &Cluster) -> Vec<String> {
    let bad_record = examples::bad_record();
    let machine = ("capi-prod".to_owned(), "prod-md-0-6b8f9".to_owned());
    let cases = [
        Blocker::UnreadableMarks(&bad_record),
        Blocker::NotReady,
        Blocker::CordonedByAnother,
        Blocker::NoBootId,
        Blocker::LastReadyNode,
        Blocker::MachineNotFound(&machine),
        Blocker::MachineNotReadYet(&machine),
        Blocker::NodeTooNew { until: cluster.now + HOUR },
    ];
    show(cluster, &cases)
}

fn schedule(cluster: &Cluster) -> Vec<String> {
    let at = |local: &str| format!("{local}:00-04:00").parse::<Time>().unwrap();
    let (evening, midnight, window) = (at("2026-06-03T18:00"), at("2026-06-04T00:00"), at("2026-06-06T01:00"));
    let frozen = |reason: &str, ends, opens| Blocker::Frozen { reason: reason.into(), ends, opens };
    let cases = [
        Blocker::Standstill(Standstill::BadValues("fleet.maxUnavailable: \"ten\" is not a count or a percentage")),
        Blocker::Standstill(Standstill::OldController),
        Blocker::OutsideWindow { opens: Some(window) },
        Blocker::OutsideWindow { opens: None },
        frozen("", evening, Some(evening)),
        frozen("summer sale", evening, Some(evening)),
        frozen("summer sale", midnight, Some(midnight)),
        frozen("summer sale", midnight, Some(window)),
        frozen("", midnight, None),
        frozen("summer sale", midnight, None),
    ];
    show(cluster, &cases)
}

fn backoff(cluster: &Cluster) -> Vec<String> {
    let until = cluster.now + HOUR;
    let download = Failure::new(Cause::DownloadFailed, "the host could not download 1.21.0");
    let refused = examples::refused_eviction(cluster);
    let cases = [
        Blocker::BackingOff { failure: &download, until, is_drain_blocked: false },
        Blocker::BackingOff { failure: &refused, until, is_drain_blocked: true },
        Blocker::DownloadFailed(Box::new(download.clone())),
        Blocker::DownloadToRepeat(Box::new(download.clone())),
    ];
    show(cluster, &cases)
}

fn gates(cluster: &Cluster) -> Vec<String> {
    let pod = examples::pod(cluster);
    let prometheus = &Gate::Prometheus(PrometheusGate { name: "error-rate".into(), ..PrometheusGate::default() });
    let pages = json!({"name": "pages", "url": "http://alertmanager.monitoring:9093"});
    let alertmanager = &Gate::Alertmanager(serde_json::from_value(pages).unwrap());
    let unreadable = Some("it cannot be read: connection refused");
    let cases = [
        Blocker::ProtectedPod { pod, why: Protection::Annotated },
        Blocker::ProtectedPod { pod, why: Protection::Unmanaged },
        Blocker::HooksDisabled("move-leader"),
        Blocker::MissingHook("move-leader"),
        Blocker::SurgeDisabled,
        Blocker::PlaceholdersDisabled,
        Blocker::BlockingPod(pod),
        Blocker::ClosedGate { gate: prometheus, why: Some(r#"the query returns {"service": "checkout"}"#) },
        Blocker::ClosedGate { gate: prometheus, why: unreadable },
        Blocker::ClosedGate { gate: prometheus, why: None },
        Blocker::ClosedGate { gate: alertmanager, why: Some("the alert CheckoutErrors is firing") },
        Blocker::ClosedGate { gate: alertmanager, why: unreadable },
        Blocker::ClosedGate { gate: alertmanager, why: None },
    ];
    show(cluster, &cases)
}
