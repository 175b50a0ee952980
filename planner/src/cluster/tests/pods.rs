//! Tests of the pod cache: pod objects go in, and counts and lists by node come out.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1 as core;
use serde_json::json;

use crate::cluster::{Pod, PodHealth, Pods};

/// The empty name stands for the pods that have no node yet.
const NODES: [&str; 3] = ["", "a", "b"];

/// What a test has last told the cache about a pod.
#[derive(Clone, Copy, PartialEq)]
struct Expected {
    node: &'static str,
    track: &'static str,
    ready: bool,
}

fn pod(name: &str, node: &str, track: &str, ready: bool) -> core::Pod {
    let ready = if ready { "True" } else { "False" };
    let pod = json!({
        "metadata": {"name": name, "namespace": "shop", "labels": {"track": track}},
        "spec": {"nodeName": node},
        "status": {"conditions": [{"type": "Ready", "status": ready}]},
    });
    serde_json::from_value(pod).unwrap()
}

fn pods_on<'p>(pods: &'p Pods, node: &str) -> &'p [Pod] {
    pods.by_node().get(node).map_or(&[], Vec::as_slice)
}

fn assert_each_node_has_its_pods(pods: &Pods, expected: &BTreeMap<&str, Expected>, seed: u64) {
    for node in NODES {
        let mut cached: Vec<String> = pods_on(pods, node).iter().map(Pod::path).collect();
        cached.sort();
        let on_node = expected.iter().filter(|(_, pod)| pod.node == node);
        let paths: Vec<String> = on_node.map(|(name, _)| format!("shop/{name}")).collect();
        assert_eq!(cached, paths, "seed {seed}");
    }
}

fn ready_count(pods: &Pods, track: &str) -> usize {
    pods.all().filter(|pod| pod.health == PodHealth::Ready && pod.group.labels.get("track") == Some(track)).count()
}

fn assert_counts_equal_a_recount(pods: &Pods, seed: u64) {
    for group in pods.groups() {
        let of_workload = || pods.all().filter(|pod| pod.group.workload == group.workload);
        let ready = of_workload().filter(|pod| pod.health == PodHealth::Ready).count() as u32;
        let recount = (of_workload().count() as u32, ready);
        assert_ne!(recount.0, 0, "seed {seed}");

        let by_workload = pods.counts().of_workload(&group.workload);
        assert_eq!((by_workload.all, by_workload.ready), recount, "seed {seed}");
        // Each workload of this test has one revision.
        let by_revision = pods.counts().of_revision(group.revision);
        assert_eq!((by_revision.all, by_revision.ready), recount, "seed {seed}");
    }
}

#[test]
fn counts_stay_right_as_pods_are_bound_relabelled_and_removed() {
    let names = ["web-aaaaa", "web-bbbbb", "web-ccccc", "api-aaaaa", "db-0", "x", "naïve-ééé"];
    for seed in 0..100 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut pods = Pods::default();
        let mut expected = BTreeMap::<&str, Expected>::new();
        for _ in 0..60 {
            let name = rng.choice(names).unwrap();
            // A pod that is bound to a node never moves to another.
            let node = match expected.get(name) {
                Some(known) if !known.node.is_empty() => known.node,
                _ => rng.choice(NODES).unwrap(),
            };
            let track = rng.choice(["canary", "stable"]).unwrap();
            let ready = rng.bool() && !node.is_empty();
            let object = pod(name, node, track, ready);

            if rng.u8(..4) == 0 {
                let was_known = expected.remove(name).is_some();
                assert_eq!(pods.remove(&object), was_known);
            } else {
                let current = Expected { node, track, ready };
                let previous = expected.insert(name, current);
                assert_eq!(pods.apply(&object, "brupop"), previous != Some(current));
            }

            assert_each_node_has_its_pods(&pods, &expected, seed);
            let expected_ready = expected.values().filter(|pod| pod.track == track && pod.ready).count();
            assert_eq!(ready_count(&pods, track), expected_ready, "seed {seed}");
            assert_counts_equal_a_recount(&pods, seed);
        }
        for node in NODES {
            pods.relocate(node, |_| None);
        }
        assert_eq!(pods.groups().count(), 0);
        assert_eq!(pods.counts(), Pods::default().counts());
    }
}

#[test]
fn ready_replicas_are_one_count_and_32_bytes_each() {
    let mut pods = Pods::default();
    pods.apply(&pod("web-5d4f-aaaaa", "a", "stable", true), "brupop");
    pods.apply(&pod("web-5d4f-bbbbb", "b", "stable", true), "brupop");
    let ready_counts: Vec<u32> = pods.groups().map(|group| pods.counts().of_revision(group.revision).ready).collect();
    assert_eq!(ready_counts, [2]);

    let first = &pods_on(&pods, "a")[0];
    let second = &pods_on(&pods, "b")[0];
    assert!(std::ptr::eq(&**first, &**second), "both pods share one `PodDetail`");
    assert_eq!(first.health, PodHealth::Ready);
    assert_eq!(size_of::<Pod>(), 32);
}

#[test]
fn two_pods_whose_identities_collide_stay_two() {
    let first = pod("web-6blkh", "a", "stable", true);
    let second = pod("web-cmf2m", "a", "stable", true);
    let mut pods = Pods::default();
    assert!(pods.apply(&first, "brupop"));
    assert!(pods.apply(&second, "brupop"));

    // Ledgers hold these fingerprints, so they never change.
    let identities: Vec<u32> = pods_on(&pods, "a").iter().map(|pod| pod.identity).collect();
    assert_eq!(identities, [0x4fa1_3040; 2]);

    assert!(pods.remove(&first));
    let remaining: Vec<String> = pods_on(&pods, "a").iter().map(Pod::path).collect();
    assert_eq!(remaining, ["shop/web-cmf2m"]);
}
