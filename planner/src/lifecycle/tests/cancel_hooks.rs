//! The `afterCancel` hooks.

use models::{marks::Mark, time::Span};
use serde_json::json;

use crate::{Write, cluster::HookRun, fixture::Cluster};

fn with_hooks() -> Cluster {
    let mut cluster = Cluster::new(2, json!({"hooks": {"beforeDrain": ["set"], "afterCancel": ["unset"]}}));
    cluster.state.hook_templates = ["set".into(), "unset".into()].into();
    cluster
}

/// Plans until the planner asks for a Job, and returns its name. That Job is left running.
fn next_job(cluster: &mut Cluster) -> Option<String> {
    for _ in 0..20 {
        let plan = cluster.plan();
        let job = plan.writes.iter().find_map(|write| match write {
            Write::StartHook { job, .. } => Some(job.clone()),
            _ => None,
        });
        cluster.apply(plan);
        if let Some(job) = job {
            cluster
                .state
                .hooks
                .insert(job.clone(), HookRun::Running { since: cluster.now, allowed: Span::ZERO, has_pod: true });
            return Some(job);
        }
    }
    None
}

fn finish(cluster: &mut Cluster, job: String) {
    cluster.state.hooks.insert(job, HookRun::Succeeded { at: cluster.now });
}

#[test]
fn the_hook_runs_after_the_one_that_it_undoes_and_before_the_next_node_begins() {
    let mut cluster = with_hooks();
    let set = next_job(&mut cluster).unwrap();
    cluster.hold("a");
    assert_eq!(next_job(&mut cluster), None);

    finish(&mut cluster, set);
    let unset = next_job(&mut cluster).unwrap();
    assert!(unset.starts_with("unset-"));
    assert_eq!(cluster.run_until_stable(), "a");
    assert!(!cluster.has_mark("a", Mark::Cordon));

    finish(&mut cluster, unset);
    assert_eq!(cluster.run_until_stable(), "b");
}

#[test]
fn the_hook_outlives_its_policy_and_its_node() {
    let changes: [fn(&mut Cluster); 2] =
        [|cluster| cluster.state.policies.clear(), |cluster| drop(cluster.state.nodes.remove("a"))];
    for change in changes {
        let mut cluster = with_hooks();
        assert_eq!(cluster.run_until_stable(), "a");
        change(&mut cluster);
        assert!(next_job(&mut cluster).unwrap().starts_with("unset-"));
    }
}

#[test]
fn the_hook_does_not_run_after_a_good_update() {
    let mut cluster = with_hooks();
    cluster.hold("b");
    cluster.run_until_stable();
    cluster.finish_reboot("a");
    assert_eq!(next_job(&mut cluster), None);
    assert_eq!(cluster.run_until_stable(), "");
}

#[test]
fn a_hook_that_never_ends_keeps_the_slot_only_until_its_deadline() {
    let mut cluster = with_hooks();
    cluster.run_until_stable();
    cluster.hold("a");
    next_job(&mut cluster).unwrap();
    assert_eq!(cluster.run_for(Span::minutes(9)), "a");
    assert_eq!(cluster.run_for(Span::minutes(1)), "b");
}
