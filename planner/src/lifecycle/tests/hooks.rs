//! Tests of `afterReboot` hooks whose Job never gets as far as a pod. Such a hook says nothing about the release.

use models::shadow::{Cause, Reason};
use serde_json::json;

use crate::{
    Write,
    cluster::{HookRefusal, HookRun},
    fixture::{Cluster, HEALTH_TIMEOUT, v},
    forecast::apply_write,
};

/// Returns a cluster in which the canary `a` has just rebooted, and the planner has yet to start its hook.
fn rebooted_with_a_hook() -> Cluster {
    let mut cluster = Cluster::new(2, json!({"hooks": {"afterReboot": ["smoke"]}}));
    cluster.state.hook_templates.insert("smoke".into());
    cluster.run_until_stable();
    cluster.finish_reboot("a");
    cluster
}

#[test]
fn a_hook_that_cannot_be_created_is_asked_for_again_and_blames_no_release() {
    let mut cluster = rebooted_with_a_hook();
    let mut tries = 0;
    let end = cluster.now + HEALTH_TIMEOUT.times(2);
    while cluster.now < end {
        let plan = cluster.plan();
        if plan.writes.is_empty() {
            cluster.now = plan.wake_at.unwrap();
        }
        for write in plan.writes {
            if let Write::StartHook { job, .. } = write {
                tries += 1;
                let refusal = HookRefusal { at: cluster.now, why: "exceeded quota".into() };
                cluster.state.refused_hooks.insert(job, refusal);
            } else {
                apply_write(&mut cluster.state, write);
            }
        }
    }
    assert_eq!(tries, 120);
    assert_eq!(cluster.status("a").reason, Some(Reason::Unhealthy));
    assert_eq!(cluster.status("a").history[0].failure.as_ref().unwrap().cause, Cause::HookFailed);
    assert!(cluster.ledger().releases[&v("1.21.0")].failures.is_empty());
    assert_eq!(cluster.run_until_stable(), "b", "the Job is created at last");
}

#[test]
fn a_hooks_job_that_fails_before_it_has_a_pod_is_followed_by_another() {
    let mut cluster = rebooted_with_a_hook();
    while cluster.state.hooks.is_empty() {
        let plan = cluster.plan();
        cluster.apply(plan);
    }
    for run in cluster.state.hooks.values_mut() {
        *run = HookRun::Failed { why: "DeadlineExceeded".into(), had_pod: false };
    }
    assert_eq!(cluster.run_until_stable(), "b");
    assert_eq!(cluster.state.hooks.len(), 2);
}
