//! The lifecycle stage by itself: a slot goes in, and its transition comes out.

use models::{marks::Mark, time::Time};
use serde_json::json;

use crate::{
    analysis::{self, Analyzed},
    eligibility,
    eligibility::Blocker,
    fixture::{Cluster, HEALTH_TIMEOUT},
    lifecycle::{self, Abort, Activity, Next, Transition},
    rollout, snapshot,
};

/// Runs the stages up to this one, and hands `check` the transition of node `a` and the stage's deadline.
fn advance(cluster: &Cluster, check: impl Fn(&Transition, Option<Time>)) {
    let snapshot = snapshot::take(&cluster.state, cluster.now);
    let Analyzed { analysis, draft } = analysis::analyze(&snapshot).value;
    let rollouts = rollout::advance(&snapshot, &analysis, draft).value;
    let eligibility = eligibility::assess(&snapshot, &analysis, &rollouts).value;
    let lifecycle = lifecycle::advance(&snapshot, &analysis, &rollouts, &eligibility);
    check(&lifecycle.value.transitions["a"], lifecycle.wake_at);
}

fn run_one_pass(cluster: &mut Cluster) {
    let plan = cluster.plan();
    cluster.apply(plan);
}

#[test]
fn a_node_is_admitted_only_in_a_pass_that_sees_its_claim() {
    let mut cluster = Cluster::new(2, json!({}));
    while cluster.ledger().slots.is_empty() {
        run_one_pass(&mut cluster);
    }
    advance(&cluster, |transition, _| {
        assert_eq!(transition.effects.marks.as_ref().unwrap().record.claim.as_ref(), Some(&transition.slot.id));
        assert!(transition.decision.next.is_none());
    });

    run_one_pass(&mut cluster);
    advance(&cluster, |transition, _| {
        assert!(transition.effects.marks.is_none());
        assert!(matches!(transition.decision.next, Some(Next::Admit(_))));
    });
}

#[test]
fn a_hold_cancels_a_drain_and_does_not_cancel_a_reboot() {
    let mut cluster = Cluster::new(2, json!({}));
    cluster.run_until_stable();
    cluster.cordon("a");
    cluster.hold("a");
    advance(&cluster, |transition, _| {
        assert!(matches!(transition.decision.next, Some(Next::AbortAndRelease(Abort::Blocked(Blocker::Held(_))))));
    });

    // The host has committed, and has not come back yet.
    cluster.finish_reboot("a");
    cluster.node("a").boot_id = "0".into();
    advance(&cluster, |transition, wake_at| {
        assert!(transition.decision.next.is_none());
        assert!(matches!(transition.decision.activity, Some(Activity::Rebooting { .. })));
        assert_eq!(wake_at, Some(cluster.now + HEALTH_TIMEOUT));
    });
}

#[test]
fn a_healthy_node_is_uncordoned_before_it_succeeds() {
    let mut cluster = Cluster::new(2, json!({}));
    cluster.run_until_stable();
    cluster.cordon("a");
    cluster.finish_reboot("a");
    advance(&cluster, |transition, _| assert!(matches!(transition.decision.next, Some(Next::Verify))));

    run_one_pass(&mut cluster);
    advance(&cluster, |transition, _| {
        assert!(!transition.effects.marks.as_ref().unwrap().has(Mark::Cordon));
        assert!(transition.decision.next.is_none());
    });

    run_one_pass(&mut cluster);
    advance(&cluster, |transition, _| assert!(matches!(transition.decision.next, Some(Next::Succeed))));
}
