//! A failure stands, the baseline is all that a node gave, and blame needs evidence.

use models::shadow::{Cause, Step};

use super::*;
use crate::{
    Write,
    cluster::{HookRefusal, HookRun, Machine, Machines, whole_quantity},
};

/// `web100` has failed on the canary `a`, while `web2` is Ready on the old node `e`.
fn halted_by_a_workload() -> Cluster {
    let mut cluster = after_the_canary(json!({}), |cluster| {
        cluster.pod("web1", "b", "ready");
        cluster.pod("web2", "e", "ready");
    });
    move_to_canary(&mut cluster, "starting");
    cluster.wait(TIMEOUT);
    assert!(cluster.is_halted());
    cluster
}

#[test]
fn later_trouble_on_an_old_node_neither_withdraws_nor_excuses_a_failure() {
    for trouble in ["restarted", "crashing", "starting"] {
        let mut cluster = halted_by_a_workload();
        cluster.pod("web2", "e", trouble);
        assert_eq!(cluster.pass_time(DAY), "", "{trouble}");
        assert!(cluster.is_halted());
    }
}

#[test]
fn nor_does_it_end_a_doubt() {
    let mut cluster = after_the_canary(json!({}), |cluster| {
        cluster.pod("web1", "b", "ready");
        cluster.pod("web2", "e", "ready");
    });
    move_to_canary(&mut cluster, "starting");
    cluster.wait(Span::minutes(3));
    cluster.pod("web2", "e", "crashing");
    assert_eq!(cluster.pass_time(TIMEOUT), "");
    assert!(cluster.is_halted());
}

#[test]
fn an_outage_on_every_version_is_no_failure_and_hides_none_once_it_is_over() {
    let mut cluster = after_the_canary(json!({}), |cluster| {
        cluster.pod("web1", "b", "ready");
        cluster.pod("web2", "e", "ready");
    });
    move_to_canary(&mut cluster, "ready");
    cluster.world.ledger.paused = Some(String::new());
    cluster.pod("web100", "a", "crashing");
    cluster.pod("web2", "e", "crashing");
    cluster.pass_time(DAY);
    cluster.pod("web2", "e", "ready");
    cluster.pass_time(Span::minutes(14));
    assert!(!cluster.is_halted(), "the pod on the new version may still be in its back-off");
    cluster.pass_time(Span::minutes(2));
    assert!(cluster.is_halted());
}

#[test]
fn a_failure_outlasts_new_pods_relists_and_restarts_with_any_exit_code() {
    let mut cluster = halted_by_a_workload();
    cluster.pod("web100", "a", "gone");
    cluster.pass_time(DAY);
    for state in ["ready", "restarted", "exited"] {
        cluster.world.pods = Default::default();
        cluster.pod("web101", "a", state);
        cluster.pass_time(Span::minutes(14));
        assert!(cluster.is_halted(), "{state}");
    }
    assert_eq!(cluster.pass_time(Span::minutes(1)), "c");
}

#[test]
fn a_restart_does_not_count_if_the_host_went_down_or_the_pod_had_never_been_ready() {
    for states in [["ready", "rebooted"], ["starting", "restarted"]] {
        let mut cluster = halted_by_a_workload();
        cluster.pod("web100", "a", "ready");
        cluster.pass_time(Span::minutes(10));
        states.iter().for_each(|state| cluster.pod("web101", "a", state));
        assert_eq!(cluster.pass_time(Span::minutes(5)), "c", "{states:?}");
    }
}

#[test]
fn one_restart_raises_no_doubt_two_do_even_after_a_relist_and_a_third_halts() {
    let mut cluster = after_the_canary(json!({}), |cluster| cluster.pod("web1", "b", "ready"));
    move_to_canary(&mut cluster, "ready");
    cluster.wait(Span::minutes(1));
    cluster.pod("web100", "a", "restarted");
    assert_eq!(cluster.reboot("c"), "d");

    cluster.wait(Span::minutes(1));
    cluster.world.pods = Default::default();
    cluster.pod("web100", "a", "flapping");
    assert_eq!(cluster.reboot("d"), "");
    cluster.wait(Span::minutes(3));
    assert!(!cluster.is_halted());
    cluster.pod("web100", "a", "flapping");
    assert!(cluster.is_halted());
}

#[test]
fn a_pods_clock_starts_when_it_is_scheduled() {
    let mut cluster = after_the_canary(json!({}), |cluster| cluster.pod("web1", "e", "ready"));
    let long_ago = models::time::show(cluster.now - DAY.duration());
    cluster.edited_pod("web2", "a", "starting", |pod| {
        pod["metadata"]["creationTimestamp"] = json!(long_ago);
        pod["status"]["conditions"][0] = json!({"type": "Initialized", "status": "True"});
    });
    cluster.wait(Span::minutes(9));
    assert!(!cluster.is_halted());
    cluster.wait(Span::minutes(1));
    assert!(cluster.is_halted());
}

#[test]
fn resources_and_drivers_are_owed_though_no_pod_asks_for_them() {
    for (gpus, drivers, lost) in [
        (0, vec!["ebs".to_owned()], "the Node offers 0 of nvidia.com/gpu, and offered 4 before"),
        (3, vec!["ebs".to_owned()], "the Node offers 3 of nvidia.com/gpu"),
        (4, vec![], "CSI driver ebs is not registered"),
    ] {
        let mut cluster = Cluster::new(2, json!({}));
        cluster.node("a").resources = [("nvidia.com/gpu".into(), 4)].into();
        cluster.world.csi_drivers.insert("a".into(), vec!["ebs".into()]);
        cluster.settle();
        cluster.node("a").resources = [("nvidia.com/gpu".into(), gpus)].into();
        cluster.world.csi_drivers.insert("a".into(), drivers);
        cluster.reboot("a");
        assert_eq!(cluster.wait(TIMEOUT), "a");
        cluster.says("b", Reason::Halted, lost);
    }
}

#[test]
fn a_whole_quantity_reads_back_in_every_form() {
    let mut rng = fastrand::Rng::with_seed(2026);
    let units =
        [("", 1), ("k", 1000), ("G", 1_000_000_000), ("Ki", 1 << 10), ("Ti", 1 << 40), ("e3", 1000), ("E2", 100)];
    for (suffix, unit) in units.into_iter().cycle().take(700) {
        let number = rng.u64(..1 << 20);
        assert_eq!(whole_quantity(&format!("{number}{suffix}")), Some(number * unit), "{number}{suffix}");
    }
    assert_eq!(["", "500m", "-1", "1e99", "é"].map(whole_quantity), [None; 5]);
    assert_eq!(whole_quantity("99Ei"), Some(u64::MAX));
}

#[test]
fn a_static_pod_is_owed_and_so_is_one_that_was_only_starting_at_the_admission() {
    let mut cluster = Cluster::new(2, json!({}));
    cluster.pod("static-a", "a", "starting");
    cluster.says("a", Reason::Updating, "waiting for pod shop/static-a to start");
    cluster.pod("static-a", "a", "ready");
    cluster.settle();
    cluster.reboot("a");
    cluster.pod("static-a", "a", "starting");
    cluster.says("a", Reason::Updating, "static pod shop/static-a is not Ready");
    cluster.pod("static-a", "a", "gone");
    cluster.says("a", Reason::Updating, "shop/StaticPod/static has no pod on the node");
    cluster.pod("static-a", "a", "ready");
    assert_eq!(cluster.settle(), "b");
}

/// The canary `a` has rebooted, and its DaemonSet pod has not come back.
fn daemon_is_down() -> Cluster {
    let mut cluster = Cluster::new(3, json!({}));
    cluster.pod("daemon1", "a", "ready");
    cluster.pod("daemon2", "b", "ready");
    cluster.world.daemon_sets.insert("shop/DaemonSet/daemon".into(), 2);
    cluster.settle();
    cluster.reboot("a");
    cluster.pod("daemon1", "a", "starting");
    cluster
}

#[test]
fn a_pod_that_its_daemon_set_no_longer_wants_is_not_owed_but_withdraws_no_failure() {
    for (wait, admitted) in [(Span::ZERO, "b"), (TIMEOUT, "")] {
        let mut cluster = daemon_is_down();
        cluster.wait(wait);
        cluster.pod("daemon1", "a", "gone");
        assert_eq!(cluster.settle(), "a");
        cluster.world.daemon_sets.insert("shop/DaemonSet/daemon".into(), 1);
        assert_eq!(cluster.settle(), admitted);
        cluster.pass_time(Span::minutes(20));
        assert_eq!(cluster.is_halted(), admitted.is_empty());
    }
}

#[test]
fn a_node_that_recovers_serves_at_once_and_its_failure_stands_for_15_minutes() {
    let mut cluster = daemon_is_down();
    cluster.wait(TIMEOUT);
    cluster.pod("daemon2", "b", "crashing");
    cluster.pass_time(DAY);
    cluster.says("a", Reason::Unhealthy, "stays cordoned");
    cluster.pod("daemon2", "b", "ready");
    cluster.pod("daemon1", "a", "ready");
    cluster.says("a", Reason::Updating, "healthy again; its failure stands until");
    assert!(!cluster.has("a", Mark::Cordon));
    assert_eq!(cluster.pass_time(Span::minutes(14)), "a");
    assert_eq!(cluster.pass_time(Span::minutes(1)), "b");
}

#[test]
fn a_node_whose_daemon_may_need_a_stranded_pod_is_uncordoned_and_judged_on() {
    let mut cluster = Cluster::new(2, json!({}));
    cluster.pod("daemon1", "a", "ready");
    cluster.pod("dns1", "a", "ready");
    cluster.settle();
    cluster.cordon("a");
    cluster.pod("dns1", "a", "gone");
    cluster.pod("dns2", "", "unschedulable");
    cluster.reboot("a");
    assert!(cluster.has("a", Mark::Cordon));
    assert_eq!((cluster.wait(Span::seconds(30)), cluster.has("a", Mark::Cordon)), ("a".into(), false));

    cluster.pod("dns2", "a", "ready");
    cluster.pass_time(Span::minutes(15));
    cluster.says("a", Reason::Unhealthy, "stays cordoned: DaemonSet pod shop/daemon1 is not Ready");
    assert!(cluster.has("a", Mark::Cordon) && cluster.is_halted());
}

#[test]
fn only_nodes_that_are_deleted_while_down_after_their_commit_count_as_vanished() {
    for (rebooted, down) in [(false, false), (false, true), (true, false), (true, true)] {
        let mut cluster = Cluster::new(4, json!({"rollout": {"soak": "1h"}}));
        cluster.settle();
        for node in ["a", "b", "c"] {
            cluster.node(node).ready_since.take_if(|_| down);
            if rebooted {
                cluster.reboot(node);
            }
            cluster.settle();
            cluster.world.nodes.remove(node);
            cluster.settle();
        }
        assert_eq!(cluster.is_halted(), rebooted && down);
    }
}

#[test]
fn a_machine_that_joins_again_on_the_release_has_not_vanished() {
    let mut cluster = Cluster::new(4, json!({}));
    cluster.settle();
    for node in ["a", "b", "c"] {
        cluster.node(node).ready_since = None;
        cluster.reboot(node);
        cluster.world.nodes.remove(node);
        cluster.settle();
        cluster.join(node, json!({}));
        cluster.status(node).current_version = "1.21.0".into();
        assert!(!cluster.is_halted());
    }
}

#[test]
fn a_hook_that_cannot_be_created_is_asked_for_again_and_blames_no_release() {
    let mut cluster = Cluster::new(2, json!({"hooks": {"afterReboot": ["smoke"]}}));
    cluster.world.hook_templates.insert("smoke".into());
    cluster.settle();
    forecast::arrive(&mut cluster.world, "a", cluster.now);
    let mut tries = 0;
    let end = cluster.now + TIMEOUT.times(2);
    while cluster.now < end {
        let plan = plan(&cluster.world, cluster.now);
        if plan.writes.is_empty() {
            cluster.now = plan.wake_at.unwrap();
        }
        for write in plan.writes {
            if let Write::StartHook { job, .. } = write {
                tries += 1;
                cluster.world.refused_hooks.insert(job, HookRefusal { at: cluster.now, why: "exceeded quota".into() });
            } else {
                forecast::apply(&mut cluster.world, write);
            }
        }
    }
    assert_eq!(tries, 120);
    assert_eq!(cluster.status("a").reason, Some(Reason::Unhealthy));
    assert_eq!(cluster.status("a").history[0].failure.as_ref().unwrap().cause, Cause::HookFailed);
    assert!(cluster.world.ledger.ledger.releases[&v("1.21.0")].failures.is_empty());
    assert_eq!(cluster.settle(), "b", "the Job is created at last");
}

#[test]
fn a_node_that_no_policy_governs_is_no_evidence() {
    let mut cluster = after_the_canary(json!({}), |cluster| cluster.pod("web1", "e", "ready"));
    cluster.join("z", json!({}));
    cluster.status("z").current_version = "1.21.0".into();
    cluster.node("z").managed = false;
    cluster.node("z").version = Some(v("1.21.0"));
    cluster.pod("web2", "z", "crashing");
    cluster.wait(TIMEOUT);
    assert!(!cluster.is_halted());
}

#[test]
fn a_machine_that_is_not_known_is_neither_protected_nor_cleared() {
    let name = ("default".to_owned(), "m".to_owned());
    let machines = |listed: bool, marked| {
        let known = listed.then(|| (name.clone(), Machine { marked, skips_remediation: marked, ..Machine::default() }));
        Some(Machines { listed, known: known.into_iter().collect(), ..Machines::default() })
    };
    let mut cluster = Cluster::new(1, json!({}));
    cluster.node("a").machine = Some(name.clone());
    cluster.world.machines = machines(true, false);
    while cluster.world.ledger.ledger.slots.is_empty() {
        plan(&cluster.world, cluster.now)
            .writes
            .into_iter()
            .for_each(|write| forecast::apply(&mut cluster.world, write));
    }
    cluster.world.machines = machines(false, false);
    cluster.says("a", Reason::Updating, "protecting its Machine");
    cluster.world.machines = machines(true, true);
    cluster.settle();
    cluster.world.machines = machines(false, true);
    assert_eq!(cluster.reboot("a"), "a");
    cluster.world.machines = machines(true, false);
    assert_eq!(cluster.settle(), "");
}

#[test]
fn the_ledger_fits_when_thousands_of_nodes_go_at_once_and_all_fail() {
    let rollout = json!({"maxUnavailable": "unlimited", "canary": {"nodes": 0}});
    let mut cluster = Cluster::new(0, json!({"rollout": rollout, "failure": {"maxFailedNodes": "100%"}}));
    for number in 0..2500 {
        let name = format!("ip-10-0-{number}.{}.compute.internal", "x".repeat(80));
        cluster.join(&name, json!({}));
        cluster.shadow(&name).uid = format!("{number:08}");
        cluster.node(&name).resources = [("nvidia.com/gpu".into(), 4)].into();
    }
    cluster.settle();
    let admitted = Vec::from_iter(cluster.world.ledger.ledger.slots.keys().cloned());
    assert!(admitted.len() > 1000, "{}", admitted.len());
    for node in &admitted {
        cluster.node(node).resources = [].into();
        forecast::arrive(&mut cluster.world, node, cluster.now);
    }
    cluster.settle();
    cluster.wait(TIMEOUT);
    assert!(cluster.is_halted());
    assert!(cluster.world.ledger.bytes < 1 << 20, "{}", cluster.world.ledger.bytes);
}

#[test]
fn an_outage_that_is_over_excuses_no_pod_that_a_later_drain_moves() {
    let mut cluster = after_the_canary(json!({}), |cluster| {
        cluster.pod("web1", "b", "ready");
        ["web2", "web3", "web4"].iter().for_each(|pod| cluster.pod(pod, "e", "ready"));
    });
    cluster.pass_time(Span::minutes(1));
    cluster.pod("web2", "e", "crashing");
    cluster.settle();
    cluster.pod("web2", "e", "gone");
    assert_eq!(cluster.settle(), "b");
    assert_eq!(move_to_canary(&mut cluster, "starting"), "b");
    cluster.pass_time(TIMEOUT + Span::minutes(5));
    assert!(cluster.is_halted());
}

#[test]
fn a_late_relapse_in_the_soak_gets_its_time_and_a_node_that_keeps_relapsing_fails_with_no_rollback() {
    let mut cluster = Cluster::new(2, json!({"rollout": {"soak": "1h"}, "failure": {"action": "Rollback"}}));
    cluster.settle();
    cluster.reboot("a");
    for relapse in 1..=4 {
        assert_eq!(cluster.pass_time(Span::minutes(40)), "a");
        cluster.node("a").ready_since = None;
        assert_eq!(cluster.is_halted(), relapse == 4);
        cluster.report("a").progress.as_mut().unwrap().step = Step::Undone;
        assert_eq!(cluster.target("a").unwrap(), "1.21.0");
        cluster.node("a").ready_since = Some(cluster.now);
    }
}

#[test]
fn two_unhealthy_nodes_do_not_take_turns_at_being_uncordoned() {
    let mut cluster = Cluster::new(2, json!({"rollout": {"maxUnavailable": 2, "canary": {"nodes": 0}}}));
    cluster.pod("daemon1", "a", "ready");
    cluster.pod("daemon2", "b", "ready");
    cluster.settle();
    ["a", "b"].iter().for_each(|node| cluster.cordon(node));
    cluster.pod("web1", "", "unschedulable");
    cluster.reboot("ab");
    cluster.pass_time(DAY);
    assert!(cluster.is_halted() && !cluster.has("a", Mark::Cordon) && !cluster.has("b", Mark::Cordon));
}

#[test]
fn a_hooks_job_that_fails_before_it_has_a_pod_is_followed_by_another() {
    let mut cluster = Cluster::new(2, json!({"hooks": {"afterReboot": ["smoke"]}}));
    cluster.world.hook_templates.insert("smoke".into());
    cluster.settle();
    forecast::arrive(&mut cluster.world, "a", cluster.now);
    while cluster.world.hooks.is_empty() {
        plan(&cluster.world, cluster.now)
            .writes
            .into_iter()
            .for_each(|write| forecast::apply(&mut cluster.world, write));
    }
    cluster
        .world
        .hooks
        .values_mut()
        .for_each(|run| *run = HookRun::Failed { why: "DeadlineExceeded".into(), had_pod: false });
    assert_eq!((cluster.settle(), cluster.world.hooks.len()), ("b".into(), 2));
}

#[test]
fn a_forecast_does_not_take_lost_gpus_for_recovered() {
    let mut cluster = Cluster::new(2, json!({}));
    cluster.node("a").resources = [("nvidia.com/gpu".into(), 4)].into();
    cluster.settle();
    cluster.node("a").resources = [].into();
    cluster.reboot("a");
    cluster.wait(TIMEOUT);
    let forecast = forecast::forecast(cluster.world, cluster.now, Span::minutes(5), std::time::Duration::MAX);
    assert_eq!((forecast.waves.len(), forecast.left.len()), (0, 2));
}

#[test]
fn a_new_pod_that_is_ready_for_a_moment_does_not_end_an_outage() {
    let mut cluster = after_the_canary(json!({}), |cluster| cluster.pod("web1", "e", "ready"));
    cluster.world.ledger.paused = Some(String::new());
    cluster.pod("web1", "e", "crashing");
    cluster.pass_time(Span::minutes(5));
    cluster.pod("web1", "e", "gone");
    cluster.pod("web2", "a", "ready");
    cluster.pass_time(Span::seconds(20));
    cluster.pod("web2", "a", "crashing");
    cluster.pass_time(DAY);
    assert!(!cluster.is_halted());
}

#[test]
fn a_failure_stands_while_its_node_is_down_though_the_workload_is_healthy_elsewhere() {
    let mut cluster = Cluster::new(3, json!({}));
    cluster.node("c").hold = Some(String::new());
    cluster.pod("web1", "c", "ready");
    cluster.settle();
    cluster.reboot("a");
    cluster.reboot("b");
    cluster.pod("web2", "a", "starting");
    cluster.wait(TIMEOUT);
    cluster.node("a").ready_since = None;
    cluster.pod("web2", "a", "gone");
    cluster.pod("web3", "b", "ready");
    cluster.pass_time(DAY);
    assert!(cluster.is_halted());
    cluster.node("a").ready_since = Some(cluster.now);
    cluster.pass_time(Span::minutes(16));
    assert!(!cluster.is_halted());
}

/// `web100` on the canary and `web2` on an old node are Ready, and nothing more is admitted.
fn with_a_pod_on_each_version() -> Cluster {
    let mut cluster = after_the_canary(json!({}), |cluster| {
        cluster.pod("web1", "b", "ready");
        cluster.pod("web2", "e", "ready");
    });
    cluster.node("c").hold = Some(String::new());
    cluster.node("d").hold = Some(String::new());
    cluster.node("e").hold = Some(String::new());
    move_to_canary(&mut cluster, "ready");
    cluster
}

#[test]
fn crash_loops_that_a_new_controller_finds_on_every_version_are_an_outage() {
    let mut cluster = with_a_pod_on_each_version();
    cluster.wait(Span::minutes(30));
    cluster.world.pods = Default::default();
    let crash_again = |cluster: &mut Cluster, name, node| {
        cluster.edited_pod(name, node, "flapping", |pod| {
            pod["status"]["containerStatuses"][0]["restartCount"] = json!(9);
        });
    };
    for _ in 0..4 {
        crash_again(&mut cluster, "web100", "a");
        cluster.now = cluster.now + Span::minutes(3);
        crash_again(&mut cluster, "web2", "e");
        assert!(!cluster.is_halted());
    }
}

#[test]
fn a_pod_that_has_long_been_ready_does_not_fail_when_the_grace_of_its_outage_ends() {
    let mut cluster = with_a_pod_on_each_version();
    cluster.wait(Span::minutes(2));
    cluster.pod("web100", "a", "flapping");
    cluster.edited_pod("web2", "e", "starting", |pod| {
        pod["status"]["containerStatuses"][0]["state"] = json!({"waiting": {"reason": "ErrImagePull"}});
    });
    cluster.pass_time(Span::minutes(1));
    cluster.pod("web100", "a", "flapping");
    cluster.pass_time(Span::minutes(2));
    cluster.pod("web2", "e", "ready");
    cluster.pass_time(Span::minutes(1));
    cluster.pod("web100", "a", "flapping");
    cluster.pass_time(Span::minutes(14) + Span::seconds(30));
    assert!(!cluster.is_halted());
}
