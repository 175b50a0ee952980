//! Who goes when.

use models::{
    policy::Limit,
    shadow::{Cause, Failure},
};

use super::*;
use crate::Write;

fn without_canary(mut rollout: Value) -> Value {
    rollout["canary"] = json!({"nodes": 0});
    json!({"rollout": rollout})
}

#[test]
fn the_canary_goes_alone_and_soaks_and_then_every_free_slot_is_filled() {
    let mut cluster =
        Cluster::new(10, json!({"rollout": {"maxUnavailable": "35%", "canary": {"nodes": 2, "soak": "30m"}}}));
    assert_eq!(cluster.settle(), "ab");
    assert_eq!(cluster.reboot("ab"), "");
    cluster.says("c", Reason::Queued, "soaks until 2026-06-01T12:30:00Z");
    assert_eq!(cluster.wait(Span::minutes(30)), "cde");
    assert_eq!(cluster.reboot("d"), "cef");
}

#[test]
fn a_slot_is_kept_through_the_soak() {
    let mut cluster = Cluster::new(2, json!({"rollout": {"soak": "2m"}}));
    cluster.settle();
    assert_eq!((cluster.reboot("a"), cluster.wakes_in()), ("a".into(), Some(Span::minutes(2))));
    assert_eq!(cluster.wait(Span::minutes(2)), "b");
}

#[test]
fn about_one_wave_downloads_ahead_and_none_while_paused() {
    let mut cluster = Cluster::new(10, json!({"paused": true}));
    let ahead = |cluster: &mut Cluster| ('a'..='j').filter(|node| cluster.target(&node.to_string()).is_some()).count();
    assert_eq!(ahead(&mut cluster), 0);
    cluster.policy("all", without_canary(json!({"maxUnavailable": 2})));
    assert_eq!(ahead(&mut cluster), 2 + 3);
}

#[test]
fn only_nodes_of_one_zone_go_together() {
    let mut cluster = Cluster::new(0, without_canary(json!({"maxUnavailable": 3, "topologyKey": "zone"})));
    [("a", "2"), ("b", "1"), ("c", "2"), ("d", "1")]
        .iter()
        .for_each(|(node, zone)| cluster.join(node, json!({"zone": zone})));
    assert_eq!(cluster.settle(), "bd");
    assert_eq!(cluster.reboot("b"), "d");
    cluster.says("a", Reason::Queued, "zone=1");
    assert_eq!(cluster.reboot("d"), "ac");
}

#[test]
fn nodes_that_others_took_out_use_up_the_limit_if_the_policy_says_so() {
    for (count, admitted) in [(false, "bc"), (true, "b")] {
        let mut cluster = Cluster::new(4, without_canary(json!({"maxUnavailable": 2, "countOtherUnavailable": count})));
        cluster.world.nodes.get_mut("a").unwrap().ready_since = None;
        assert_eq!(cluster.settle(), admitted);
    }
}

#[test]
fn a_new_node_is_left_alone_for_its_minimum_age() {
    let mut cluster = Cluster::new(1, json!({"rollout": {"minNodeAge": "10m"}}));
    cluster.says("a", Reason::TooNew, "the node is too new until 2026-06-01T12:10:00Z");
    assert_eq!(cluster.wait(Span::minutes(10)), "a");
}

#[test]
fn the_highest_priority_wins_and_then_the_first_name() {
    let mut cluster = Cluster::new(1, json!({}));
    for (name, priority, winner) in [("zoo", 0, "all"), ("ace", 0, "ace"), ("top", 1, "top")] {
        cluster.policy(name, json!({"priority": priority}));
        cluster.settle();
        assert_eq!(cluster.status("a").policy.as_deref(), Some(winner));
    }
}

#[test]
fn the_fleets_limit_holds_across_policies() {
    let mut cluster = Cluster::new(4, without_canary(json!({"maxUnavailable": "unlimited"})));
    cluster.world.fleet.max_unavailable = Limit::Percent(50);
    assert_eq!(cluster.settle(), "ab");
    cluster.says("c", Reason::Queued, "at most 2 in the whole fleet");
}

#[test]
fn a_closing_window_hands_back_what_is_not_cordoned_and_the_longest_wait_goes_first_next_time() {
    let mut cluster = Cluster::new(0, json!({"schedule": {"windows": [{"start": "12:00", "duration": "10m"}]}}));
    ["y", "z"].iter().for_each(|node| cluster.join(node, json!({})));
    cluster.settle();
    assert_eq!(cluster.reboot("y"), "z");
    assert_eq!(cluster.wait(Span::minutes(10)), "");
    cluster.join("a", json!({}));
    cluster.says("a", Reason::OutsideWindow, "until 2026-06-02T12:00:00Z");
    assert_eq!(cluster.wait(Span::minutes(23 * 60 + 50)), "z");
}

#[test]
fn a_trigger_takes_the_nodes_that_were_waiting_however_long_they_take() {
    let mut cluster = Cluster::new(2, json!({"schedule": {"windows": [{"cron": "0 18 * * Mon"}]}}));
    assert_eq!(cluster.settle(), "");
    assert_eq!(cluster.wait(Span::minutes(6 * 60 + 1)), "a");
    cluster.join("c", json!({}));

    // A check that fails for a while does not cost a node its place.
    cluster.report("b").check_error = Some("no route".into());
    assert_eq!(cluster.reboot("a"), "");
    cluster.pass_time(Span::minutes(30));
    cluster.report("b").check_error = None;
    assert_eq!(cluster.settle(), "b");
    cluster.says("c", Reason::OutsideWindow, "until 2026-06-08T18:00:00Z");
}

#[test]
fn a_new_trigger_does_not_fire_for_the_past_and_one_that_is_over_says_so() {
    let mut cluster = Cluster::new(1, json!({"paused": true}));
    cluster.settle();
    cluster.wait(DAY.times(3));
    cluster.policy("all", json!({"schedule": {"windows": [{"cron": "0 18 * * Mon"}]}}));
    assert_eq!(cluster.settle(), "");
    cluster.policy("all", json!({"schedule": {"windows": [{"cron": "0 0 18 * * * 2020"}]}}));
    cluster.says("a", Reason::OutsideWindow, "never opens again");
}

#[test]
fn a_failed_node_waits_twice_as_long_each_time_and_a_day_at_most() {
    let mut cluster = Cluster::new(1, json!({}));
    let minutes = (0..12).map(|_| {
        assert_eq!(cluster.settle(), "a");
        cluster.report("a").progress.as_mut().unwrap().failure = Some(Failure::new(Cause::HostFailed, "no"));
        assert_eq!(cluster.settle(), "");
        let failed_at = cluster.now;
        while cluster.wait(cluster.wakes_in().unwrap()).is_empty() {}
        (cluster.now - failed_at).num_minutes()
    });
    assert_eq!(minutes.collect::<Vec<_>>(), [2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 1440, 1440]);
}

#[test]
fn a_silent_agent_loses_its_slot_but_not_while_a_pod_has_its_grace_period() {
    let mut cluster = Cluster::new(2, json!({}));
    cluster.pod("patient1", "a", "ready");
    cluster.settle();
    cluster.report("a").check_error = Some("a hiccup of the host".into());
    cluster.wait(Span::minutes(25));
    cluster.pod("patient1", "a", "gone");
    assert_eq!(cluster.settle(), "a");
    assert_eq!(cluster.wait(Span::minutes(53)), "a");
    assert_eq!(cluster.wait(Span::minutes(4)), "b");
    assert_eq!(cluster.status("a").history[0].failure.as_ref().unwrap().cause, Cause::AgentSilent);
}

#[test]
fn nodes_go_together_only_if_their_pods_can() {
    let mut cluster = Cluster::new(4, without_canary(json!({"maxUnavailable": 3})));
    for (app, nodes) in [("web", ["a", "b"]), ("api", ["c", "d"])] {
        cluster.budget("shop", app, json!({"matchLabels": {"app": app}}), 1);
        nodes.iter().enumerate().for_each(|(n, node)| cluster.pod(&format!("{app}{n}"), node, "ready"));
    }
    assert_eq!(cluster.settle(), "ac");
    cluster.says("b", Reason::Queued, "its turn under budget web");
}

#[test]
fn steering_begins_after_the_canary_spares_karpenter_and_ends_with_a_pause() {
    let mut cluster = Cluster::new(3, json!({"rollout": {"steerPods": true}}));
    cluster.join("d", json!({"karpenter.sh/nodepool": "spot"}));
    let tainted = |cluster: &mut Cluster| -> String {
        cluster.settle();
        let nodes = cluster.world.nodes.iter();
        nodes
            .filter(|(_, node)| node.marks.as_ref().unwrap().has(Mark::Steering))
            .map(|(name, _)| name.as_str())
            .collect()
    };
    assert_eq!(tainted(&mut cluster), "");
    cluster.reboot("a");
    assert_eq!(tainted(&mut cluster), "c");
    cluster.world.ledger.paused = Some(String::new());
    assert_eq!(tainted(&mut cluster), "");
}

#[test]
fn an_update_that_brupop_began_is_finished_and_counted() {
    let mut cluster = Cluster::new(2, json!({}));
    let cordoned = json!({"metadata": {"labels": {"node.kubernetes.io/exclude-from-external-load-balancers": "true"}}, "spec": {"unschedulable": true}});
    cluster.world.nodes.get_mut("b").unwrap().marks =
        models::marks::Marks::of(&serde_json::from_value(cordoned).unwrap());
    (cluster.shadow("b").spec.state, cluster.shadow("b").spec.version) =
        (State::RebootedIntoUpdate, Some("1.21.0".into()));
    assert_eq!(cluster.settle(), "b");
    assert_eq!(cluster.reboot("b"), "a");
    let marks = cluster.world.nodes["b"].marks.as_ref().unwrap();
    assert!(
        !marks.has(Mark::Cordon) && marks.has(Mark::LoadBalancerExclusion),
        "with no wait set, that label is the user's"
    );
}

#[test]
fn a_forecast_plays_the_canary_its_soak_and_the_waves_past_an_open_gate() {
    let gates = json!({"prometheus": [{"name": "quiet", "url": "http://prometheus", "query": "ALERTS"}]});
    let cluster = Cluster::new(4, json!({"rollout": {"maxUnavailable": 2, "canary": {"soak": "1h"}}, "gates": gates}));
    let forecast = forecast::forecast(cluster.world, cluster.now, Span::minutes(5), std::time::Duration::MAX);
    let waves = forecast.waves.iter().map(|wave| ((wave.starts - cluster.now).num_minutes(), wave.nodes.len()));
    assert_eq!((waves.collect(), forecast.left), (vec![(0, 1), (65, 2), (70, 1)], vec![]));
}

#[test]
fn a_wave_rewrites_no_status_far_down_the_line() {
    let mut cluster = Cluster::new(20, without_canary(json!({"maxUnavailable": 2})));
    cluster.settle();
    assert_eq!(cluster.reboot("ab"), "cd");
    ["c", "d"].iter().for_each(|node| _ = forecast::arrive(&mut cluster.world, node, cluster.now));
    while let writes @ [_, ..] = &plan(&cluster.world, cluster.now).writes[..] {
        assert!(!writes.iter().any(|write| matches!(write, Write::Status(node, _) if node == "t")), "{writes:?}");
        writes.iter().for_each(|write| forecast::apply(&mut cluster.world, write.clone()));
    }
    assert_eq!(cluster.settle(), "ef");
    cluster.says("t", Reason::Queued, "waiting behind other nodes (limit 2)");
}

#[test]
fn only_a_status_with_no_news_may_wait() {
    let mut cluster = Cluster::new(2, json!({}));
    cluster.says("b", Reason::Queued, "");
    let mut is_minor = |edit: fn(&mut BottlerocketShadowStatus)| {
        let mut status = cluster.status("b").clone();
        edit(&mut status);
        Write::Status("b".into(), status.into()).is_minor(&cluster.world)
    };
    assert!(is_minor(|status| status.message = Some("other words".into())));
    assert!(!is_minor(|status| status.reason = Some(Reason::Blocked)));
    assert!(!is_minor(|status| status.due = None));
    assert!(!is_minor(|status| status.conditions[0].status = "False".into()));
}

#[test]
fn a_budget_is_found_whatever_the_form_of_its_selector() {
    let of = |operator, values: &[&str]| json!({"matchExpressions": [{"key": "app", "operator": operator, "values": values}]});
    for (selector, covers) in [
        (json!({}), true),
        (json!({"matchLabels": {"app": "web"}}), true),
        (json!({"matchLabels": {"app": "web", "tier": "front"}}), false),
        (of("In", &["db", "web"]), true),
        (of("NotIn", &["db"]), true),
        (of("NotIn", &["web"]), false),
        (of("Exists", &[]), true),
    ] {
        let mut cluster = Cluster::new(2, json!({}));
        cluster.pod("web1", "a", "ready");
        cluster.budget("shop", "none-may-go", selector.clone(), 0);
        assert_eq!(cluster.settle(), if covers { "b" } else { "a" }, "{selector:?}");
    }
}

#[test]
fn two_budgets_block_a_pod_however_much_they_allow_but_not_from_another_namespace() {
    for (namespace, first) in [("shop", "b"), ("bank", "a")] {
        let mut cluster = Cluster::new(2, json!({}));
        cluster.pod("web1", "a", "ready");
        cluster.budget("shop", "web", json!({"matchLabels": {"app": "web"}}), 1);
        cluster.budget(namespace, "everything", json!({}), 1);
        assert_eq!(cluster.settle(), first);
    }
}

#[test]
fn a_large_fleet_gets_its_statuses_over_several_passes() {
    let mut cluster = Cluster::new(0, json!({"paused": true}));
    (0..600).for_each(|number| cluster.join(&format!("n{number}"), json!({})));
    let writes = plan(&cluster.world, cluster.now).writes;
    assert_eq!(writes.iter().filter(|write| matches!(write, Write::Status(..))).count(), 500);
    cluster.says("n99", Reason::Paused, "policy all");
}
