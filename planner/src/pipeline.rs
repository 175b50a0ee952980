//! Runs the stages in order. The cluster's state and the time go in, and a [`Plan`] comes out.

use models::time::Time;

use crate::{
    analysis::{self, Analyzed},
    cluster::ClusterState,
    eligibility,
    lifecycle::{self, Lifecycle},
    plan::Plan,
    render::{self, Decisions},
    rollout, scheduler, snapshot,
    timed::{Timed, Timers},
};

/// Decides what to do now.
pub fn plan(cluster: &ClusterState, now: Time) -> Plan {
    let Timed { value: mut plan, wake_at } = run_stages(cluster, now);
    plan.wake_at = [plan.wake_at, wake_at].into_iter().flatten().min();
    plan
}

/// Returns the plan, and the next time at which a decision may change. The plan's own `wake_at` has only heartbeats.
pub(crate) fn run_stages(cluster: &ClusterState, now: Time) -> Timed<Plan> {
    let mut timers = Timers::new(now);

    let snapshot = snapshot::take(cluster, now);
    let Analyzed { analysis, draft } = timers.take(analysis::analyze(&snapshot));
    let rollouts = timers.take(rollout::advance(&snapshot, &analysis, draft));
    let eligibility = timers.take(eligibility::assess(&snapshot, &analysis, &rollouts));
    let Lifecycle { draft, transitions } =
        timers.take(lifecycle::advance(&snapshot, &analysis, &rollouts, &eligibility));
    let assignments =
        timers.take(scheduler::schedule(&snapshot, &analysis, &rollouts, &eligibility, &transitions, draft));

    let decisions = Decisions {
        snapshot: &snapshot,
        rollouts: &rollouts,
        eligibility: &eligibility,
        transitions: &transitions,
        assignments,
    };
    let plan = timers.take(render::render(decisions));
    timers.attach(plan)
}
