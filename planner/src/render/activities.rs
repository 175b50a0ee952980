//! The words for the lifecycle stage. An [`Activity`] goes in, and a reason, a step and a message come out.

use models::{
    clock::Clock,
    shadow::{Cause, Failure, Reason, Step},
};

use super::{blockers, status::NodeStatus, waits::describe_starting};
use crate::{
    lifecycle::{Abort, Activity, HookWait, KeptOut},
    snapshot::Work,
};

pub(super) fn status<'a>(activity: &Activity, work: Work, clock: Clock) -> NodeStatus<'a> {
    let (step, message) = match activity {
        Activity::CheckingImage(version) => (Step::Downloading, format!("checking the image of {version}")),
        Activity::AwaitingAgent => (Step::Downloaded, format!("waiting for the agent to begin the {}", work.noun())),
        Activity::ProtectingMachine => (Step::Downloaded, "protecting its Machine from remediation".into()),
        Activity::AwaitingAnalysis(regression) if regression.is_starting() => {
            (Step::Downloaded, describe_starting(regression))
        }
        Activity::AwaitingAnalysis(regression) => (Step::Downloaded, format!("not cordoned while {regression}")),
        Activity::AwaitingDaemon(pod) => (Step::Downloaded, format!("waiting for pod {} to start", pod.path())),
        Activity::RunningHook(wait) => (Step::RunningHook, describe_hook(wait)),

        Activity::Cordoning => (Step::Draining, "cordoning".into()),
        Activity::AwaitingRoom(shortage) => (Step::Downloaded, format!("waiting for room, as {shortage}")),
        Activity::AwaitingPlaceholders(count) if !count.are_created => {
            (Step::Draining, "creating placeholder pods, so that there is room for its pods".into())
        }
        Activity::AwaitingPlaceholders(count) => (
            Step::Draining,
            format!("waiting for room: {} of {} placeholder pods have a node", count.scheduled, count.wanted),
        ),
        Activity::AwaitingSurge { pod, .. } => {
            (Step::Draining, format!("waiting for a replacement of pod {} to be Ready on another node", pod.path()))
        }
        Activity::Draining if work.is_update() => (Step::Draining, "draining".into()),
        Activity::Draining => (Step::Draining, format!("draining for its {}", work.noun())),
        Activity::AwaitingReplacement { pod, pdb } => {
            (Step::Draining, format!("draining: waiting for {} to be Ready (PodDisruptionBudget {pdb})", pod.path()))
        }
        Activity::DrainStep(Step::Blocked, detail) => {
            return NodeStatus { reason: Reason::Blocked, ..NodeStatus::updating(Step::Blocked, *detail) };
        }
        Activity::DrainStep(step, detail) => (*step, (*detail).into()),
        Activity::Rebooting { deadline } => {
            let into = work.version().map(|version| format!(" into {version}")).unwrap_or_default();
            (Step::Rebooting, format!("rebooting{into}; due by {}", clock.show(*deadline)))
        }
        Activity::InMaintenance { since, reason } => {
            let why = reason.map(|reason| format!(": {reason}")).unwrap_or_default();
            return NodeStatus::new(Reason::Unavailable, format!("in maintenance since {}{why}", clock.show(*since)));
        }
        Activity::Back => match work {
            Work::Update(version) => (Step::Rebooted, format!("rebooted into {version}")),
            Work::Reboot => (Step::Rebooted, "rebooted".into()),
            Work::Maintenance => (Step::Rebooted, "its maintenance has ended".into()),
        },
        Activity::AwaitingHealth(shortfall) => (Step::Rebooted, format!("waiting, as {shortfall}")),
        Activity::ReturningToService => (Step::Rebooted, "returning to service".into()),
        Activity::AwaitingOwnPod(regression) if regression.is_starting() => {
            (Step::Verifying, format!("waiting for pod {} to start", regression.pod.path()))
        }
        Activity::AwaitingOwnPod(regression) => (Step::Verifying, format!("waiting, as {regression}")),
        Activity::AwaitingWorkload { name, ready, regression } => {
            let pods = if *ready == 1 { "pod" } else { "pods" };
            let wait = format!("waiting for {name} to have {ready} {pods} Ready again");
            match regression {
                Some(regression) if regression.is_starting() => {
                    (Step::Verifying, format!("{wait}; {}", describe_starting(regression)))
                }
                Some(regression) => (Step::Verifying, format!("{wait}; {regression}")),
                None => (Step::Verifying, wait),
            }
        }
        Activity::Recovering { until } => (
            Step::Soaking,
            format!("healthy again; its failure counts against the release until {}", clock.show(*until)),
        ),
        Activity::Soaking { until } => (Step::Soaking, format!("healthy, and watched until {}", clock.show(*until))),
        Activity::Rejoining { until } => {
            (Step::Soaking, format!("rejoining load balancers until {}", clock.show(*until)))
        }
        Activity::WithdrawingFailure => (Step::Soaking, "healthy again".into()),
        Activity::Succeeded => (Step::Verifying, "healthy".into()),

        Activity::Aborting(why) => {
            let failure = failure_of(why, clock);
            let verb = if failure.cause.is_setback() { "has failed" } else { "is cancelled" };
            (Step::Undone, format!("the {} {verb}: {}", work.noun(), failure.message))
        }
        Activity::KeptOut(kept_out) if kept_out.needs_a_person => {
            return NodeStatus::new(Reason::Unhealthy, describe_kept_out(kept_out));
        }
        Activity::KeptOut(kept_out) => (Step::Undone, describe_kept_out(kept_out)),
        Activity::Recovered => (Step::Rebooted, "recovered".into()),
        Activity::Repairing(version) => (Step::Downloading, format!("installing {version} to repair the node")),
        Activity::RevertingLostUpdate => (Step::Undone, "undoing an update whose shadow was lost".into()),

        Activity::OperationLost { problem, needs_a_person } => {
            let reason = if *needs_a_person { Reason::Unhealthy } else { Reason::Updating };
            return NodeStatus::new(reason, format!("its NodeOperation is gone; stays cordoned: {problem}"));
        }
        Activity::UnprotectingMachine => {
            return NodeStatus::new(Reason::Updating, "allowing remediation of its Machine again");
        }
        Activity::ReleasingSlot => return NodeStatus::new(Reason::Updating, "releasing its slot"),
        Activity::UnreadableMarks(bad) => return NodeStatus::new(Reason::Unhealthy, bad.to_string()),
    };
    NodeStatus::updating(step, message)
}

/// The failure that the admission stores. A cancellation has the cause `HandedBack`, and the message of what blocks it.
pub(super) fn failure_of(why: &Abort, clock: Clock) -> Failure {
    match why {
        Abort::Failed(failure) => failure.clone(),
        Abort::Blocked(blocker) => Failure::new(Cause::HandedBack, blockers::status(blocker, clock).message),
        Abort::NotDue(idle) => Failure::new(Cause::HandedBack, blockers::idle_status(idle, clock).message),
    }
}

fn describe_hook(wait: &HookWait) -> String {
    let HookWait { hook, job, refusal } = wait;
    match refusal {
        Some(why) => format!("cannot create Job {job} for hook {hook}: {why}"),
        None => format!("running hook {hook} as Job {job}"),
    }
}

fn describe_kept_out(kept_out: &KeptOut) -> String {
    let KeptOut { failure, problem, is_uncordoned, .. } = kept_out;
    let state = if *is_uncordoned { "is uncordoned for pods that have nowhere else to go" } else { "stays cordoned" };
    if failure.message == *problem {
        format!("{state}: {problem}")
    } else {
        format!("{}; {state}: {problem}", failure.message)
    }
}
