//! The cases of the lifecycle stage. Each [`Activity`] goes in, and its line of the snapshot comes out.

use models::shadow::{Cause, Failure, Step};
use serde_json::json;

use super::examples::{self, NODE, OTHER_NODE, PDB};
use crate::{
    eligibility::{Blocker, Idle},
    fixture::{Cluster, HEALTH_TIMEOUT, HOUR, v},
    lifecycle::{Abort, Activity, HookWait, KeptOut, PlaceholderCount},
    render::activities,
    snapshot::Work,
};

pub(super) fn lines() -> Vec<String> {
    let cluster = &examples::cluster(json!({}));
    [before_the_reboot(cluster), after_the_reboot(cluster), endings(cluster)].concat()
}

fn show(cluster: &Cluster, cases: &[Activity]) -> Vec<String> {
    show_for(cluster, Work::Update(&v("1.21.0")), cases)
}

fn show_for(cluster: &Cluster, work: Work, cases: &[Activity]) -> Vec<String> {
    cases.iter().map(|activity| examples::line(&activities::status(activity, work, examples::clock(cluster)))).collect()
}

pub(super) fn operation_lines() -> Vec<String> {
    let cluster = &examples::cluster(json!({}));
    let lost = |needs_a_person| Activity::OperationLost { problem: "the Node is not Ready".into(), needs_a_person };
    let reboot = [
        Activity::AwaitingAgent,
        Activity::Draining,
        Activity::Rebooting { deadline: cluster.now + HEALTH_TIMEOUT },
        Activity::Back,
        Activity::Aborting(Abort::NotDue(Idle::OtherBoot)),
    ];
    let maintenance = [
        Activity::Draining,
        Activity::InMaintenance { since: cluster.now, reason: None },
        Activity::InMaintenance { since: cluster.now, reason: Some("new disks") },
        Activity::Back,
        Activity::Aborting(Abort::NotDue(Idle::RequestWithdrawn)),
        lost(false),
        lost(true),
    ];
    [show_for(cluster, Work::Reboot, &reboot), show_for(cluster, Work::Maintenance, &maintenance)].concat()
}

fn before_the_reboot(cluster: &Cluster) -> Vec<String> {
    let version = &v("1.21.0");
    let pod = examples::pod(cluster);
    let starting = examples::regression(cluster, OTHER_NODE, false);
    let crashing = examples::regression(cluster, OTHER_NODE, true);
    let refused = examples::refused_eviction(cluster);
    let hook = |refusal| HookWait { hook: "move-leader", job: "move-leader-5f3a9c1e".into(), refusal };
    let cases = [
        Activity::CheckingImage(version),
        Activity::ProtectingMachine,
        Activity::AwaitingAnalysis(&starting),
        Activity::AwaitingAnalysis(&crashing),
        Activity::AwaitingDaemon(pod),
        Activity::RunningHook(hook(None)),
        Activity::RunningHook(hook(Some("exceeded quota: jobs"))),
        Activity::AwaitingRoom(examples::shortage(cluster)),
        Activity::Cordoning,
        Activity::AwaitingPlaceholders(PlaceholderCount { wanted: 12, scheduled: 0, are_created: false }),
        Activity::AwaitingPlaceholders(PlaceholderCount { wanted: 12, scheduled: 9, are_created: true }),
        Activity::AwaitingSurge { pod, is_detached: true },
        Activity::Draining,
        Activity::DrainStep(Step::LeavingLoadBalancers, "leaving load balancers, for 1m (drain.loadBalancerWait)"),
        Activity::DrainStep(Step::Blocked, &refused.message),
        Activity::AwaitingReplacement { pod, pdb: PDB },
        Activity::Rebooting { deadline: cluster.now + HEALTH_TIMEOUT },
    ];
    show(cluster, &cases)
}

fn after_the_reboot(cluster: &Cluster) -> Vec<String> {
    let until = cluster.now + HOUR;
    let starting_here = examples::regression(cluster, NODE, false);
    let crashing_here = examples::regression(cluster, NODE, true);
    let starting = examples::regression(cluster, OTHER_NODE, false);
    let crashing = examples::regression(cluster, OTHER_NODE, true);
    let name = &examples::pod(cluster).group.workload;
    let cases = [
        Activity::Back,
        Activity::AwaitingHealth(examples::unhealthy().message),
        Activity::ReturningToService,
        Activity::AwaitingOwnPod(&starting_here),
        Activity::AwaitingOwnPod(&crashing_here),
        Activity::AwaitingWorkload { name, ready: 1, regression: None },
        Activity::AwaitingWorkload { name, ready: 3, regression: None },
        Activity::AwaitingWorkload { name, ready: 3, regression: Some(&starting) },
        Activity::AwaitingWorkload { name, ready: 3, regression: Some(&crashing) },
        Activity::Recovering { until },
        Activity::Soaking { until },
        Activity::Rejoining { until },
        Activity::WithdrawingFailure,
        Activity::Succeeded,
    ];
    show(cluster, &cases)
}

fn endings(cluster: &Cluster) -> Vec<String> {
    let earlier = &v("1.20.0");
    let up_to_date = Idle::UpToDate { running: earlier, not_allowed: None, checked_at: cluster.now };
    let unhealthy = examples::unhealthy();
    let no_reboot = Failure::new(Cause::HostFailed, "the host did not reboot");
    let bad_record = examples::bad_record();
    let kept_out = |problem: &str, is_uncordoned| {
        Activity::KeptOut(KeptOut { failure: &unhealthy, problem: problem.into(), is_uncordoned, needs_a_person: true })
    };
    let cases = [
        Activity::Aborting(Abort::Failed(no_reboot.clone())),
        Activity::Aborting(Abort::Blocked(Blocker::FleetPausedByChart)),
        Activity::Aborting(Abort::NotDue(up_to_date)),
        Activity::KeptOut(KeptOut {
            failure: &no_reboot,
            problem: "the agent has not confirmed that the host will stay up".into(),
            is_uncordoned: false,
            needs_a_person: false,
        }),
        kept_out(&unhealthy.message, false),
        kept_out(&unhealthy.message, true),
        kept_out("the Node is not Ready", false),
        kept_out("CSI driver ebs.csi.aws.com is not registered", true),
        Activity::Recovered,
        Activity::Repairing(earlier),
        Activity::RevertingLostUpdate,
        Activity::UnprotectingMachine,
        Activity::ReleasingSlot,
        Activity::UnreadableMarks(&bad_record),
    ];
    show(cluster, &cases)
}
