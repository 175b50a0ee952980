//! Runs the stages in order. The cluster's state and the time go in, and a [`Plan`] or a [`SlotsPlan`] comes out.

use models::time::Time;

use crate::{
    analysis::{self, Analyzed},
    cluster::ClusterState,
    eligibility,
    lifecycle::{self, Lifecycle},
    plan::{Plan, SlotsPlan},
    render::{self, Decisions},
    rollout, scheduler,
    snapshot::{self, Scope},
    timed::{Timed, Timers},
};

/// Decides what to do now.
pub fn plan(cluster: &ClusterState, now: Time) -> Plan {
    let Timed { value: mut plan, wake_at } = run_stages(cluster, now);
    plan.wake_at = [plan.wake_at, wake_at].into_iter().flatten().min();
    plan
}

/// Decides what to do now for the nodes that hold a slot, just as [`plan`] would. It does not assess, queue or describe the
/// other nodes, which is most of the cost of a plan.
///
/// Returns `None` if the ledger has to change, which takes a full plan.
pub fn plan_slots(cluster: &ClusterState, now: Time) -> Option<SlotsPlan> {
    let Timed { value: plan, wake_at } = decide(cluster, now, Scope::Slots, render::render_slots);
    let mut plan = plan?;
    plan.wake_at = [plan.wake_at, wake_at].into_iter().flatten().min();
    Some(plan)
}

/// Returns the plan, and the next time at which a decision may change. The plan's own `wake_at` has only heartbeats.
pub(crate) fn run_stages(cluster: &ClusterState, now: Time) -> Timed<Plan> {
    let mut timers = Timers::new(now);
    let rendered = timers.take(decide(cluster, now, Scope::Fleet, render::render));
    let plan = timers.take(rendered);
    timers.attach(plan)
}

/// Runs the first six stages, and passes their decisions to `render`.
fn decide<T>(cluster: &ClusterState, now: Time, scope: Scope, render: fn(Decisions) -> T) -> Timed<T> {
    let mut timers = Timers::new(now);

    let mut snapshot = snapshot::take(cluster, now);
    snapshot.scope = scope;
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
    timers.attach(render(decisions))
}
