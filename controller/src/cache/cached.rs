//! The rules that all cached kinds but pods share: a watch event goes in, and a [`Change`] to the cache comes out.
//!
//! A watch event never replaces a newer version. A list replaces everything that is cached of its kind.

use std::{collections::BTreeSet, fmt::Debug};

use futures::{Stream, StreamExt};
use kube::{Resource, runtime::watcher::Event};
use planner::Impact;
use serde::de::DeserializeOwned;

use super::state::{Cache, Change, no_change, urgent_change};

/// A kind of object that the cache holds by name.
pub(crate) trait Cached: Resource + Clone + DeserializeOwned + Debug + Send + 'static {
    /// The name of this kind's watch, in the log and in [`Cache::require_sync`].
    const WHAT: &'static str;
    type Key: Ord + 'static;

    fn key(&self) -> Self::Key;

    /// Drops what is large and unused, before the object is queued for the cache.
    fn trim(&mut self) {}

    /// The resource version of this object's cached copy. Only [`Cached::store_if_newer`] reads it, so a kind that
    /// keeps no version is always stored.
    fn cached_version<'c>(&self, _cache: &'c Cache) -> Option<&'c str> {
        None
    }

    /// Stores the object whatever its version, and returns whether that could change a plan.
    fn store(self, cache: &mut Cache) -> bool;

    /// The impact of a change to the object with this key.
    fn impact(_key: &Self::Key, _cache: &Cache) -> Impact {
        Impact::Urgent
    }

    /// Drops the cached objects for which `keep` is false.
    fn retain(cache: &mut Cache, keep: impl Fn(&Self::Key) -> bool);

    /// Is called at the end of each list.
    fn list_ended(_cache: &mut Cache) {}

    /// Stores the object unless the cached copy is at least as new, and returns whether that could change a plan.
    ///
    /// The answer to a write arrives before the watch events that led up to it, and they must not revert it.
    fn store_if_newer(self, cache: &mut Cache) -> bool {
        let version = version_number(self.meta().resource_version.as_deref());
        let cached_version = version_number(self.cached_version(cache));
        if let Some(version) = version
            && let Some(cached_version) = cached_version
            && version <= cached_version
        {
            return false;
        }
        self.store(cache)
    }
}

fn version_number(resource_version: Option<&str>) -> Option<u64> {
    resource_version?.parse().ok()
}

/// Turns the events of one watch into changes to the cache.
pub(crate) fn changes<K: Cached>(events: impl Stream<Item = Event<K>>) -> impl Stream<Item = Change> {
    // The keys of the objects that the current list has brought so far.
    let mut listed = BTreeSet::new();
    events.map(move |event| -> Change {
        match event.modify(K::trim) {
            Event::Init => {
                listed.clear();
                no_change()
            }
            Event::InitApply(object) => {
                listed.insert(object.key());
                store_listed(object)
            }
            Event::InitDone => end_list::<K>(std::mem::take(&mut listed)),
            Event::Apply(object) => {
                Box::new(move |cache| K::impact(&object.key(), cache).if_changed(object.store_if_newer(cache)))
            }
            Event::Delete(object) => delete::<K>(object.key()),
        }
    })
}

/// A listed object replaces even a newer version, since etcd may have been restored to an older revision.
fn store_listed<K: Cached>(object: K) -> Change {
    Box::new(move |cache| {
        let impact = K::impact(&object.key(), cache);
        let has_changed = object.store(cache);
        impact.if_changed(has_changed && cache.is_synced())
    })
}

/// An object that the list did not bring was deleted while the watch was down.
fn end_list<K: Cached>(listed: BTreeSet<K::Key>) -> Change {
    urgent_change(move |cache| {
        K::retain(cache, |key| listed.contains(key));
        K::list_ended(cache);
        cache.mark_synced(K::WHAT);
        true
    })
}

fn delete<K: Cached>(deleted: K::Key) -> Change {
    Box::new(move |cache| {
        K::retain(cache, |key| *key != deleted);
        K::impact(&deleted, cache)
    })
}
