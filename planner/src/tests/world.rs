//! What is kept of the cluster.

use super::*;
use crate::cluster::{Condition, Pod, Pods};

fn pod(name: &str, node: &str, track: &str, ready: bool) -> core::Pod {
    let status = json!({"conditions": [{"type": "Ready", "status": if ready { "True" } else { "False" }}]});
    let metadata = json!({"name": name, "namespace": "shop", "labels": {"track": track}});
    serde_json::from_value(json!({"metadata": metadata, "spec": {"nodeName": node}, "status": status})).unwrap()
}

fn on<'p>(pods: &'p Pods, node: &str) -> &'p [Pod] {
    pods.by_node().get(node).map_or(&[], Vec::as_slice)
}

#[test]
fn counts_stay_right_as_pods_are_bound_relabelled_and_removed() {
    let names = ["web-aaaaa", "web-bbbbb", "web-ccccc", "api-aaaaa", "db-0", "x", "naïve-ééé"];
    for seed in 0..100 {
        let (mut rng, mut pods, mut truth) = (fastrand::Rng::with_seed(seed), Pods::default(), BTreeMap::new());
        for _ in 0..60 {
            let name = rng.choice(names).unwrap();
            let bound = truth.get(name).map(|(node, _, _)| *node).filter(|node: &&str| !node.is_empty());
            let node = bound.unwrap_or_else(|| rng.choice(["", "a", "b"]).unwrap());
            let (track, ready) = (rng.choice(["canary", "stable"]).unwrap(), rng.bool() && !node.is_empty());
            let (object, now) = (pod(name, node, track, ready), (node, track, ready));
            match rng.u8(..4) {
                0 => assert_eq!(pods.remove(&object), truth.remove(name).is_some()),
                _ => assert_eq!(pods.apply(&object, "brupop"), truth.insert(name, now) != Some(now)),
            }

            for node in ["", "a", "b"] {
                let mut held = Vec::from_iter(on(&pods, node).iter().map(Pod::path));
                held.sort();
                let there = truth.iter().filter(|(_, own)| own.0 == node).map(|(name, _)| format!("shop/{name}"));
                assert_eq!(held, Vec::from_iter(there), "seed {seed}");
            }
            let counts = pods.counts().filter(|(template, _)| template.labels.get("track") == Some(track));
            let ready = truth.values().filter(|own| own.1 == track && own.2).count();
            assert_eq!(counts.map(|(_, count)| count.ready as usize).sum::<usize>(), ready, "seed {seed}");
        }
        ["", "a", "b"].into_iter().for_each(|node| pods.empty(node));
        assert_eq!(pods.counts().count(), 0);
    }
}

#[test]
fn ready_replicas_are_one_count_and_32_bytes_each() {
    let mut pods = Pods::default();
    for (name, node) in [("web-5d4f-aaaaa", "a"), ("web-5d4f-bbbbb", "b")] {
        pods.apply(&pod(name, node, "stable", true), "brupop");
    }
    assert_eq!(Vec::from_iter(pods.counts().map(|(_, count)| count.ready)), [2]);
    let [one, other] = ["a", "b"].map(|node| &on(&pods, node)[0]);
    assert!(std::ptr::eq(&**one, &**other) && one.health == Condition::Ready);
    assert_eq!(size_of::<Pod>(), 32);
}

#[test]
fn two_pods_whose_identities_collide_stay_two() {
    let names = ["web-6blkh", "web-cmf2m"];
    let (mut pods, [one, other]) = (Pods::default(), names.map(|name| pod(name, "a", "stable", true)));
    assert!(pods.apply(&one, "brupop") && pods.apply(&other, "brupop"));
    // Ledgers hold these fingerprints, so they never change.
    assert_eq!(Vec::from_iter(on(&pods, "a").iter().map(|pod| pod.identity)), [0x4fa1_3040; 2]);
    assert!(pods.remove(&one));
    assert_eq!(Vec::from_iter(on(&pods, "a").iter().map(Pod::path)), [format!("shop/{}", names[1])]);
}

#[test]
fn every_node_finds_its_shadow_even_if_shortened_names_sort_otherwise() {
    let mut cluster = Cluster::new(3, json!({}));
    (0..9).for_each(|number| cluster.join(&format!("{}{number}", "b".repeat(252)), json!({})));
    cluster.world.shadows.remove("brs-a");
    cluster.world.nodes.remove("b");
    let pairs = Vec::from_iter(cluster.world.nodes_with_shadows());
    assert_eq!(pairs.len(), 11);
    for (name, _, shadow) in pairs {
        assert_eq!(shadow.map(|shadow| &shadow.uid), Some(name).filter(|name| *name != "a"));
    }
}
