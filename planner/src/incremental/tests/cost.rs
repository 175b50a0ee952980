//! How many nodes a plan visits.

use models::time::Span;
use serde_json::{Value, json};

use crate::{
    cluster::{Machine, Machines, Node},
    fixture::{Cluster, PodState, v},
};

/// A fleet with a static pod and a pod of `web` on every node. One `web` pod in twenty is not Ready.
fn fleet(nodes: usize, policy: Value) -> Cluster {
    let mut cluster = Cluster::new(0, policy);
    for number in 0..nodes {
        let node = format!("n{number:04}");
        cluster.join(&node, json!({}));
        cluster.pod(&format!("static{number}"), &node, PodState::Ready);
        cluster.pod(
            &format!("web{number}"),
            &node,
            if number % 20 == 19 { PodState::Starting } else { PodState::Ready },
        );
    }
    cluster.pdb("shop", "web", json!({"matchLabels": {"app": "web"}}), 100);
    cluster.wait(Span::minutes(2));
    cluster
}

/// Plans until stable, and returns how many nodes each plan has visited.
fn visits(cluster: &mut Cluster) -> Vec<usize> {
    let mut visited = Vec::new();
    loop {
        let plan = cluster.plan_both_ways();
        visited.push(cluster.planner.visited());
        if plan.writes.is_empty() {
            return visited;
        }
        cluster.apply(plan);
    }
}

fn most_visits(cluster: &mut Cluster) -> usize {
    visits(cluster).into_iter().max().unwrap()
}

fn reboot_batch(cluster: &mut Cluster) {
    for node in cluster.ledger().slots.keys().cloned().collect::<Vec<_>>() {
        cluster.finish_reboot(&node);
        cluster.pod(&format!("static{}", node[1..].parse::<usize>().unwrap()), &node, PodState::Ready);
    }
}

#[test]
fn a_batch_costs_as_much_at_ten_times_the_nodes() {
    let cost_of_third_batch = |nodes| {
        let mut cluster = fleet(nodes, json!({"rollout": {"maxUnavailable": 3}}));
        for _ in 0..2 {
            reboot_batch(&mut cluster);
            cluster.run_until_stable();
        }
        reboot_batch(&mut cluster);
        let visited = visits(&mut cluster);
        assert_eq!(cluster.policy_status("all").up_to_date, 7);
        visited
    };
    assert_eq!(cost_of_third_batch(60), cost_of_third_batch(600));
}

#[test]
fn a_changed_pod_costs_its_own_node_and_one_of_each_class() {
    let mut cluster = fleet(100, json!({"paused": true}));
    assert_eq!(visits(&mut cluster), [1]);

    cluster.pod("web50", "n0050", PodState::Crashing);
    assert_eq!(visits(&mut cluster), [2]);
}

#[test]
fn what_a_large_cluster_does_all_day_costs_no_full_pass() {
    let mut cluster = fleet(200, json!({"rollout": {"maxUnavailable": 3}}));
    cluster.state.machines = Some(Machines { listed: true, ..Machines::default() });
    reboot_batch(&mut cluster);
    cluster.run_until_stable();

    // A node joins, with a Machine and with a pod that is slow to start. The next admission records that pod in the ledger.
    cluster.join("new", json!({}));
    let machines = cluster.state.machines.as_mut().unwrap();
    machines.known.insert(("capi".into(), "new".into()), Machine::default());
    cluster.pod("static1000", "new", PodState::Starting);
    cluster.wait(Span::seconds(1));
    reboot_batch(&mut cluster);
    // Every kubelet posts its status.
    for (name, node) in cluster.state.nodes.clone().iter() {
        cluster.state.store_node(name.clone(), Node { resource_version: "2".into(), ..(**node).clone() });
    }
    assert!(most_visits(&mut cluster) < 50);
    assert!(!cluster.ledger().releases[&v("1.21.0")].watch.as_ref().unwrap().excused.is_empty());

    cluster.pod("static1000", "new", PodState::Ready);
    assert!(most_visits(&mut cluster) < 50);
}

#[test]
fn a_changed_policy_costs_every_node() {
    let mut cluster = fleet(100, json!({"paused": true}));
    cluster.policy("all", json!({"paused": true, "priority": 1}));
    assert_eq!(most_visits(&mut cluster), 100);
}
