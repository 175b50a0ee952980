//! Tests of the steps that keep workloads up: placeholders, surges, and the wait for load balancers.

use models::{
    marks::Mark,
    shadow::{Cause, Reason, State},
    time::Span,
};
use serde_json::{Value, json};

use crate::{
    Write,
    cluster::PlaceholderJob,
    fixture::{Cluster, PodState},
    forecast::Downtime,
};

const TIMEOUT: Span = Span::minutes(15);
const NOTHING: [&str; 0] = [];

/// The Deployment `web` has one pod, on `a`. The node `b` is held.
fn with_lone_replica(selector: Value) -> Cluster {
    let mut cluster = Cluster::new(2, json!({"availability": {"surge": selector}}));
    cluster.hold("b");
    cluster.deployment(json!({}), json!({}));
    cluster.replica("web1", "a", PodState::Ready, |_| ());
    cluster
}

fn surging() -> Cluster {
    let mut cluster = with_lone_replica(json!({}));
    assert_eq!(cluster.pod_writes(), ["detach web1"]);
    cluster.detach("web1", "a");
    assert_eq!(cluster.pod_writes(), NOTHING);
    cluster
}

fn is_draining(cluster: &mut Cluster) -> bool {
    cluster.shadow("a").spec.state == State::RebootedIntoUpdate
}

fn is_cordoned(cluster: &mut Cluster) -> bool {
    cluster.node("a").marks.as_ref().unwrap().has(Mark::Cordon)
}

fn last_failure(cluster: &mut Cluster) -> (Cause, String) {
    let failure = cluster.status("a").history.last().unwrap().failure.clone().unwrap();
    (failure.cause, failure.message)
}

#[test]
fn a_lone_replica_is_detached_behind_the_cordon_and_stays_until_its_replacement_is_ready() {
    let mut cluster = surging();
    assert!(is_cordoned(&mut cluster));
    cluster.replica("web2", "b", PodState::Starting, |_| ());
    cluster.assert_reason("a", Reason::Updating, "waiting for a replacement of pod shop/web1");
    assert!(!is_draining(&mut cluster));

    cluster.replica("web2", "b", PodState::Ready, |_| ());
    assert_eq!(cluster.pod_writes(), NOTHING);
    assert!(is_draining(&mut cluster));
    assert_eq!(cluster.shadow("a").spec.admission.as_ref().unwrap().baseline.workloads["shop/ReplicaSet/web-5d4"], 1);
}

#[test]
fn only_the_last_ready_pods_of_a_selected_deployment_are_surged() {
    assert_eq!(
        with_lone_replica(json!({"matchLabels": {"tier": "front", "app": "web"}})).pod_writes(),
        ["detach web1"]
    );
    assert_eq!(with_lone_replica(json!({"matchLabels": {"tier": "back"}})).pod_writes(), NOTHING);
    for (node, state, detached) in [("b", PodState::Ready, 0), ("b", PodState::Starting, 1), ("a", PodState::Ready, 2)]
    {
        let mut cluster = with_lone_replica(json!({}));
        cluster.replica("web2", node, state, |_| ());
        assert_eq!(cluster.pod_writes().len(), detached, "{state:?} on {node}");
        assert_eq!(is_cordoned(&mut cluster), detached > 0);
    }
}

#[test]
fn a_pod_is_not_surged_where_two_copies_are_unsafe_and_the_plan_says_why() {
    let claim = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
    for (spec, status, (field, value), why) in [
        (json!({"strategy": {"type": "Recreate"}}), json!({}), ("priority", json!(0)), "strategy Recreate"),
        (json!({"strategy": {"rollingUpdate": {"maxSurge": "0%"}}}), json!({}), ("priority", json!(0)), "maxSurge"),
        (json!({}), json!({"replicas": 2, "updatedReplicas": 1}), ("priority", json!(0)), "middle of a rollout"),
        (json!({}), json!({}), ("volumes", claim), "claim data"),
        (json!({}), json!({}), ("nodeSelector", json!({"kubernetes.io/hostname": "a"})), "tied to this node"),
        (json!({}), json!({}), ("tolerations", json!([{"operator": "Exists"}])), "ignores the cordon"),
    ] {
        let mut cluster = with_lone_replica(json!({}));
        cluster.deployment(spec, status);
        cluster.replica("web1", "a", PodState::Ready, |pod| pod["spec"][field] = value);
        cluster.pod("db0", "a", PodState::Ready);
        let not_surged = Downtime::of_each_node(&cluster.state, cluster.now).not_surged;
        let reason = |pod: &str| &not_surged.iter().find(|(other, _)| other.name == pod).unwrap().1;
        assert!(reason("web1").contains(why) && reason("db0").contains("StatefulSet"), "{not_surged:?}");
        assert_eq!(cluster.pod_writes(), NOTHING, "{why}");
        assert!(is_draining(&mut cluster), "{why}");
    }
}

#[test]
fn a_pdb_over_a_pod_that_is_surged_is_no_obstacle() {
    let mut cluster = with_lone_replica(json!({}));
    cluster.node("b").hold = None;
    cluster.pdb("shop", "web", json!({"matchLabels": {"app": "web"}}), 0);
    assert_eq!(cluster.pod_writes(), ["detach web1"]);
}

#[test]
fn a_pdb_that_wants_more_pods_than_a_surge_gives_it_is_an_obstacle() {
    let mut cluster = with_lone_replica(json!({}));
    cluster.node("b").hold = None;
    cluster.pdb("shop", "web", json!({"matchLabels": {"app": "web"}}), 0);
    cluster.state.pdbs.values_mut().for_each(|pdb| pdb.missing = 1);
    assert_eq!(cluster.run_until_stable(), "b");
}

#[test]
fn the_plan_names_a_surge_whose_replacement_fits_nowhere() {
    for (field, value) in [
        ("nodeSelector", json!({"pool": "only-here"})),
        ("containers", json!([{"name": "main", "resources": {"requests": {"cpu": "3"}}}])),
    ] {
        let mut cluster = with_lone_replica(json!({}));
        cluster.cpus(&[4, 4]);
        cluster.sized_pod("daemon2", "b", "2", json!({}));
        assert!(Downtime::of_each_node(&cluster.state, cluster.now).surges_without_room.is_empty());
        cluster.replica("web1", "a", PodState::Ready, |pod| pod["spec"][field] = value);
        let downtime = Downtime::of_each_node(&cluster.state, cluster.now);
        assert_eq!((downtime.surges_without_room.len(), downtime.without_room.len()), (1, 0), "{field}");
    }
}

#[test]
fn a_pod_is_surged_only_if_its_volume_is_sure_to_be_shared() {
    for (modes, is_surged) in [
        (json!(["ReadWriteMany"]), true),
        (json!(["ReadOnlyMany"]), true),
        (json!(["ReadWriteOnce", "ReadOnlyMany"]), false),
        (json!(["ReadWriteOncePod"]), false),
    ] {
        let mut cluster = with_lone_replica(json!({}));
        let spec = json!({"accessModes": modes, "claimRef": {"namespace": "shop", "name": "data"}});
        let volume = json!({"metadata": {"name": "data"}, "spec": spec, "status": {"phase": "Bound"}});
        cluster.state.volumes.apply(&serde_json::from_value(volume).unwrap());
        let claim = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
        cluster.replica("web1", "a", PodState::Ready, |pod| pod["spec"]["volumes"] = claim);
        assert_eq!(cluster.pod_writes().len(), usize::from(is_surged), "{modes}");
    }
}

#[test]
fn with_no_replacement_in_time_the_node_returns_to_service_and_the_pod_is_put_back() {
    let mut cluster = surging();
    assert_eq!(cluster.wakes_in(), Some(TIMEOUT));
    cluster.now = cluster.now + TIMEOUT;
    assert_eq!(cluster.pod_writes(), ["reattach web1"]);
    assert!(!is_cordoned(&mut cluster) && cluster.ledger().slots.is_empty());
    let message = "no replacement for pod shop/web1 was Ready on another node within 15m";
    assert_eq!(last_failure(&mut cluster), (Cause::Blocked, message.into()));
}

#[test]
fn a_drain_stops_if_the_replacement_is_lost_and_the_pod_is_put_back_only_after_its_last_round() {
    let mut cluster = surging();
    cluster.replica("web2", "b", PodState::Ready, |_| ());
    cluster.pod_writes();
    cluster.replica("web2", "b", PodState::Crashing, |_| ());
    assert_eq!(cluster.pod_writes(), NOTHING);
    assert_eq!(last_failure(&mut cluster).0, Cause::Interrupted);
    assert_eq!(cluster.wakes_in(), Some(Span::seconds(3)));
    cluster.now = cluster.now + Span::seconds(3);
    assert_eq!(cluster.pod_writes(), ["reattach web1"]);
}

#[test]
fn a_deployment_that_is_scaled_to_zero_meanwhile_is_not_waited_for() {
    let mut cluster = surging();
    cluster.deployment(json!({"replicas": 0}), json!({}));
    assert_eq!(cluster.pod_writes(), ["reattach web1"]);
    assert!(is_draining(&mut cluster));
}

#[test]
fn a_detached_pod_does_not_outlive_a_rollout_of_its_deployment() {
    let mut cluster = surging();
    cluster.deployment(json!({}), json!({"replicas": 2, "updatedReplicas": 1}));
    cluster.replica("web3", "b", PodState::Ready, |pod| {
        pod["metadata"]["labels"]["pod-template-hash"] = json!("6e5");
        pod["metadata"]["ownerReferences"][0]["name"] = json!("web-6e5");
    });
    assert_eq!(cluster.pod_writes(), NOTHING);
    cluster.deployment(json!({}), json!({"replicas": 1, "updatedReplicas": 1}));
    assert_eq!(cluster.pod_writes(), ["reattach web1"]);
    assert!(is_draining(&mut cluster));
}

#[test]
fn a_person_who_lifts_the_early_cordon_is_not_overruled() {
    let mut cluster = surging();
    let record = cluster.node("a").marks.as_ref().unwrap().record.clone();
    let marks = cluster.node("a").marks.as_mut().unwrap();
    marks.remove(Mark::Cordon);
    marks.record = record;
    assert_eq!(cluster.pod_writes(), ["reattach web1"]);
    assert_eq!(last_failure(&mut cluster).0, Cause::Interrupted);
}

#[test]
fn decommissioning_is_not_over_while_a_pod_is_detached() {
    let mut cluster = surging();
    cluster.state.fleet.decommission = true;
    assert_eq!(cluster.pod_writes(), ["reattach web1"]);
    assert_eq!(cluster.ledger().leftovers.as_ref().unwrap().nodes, 1);
    cluster.replica("web1", "a", PodState::Ready, |_| ());
    cluster.run_until_stable();
    assert_eq!(cluster.ledger().leftovers.as_ref().unwrap().nodes, 0);
}

/// The node `a` has been cordoned, and waits for the placeholder of its one pod. Returns the name of the Job too.
fn provisioning() -> (Cluster, String) {
    let mut cluster = Cluster::new(2, json!({"availability": {"capacity": "Provision"}}));
    cluster.hold("b");
    cluster.sized_pod("web1", "a", "2", json!({}));
    cluster.assert_reason("a", Reason::Updating, "creating placeholder pods");
    assert!(is_cordoned(&mut cluster));
    let job = cluster.state.placeholders.keys().next().unwrap().clone();
    schedule_placeholder(&mut cluster, &job, "");
    cluster.assert_reason("a", Reason::Updating, "waiting for room: 0 of 1 placeholder pods have a node");
    (cluster, job)
}

fn schedule_placeholder(cluster: &mut Cluster, job: &str, node: &str) {
    cluster.edited_pod("placeholder1", node, PodState::Starting, |pod| {
        pod["metadata"]["namespace"] = json!("brupop");
        pod["metadata"]["labels"] = json!({"brupop.bottlerocket.aws/component": "placeholder"});
        pod["metadata"]["ownerReferences"] =
            json!([{"apiVersion": "batch/v1", "kind": "Job", "name": job, "uid": "1", "controller": true}]);
    });
}

#[test]
fn the_drain_begins_once_the_placeholders_have_a_node_and_they_go_with_the_commit() {
    let (mut cluster, job) = provisioning();
    schedule_placeholder(&mut cluster, &job, "b");
    cluster.run_until_stable();
    assert!(is_draining(&mut cluster));
    assert_eq!(cluster.state.placeholders.len(), 1);
    cluster.reboot("a");
    assert_eq!(cluster.state.placeholders.len(), 0);
}

#[test]
fn placeholders_go_when_the_wait_times_out_or_is_cancelled() {
    let (mut cluster, _) = provisioning();
    assert_eq!(cluster.wait(TIMEOUT), "");
    assert_eq!(last_failure(&mut cluster).1, "no autoscaler made room within 15m: 0 of 1 placeholder pods had a node");
    assert!(cluster.state.placeholders.is_empty() && !is_cordoned(&mut cluster));

    let (mut cluster, _) = provisioning();
    cluster.pause_fleet();
    assert_eq!(cluster.run_until_stable(), "");
    assert!(cluster.state.placeholders.is_empty() && !is_cordoned(&mut cluster));
}

#[test]
fn a_job_that_has_lost_a_pod_or_is_for_other_pods_is_made_afresh() {
    let (mut cluster, job) = provisioning();
    cluster.state.placeholders.insert(job.clone(), PlaceholderJob::HasLostPod);
    assert!(cluster.plan().writes.contains(&Write::DeletePlaceholders(job.clone())));

    cluster.sized_pod("web2", "a", "2", json!({}));
    cluster.run_until_stable();
    assert!(cluster.state.placeholders.len() == 1 && !cluster.state.placeholders.contains_key(&job));
}

#[test]
fn placeholders_that_kubernetes_refuses_are_not_blamed_on_the_autoscaler() {
    let (mut cluster, _) = provisioning();
    cluster.sized_pod("web2", "a", "2", json!({}));
    cluster.run_until_stable();
    let job = cluster.state.placeholders.keys().next().unwrap().clone();
    schedule_placeholder(&mut cluster, &job, "b");
    cluster.wait(TIMEOUT);
    assert!(last_failure(&mut cluster).1.starts_with("its placeholder pods could not all be created within 15m"));
}

#[test]
fn placeholders_make_way_for_a_replacement_that_cannot_preempt_them() {
    let (mut cluster, job) = provisioning();
    cluster.sized_pod("web1", "a", "2", json!({"preemptionPolicy": "Never"}));
    cluster.run_until_stable();
    assert!(cluster.state.placeholders.contains_key(&job));
    schedule_placeholder(&mut cluster, &job, "b");
    cluster.run_until_stable();
    assert!(is_draining(&mut cluster) && cluster.state.placeholders.contains_key(&job));
    cluster.sized_pod("web2", "", "2", json!({"preemptionPolicy": "Never"}));
    cluster.run_until_stable();
    assert!(cluster.state.placeholders.is_empty());
}

#[test]
fn a_placeholder_on_a_node_that_is_down_holds_no_room() {
    let (mut cluster, job) = provisioning();
    cluster.set_not_ready("b");
    schedule_placeholder(&mut cluster, &job, "b");
    cluster.run_until_stable();
    assert!(!is_draining(&mut cluster));
}

#[test]
fn the_node_of_a_replacement_waits_for_the_surge() {
    let mut cluster = surging();
    cluster.policy(
        "all",
        json!({"availability": {"surge": {}}, "rollout": {"maxUnavailable": 2, "canary": {"nodes": 0}}}),
    );
    cluster.replica("web2", "b", PodState::Starting, |_| ());
    cluster.node("b").hold = None;
    cluster.assert_reason("b", Reason::Queued, "waiting for other nodes to finish draining");
}

#[test]
fn the_plan_gives_a_surge_the_first_pick_of_the_room() {
    let mut cluster = with_lone_replica(json!({"matchLabels": {"tier": "front"}}));
    cluster.cpus(&[8, 4]);
    let containers = json!([{"name": "main", "resources": {"requests": {"cpu": "3"}}}]);
    cluster.replica("web1", "a", PodState::Ready, |pod| pod["spec"]["containers"] = containers);
    cluster.sized_pod("api1", "a", "2", json!({}));
    let downtime = Downtime::of_each_node(&cluster.state, cluster.now);
    assert!(downtime.surges_without_room.is_empty());
    assert_eq!(downtime.without_room.iter().map(|pod| &pod.name).collect::<Vec<_>>(), ["api1"]);
}

#[test]
fn a_placeholder_asks_for_what_its_pod_does() {
    let (mut cluster, _) = provisioning();
    let container = json!({
        "name": "main",
        "resources": {"requests": {"cpu": "1", "memory": "1Ki", "nvidia.com/gpu": "1"}},
        "ports": [{"containerPort": 8080, "hostPort": 80}],
    });
    let tolerations = json!([{"key": "gpu", "operator": "Exists"}]);
    cluster.sized_pod(
        "web1",
        "a",
        "0",
        json!({"containers": [container], "nodeSelector": {"pool": "gpu"}, "tolerations": tolerations}),
    );
    let created = cluster.plan().writes.into_iter().find_map(|write| match write {
        Write::CreatePlaceholders(spec) => Some(spec),
        _ => None,
    });
    let term = json!({"matchExpressions": [{"key": "pool", "operator": "In", "values": ["gpu"]}], "matchFields": []});
    let expected = json!({
        "containers": [{
            "resources": {
                "requests": {"cpu": "1000m", "memory": "1024", "nvidia.com/gpu": "1"},
                "limits": {"cpu": "1000m", "memory": "33554432", "nvidia.com/gpu": "1"},
            },
            "ports": [{"containerPort": 80, "hostPort": 80, "protocol": "TCP"}],
        }],
        "tolerations": [{"key": "gpu", "operator": "Exists", "effect": "", "value": null}],
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}},
    });
    assert_eq!(created.unwrap().pod, expected);
}

#[test]
fn a_node_keeps_its_slot_while_it_rejoins_load_balancers_also_after_a_cancelled_drain() {
    let policy = json!({"availability": {"loadBalancerRejoin": "5m"}, "drain": {"loadBalancerWait": "30s"}});
    for is_cancelled in [false, true] {
        let mut cluster = Cluster::new(2, policy.clone());
        assert_eq!(cluster.run_until_stable(), "a");
        if is_cancelled {
            cluster.hold("a");
        } else {
            cluster.finish_reboot("a");
        }
        cluster.assert_reason("a", Reason::Updating, "rejoining load balancers until Mon 1 Jun 12:05 UTC");
        assert_eq!(cluster.wakes_in(), Some(Span::minutes(5)));
        assert_eq!(cluster.wait(Span::minutes(5)), "b");
    }
}
