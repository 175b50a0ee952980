//! Tests of the cache: watch events go in, and the cached cluster is checked.

use futures::{FutureExt, Stream, StreamExt, stream};
use k8s_openapi::api::core::v1::{ConfigMap, Node, Pod};
use kube::runtime::watcher::Event;
use models::{
    ledger::{self, Ledger},
    names,
    shadow::{BottlerocketShadow, BottlerocketShadowSpec},
};
use planner::{ClusterState, Impact};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use service::{Checked, policy::StoredPolicy};

use super::{Cache, Cached, Change, LedgerFault, PODS, changes, pod_changes};

fn empty_cache() -> Cache {
    Cache::new(ClusterState::default(), None)
}

/// Reads an object from text, as a watch does.
fn parse<K: DeserializeOwned>(object: Value) -> K {
    serde_json::from_str(&object.to_string()).unwrap()
}

fn node(name: &str, version: &str) -> Node {
    parse(json!({"metadata": {"name": name, "resourceVersion": version}}))
}

fn shadow(name: &str, version: &str, state: &str) -> Checked<BottlerocketShadow> {
    let mut spec = json!(BottlerocketShadowSpec::default());
    spec["state"] = json!(state);
    parse(json!({"metadata": {"name": name, "resourceVersion": version}, "spec": spec}))
}

fn policy(name: &str, spec: Value) -> Checked<StoredPolicy> {
    parse(json!({"metadata": {"name": name, "resourceVersion": "1"}, "spec": spec}))
}

fn ledger_config_map(version: &str, text: &str) -> ConfigMap {
    parse(json!({"metadata": {"name": names::LEDGER, "resourceVersion": version}, "data": {ledger::KEY: text}}))
}

fn pod(name: &str) -> Pod {
    parse(json!({
        "metadata": {"name": name, "namespace": "shop", "uid": name},
        "spec": {"nodeName": "a", "containers": []},
        "status": {"phase": "Running"},
    }))
}

/// The events of one whole list.
fn list<K>(objects: Vec<K>) -> Vec<Event<K>> {
    let mut events = vec![Event::Init];
    events.extend(objects.into_iter().map(Event::InitApply));
    events.push(Event::InitDone);
    events
}

/// Applies the changes, and returns for each whether it could change a plan.
fn apply_changes(cache: &mut Cache, queued: impl Stream<Item = Change>) -> Vec<bool> {
    let mut affects_plan = Vec::new();
    for change in queued.collect::<Vec<_>>().now_or_never().unwrap() {
        affects_plan.push(change(cache) != Impact::None);
    }
    affects_plan
}

fn apply<K: Cached>(cache: &mut Cache, events: Vec<Event<K>>) -> Vec<bool> {
    apply_changes(cache, changes(stream::iter(events)))
}

fn node_names(cache: &Cache) -> Vec<&str> {
    cache.cluster.nodes.keys().map(String::as_str).collect()
}

#[test]
fn a_list_replaces_a_newer_version_and_a_late_watch_event_does_not() {
    let mut cache = empty_cache();
    apply(&mut cache, vec![Event::Apply(node("a", "90")), Event::Apply(node("a", "80"))]);
    assert_eq!(cache.cluster.nodes["a"].resource_version, "90");

    apply(&mut cache, list(vec![node("a", "7")]));
    assert_eq!(cache.cluster.nodes["a"].resource_version, "7");
}

#[test]
fn versions_are_compared_as_numbers() {
    let mut cache = empty_cache();
    apply(&mut cache, vec![Event::Apply(node("a", "99")), Event::Apply(node("a", "100"))]);
    assert_eq!(cache.cluster.nodes["a"].resource_version, "100");
}

#[test]
fn a_heartbeat_updates_the_version_and_asks_for_no_plan() {
    let mut cache = empty_cache();
    let mut labelled = node("a", "3");
    labelled.metadata.labels = Some([("pool".to_owned(), "db".to_owned())].into());

    assert_eq!(apply(&mut cache, vec![Event::Apply(node("a", "1")), Event::Apply(node("a", "2"))]), [true, false]);
    assert_eq!(cache.cluster.nodes["a"].resource_version, "2");
    assert_eq!(apply(&mut cache, vec![Event::Apply(labelled)]), [true]);
}

#[test]
fn a_delete_removes_only_its_object() {
    let mut cache = empty_cache();
    apply(&mut cache, list(vec![node("a", "1"), node("b", "2")]));

    assert_eq!(apply(&mut cache, vec![Event::Delete(node("a", "3"))]), [true]);
    assert_eq!(node_names(&cache), ["b"]);
}

#[test]
fn a_relist_drops_what_was_deleted_while_the_watch_was_down() {
    let mut cache = empty_cache();
    apply(&mut cache, list(vec![node("a", "1"), node("b", "2")]));

    apply(&mut cache, list(vec![node("b", "2"), node("c", "4")]));
    assert_eq!(node_names(&cache), ["b", "c"]);
}

#[test]
fn a_relist_that_breaks_off_drops_nothing() {
    let mut cache = empty_cache();
    apply(&mut cache, list(vec![node("a", "1"), node("b", "2")]));

    apply(&mut cache, vec![Event::Init, Event::InitApply(node("a", "1"))]);
    assert_eq!(node_names(&cache), ["a", "b"]);
}

#[test]
fn an_object_that_only_a_broken_list_brought_is_dropped_by_the_next() {
    let mut cache = empty_cache();
    let mut events = vec![Event::Init, Event::InitApply(node("a", "1"))];
    events.extend(list(vec![node("b", "2")]));

    apply(&mut cache, events);
    assert_eq!(node_names(&cache), ["b"]);
}

#[test]
fn the_cache_is_synced_when_every_first_list_has_ended() {
    let mut cache = empty_cache();
    cache.require_sync(<Node as Cached>::WHAT);
    cache.require_sync(<ConfigMap as Cached>::WHAT);

    assert_eq!(apply(&mut cache, list(vec![node("a", "1")])), [false, false, true]);
    assert!(!cache.is_synced());
    apply(&mut cache, list(Vec::<ConfigMap>::new()));
    assert!(cache.is_synced());
}

#[test]
fn an_unreadable_shadow_hurts_only_itself_until_it_is_repaired() {
    let mut cache = empty_cache();
    apply(&mut cache, list(vec![shadow("brs-a", "1", "Dreaming"), shadow("brs-b", "2", "Idle")]));

    let error = cache.cluster.shadows["brs-a"].as_ref().unwrap_err();
    assert!(error.starts_with("spec.state: unknown variant `Dreaming`"), "{error}");
    assert_eq!(cache.cluster.shadows["brs-b"].as_ref().unwrap().resource_version, "2");

    assert_eq!(apply(&mut cache, vec![Event::Apply(shadow("brs-a", "3", "Idle"))]), [true]);
    assert_eq!(cache.cluster.shadows["brs-a"].as_ref().unwrap().resource_version, "3");
}

#[test]
fn an_unreadable_shadow_can_be_deleted() {
    let mut cache = empty_cache();
    apply(&mut cache, list(vec![shadow("brs-a", "1", "Dreaming"), shadow("brs-b", "2", "Idle")]));

    apply(&mut cache, vec![Event::Delete(shadow("brs-a", "3", "Dreaming"))]);
    assert_eq!(Vec::from_iter(cache.cluster.shadows.keys()), ["brs-b"]);
}

#[test]
fn a_policy_with_an_unknown_field_is_cached_as_invalid_and_hurts_no_other() {
    let mut cache = empty_cache();
    let misspelt = policy("db", json!({"schedule": {"window": {}}}));
    apply(&mut cache, list(vec![misspelt, policy("web", json!({"priority": 7}))]));

    let error = cache.cluster.policies["db"].rules.as_ref().unwrap_err();
    assert!(error.starts_with("spec.schedule.window: unknown field"), "{error}");
    assert!(cache.cluster.policies["web"].rules.is_ok());
    assert_eq!(cache.cluster.policies["web"].priority, 7);
}

#[test]
fn the_ledger_is_missing_or_unreadable_until_a_good_one_arrives() {
    let mut cache = empty_cache();
    let good = Ledger::default().to_json();
    assert_eq!(cache.ledger_fault, Some(LedgerFault::Missing));

    apply(&mut cache, vec![Event::Apply(ledger_config_map("1", "not JSON"))]);
    assert!(matches!(cache.ledger_fault, Some(LedgerFault::Unreadable(_))), "{:?}", cache.ledger_fault);

    apply(&mut cache, vec![Event::Apply(ledger_config_map("2", &good))]);
    assert_eq!(cache.ledger_fault, None);
    assert_eq!(cache.cluster.ledger.resource_version, "2");

    apply(&mut cache, vec![Event::Delete(ledger_config_map("3", &good))]);
    assert_eq!(cache.ledger_fault, Some(LedgerFault::Missing));
}

#[test]
fn a_relist_of_pods_replaces_them_all_at_its_end() {
    let mut cache = empty_cache();
    cache.require_sync(PODS);
    let mut events = list(vec![pod("old")]);
    events.extend(list(vec![pod("new")]));

    let affects_plan = apply_changes(&mut cache, pod_changes(stream::iter(events), "brupop".to_owned()));
    assert_eq!(affects_plan, [false, false, true, false, false, true]);
    assert!(cache.is_synced());
    // Removing a pod returns whether it was cached.
    assert!(!cache.cluster.pods.remove(&pod("old")));
    assert!(cache.cluster.pods.remove(&pod("new")));
}

fn impact_of_pod(cache: &mut Cache, event: Event<Pod>) -> Impact {
    let mut queued =
        pod_changes(stream::iter([event]), "brupop".to_owned()).collect::<Vec<_>>().now_or_never().unwrap();
    queued.remove(0)(cache)
}

fn give_slot(cache: &mut Cache, node: &str) {
    let slot = ledger::Slot {
        id: "1".into(),
        node_uid: node.into(),
        shadow: Default::default(),
        policy: "default".into(),
        version: models::version::UNKNOWN,
        machine: None,
        blamed: None,
    };
    cache.cluster.ledger.ledger.slots.insert(node.into(), slot);
}

#[test]
fn a_pod_needs_a_plan_only_if_the_last_one_read_workloads() {
    let mut cache = empty_cache();
    assert_eq!(impact_of_pod(&mut cache, Event::Apply(pod("web"))), Impact::None);

    cache.plan_reads_workloads = true;
    assert_eq!(impact_of_pod(&mut cache, Event::Apply(pod("web"))), Impact::None);
    assert_eq!(impact_of_pod(&mut cache, Event::Delete(pod("web"))), Impact::Routine);
}

#[test]
fn a_pod_of_the_operator_or_on_a_node_with_a_slot_is_urgent() {
    let mut cache = empty_cache();
    let mut own = pod("brupop-controller");
    own.metadata.namespace = Some("brupop".into());
    assert_eq!(impact_of_pod(&mut cache, Event::Apply(own.clone())), Impact::Urgent);
    assert_eq!(impact_of_pod(&mut cache, Event::Delete(own)), Impact::Urgent);

    give_slot(&mut cache, "a");
    assert_eq!(impact_of_pod(&mut cache, Event::Apply(pod("web"))), Impact::Urgent);
}

#[test]
fn a_node_or_its_shadow_is_urgent_only_while_it_holds_a_slot() {
    let mut cache = empty_cache();
    give_slot(&mut cache, "a");
    for (name, impact) in [("a", Impact::Urgent), ("b", Impact::Routine)] {
        assert_eq!(<Node as Cached>::impact(&name.into(), &cache), impact);
        assert_eq!(Checked::<BottlerocketShadow>::impact(&names::shadow_name(name), &cache), impact);
    }
}
