//! What happens in one run: a seed goes in, and a cluster to start from and a list of events come out.

use fastrand::Rng;
use models::time::Span;
use serde_json::Value;

use super::policies::{self, POLICIES, POOLS};
use crate::host::Defect;

/// The minor version that hosts start with. One older release is on offer too.
pub(super) const FIRST_MINOR: u64 = 20;

/// One run. The same script always gives the same story.
#[derive(Clone, Debug)]
pub struct Script {
    /// The seed of the timing: latencies, boot times and lost writes.
    pub(super) seed: u64,
    /// The values of the operator's chart.
    pub(super) values: Value,
    pub(super) nodes: Vec<NodeSpec>,
    pub(super) workloads: Vec<WorkloadSpec>,
    pub(super) policies: Vec<(&'static str, Value)>,
    /// Whether some of the controller's writes are lost, and it sometimes dies after one.
    pub(super) flaky: bool,
    pub(super) steps: Vec<Step>,
}

#[derive(Clone, Debug)]
pub(super) struct NodeSpec {
    pub pool: Option<&'static str>,
    pub zone: &'static str,
    pub has_gpus: bool,
    pub has_csi_driver: bool,
    pub has_static_pod: bool,
    /// How many replicas fit on it.
    pub room: usize,
}

#[derive(Clone, Debug)]
pub(super) struct WorkloadSpec {
    pub name: &'static str,
    pub kind: Kind,
    pub replicas: usize,
    /// The `maxUnavailable` of its PodDisruptionBudget.
    pub budget: Option<usize>,
    pub start_time: Span,
    /// Whether its pods cannot start while the workload `dns` has no Ready pod.
    pub needs_dns: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    ReplicaSet,
    StatefulSet,
    DaemonSet,
    Static,
    Job,
    /// A pod with no controller.
    Bare,
}

/// How a pod fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Symptom {
    Crashes,
    Hangs,
    /// It is Ready for 40 seconds between crashes.
    Flaps,
}

/// An event, which happens `delay` after its cue. The wait for the cue begins when the step before has happened.
#[derive(Clone, Debug)]
pub(super) struct Step {
    pub cue: Option<Cue>,
    pub delay: Span,
    pub event: Event,
}

/// Something that the operator does. Rollouts take minutes out of weeks, so events are aimed at them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cue {
    Admission,
    Cordon,
    Reboot,
    Uncordon,
    Halt,
}

/// Which node an event strikes. The number chooses among those that fit.
#[derive(Clone, Copy, Debug)]
pub(super) enum Pick {
    Any(usize),
    Admitted(usize),
    Old(usize),
    Updated(usize),
}

/// A `usize` chooses a workload or a release among those that exist. A `Span` is how long the event lasts.
#[derive(Clone, Debug)]
pub(super) enum Event {
    Publish {
        defect: Option<Defect>,
        in_waves: bool,
    },
    Withdraw,
    /// The newest release loses its defect, as when the cause is put right on the nodes.
    Mend,
    Retry,
    PauseFleet(Span),
    PausePolicy(&'static str, Span),
    Hold(Pick, Span),
    Expedite {
        policy: &'static str,
        release: usize,
        lasts: Span,
        cross_freezes: bool,
    },
    Pin {
        policy: &'static str,
        release: usize,
    },
    Apply(&'static str, Value),
    BreakPolicy(&'static str),
    DeletePolicy(&'static str),
    MoveToPool(Pick, Option<&'static str>),
    Unlabel(Pick, Span),
    Cordon(Pick, Span),
    Join {
        node: NodeSpec,
        on_newest: bool,
    },
    Leave(Pick),
    PowerCut(Pick, Span),
    Deploy(usize, Option<Symptom>),
    Scale(usize, usize),
    Outage(usize, Symptom, Span),
    /// A workload gets one more replica, and none of its new pods can be scheduled.
    Unschedulable(usize, Span),
    /// A DaemonSet's selector stops matching a node.
    Deselect(Pick),
    RestartPod(Pick, usize),
    RunPod {
        kind: Kind,
        protected: bool,
        lasts: Span,
    },
    CloseGates(Span),
    RefuseJobs(Span),
    StopController(Span),
    Relist,
    RestartAgent(Pick),
    /// Somebody with a shell on a host downloads and activates the newest release, and deactivates it later.
    ActivateByHand {
        pick: Pick,
        /// Whether their refresh came before that release, so that the host labels the image with the one before.
        mislabelled: bool,
        lasts: Span,
    },
    RepositoryDown(Span),
}

impl Script {
    /// The script of a seed.
    pub fn of(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let nodes = (0..one_of(rng, [1, 2, 3, 3, 4, 4, 5, 6])).map(|_| node(rng)).collect();
        let workloads = workloads(rng);
        let mut policies = Vec::new();
        for name in POLICIES {
            if rng.u8(..if name == "default" { 10 } else { 2 }) == 0 {
                policies.push((name, policies::random(rng, name)));
            }
        }
        let mut steps = vec![Step { cue: None, delay: span(rng), event: publish(rng) }];
        for _ in 0..rng.usize(2..14) {
            add_steps(rng, &mut steps);
        }
        Self { seed, values: policies::chart_values(rng), nodes, workloads, policies, flaky: rng.u8(..4) == 0, steps }
    }
}

pub(super) fn one_of<T: Copy, const N: usize>(rng: &mut Rng, choices: [T; N]) -> T {
    choices[rng.usize(..N)]
}

fn node(rng: &mut Rng) -> NodeSpec {
    NodeSpec {
        pool: pool(rng),
        zone: one_of(rng, ["east", "west"]),
        has_gpus: rng.u8(..3) > 0,
        has_csi_driver: rng.bool(),
        has_static_pod: rng.u8(..4) == 0,
        room: one_of(rng, [2, 4, 20, 20, 20]),
    }
}

fn pool(rng: &mut Rng) -> Option<&'static str> {
    one_of(rng, [None, Some(POOLS[0]), Some(POOLS[0]), Some(POOLS[1])])
}

fn workloads(rng: &mut Rng) -> Vec<WorkloadSpec> {
    let has_dns = rng.u8(..4) == 0;
    let wanted = [
        ("dns", Kind::ReplicaSet, has_dns),
        ("web", Kind::ReplicaSet, rng.u8(..8) > 0),
        ("db", Kind::StatefulSet, rng.u8(..3) == 0),
        ("cache", Kind::ReplicaSet, rng.u8(..5) == 0),
        ("logs", Kind::DaemonSet, rng.u8(..3) > 0),
    ];
    let workloads = wanted.into_iter().filter(|(.., wanted)| *wanted).map(|(name, kind, _)| WorkloadSpec {
        name,
        kind,
        replicas: rng.usize(1..=if name == "web" { 6 } else { 2 }),
        budget: one_of(rng, [None, None, None, None, None, Some(1), Some(1), Some(2), Some(2), Some(0)]),
        start_time: Span::seconds(one_of(rng, [2, 6, 6, 45])),
        needs_dns: has_dns && kind == Kind::DaemonSet,
    });
    workloads.collect()
}

fn publish(rng: &mut Rng) -> Event {
    use Defect::*;
    let of_nodes = [FallsBack, NoKubelet, NodeNotReady, NoGpu, NoCsiDriver, StaticPodsCrash];
    let of_pods = [DaemonsCrash, DaemonsFlap, AppsCrash, AppsHang, AppsFlap];
    let defect = match rng.u8(..4) {
        0 => Some(one_of(rng, of_nodes)),
        1 => Some(one_of(rng, of_pods)),
        _ => None,
    };
    Event::Publish { defect, in_waves: rng.u8(..6) == 0 }
}

/// Anything from a moment to days.
fn span(rng: &mut Rng) -> Span {
    let longest = one_of(rng, [10, 120, 120, 1800, 1800, 4 * 3600, 4 * 24 * 3600]);
    Span::millis(rng.u64(..longest * 1000))
}

fn add_steps(rng: &mut Rng, steps: &mut Vec<Step>) {
    // Spot capacity is reclaimed in bursts, which single events would hardly ever add up to.
    if rng.u8(..60) == 0 {
        let cue = Some(one_of(rng, [Cue::Admission, Cue::Reboot]));
        for _ in 0..3 {
            steps.push(Step { cue, delay: Span::millis(rng.u64(..50_000)), event: Event::Leave(Pick::Admitted(0)) });
            steps.push(Step { cue: None, delay: Span::ZERO, event: Event::Join { node: node(rng), on_newest: false } });
        }
        return;
    }
    let cues = [Cue::Admission, Cue::Cordon, Cue::Reboot, Cue::Uncordon, Cue::Halt];
    let cue = rng.bool().then(|| one_of(rng, cues));
    let longest = one_of(rng, [300, 5_000, 90_000, 600_000]);
    let delay = if cue.is_some() { Span::millis(rng.u64(..longest)) } else { span(rng) };
    steps.push(Step { cue, delay, event: event(rng) });
}

fn event(rng: &mut Rng) -> Event {
    let (any, lasts, policy) = (rng.usize(..60), span(rng), one_of(rng, POLICIES));
    let pick = one_of(rng, [Pick::Any(any), Pick::Admitted(any), Pick::Old(any), Pick::Updated(any)]);
    let symptom = one_of(rng, [Symptom::Crashes, Symptom::Hangs, Symptom::Flaps]);
    match rng.u8(..51) {
        0..4 => publish(rng),
        4 | 45 => Event::Withdraw,
        5 => Event::Mend,
        6..8 => Event::Retry,
        8 => Event::PauseFleet(lasts),
        9 => Event::PausePolicy(policy, lasts),
        10..12 => Event::Hold(pick, lasts),
        12 => Event::Expedite { policy, release: any, lasts, cross_freezes: rng.bool() },
        13..15 => Event::Pin { policy, release: any },
        15..18 => Event::Apply(policy, policies::random(rng, policy)),
        18 => Event::BreakPolicy(policy),
        19..21 => Event::DeletePolicy(policy),
        21 => Event::MoveToPool(pick, pool(rng)),
        22 => Event::Unlabel(pick, lasts),
        23 => Event::Cordon(pick, lasts),
        24..26 => Event::Join { node: node(rng), on_newest: rng.u8(..3) == 0 },
        26 => Event::Leave(pick),
        27 => Event::PowerCut(pick, lasts),
        28 => Event::Deploy(any, rng.bool().then_some(symptom)),
        29 => Event::Scale(any, rng.usize(..5)),
        30..32 => Event::Outage(any, symptom, lasts),
        32..34 => Event::Unschedulable(any, lasts),
        34 => Event::Deselect(pick),
        35..38 => Event::RestartPod(pick, rng.usize(..8)),
        38 => Event::RunPod { kind: one_of(rng, [Kind::Job, Kind::Bare]), protected: rng.u8(..3) == 0, lasts },
        39 => Event::CloseGates(lasts),
        40 => Event::RefuseJobs(lasts),
        41..44 => Event::StopController(one_of(rng, [Span::seconds(1), Span::seconds(20), lasts])),
        44 => Event::Relist,
        46..48 => Event::ActivateByHand { pick, mislabelled: rng.bool(), lasts },
        48..50 => Event::RepositoryDown(lasts),
        _ => Event::RestartAgent(pick),
    }
}
