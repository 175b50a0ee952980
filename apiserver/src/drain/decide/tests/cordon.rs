//! Steps 1 to 4: the checks before the cordon, the load balancers, the cordon, and the wait for Jobs.

use std::collections::BTreeMap;

use models::{
    drain::Role,
    marks::Mark,
    shadow::{Cause, Step},
    time::Span,
};

use super::fixtures::*;
use crate::drain::{DrainAction, DrainState, PdbAllowance, PodToEvict, Refusal, RefusedBy, next_action};

const VOLUME_STAYS: &str = "volume pv-1 stays attached although no pod on the node uses it; \
    delete its VolumeAttachment, or set drain.volumeDetachTimeout to 0s";

#[test]
fn an_unused_volume_is_waited_for_and_then_fails_the_drain_before_the_cordon() {
    let mut state = admitted(vec![pod("web")]);
    assert_eq!(next_action(&state, START), DrainAction::ListVolumes);

    state.unused_volumes = Some(vec!["pv-1".into()]);
    assert_eq!(next_action(&state, START), wait_for_volume(at(2)));
    assert_eq!(next_action(&state, at(119)), wait_for_volume(at(120)));
    assert_eq!(next_action(&state, at(120)), fail(Cause::Blocked, VOLUME_STAYS));
}

#[test]
fn an_unused_volume_gets_at_most_150_seconds_before_the_cordon() {
    let mut state = admitted(vec![pod("web")]);
    state.permit.rules.volume_detach_timeout = Span::minutes(10);
    state.unused_volumes = Some(vec!["pv-1".into()]);
    assert_eq!(next_action(&state, at(149)), wait_for_volume(at(150)));
    assert_eq!(next_action(&state, at(150)), fail(Cause::Blocked, VOLUME_STAYS));
}

#[test]
fn volumes_are_not_checked_with_a_timeout_of_zero_or_on_a_node_that_is_out_of_service() {
    let mut no_timeout = admitted(vec![pod("web")]);
    no_timeout.permit.rules.volume_detach_timeout = Span::ZERO;
    assert_eq!(next_action(&no_timeout, START), DrainAction::DryRun(vec![0]));

    let mut already_cordoned = admitted(vec![pod("web")]);
    already_cordoned.marks.add(Mark::Cordon);
    assert_eq!(next_action(&already_cordoned, START), DrainAction::DryRun(vec![0]));
}

#[test]
fn a_pod_that_is_stuck_in_terminating_is_named_before_the_cordon() {
    let stuck = PodToEvict { stops_by: Some(START), ..pod("stuck") };
    let state = admitted(vec![stuck, pod("web")]);
    assert_eq!(next_action(&state, START), DrainAction::ListVolumes);

    let message = "pod shop/stuck is stuck in Terminating; look at its finalizers and its kubelet";
    assert_eq!(next_action(&state, at(120)), fail(Cause::Blocked, message));
}

#[test]
fn a_dry_run_that_a_webhook_refuses_defers_the_drain_unless_the_permit_says_to_try() {
    let mut state = admitted(vec![pod("web"), pod("api")]);
    state.unused_volumes = Some(Vec::new());
    assert_eq!(next_action(&state, START), DrainAction::DryRun(vec![0, 1]));

    let refusal = Refusal { by: RefusedBy::Other, message: "a webhook denied it".into() };
    state.dry_run_refusals = Some(BTreeMap::from([(1, refusal)]));
    let message = "pod shop/api cannot be evicted: a webhook denied it";
    assert_eq!(next_action(&state, START), fail(Cause::Deferred, message));

    state.permit.try_blocked_pods = true;
    let record = write_marks(&mut state, START);
    assert!(state.marks.has(Mark::Cordon));
    assert!(!record.unblocked);
}

#[test]
fn a_pod_that_the_policy_protects_defers_the_drain_without_being_tried() {
    let protected = PodToEvict { forbidden: Some("has do-not-disrupt".into()), ..pod("batch") };
    let mut state = admitted(vec![pod("web"), protected]);
    state.unused_volumes = Some(Vec::new());
    assert_eq!(next_action(&state, START), DrainAction::DryRun(vec![0]));

    state.dry_run_refusals = Some(BTreeMap::new());
    let message = "pod shop/batch cannot be evicted: it has do-not-disrupt";
    assert_eq!(next_action(&state, START), fail(Cause::Deferred, message));
}

#[test]
fn a_dry_run_that_a_pdb_refuses_does_not_stop_the_cordon() {
    let mut state = checked(vec![under_pdb("db-0", PdbAllowance::Now(0))]);
    state.dry_run_refusals = Some(BTreeMap::from([(0, refusal_by_pdb())]));
    let record = write_marks(&mut state, START);
    assert!(state.marks.has(Mark::Cordon));
    assert!(!record.unblocked);
}

#[test]
fn a_node_leaves_its_load_balancers_and_waits_before_the_cordon() {
    let mut state = checked(vec![pod("web")]);
    state.permit.rules.load_balancer_wait = Span::seconds(60);
    let record = write_marks(&mut state, START);
    assert_eq!(record.excluded_at, Some(START));
    assert!(state.marks.has(Mark::LoadBalancerExclusion));
    assert!(!state.marks.has(Mark::Cordon));

    let detail = "leaving load balancers, for 1m (drain.loadBalancerWait)";
    assert_eq!(next_action(&state, at(59)), wait(Step::LeavingLoadBalancers, detail, at(60), &[]));

    let record = write_marks(&mut state, at(60));
    assert_eq!(record.cordoned_at, Some(at(60)));
    assert!(state.marks.has(Mark::Cordon));
}

#[test]
fn with_nothing_to_wait_for_one_write_cordons_the_node_and_starts_the_evictions() {
    let mut state = checked(vec![pod("web")]);
    let record = write_marks(&mut state, at(1));
    assert_eq!(record.cordoned_at, Some(at(1)));
    assert!(state.marks.has(Mark::Cordon));
    assert!(!state.marks.has(Mark::LoadBalancerExclusion));
    assert_eq!(next_action(&state, at(1)), DrainAction::Evict(vec![0]));
}

#[test]
fn an_expired_permit_cancels_the_drain_before_the_cordon_but_not_after_it() {
    let mut state = checked(vec![pod("web")]);
    let message = "the drain began too long after the controller allowed it";
    assert_eq!(next_action(&state, at(301)), fail(Cause::HandedBack, message));

    write_marks(&mut state, at(300));
    assert_eq!(next_action(&state, at(301)), DrainAction::Evict(vec![0]));
}

#[test]
fn the_record_of_another_attempt_does_not_count() {
    let mut state = evicting(vec![pod("web")]);
    state.permit.attempt = "2".into();
    state.dry_run_refusals = Some(BTreeMap::new());
    let record = write_marks(&mut state, at(10));
    assert_eq!(record.attempt, "2");
    assert_eq!(record.cordoned_at, Some(at(10)));
}

#[test]
fn an_uncordon_interrupts_the_drain() {
    let mut state = evicting(vec![pod("web")]);
    state.marks.remove(Mark::Cordon);
    let message = "somebody uncordoned the node during its drain";
    assert_eq!(next_action(&state, START), fail(Cause::Interrupted, message));
}

/// A node that was cordoned at the start, and whose second pod belongs to a Job that may take ten minutes.
fn cordoned_with_a_job() -> DrainState {
    let job_pod = PodToEvict { role: Role::Job, ..pod("report") };
    let mut state = checked(vec![pod("web"), job_pod]);
    state.permit.rules.wait_for_jobs = Span::minutes(10);
    write_marks(&mut state, START);
    state
}

#[test]
fn no_pod_is_evicted_until_the_wait_for_jobs_is_over() {
    let mut state = cordoned_with_a_job();
    assert!(state.marks.has(Mark::Cordon));
    let detail = "letting pod shop/report finish, for up to 10m (drain.waitForJobs)";
    assert_eq!(next_action(&state, at(599)), wait(Step::WaitingForJobs, detail, at(600), &[1]));

    assert_eq!(write_marks(&mut state, at(600)).evicting_since, Some(at(600)));
    assert!(write_marks(&mut state, at(600)).unblocked);
    assert_eq!(next_action(&state, at(600)), DrainAction::Evict(vec![0, 1]));
}

#[test]
fn the_wait_for_jobs_ends_when_the_last_one_has_finished() {
    let mut state = cordoned_with_a_job();
    state.pods.pop();
    assert_eq!(write_marks(&mut state, at(30)).evicting_since, Some(at(30)));
}
