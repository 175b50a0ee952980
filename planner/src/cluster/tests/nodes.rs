//! Tests of how a Node is read, and how it is paired with its shadow.

use serde_json::json;

use crate::{cluster::resources::whole_quantity, fixture::Cluster};

#[test]
fn every_node_finds_its_shadow_even_if_shortened_names_sort_otherwise() {
    let mut cluster = Cluster::new(3, json!({}));
    let long_stem = "b".repeat(252);
    for number in 0..9 {
        cluster.join(&format!("{long_stem}{number}"), json!({}));
    }
    cluster.state.shadows.remove("brs-a");
    cluster.state.nodes.remove("b");

    let pairs: Vec<_> = cluster.state.nodes_with_shadows().collect();
    assert_eq!(pairs.len(), 11);
    for (name, _, shadow) in pairs {
        // The fixture gives a shadow the name of its node for a UID.
        let expected_uid = if name == "a" { None } else { Some(name) };
        assert_eq!(shadow.map(|shadow| &shadow.uid), expected_uid);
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
