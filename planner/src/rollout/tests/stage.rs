//! The rollout stage by itself: the ledger goes in, and the state of each rollout comes out.

use models::{
    ledger::Blame,
    shadow::{Cause, Failure},
};
use serde_json::json;

use crate::{
    analysis::{self, Analyzed},
    fixture::{Cluster, HOUR, v},
    rollout::{self, RolloutState, Rollouts},
    snapshot,
    timed::Timed,
};

fn advance(cluster: &Cluster, check: impl Fn(RolloutState, &Timed<Rollouts>)) {
    let snapshot = snapshot::take(&cluster.state, cluster.now);
    let Analyzed { analysis, draft } = analysis::analyze(&snapshot).value;
    let rollouts = rollout::advance(&snapshot, &analysis, draft);
    check(RolloutState::of(&rollouts.value.draft.ledger, &v("1.21.0"), "all"), &rollouts);
}

#[test]
fn a_rollout_goes_from_its_canary_through_the_soak_to_its_end() {
    let mut cluster = Cluster::new(2, json!({"rollout": {"canary": {"soak": "1h"}}}));
    cluster.run_until_stable();
    advance(&cluster, |state, _| assert_eq!(state, RolloutState::Canary { updated: 0, last_updated: None }));

    cluster.reboot("a");
    let updated_at = cluster.now;
    advance(&cluster, |state, rollouts| {
        assert_eq!(state, RolloutState::Canary { updated: 1, last_updated: Some(updated_at) });
        assert_eq!(rollouts.wake_at, Some(updated_at + HOUR));
    });

    cluster.now = updated_at + HOUR;
    advance(&cluster, |state, _| assert_eq!(state, RolloutState::Progressing));

    cluster.run_until_stable();
    cluster.reboot("b");
    advance(&cluster, |state, _| assert_eq!(state, RolloutState::Finished));
}

#[test]
fn a_failure_in_the_ledger_halts_the_release() {
    let mut cluster = Cluster::new(2, json!({}));
    cluster.run_until_stable();
    let blame = Blame { failure: Failure::new(Cause::FellBack, "no boot"), policy: "all".into(), revision: None };
    cluster.state.ledger.ledger.releases.get_mut(&v("1.21.0")).unwrap().failures.insert("a".into(), blame);
    advance(&cluster, |state, rollouts| {
        assert_eq!(state, RolloutState::Halted);
        assert_eq!(rollouts.value.draft.ledger.halt(&v("1.21.0")).unwrap().message, "a: no boot");
    });
}

#[test]
fn a_locked_host_counts_as_done_whatever_its_status_says() {
    let mut cluster = Cluster::new(2, json!({}));
    cluster.report("b").version_lock = Some("v1.20.0".into());
    cluster.report("b").chosen = None;
    cluster.run_until_stable();
    cluster.reboot("a");

    let release = cluster.state.ledger.ledger.releases.get_mut(&v("1.21.0")).unwrap();
    release.rollouts.get_mut("all").unwrap().finished = None;
    cluster.status("b").reason = None;
    advance(&cluster, |state, _| assert_eq!(state, RolloutState::Finished));

    cluster.report("b").version_lock = None;
    advance(&cluster, |state, _| assert_eq!(state, RolloutState::Progressing));
}
