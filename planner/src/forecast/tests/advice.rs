//! What `kubectl brs why` says of each wait, word for word, and that doing as it says ends the wait.

use models::{pause::Pause, policy::Limit, time::Span};
use serde_json::{Value, json};

use crate::{
    fixture::{Cluster, HOUR},
    forecast::{Next, Wait, outlook},
};

fn wait_of_a(cluster: &mut Cluster) -> Wait {
    cluster.run_until_stable();
    match outlook(&cluster.state, cluster.now).remove("a").unwrap().next {
        Next::Waits(wait) => wait,
        other => panic!("a does not wait: {other:?}"),
    }
}

/// Checks the message and the advice for the node `a`, and that `a` is admitted once `follow` has done as advised.
#[track_caller]
fn assert_advice(mut cluster: Cluster, message: &str, advice: &str, follow: impl FnOnce(&mut Cluster)) {
    let wait = wait_of_a(&mut cluster);
    assert_eq!((wait.message.as_str(), wait.advice.as_str()), (message, advice));
    assert_eq!(cluster.status("a").message.as_deref(), Some(message));
    follow(&mut cluster);
    assert_eq!(cluster.run_until_stable(), "a");
}

fn with(change: impl FnOnce(&mut Cluster)) -> Cluster {
    let mut cluster = Cluster::new(1, json!({}));
    change(&mut cluster);
    cluster
}

fn reset_policy(cluster: &mut Cluster) {
    cluster.policy("all", json!({}));
}

fn expedited(mut policy: Value, cross_freezes: bool) -> impl FnOnce(&mut Cluster) {
    policy["expedite"] = json!({"version": "1.21.0", "until": "2026-06-02", "crossFreezes": cross_freezes});
    |cluster| cluster.policy("all", policy)
}

#[test]
fn each_kind_of_pause_names_the_one_thing_that_ends_it() {
    assert_advice(
        Cluster::new(1, json!({"paused": true})),
        "policy all is paused by its spec.paused",
        r#"To set it to false, run `kubectl patch updatepolicy all --type merge -p '{"spec":{"paused":false}}'`. If the policy is in Git, change it there."#,
        reset_policy,
    );
    assert_advice(
        Cluster::new(1, json!({"rollout": {"maxUnavailable": 0}})),
        "rollout.maxUnavailable is zero in policy all",
        r#"To allow one node, run `kubectl patch updatepolicy all --type merge -p '{"spec":{"rollout":{"maxUnavailable":1}}}'`. If the policy is in Git, change it there."#,
        reset_policy,
    );
    assert_advice(
        with(|cluster| cluster.state.policies.get_mut("all").unwrap().paused = Some(Pause::parse("incident"))),
        "policy all is paused: incident",
        "Run `kubectl brs resume all`.",
        reset_policy,
    );
    assert_advice(
        with(Cluster::pause_fleet),
        "the whole fleet is paused",
        "Run `kubectl brs resume --all`.",
        |cluster| {
            cluster.state.ledger.paused = None;
        },
    );
    assert_advice(
        with(|cluster| cluster.state.fleet.paused = true),
        "the whole fleet is paused: fleet.paused is set",
        "To resume, run `kubectl -n brupop set env deployment/brupop-controller-deployment FLEET_PAUSED=false`. \
         Set the chart's fleet.paused to false too, before Helm or a GitOps tool applies it again.",
        |cluster| cluster.state.fleet.paused = false,
    );
    assert_advice(
        with(|cluster| cluster.state.fleet.max_unavailable = Limit::Count(0)),
        "the chart's fleet.maxUnavailable is zero",
        "To allow one node, run `kubectl -n brupop set env deployment/brupop-controller-deployment FLEET_MAX_UNAVAILABLE=1`. \
         Set the chart's fleet.maxUnavailable to 1 too, before Helm or a GitOps tool applies it again.",
        |cluster| cluster.state.fleet.max_unavailable = Limit::Count(1),
    );
}

#[test]
fn a_pause_or_a_hold_with_an_end_lapses_by_itself() {
    let in_an_hour = |cluster: &Cluster| Some(Pause::new("backup", Some(cluster.now + HOUR)));
    let sleep = |cluster: &mut Cluster| {
        assert_eq!(cluster.wakes_in(), Some(HOUR));
        cluster.now = cluster.now + HOUR;
    };
    assert_advice(
        with(|cluster| cluster.node("a").hold = in_an_hour(cluster)),
        "the node is held until Mon 1 Jun 13:00 UTC: backup",
        "Run `kubectl brs unhold a`.",
        sleep,
    );
    assert_advice(
        with(|cluster| cluster.state.ledger.paused = in_an_hour(cluster)),
        "the whole fleet is paused until Mon 1 Jun 13:00 UTC: backup",
        "Run `kubectl brs resume --all`.",
        sleep,
    );
    assert_advice(
        with(|cluster| cluster.state.policies.get_mut("all").unwrap().paused = in_an_hour(cluster)),
        "policy all is paused until Mon 1 Jun 13:00 UTC: backup",
        "Run `kubectl brs resume all`.",
        sleep,
    );
}

#[test]
fn a_closed_schedule_gives_local_times_and_the_expedite_that_gets_past_it() {
    let windows = json!([{"days": ["Sat"], "start": "1:00", "duration": "4h"}]);
    let mut policy = json!({"schedule": {"timeZone": "America/New_York", "windows": windows}});
    assert_advice(
        Cluster::new(1, policy.clone()),
        "outside the window; next window Sat 6 Jun 01:00 America/New_York",
        "Wait for the next window. To update the whole policy now, run `kubectl brs expedite 1.21.0 --policy all`.",
        expedited(policy.clone(), false),
    );

    policy["schedule"]["freezes"] = json!([{"from": "2026-05-30", "until": "2026-06-08", "reason": "launch"}]);
    assert_advice(
        Cluster::new(1, policy.clone()),
        "frozen through 8 Jun (launch); next window Sat 13 Jun 01:00 America/New_York",
        "Wait until then. To update the whole policy now, run `kubectl brs expedite 1.21.0 --policy all --cross-freezes`.",
        expedited(policy, true),
    );
}

#[test]
fn no_expedite_is_advised_that_would_skip_an_earlier_policy() {
    let mut cluster = Cluster::new(1, json!({"version": {"minAge": "1d", "after": ["staging"]}}));
    cluster.policy("staging", json!({"nodeSelector": {"matchLabels": {"pool": "staging"}}}));
    assert_eq!(wait_of_a(&mut cluster).advice, "Wait until then.");
    cluster.wait(Span::minutes(25 * 60));
    assert!(!wait_of_a(&mut cluster).advice.contains("expedite"));
}

#[test]
fn a_dead_socket_asks_whether_the_node_runs_bottlerocket() {
    let error = "cannot connect to the host's socket /run/api.sock: No such file or directory";
    assert_advice(
        with(|cluster| cluster.report("a").check_error = Some(error.into())),
        error,
        "The agent cannot reach the host's API socket. Is this a Bottlerocket node? \
         If not, run `kubectl label node a bottlerocket.aws/updater-interface-version-`.",
        |cluster| cluster.report("a").check_error = None,
    );
}

#[test]
fn a_version_soaks_after_the_earlier_policy_has_finished_with_it() {
    let mut cluster = Cluster::new(1, json!({"version": {"after": ["staging"], "afterSoak": "2d"}}));
    cluster.join("s", json!({"pool": "staging"}));
    cluster.policy("staging", json!({"priority": 1, "nodeSelector": {"matchLabels": {"pool": "staging"}}}));
    assert_eq!(cluster.run_until_stable(), "s");
    cluster.wait(Span::minutes(5));
    assert_eq!(cluster.reboot("s"), "");
    assert_advice(
        cluster,
        "1.21.0 soaks in policy staging until Wed 3 Jun 12:05 UTC",
        r#"Wait until then. To stop soaking this and all later versions, run `kubectl patch updatepolicy all --type merge -p '{"spec":{"version":{"afterSoak":"0s"}}}'`. If the policy is in Git, change it there."#,
        |cluster| {
            assert_eq!(cluster.run_for(HOUR.times(47)), "");
            assert_eq!(cluster.wakes_in(), Some(HOUR));
            cluster.wait(HOUR);
        },
    );
}
