//! Tests of `defaultPolicy.adoptAfter`: how long a node that has lost a user's policy waits for the generated one.

use models::shadow::Reason;
use serde_json::json;

use crate::fixture::{Cluster, DAY, PodState};

#[test]
fn a_node_that_loses_its_policy_waits_before_the_default_adopts_it() {
    for name in ["all", "default"] {
        let mut cluster = Cluster::new(1, json!({}));
        cluster.state.policies.clear();
        cluster.policy(name, json!({"paused": true}));
        cluster.run_until_stable();
        cluster.state.policies.clear();
        cluster.generate_default_policy(json!({}));
        cluster.join("b", json!({}));
        cluster.assert_reason("a", Reason::NoPolicy, "takes over at Tue 2 Jun 12:00 UTC");
        assert_eq!(cluster.reboot("b"), "", "a node that never had another policy does not wait");
        assert_eq!(cluster.run_for(DAY), "a");
    }
}

#[test]
fn a_wait_that_never_ends_sets_no_timer() {
    let mut cluster = Cluster::new(1, json!({"paused": true}));
    cluster.state.fleet.adopt_after = None;
    cluster.run_until_stable();
    cluster.state.policies.clear();
    cluster.generate_default_policy(json!({}));
    cluster.assert_reason("a", Reason::NoPolicy, "adoptAfter is never");
    assert_eq!(cluster.wakes_in(), None);

    // The annotation `do-not-disrupt` protects a pod for ever too.
    cluster.policy("all", json!({}));
    cluster.edited_pod("web1", "a", PodState::Ready, |pod| {
        pod["metadata"]["annotations"] = json!({"karpenter.sh/do-not-disrupt": "true"});
    });
    cluster.assert_reason("a", Reason::Blocked, "do-not-disrupt");
    assert_eq!(cluster.wakes_in(), None);
}
