//! Runs the stages in order. The cluster's state and the time go in, and a [`Plan`] comes out.

use models::time::Time;

use crate::{
    analysis::{self, Analyzed},
    cluster::ClusterState,
    eligibility,
    lifecycle::{self, Lifecycle},
    plan::Plan,
    render::{self, Decisions},
    rollout, scheduler,
    snapshot::{self, Scope, Selection},
    timed::{Timed, Timers},
};

/// Decides what to do now, from every node and with no memory of earlier plans.
pub fn plan(cluster: &ClusterState, now: Time) -> Plan {
    with_deadline(run_stages(cluster, now))
}

/// Returns the plan, and the next time at which a decision may change. The plan's own `wake_at` has only heartbeats.
pub(crate) fn run_stages(cluster: &ClusterState, now: Time) -> Timed<Plan> {
    decide(cluster, now, None, Scope::Fleet, render::render)
}

/// Has a plan wake for its decisions too.
pub(crate) fn with_deadline(timed: Timed<Plan>) -> Plan {
    let Timed { value: plan, wake_at } = timed;
    Plan { wake_at: [plan.wake_at, wake_at].into_iter().flatten().min(), ..plan }
}

/// Runs the first six stages, and passes their decisions to `render`. With no `selection`, they see every node.
pub(crate) fn decide<T>(
    cluster: &ClusterState,
    now: Time,
    selection: Option<Selection>,
    scope: Scope,
    render: impl FnOnce(&Decisions) -> Timed<T>,
) -> Timed<T> {
    let mut timers = Timers::new(now);

    let mut snapshot = match &selection {
        Some(selection) => snapshot::take_some(cluster, now, selection),
        None => snapshot::take(cluster, now),
    };
    snapshot.scope = scope;
    let snapshot = &snapshot;
    let Analyzed { analysis, draft } = timers.take(analysis::analyze(snapshot));
    let rollouts = timers.take(rollout::advance(snapshot, &analysis, draft));
    let eligibility = timers.take(eligibility::assess(snapshot, &analysis, &rollouts));
    let Lifecycle { draft, transitions } =
        timers.take(lifecycle::advance(snapshot, &analysis, &rollouts, &eligibility));
    let assignments =
        timers.take(scheduler::schedule(snapshot, &analysis, &rollouts, &eligibility, &transitions, draft));

    let decisions =
        Decisions { snapshot, rollouts: &rollouts, eligibility: &eligibility, transitions: &transitions, assignments };
    let rendered = timers.take(render(&decisions));
    timers.attach(rendered)
}
