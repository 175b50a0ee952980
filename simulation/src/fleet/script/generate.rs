//! Draws a script: a seed goes in, and a [`Script`] comes out.
//!
//! Adding, removing or reordering a draw changes the script of every seed.

use fastrand::Rng;
use models::time::Span;
use serde_json::json;

use super::{
    Candidates, ClusterEvent, Cue, Event, Kind, LinuxEvent, NamedPolicy, NewRelease, NodeEvent, NodeSpec,
    OperationEvent, PolicyEvent, ReleaseEvent, Script, Step, Symptom, Urgency, WorkloadEvent, WorkloadSpec,
    policies::{self, POLICY_NAMES, PRODUCTION_POOL, STAGING_POOL},
    random::{one_in, one_of},
};
use crate::host::Defect;

const NODE_DEFECTS: [Defect; 6] = [
    Defect::FallsBack,
    Defect::NoKubelet,
    Defect::NodeNotReady,
    Defect::NoGpu,
    Defect::NoCsiDriver,
    Defect::StaticPodsCrash,
];
const POD_DEFECTS: [Defect; 5] =
    [Defect::DaemonsCrash, Defect::DaemonsFlap, Defect::AppsCrash, Defect::AppsHang, Defect::AppsFlap];

impl Script {
    /// Draws the script of a seed.
    pub fn of(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let node_count = one_of(rng, [1, 2, 3, 3, 4, 4, 5, 6]);
        let mut nodes: Vec<NodeSpec> = (0..node_count).map(|_| node(rng)).collect();
        let workloads = workloads(rng);
        let mut policies = user_policies(rng);
        let mut steps = steps(rng);
        let mut values = policies::chart_values(rng);
        let flaky = one_in(rng, 4);

        // These draws come last and only for every fourth seed, so that the seeds of the rare cases keep their scripts.
        let is_steered = seed.is_multiple_of(4);
        let pauses_lapse = is_steered && rng.bool();
        if is_steered {
            for _ in 0..rng.usize(1..3) {
                steps.insert(rng.usize(1..=steps.len()), rollback(rng));
            }
            for policy in &mut policies {
                policies::add_promotion(rng, &mut policy.spec);
            }
        }
        // These draws are for a quarter of the seeds too, half of which have those above.
        if matches!(seed % 8, 2 | 4) {
            for policy in &mut policies {
                policies::add_oversight(rng, &mut policy.spec);
            }
            for _ in 0..rng.usize(4..10) {
                steps.insert(rng.usize(1..=steps.len()), oversight(rng));
            }
        }
        // In these seeds, somebody follows advice after every step, while its effect still stands.
        if matches!(seed % 16, 2 | 14 | 15) {
            for policy in &mut policies {
                policies::add_oversight(rng, &mut policy.spec);
            }
            steps.insert(1, oversight(rng));
            steps = steps.into_iter().flat_map(|step| [step, advice(rng)]).collect();
        }
        // These seeds have little room, and policies that keep workloads available.
        let shows_room = matches!(seed % 16, 0 | 1 | 3 | 10..=14);
        let mut spare_nodes = 0;
        if shows_room {
            if policies.is_empty() {
                policies.push(NamedPolicy { name: "other", spec: json!({}) });
            }
            for policy in &mut policies {
                policies::add_availability(rng, &mut policy.spec);
            }
            for node in &mut nodes {
                node.capacity = one_of(rng, [1, 2, 2, 3, 4, 20]);
            }
            values["surge"] = json!({"enabled": true});
            spare_nodes = one_of(rng, [0, 1, 3]);
        }
        // These seeds mix reboots and maintenance with the updates.
        if seed % 11 < 4 {
            for _ in 0..rng.usize(2..10) {
                steps.insert(rng.usize(1..=steps.len()), operation(rng));
            }
        }
        // These seeds have Linux nodes beside the Bottlerocket ones.
        if seed % 13 >= 10 {
            values["linux"] = json!({"enabled": true});
            for _ in 0..rng.usize(1..4) {
                nodes.push(NodeSpec { is_linux: true, ..node(rng) });
            }
            for _ in 0..rng.usize(3..10) {
                steps.insert(rng.usize(1..=steps.len()), on_linux(rng));
            }
        }
        let checks_forecast = matches!(seed % 8, 2 | 3);
        Self {
            seed,
            values,
            nodes,
            workloads,
            policies,
            flaky,
            pauses_lapse,
            checks_forecast,
            shows_room,
            spare_nodes,
            steps,
        }
    }
}

fn node(rng: &mut Rng) -> NodeSpec {
    NodeSpec {
        pool: pool(rng),
        zone: one_of(rng, ["east", "west"]),
        has_gpus: !one_in(rng, 3),
        has_csi_driver: rng.bool(),
        has_static_pod: one_in(rng, 4),
        capacity: one_of(rng, [2, 4, 20, 20, 20]),
        is_linux: false,
    }
}

fn pool(rng: &mut Rng) -> Option<&'static str> {
    one_of(rng, [None, Some(PRODUCTION_POOL), Some(PRODUCTION_POOL), Some(STAGING_POOL)])
}

/// Draws the workloads. If there is a workload `dns`, it is the first, and other code relies on that.
fn workloads(rng: &mut Rng) -> Vec<WorkloadSpec> {
    let has_dns = one_in(rng, 4);
    let has_web = !one_in(rng, 8);
    let has_db = one_in(rng, 3);
    let has_cache = one_in(rng, 5);
    let has_logs = !one_in(rng, 3);

    let mut workloads = Vec::new();
    if has_dns {
        workloads.push(workload(rng, "dns", Kind::ReplicaSet));
    }
    if has_web {
        workloads.push(workload(rng, "web", Kind::ReplicaSet));
    }
    if has_db {
        workloads.push(workload(rng, "db", Kind::StatefulSet));
    }
    if has_cache {
        workloads.push(workload(rng, "cache", Kind::ReplicaSet));
    }
    if has_logs {
        workloads.push(WorkloadSpec { needs_dns: has_dns, ..workload(rng, "logs", Kind::DaemonSet) });
    }
    workloads
}

fn workload(rng: &mut Rng, name: &'static str, kind: Kind) -> WorkloadSpec {
    let max_replicas = if name == "web" { 6 } else { 2 };
    WorkloadSpec {
        name,
        kind,
        replicas: rng.usize(1..=max_replicas),
        pdb_max_unavailable: one_of(rng, [None, None, None, None, None, Some(1), Some(1), Some(2), Some(2), Some(0)]),
        startup_time: Span::seconds(one_of(rng, [2, 6, 6, 45])),
        needs_dns: false,
    }
}

fn user_policies(rng: &mut Rng) -> Vec<NamedPolicy> {
    let mut chosen = Vec::new();
    for name in POLICY_NAMES {
        let rarity = if name == "default" { 10 } else { 2 };
        if one_in(rng, rarity) {
            chosen.push(NamedPolicy { name, spec: policies::policy_spec(rng, name) });
        }
    }
    chosen
}

/// Draws the steps. The first always publishes a release, so that every run has a rollout.
fn steps(rng: &mut Rng) -> Vec<Step> {
    let mut steps = vec![Step { cue: None, delay: span(rng), event: publish(rng) }];
    for _ in 0..rng.usize(2..14) {
        if one_in(rng, 60) {
            steps.extend(spot_interruptions(rng));
        } else {
            steps.push(step(rng));
        }
    }
    steps
}

/// Deletes and replaces three updating nodes in a row. Spot capacity is reclaimed in such bursts, which single events
/// would hardly ever add up to.
fn spot_interruptions(rng: &mut Rng) -> Vec<Step> {
    let cue = one_of(rng, [Cue::Admission, Cue::Reboot]);
    let mut steps = Vec::new();
    for _ in 0..3 {
        let delete = Event::Node { among: Candidates::Admitted, choice: 0, event: NodeEvent::Delete };
        steps.push(Step { cue: Some(cue), delay: Span::millis(rng.u64(..50_000)), event: delete });
        let replace = Event::Cluster(ClusterEvent::AddNode { spec: node(rng), on_newest: false });
        steps.push(Step { cue: None, delay: Span::ZERO, event: replace });
    }
    steps
}

fn rollback(rng: &mut Rng) -> Step {
    let event = if rng.bool() {
        Event::Policy { name: one_of(rng, POLICY_NAMES), event: PolicyEvent::RollBack }
    } else {
        Event::Node { among: Candidates::Updated, choice: rng.usize(..60), event: NodeEvent::RollBack }
    };
    Step { event, ..step(rng) }
}

/// Draws a step for the fields of [`policies::add_oversight`], or one that follows advice.
fn oversight(rng: &mut Rng) -> Step {
    let event = match rng.u8(..18) {
        0..3 => Event::Release(ReleaseEvent::Approve),
        3 => Event::Release(ReleaseEvent::Revoke),
        4..7 => Event::Release(ReleaseEvent::FinishInOtherCluster),
        7 => Event::Release(ReleaseEvent::HaltInOtherCluster),
        8 => Event::Cluster(ClusterEvent::OtherClusterDown { lasts: span(rng) }),
        // An alert that begins with an admission holds back the nodes that were to follow.
        9..11 => {
            let event = Event::Cluster(ClusterEvent::CloseGates { lasts: span(rng) });
            return Step { cue: Some(Cue::Admission), delay: Span::ZERO, event };
        }
        _ => Event::FollowAdvice { choice: rng.usize(..60) },
    };
    Step { event, ..step(rng) }
}

fn operation(rng: &mut Rng) -> Step {
    let urgency = one_of(rng, [Urgency::InWindow, Urgency::InWindow, Urgency::Now, Urgency::AcrossFreezes]);
    let mut among = one_of(rng, [Candidates::All, Candidates::Admitted, Candidates::Outdated, Candidates::Updated]);
    let event = match rng.u8(..16) {
        0..3 => OperationEvent::Reboot(urgency),
        3..7 => OperationEvent::RebootPool { urgency, bad_setting_lasts: one_in(rng, 3).then(|| span(rng)) },
        7..12 => {
            let off_for = rng.bool().then(|| span(rng) + Span::seconds(20));
            let is_uncordoned = off_for.is_none() && rng.bool();
            OperationEvent::Maintenance { lasts: span(rng), crosses_freezes: one_in(rng, 4), off_for, is_uncordoned }
        }
        12..14 => {
            among = Candidates::Admitted;
            OperationEvent::Delete { force: one_in(rng, 3) }
        }
        14 => OperationEvent::Rewrite,
        _ => OperationEvent::RetryReboots,
    };
    Step { event: Event::Node { among, choice: rng.usize(..60), event: NodeEvent::Operation(event) }, ..step(rng) }
}

fn on_linux(rng: &mut Rng) -> Step {
    let mut timing = step(rng);
    let mut among = Candidates::Linux;
    let event = match rng.u8(..12) {
        0..3 => LinuxEvent::Patch { sentinel_returns: rng.bool() },
        3..6 => LinuxEvent::PatchAll { bad_kernel_lasts: one_in(rng, 3).then(|| span(rng)) },
        6 => LinuxEvent::RemoveSentinel,
        7 => LinuxEvent::BreakCheck { lasts: span(rng) },
        // A lock matters most in the seconds between an admission and the reboot.
        _ => {
            if rng.bool() {
                among = Candidates::Admitted;
                timing.cue = Some(one_of(rng, [Cue::Admission, Cue::Cordon]));
                timing.delay = Span::millis(rng.u64(..2_000));
            }
            LinuxEvent::Lock { lasts: Span::seconds(one_of(rng, [1, 30, 200, 900])) }
        }
    };
    Step { event: Event::Node { among, choice: rng.usize(..60), event: NodeEvent::Linux(event) }, ..timing }
}

fn advice(rng: &mut Rng) -> Step {
    let delay = Span::seconds(one_of(rng, [2, 30, 300]));
    Step { cue: None, delay, event: Event::FollowAdvice { choice: rng.usize(..60) } }
}

fn step(rng: &mut Rng) -> Step {
    let cues = [Cue::Admission, Cue::Cordon, Cue::Reboot, Cue::Uncordon, Cue::Halt];
    let cue = if rng.bool() { Some(one_of(rng, cues)) } else { None };
    let max_millis_after_cue = one_of(rng, [300, 5_000, 90_000, 600_000]);
    let delay = if cue.is_some() { Span::millis(rng.u64(..max_millis_after_cue)) } else { span(rng) };
    Step { cue, delay, event: event(rng) }
}

/// Draws a length of time, from a moment to four days.
fn span(rng: &mut Rng) -> Span {
    let max_seconds: u64 = one_of(rng, [10, 120, 120, 1800, 1800, 4 * 3600, 4 * 24 * 3600]);
    Span::millis(rng.u64(..max_seconds * 1000))
}

fn publish(rng: &mut Rng) -> Event {
    let defect = match rng.u8(..4) {
        0 => Some(one_of(rng, NODE_DEFECTS)),
        1 => Some(one_of(rng, POD_DEFECTS)),
        _ => None,
    };
    Event::Publish(NewRelease { defect, in_waves: one_in(rng, 6) })
}

fn event(rng: &mut Rng) -> Event {
    let choice = rng.usize(..60);
    let lasts = span(rng);
    let name = one_of(rng, POLICY_NAMES);
    let among = one_of(rng, [Candidates::All, Candidates::Admitted, Candidates::Outdated, Candidates::Updated]);
    let symptom = one_of(rng, [Symptom::Crashes, Symptom::Hangs, Symptom::Flaps]);

    let on_policy = |event: PolicyEvent| Event::Policy { name, event };
    let on_node = |event: NodeEvent| Event::Node { among, choice, event };
    let on_workload = |event: WorkloadEvent| Event::Workload { choice, event };
    // The width of each range is the weight of its event.
    match rng.u8(..51) {
        0..4 => publish(rng),
        4 | 45 => Event::Release(ReleaseEvent::Recall),
        5 => Event::Release(ReleaseEvent::Fix),
        6..8 => Event::Release(ReleaseEvent::Retry),
        8 => Event::Cluster(ClusterEvent::PauseFleet { lasts }),
        9 => on_policy(PolicyEvent::Pause { lasts }),
        10..12 => on_node(NodeEvent::Hold { lasts }),
        12 => on_policy(PolicyEvent::Expedite { release_choice: choice, lasts, cross_freezes: rng.bool() }),
        13..15 => on_policy(PolicyEvent::Pin { release_choice: choice }),
        15..18 => on_policy(PolicyEvent::Apply { spec: policies::policy_spec(rng, name) }),
        18 => on_policy(PolicyEvent::Invalidate),
        19..21 => on_policy(PolicyEvent::Delete),
        21 => on_node(NodeEvent::MoveToPool(pool(rng))),
        22 => on_node(NodeEvent::Unlabel { lasts }),
        23 => on_node(NodeEvent::Cordon { lasts }),
        24..26 => Event::Cluster(ClusterEvent::AddNode { spec: node(rng), on_newest: one_in(rng, 3) }),
        26 => on_node(NodeEvent::Delete),
        27 => on_node(NodeEvent::PowerCut { lasts }),
        28 => on_workload(WorkloadEvent::Deploy(rng.bool().then_some(symptom))),
        29 => on_workload(WorkloadEvent::Scale { replicas: rng.usize(..5) }),
        30..32 => on_workload(WorkloadEvent::Outage { symptom, lasts }),
        32..34 => on_workload(WorkloadEvent::Unschedulable { lasts }),
        34 => on_node(NodeEvent::Deselect),
        35..38 => on_node(NodeEvent::RestartPod { choice: rng.usize(..8) }),
        38 => {
            let kind = one_of(rng, [Kind::Job, Kind::Bare]);
            Event::Cluster(ClusterEvent::RunPod { kind, do_not_disrupt: one_in(rng, 3), lasts })
        }
        39 => Event::Cluster(ClusterEvent::CloseGates { lasts }),
        40 => Event::Cluster(ClusterEvent::RefuseJobs { lasts }),
        41..44 => {
            let lasts = one_of(rng, [Span::seconds(1), Span::seconds(20), lasts]);
            Event::Cluster(ClusterEvent::StopController { lasts })
        }
        44 => Event::Cluster(ClusterEvent::Relist),
        46..48 => on_node(NodeEvent::ActivateByHand { mislabelled: rng.bool(), lasts }),
        48..50 => Event::Cluster(ClusterEvent::RepositoryDown { lasts }),
        _ => on_node(NodeEvent::RestartAgent),
    }
}
