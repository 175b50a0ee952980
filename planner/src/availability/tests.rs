//! Tests of the estimate of room. The sandbox's scenario `estimate` compares it with the real scheduler.

use serde_json::{Value, json};

use super::{Departure, Room};
use crate::{
    cluster::resources::Requests,
    fixture::{Cluster, PodState},
    snapshot,
};

/// The shortage if these nodes, which are named by one letter each, leave together. It is empty if there is none.
fn shortage(cluster: &Cluster, nodes: &str) -> String {
    let snapshot = snapshot::take(&cluster.state, cluster.now);
    let mut room = Room::new(&snapshot);
    let mut departure = Departure::default();
    for node in nodes.chars() {
        departure.join(Departure::of(&mut room, snapshot.node(&node.to_string()).unwrap()));
    }
    room.shortage(&[&departure]).map(|shortage| shortage.to_string()).unwrap_or_default()
}

/// Two nodes of 8 CPUs, of which `b` has 2 free.
fn nearly_full() -> Cluster {
    let mut cluster = Cluster::new(2, json!({}));
    cluster.cpus(&[8, 8]);
    cluster.sized_pod("db1", "b", "6", json!({}));
    cluster
}

#[test]
fn a_pod_requests_what_the_scheduler_counts() {
    let container = |cpu: &str| json!({"name": "c", "resources": {"requests": {"cpu": cpu}}});
    let sidecar = |cpu: &str| json!({"name": "s", "restartPolicy": "Always", "resources": {"requests": {"cpu": cpu}}});
    for (mut spec, millis) in [
        (json!({}), 1500),
        (json!({"initContainers": [container("2")]}), 2000),
        (json!({"initContainers": [sidecar("1"), container("2")]}), 3000),
        (json!({"initContainers": [container("2"), sidecar("1")]}), 2500),
        (json!({"overhead": {"cpu": "250m"}}), 1750),
        (json!({"resources": {"requests": {"cpu": "4"}}}), 4000),
    ] {
        spec["containers"] = json!([container("1"), container("500m"), container("junk")]);
        assert_eq!(Requests::of(&serde_json::from_value(spec.clone()).unwrap()).get("cpu"), millis, "{spec}");
    }
}

#[test]
fn pods_that_are_too_large_are_named_with_what_they_request() {
    let mut cluster = nearly_full();
    cluster.sized_pod("web1", "a", "2", json!({}));
    assert_eq!(shortage(&cluster, "a"), "");
    cluster.sized_pod("api1", "a", "2500m", json!({}));
    assert_eq!(shortage(&cluster, "a"), "1 pod, 2.5 CPU, fits nowhere else: shop/api1");
}

#[test]
fn pods_that_each_fit_may_not_fit_together() {
    let mut cluster = nearly_full();
    cluster.sized_pod("api1", "a", "1800m", json!({}));
    cluster.sized_pod("web1", "a", "100m", json!({}));
    cluster.sized_pod("web2", "a", "100m", json!({}));
    assert_eq!(shortage(&cluster, "a"), "");
    cluster.sized_pod("web3", "a", "100m", json!({}));
    assert_eq!(shortage(&cluster, "a"), "1 pod, 1.8 CPU, fits nowhere else: shop/api1");
}

#[test]
fn nodes_that_leave_together_give_each_other_no_room() {
    let mut cluster = Cluster::new(3, json!({}));
    cluster.cpus(&[4, 4, 4]);
    for (pod, node) in [("web1", "a"), ("web2", "b"), ("web3", "c")] {
        cluster.sized_pod(pod, node, "2", json!({}));
    }
    assert_eq!(shortage(&cluster, "a"), "");
    assert_eq!(shortage(&cluster, "ab"), "1 pod, 2 CPU, fits nowhere else: shop/web1");
}

/// A pod of one CPU leaves `a`. The node `b` is full, and `c` is empty.
fn with_empty_node(empty_node: Value, fields: Value) -> Cluster {
    let mut cluster = Cluster::new(3, json!({}));
    cluster.cpus(&[8, 8]);
    cluster.sized_pod("db1", "b", "8", json!({}));
    cluster.resize("c", empty_node);
    cluster.sized_pod("web1", "a", "1", fields);
    cluster
}

#[test]
fn taints_affinity_and_the_count_of_pods_rule_a_node_out() {
    let tainted = |effect: &str| json!({"spec": {"taints": [{"key": "gpu", "value": "yes", "effect": effect}]}});
    let in_zone = json!({"metadata": {"labels": {"zone": "east", "cores": "8"}}});
    let requires = |key: &str, operator: &str, values: Value| {
        let term = json!({"matchExpressions": [{"key": key, "operator": operator, "values": values}]});
        let anywhere_else = json!({"matchFields": [{"key": "metadata.name", "operator": "NotIn", "values": ["c"]}]});
        json!({"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term, anywhere_else]}}}})
    };
    for (node, fields, fits) in [
        (tainted("NoSchedule"), json!({}), false),
        (tainted("PreferNoSchedule"), json!({}), true),
        (tainted("NoSchedule"), json!({"tolerations": [{"key": "gpu", "value": "yes"}]}), true),
        (tainted("NoSchedule"), json!({"tolerations": [{"key": "gpu", "value": "no"}]}), false),
        (
            tainted("NoExecute"),
            json!({"tolerations": [{"key": "gpu", "operator": "Exists", "effect": "NoSchedule"}]}),
            false,
        ),
        (in_zone.clone(), requires("zone", "In", json!(["east", "west"])), true),
        (in_zone.clone(), requires("zone", "DoesNotExist", json!([])), false),
        (in_zone.clone(), requires("cores", "Gt", json!(["4"])), true),
        (in_zone, requires("cores", "Lt", json!(["4"])), false),
    ] {
        let cluster = with_empty_node(node.clone(), fields.clone());
        assert_eq!(shortage(&cluster, "a").is_empty(), fits, "{node} {fields}");
    }

    let mut cluster = Cluster::new(2, json!({}));
    cluster.resize("b", json!({"status": {"allocatable": {"pods": "1"}}}));
    cluster.pod("daemon2", "b", PodState::Ready);
    cluster.pod("web1", "a", PodState::Ready);
    assert_eq!(
        shortage(&cluster, "a"),
        "1 pod fits nowhere else: shop/web1; the other nodes have as many pods as they allow"
    );
}

#[test]
fn a_host_port_a_gpu_and_the_zone_of_a_volume_rule_a_node_out() {
    let with_port = json!({"containers": [{"name": "main", "ports": [{"containerPort": 80, "hostPort": 80}]}]});
    let mut cluster = Cluster::new(2, json!({}));
    cluster.sized_pod("web1", "a", "0", with_port.clone());
    assert_eq!(shortage(&cluster, "a"), "");
    cluster.sized_pod("daemon2", "b", "0", with_port);
    assert_eq!(shortage(&cluster, "a"), "1 pod fits nowhere else: shop/web1");

    let with_gpu = json!({"containers": [{"name": "main", "resources": {"requests": {"nvidia.com/gpu": "1"}}}]});
    let mut cluster = Cluster::new(3, json!({}));
    for (pod, node) in [("train1", "a"), ("train2", "b")] {
        cluster.resize(node, json!({"status": {"allocatable": {"nvidia.com/gpu": "1"}}}));
        cluster.sized_pod(pod, node, "0", with_gpu.clone());
    }
    assert_eq!(shortage(&cluster, "a"), "1 pod, 1 nvidia.com/gpu, fits nowhere else: shop/train1");

    let claims = json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]});
    let mut cluster = with_empty_node(json!({"metadata": {"labels": {"zone": "west"}}}), claims);
    let term = json!({"matchExpressions": [{"key": "zone", "operator": "NotIn", "values": ["west"]}]});
    let mut volume = json!({
        "spec": {"claimRef": {"namespace": "shop", "name": "data"}, "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}},
    });
    for (phase, fits) in [("Bound", false), ("Released", true)] {
        volume["status"] = json!({"phase": phase});
        cluster.state.volumes.apply(&serde_json::from_value(volume.clone()).unwrap());
        assert_eq!(shortage(&cluster, "a").is_empty(), fits, "{phase}");
    }
}

#[test]
fn a_pod_that_can_run_only_on_its_node_or_is_in_doubt_does_not_count() {
    let own_node =
        json!({"nodeSelectorTerms": [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["a"]}]}]});
    for (name, cpu, fields) in [
        (
            "web1",
            "4",
            json!({"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": own_node}}}),
        ),
        ("web1", "4", json!({"nodeSelector": {"disk": "only-here"}})),
        ("web1", "9", json!({})),
        ("web1", "4", json!({"schedulerName": "volcano"})),
        ("web1", "4", json!({"priority": -1})),
        ("web1", "4", json!({"priority": 1000})),
        ("web1", "4", json!({"tolerations": [{"operator": "Exists"}]})),
        ("daemon1", "4", json!({})),
    ] {
        let mut cluster = nearly_full();
        cluster.sized_pod(name, "a", cpu, fields.clone());
        assert_eq!(shortage(&cluster, "a"), "", "{name} {cpu} {fields}");
    }
}

#[test]
fn a_node_that_is_down_has_no_room_and_a_filler_pod_takes_none() {
    let mut cluster = with_empty_node(json!({"status": {"allocatable": {"cpu": "1"}}}), json!({}));
    cluster.sized_pod("filler1", "c", "1", json!({"priority": -1}));
    assert_eq!(shortage(&cluster, "a"), "");
    cluster.set_not_ready("c");
    assert_ne!(shortage(&cluster, "a"), "");
}
