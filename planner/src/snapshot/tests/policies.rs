//! Tests of which policy governs a node, and whose rules apply to an admitted node that has lost its policy.

use models::time::Span;
use serde_json::json;

use crate::fixture::{Cluster, HOUR};

#[test]
fn the_highest_priority_wins_and_then_the_first_name() {
    let mut cluster = Cluster::new(1, json!({}));
    for (name, priority, winner) in [("zoo", 0, "all"), ("ace", 0, "ace"), ("top", 1, "top")] {
        cluster.policy(name, json!({"priority": priority}));
        cluster.run_until_stable();
        assert_eq!(cluster.status("a").policy.as_deref(), Some(winner));
    }
}

#[test]
fn a_committed_attempt_keeps_the_rules_of_a_policy_that_is_deleted_or_broken() {
    fn delete_policy(cluster: &mut Cluster) {
        cluster.state.policies.remove("all");
    }
    fn break_policy(cluster: &mut Cluster) {
        cluster.policy("all", json!({"version": {"minAge": "soon"}}));
    }

    for lose_policy in [delete_policy, break_policy] {
        let rules = json!({
            "rollout": {"soak": "1h"},
            "hooks": {"afterReboot": ["smoke"]},
            "failure": {"healthTimeout": "2h"},
        });
        let mut cluster = Cluster::new(1, rules);
        cluster.generate_default_policy(json!({}));
        cluster.state.hook_templates.insert("smoke".into());
        cluster.run_until_stable();
        cluster.set_not_ready("a");
        cluster.finish_reboot("a");
        lose_policy(&mut cluster);

        // The default health timeout of ten minutes would fail the node within this hour.
        cluster.run_for(HOUR);
        assert!(!cluster.is_halted());

        // The hook and the soak of the lost policy apply too.
        cluster.set_ready("a");
        assert_eq!(cluster.run_for(Span::minutes(59)), "a");
        assert_eq!(cluster.state.hooks.len(), 1);
        assert_eq!(cluster.run_for(Span::minutes(1)), "");
        let extensions = &cluster.state.ledger.extensions;
        assert!(extensions.policies.is_empty() && extensions.slots.is_empty());
    }
}

#[test]
fn the_rules_that_are_kept_for_a_users_default_do_not_pass_to_nodes_of_the_generated_one() {
    let mut cluster = Cluster::new(1, json!({}));
    cluster.state.policies.clear();
    cluster.policy("default", json!({"rollout": {"soak": "30d", "canary": {"nodes": 0}}}));
    cluster.run_until_stable();
    assert_eq!(cluster.reboot("a"), "a");

    cluster.generate_default_policy(json!({"rollout": {"maxUnavailable": 2, "canary": {"nodes": 0}}}));
    cluster.join("b", json!({}));
    assert_eq!(cluster.run_until_stable(), "ab");
    assert_eq!(cluster.reboot("b"), "a", "only a soaks");
}
