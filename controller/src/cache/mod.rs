//! The planner's [`ClusterState`], kept current by watches and by the answers to our own writes.

mod kinds;

use std::{collections::BTreeSet, fmt::Debug};

use futures::{Stream, StreamExt, stream};
use k8s_openapi::api::{apps::v1::DaemonSet, core::v1 as core, policy::v1::PodDisruptionBudget, storage::v1::CSINode};
use kube::{
    Api, Client, Resource,
    runtime::watcher::{Config, Event},
};
use models::{
    names,
    policy::{UpdatePolicy, UpdatePolicySpec},
    shadow::BottlerocketShadow,
};
use planner::{ClusterState, cluster::Pods};
use serde::de::DeserializeOwned;
use service::{RetryBackoff, decommission, describe, policy::StoredPolicy};
use tokio::sync::mpsc;

/// Each holds a whole object until it is taken in.
const WAITING_CHANGES: usize = 512;

/// Changes the cache, and returns whether that could change a plan.
pub(crate) type Change = Box<dyn FnOnce(&mut Cache) -> bool>;

pub(crate) struct Cache {
    pub world: ClusterState,
    /// Why there is no ledger to plan with.
    pub ledger_fault: Option<LedgerFault>,
    /// The policy `default` as it is stored, and as it should be.
    pub default_policy: (Option<UpdatePolicy>, Option<UpdatePolicySpec>),
    /// The watches that have not finished their first list.
    unsynced: BTreeSet<&'static str>,
    /// Whether the object that is being stored comes from a list.
    is_listing: bool,
}

#[derive(PartialEq)]
pub(crate) enum LedgerFault {
    Missing,
    Unreadable(String),
}

/// A kind of object that the world holds by name.
pub(crate) trait Cached: Resource + Clone + DeserializeOwned + Debug + Send + 'static {
    const WHAT: &'static str;
    type Key: Ord + 'static;

    fn key(&self) -> Self::Key;
    /// Drops what is large and unused, before the object waits to be stored.
    fn trim(&mut self) {}
    /// Returns whether that could change a plan.
    fn store(self, cache: &mut Cache) -> bool;
    /// Notes that a list has ended.
    fn listed(_cache: &mut Cache) {}
    /// Drops the objects for which `keep` is false.
    fn retain(cache: &mut Cache, keep: impl Fn(&Self::Key) -> bool);
}

/// Each watch is read by a task of its own. Read only between two plans, it would yield one chunk of its connection
/// for each plan, and in a busy cluster fall ever further behind.
pub(crate) struct Watches {
    sender: mpsc::Sender<Change>,
    changes: mpsc::Receiver<Change>,
}

impl Cache {
    pub fn new(world: ClusterState, default_policy: Option<UpdatePolicySpec>) -> Self {
        Self {
            world,
            ledger_fault: Some(LedgerFault::Missing),
            default_policy: (None, default_policy),
            unsynced: BTreeSet::new(),
            is_listing: false,
        }
    }

    pub fn is_synced(&self) -> bool {
        self.unsynced.is_empty()
    }

    /// Whether the `known` version of `object` is to stay. The answer to a write arrives before the watch events that
    /// led up to it, and must not be undone by them. A list replaces whatever is known, since etcd may have been
    /// restored to an older revision.
    pub fn is_ahead_of(&self, object: &impl Resource, known: Option<&String>) -> bool {
        let number = |version: Option<&String>| version?.parse::<u64>().ok();
        let versions = number(object.meta().resource_version.as_ref()).zip(number(known));
        !self.is_listing && versions.is_some_and(|(seen, known)| seen <= known)
    }
}

impl Watches {
    pub fn start(cache: &mut Cache, client: &Client, namespace: &str) -> Self {
        let (sender, changes) = mpsc::channel(WAITING_CHANGES);
        let mut watches = Self { sender, changes };
        let ledger = Config::default().fields(&format!("metadata.name={}", names::LEDGER));
        watches.add::<core::ConfigMap>(cache, Api::namespaced(client.clone(), namespace), ledger);
        watches.add::<core::Node>(cache, Api::all(client.clone()), Config::default());
        let shadows = Api::<BottlerocketShadow>::namespaced(client.clone(), namespace);
        watches.add_events(cache, service::watch_checked(shadows, Config::default(), "BottlerocketShadows"));
        let policies = Api::<StoredPolicy>::all(client.clone());
        watches.add_events(cache, service::watch_checked(policies, Config::default(), "UpdatePolicies"));
        watches.add::<PodDisruptionBudget>(cache, Api::all(client.clone()), Config::default());
        watches.add::<CSINode>(cache, Api::all(client.clone()), Config::default());
        watches.add::<DaemonSet>(cache, Api::all(client.clone()), Config::default());
        watches.add_pods(cache, client, namespace.to_owned());
        watches.add_installation(cache, client.clone(), namespace.to_owned());
        watches
    }

    /// Adds a watch that nothing may be planned without.
    pub fn add<K: Cached>(&mut self, cache: &mut Cache, api: Api<K>, config: Config) {
        self.add_events(cache, service::watch(api, config, K::WHAT));
    }

    fn add_events<K: Cached>(&mut self, cache: &mut Cache, events: impl Stream<Item = Event<K>> + 'static) {
        cache.unsynced.insert(K::WHAT);
        self.push(changes(events));
    }

    pub fn push(&mut self, changes: impl Stream<Item = Change> + 'static) {
        let sender = self.sender.clone();
        tokio::task::spawn_local(async move {
            let mut changes = std::pin::pin!(changes);
            while let Some(change) = changes.next().await
                && sender.send(change).await.is_ok()
            {}
        });
    }

    /// A way to change the cache from a task that is no watch.
    pub fn sender(&self) -> mpsc::Sender<Change> {
        self.sender.clone()
    }

    /// Waits for a change that could change a plan.
    pub async fn changed(&mut self, cache: &mut Cache) {
        while let Some(change) = self.changes.recv().await {
            if change(cache) {
                return;
            }
        }
        std::future::pending().await
    }

    /// Takes in whatever else has arrived.
    pub fn catch_up(&mut self, cache: &mut Cache) {
        while let Ok(change) = self.changes.try_recv() {
            change(cache);
        }
    }

    /// It is read once, since the pod's token ends with the account.
    fn add_installation(&mut self, cache: &mut Cache, client: Client, namespace: String) {
        const WHAT: &str = "the controller's ServiceAccount";
        cache.unsynced.insert(WHAT);
        self.push(stream::once(async move {
            let mut trouble = RetryBackoff::new(format!("read {WHAT}"));
            let installation = loop {
                match decommission::installation(&client, &namespace).await {
                    Ok(installation) => break installation,
                    Err(error) => trouble.pause(&describe(&error)).await,
                }
            };
            trouble.succeeded();
            Box::new(|cache: &mut Cache| {
                cache.world.installation = installation;
                cache.unsynced.remove(WHAT)
            }) as Change
        }));
    }

    fn add_pods(&mut self, cache: &mut Cache, client: &Client, namespace: String) {
        cache.unsynced.insert("pods");
        let unfinished = Config::default().fields("status.phase!=Succeeded,status.phase!=Failed");
        let mut listed = Pods::default();
        let events = service::watch(Api::<core::Pod>::all(client.clone()), unfinished, "pods");
        self.push(events.map(move |event| -> Change {
            match event {
                Event::Init => listed = Pods::default(),
                Event::InitApply(pod) => drop(listed.apply(&pod, &namespace)),
                Event::InitDone => {
                    let pods = std::mem::take(&mut listed);
                    return Box::new(move |cache| {
                        cache.world.pods = pods;
                        cache.unsynced.remove("pods");
                        true
                    });
                }
                Event::Apply(pod) => {
                    let namespace = namespace.clone();
                    return Box::new(move |cache| cache.world.pods.apply(&pod, &namespace));
                }
                Event::Delete(pod) => return Box::new(move |cache| cache.world.pods.remove(&pod)),
            }
            Box::new(|_| false)
        }));
    }
}

pub(crate) fn changes<K: Cached>(events: impl Stream<Item = Event<K>>) -> impl Stream<Item = Change> {
    let mut listed = BTreeSet::new();
    events.map(move |event| -> Change {
        match event.modify(K::trim) {
            Event::Init => {
                listed.clear();
                Box::new(|_| false)
            }
            Event::InitApply(object) => {
                listed.insert(object.key());
                Box::new(move |cache| {
                    cache.is_listing = true;
                    let changed = object.store(cache);
                    cache.is_listing = false;
                    changed && cache.is_synced()
                })
            }
            Event::InitDone => {
                let listed = std::mem::take(&mut listed);
                Box::new(move |cache| {
                    K::retain(cache, |key| listed.contains(key));
                    K::listed(cache);
                    cache.unsynced.remove(K::WHAT);
                    true
                })
            }
            Event::Apply(object) => Box::new(move |cache| object.store(cache)),
            Event::Delete(object) => {
                let deleted = object.key();
                Box::new(move |cache| {
                    K::retain(cache, |key| *key != deleted);
                    true
                })
            }
        }
    })
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_list_replaces_a_newer_version_and_a_late_watch_event_does_not() {
        let node = |version| -> core::Node {
            serde_json::from_value(json!({"metadata": {"name": "a", "resourceVersion": version}})).unwrap()
        };
        let mut cache = Cache::new(ClusterState::default(), None);
        let mut version_after = |events: Vec<Event<core::Node>>| {
            for change in changes(stream::iter(events)).collect::<Vec<_>>().now_or_never().unwrap() {
                change(&mut cache);
            }
            cache.world.nodes["a"].resource_version.clone()
        };
        assert_eq!(version_after(vec![Event::Apply(node("90")), Event::Apply(node("80"))]), "90");
        assert_eq!(version_after(vec![Event::Init, Event::InitApply(node("7")), Event::InitDone]), "7");
    }
}
