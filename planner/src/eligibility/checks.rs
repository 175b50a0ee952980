//! Runs the checks for one node, in order. The node and a [`Checkpoint`] go in, and the first blocker comes out.

use super::{
    Blocker, Eligibility, Target, TriggerUpdate, availability, backoff, context::Context, gates, linux, operation,
    permission, schedule, target,
};
use crate::{
    snapshot::{HeldBackBy, NodeView, Work},
    timed::{Timed, Timers},
};

/// The step that a node is about to take. Nothing stops a node after its commit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Checkpoint {
    /// An idle node is to download, and to get a slot.
    Admission,
    /// A node that an update has left unhealthy is to get another version, in the slot that it has.
    Repair,
    /// An admitted node is to be cordoned. A blocker cancels its attempt.
    Cordon,
    /// A cordoned node is to commit to its reboot. A blocker cancels its attempt.
    Commit,
}

/// A group of blockers that stop a node at the same checkpoints.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Check {
    /// Pauses and holds, and the removal of the node.
    Vetoes,
    /// The stop of the policy's requested reboots.
    StoppedReboots,
    /// The state of the Node.
    Availability,
    /// Windows, triggers and freezes.
    Schedule,
    Backoff,
    /// The locks and inhibitors of a Linux host. After the cordon, the agent waits for those itself.
    Host,
    Gates,
}

/// What each group of blockers stops, in the order in which they are checked. A node with no valid policy, or with no
/// version that it may get, is stopped at every checkpoint. `docs/policies.md` shows users the same table.
const STOPS: [(Check, &[Checkpoint]); 7] = {
    use Checkpoint::{Admission, Commit, Cordon, Repair};
    [
        (Check::Vetoes, &[Admission, Repair, Cordon, Commit]),
        (Check::StoppedReboots, &[Admission, Repair, Cordon, Commit]),
        (Check::Availability, &[Admission]),
        (Check::Schedule, &[Admission, Repair, Cordon]),
        (Check::Backoff, &[Admission, Repair]),
        (Check::Host, &[Admission, Repair, Cordon]),
        (Check::Gates, &[Admission]),
    ]
};

/// The result of a node's checks.
#[derive(Clone, Debug)]
pub(crate) struct Assessment<'a> {
    pub eligibility: Eligibility<'a>,
    /// What the result means for the node's trigger, if its policy has one and the node is not cordoned yet.
    pub trigger: Option<TriggerUpdate>,
}

/// Assesses the node's update.
pub(super) fn of_update<'a>(
    context: &Context<'a>,
    node: &'a NodeView<'a>,
    checkpoint: Checkpoint,
) -> Timed<Assessment<'a>> {
    let mut timers = Timers::new(context.snapshot.now);
    let selected = match permission::check_policy(context.snapshot, node, &mut timers) {
        Some(blocker) => Eligibility::Blocked(None, blocker),
        None if node.object.is_linux => linux::select(context.snapshot, node, &mut timers),
        None => target::select(context, node, &mut timers),
    };
    let due = selected.due().map(Work::Update);
    run(context, node, selected, due, checkpoint, timers)
}

/// Assesses the node's operation.
pub(super) fn of_operation<'a>(
    context: &Context<'a>,
    node: &NodeView<'a>,
    checkpoint: Checkpoint,
) -> Timed<Assessment<'a>> {
    let mut timers = Timers::new(context.snapshot.now);
    let mut selected = operation::select(context, node, &mut timers);
    if !matches!(selected, Eligibility::Idle(_))
        && let Some(blocker) = permission::check_policy(context.snapshot, node, &mut timers)
    {
        selected = Eligibility::Blocked(None, blocker);
    }
    run(context, node, selected, node.requested_work(), checkpoint, timers)
}

/// Runs the checks that every kind of work shares. `due` is the work that the node waits for, blocked or not.
fn run<'a>(
    context: &Context<'a>,
    node: &NodeView<'a>,
    mut eligibility: Eligibility<'a>,
    due: Option<Work>,
    checkpoint: Checkpoint,
    mut timers: Timers,
) -> Timed<Assessment<'a>> {
    // A trigger's firing lapses for a node that is held back, so the trigger has to know what stops the node.
    let mut held_back_by = Some(HeldBackBy::NotEligible);
    if let Eligibility::Eligible(target) = eligibility {
        let first = first_blocker(context, node, target, checkpoint, &mut timers);
        held_back_by = match &first {
            Some((Check::Vetoes | Check::StoppedReboots | Check::Availability | Check::Backoff, _)) => {
                Some(HeldBackBy::NotEligible)
            }
            // A node that waits for a firing is not held back, unless a back-off would stop it when the firing comes.
            Some((Check::Schedule, _)) => {
                backoff::check(context.snapshot, node, target, &mut timers).map(|_| HeldBackBy::NotEligible)
            }
            Some((Check::Host | Check::Gates, _)) => Some(HeldBackBy::Gate),
            None => context.analysis.inconclusive(target.work.stored_version()).map(|_| HeldBackBy::Gate),
        };
        if let Some((_, blocker)) = first {
            eligibility = Eligibility::Blocked(target.work.version(), blocker);
        }
    }

    let trigger = match checkpoint {
        Checkpoint::Commit => None,
        // Maintenance waits for no firing.
        _ if due == Some(Work::Maintenance) => None,
        _ => timers.take(context.triggers.update(&context.calendar, node, due, held_back_by)),
    };
    timers.attach(Assessment { eligibility, trigger })
}

fn first_blocker<'a>(
    context: &Context<'a>,
    node: &NodeView<'a>,
    target: Target<'a>,
    checkpoint: Checkpoint,
    timers: &mut Timers,
) -> Option<(Check, Blocker<'a>)> {
    for (check, checkpoints) in STOPS {
        if !checkpoints.contains(&checkpoint) {
            continue;
        }
        let blocker = match check {
            Check::Vetoes => permission::check_vetoes(context.snapshot, node, timers),
            Check::StoppedReboots => operation::check_stopped_reboots(context, node, target),
            Check::Availability => availability::check(context, node, target, timers),
            Check::Schedule => schedule::check(context, node, target, timers),
            Check::Backoff => backoff::check(context.snapshot, node, target, timers),
            Check::Host => linux::check_host(node, target),
            Check::Gates => gates::check(context, node, target, timers),
        };
        if let Some(blocker) = blocker {
            return Some((check, blocker));
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::{Checkpoint, STOPS};

    /// Otherwise a node would be admitted and cancelled in a loop.
    #[test]
    fn whatever_cancels_an_attempt_also_keeps_one_from_beginning() {
        for (check, stops) in STOPS {
            let cancels = stops.contains(&Checkpoint::Cordon) || stops.contains(&Checkpoint::Commit);
            let prevents = stops.contains(&Checkpoint::Admission) && stops.contains(&Checkpoint::Repair);
            assert!(prevents || !cancels, "{check:?}");
        }
    }
}
