//! A map that remembers what has changed. Edits go in, and the keys that they touched come out.

use std::{
    borrow::Borrow,
    collections::{BTreeMap, BTreeSet, btree_map},
    ops::Deref,
};

/// A log that nobody reads is given up at this length, so that it cannot grow for ever.
const LONGEST_LOG: usize = 20_000;

/// The keys that have changed since the log was last taken. It is `None` if any key may have, as in a new log.
#[derive(Clone, Debug, Default)]
pub(super) struct ChangeLog<K = String>(Option<BTreeSet<K>>);

impl<K: Ord> ChangeLog<K> {
    pub fn note<Q>(&mut self, key: &Q)
    where
        K: Borrow<Q>,
        Q: Ord + ToOwned<Owned = K> + ?Sized,
    {
        self.0.take_if(|keys| keys.len() >= LONGEST_LOG);
        if let Some(keys) = &mut self.0
            && !keys.contains(key)
        {
            keys.insert(key.to_owned());
        }
    }

    pub fn take(&mut self) -> Option<BTreeSet<K>> {
        self.0.replace(BTreeSet::new())
    }
}

/// A map that is read like a `BTreeMap`, and can be edited only in ways that its log sees.
#[derive(Clone, Debug)]
pub struct Tracked<K, V> {
    pub(super) map: BTreeMap<K, V>,
    pub(super) log: ChangeLog<K>,
}

impl<K: Ord + Clone, V> Tracked<K, V> {
    /// Stores a value.
    pub fn insert(&mut self, key: K, value: V) {
        self.log.note::<K>(&key);
        self.map.insert(key, value);
    }

    /// Stores a value, and returns whether it differs from the one that was there.
    pub fn put(&mut self, key: K, value: V) -> bool
    where
        V: PartialEq,
    {
        let has_changed = self.map.get(&key) != Some(&value);
        if has_changed {
            self.insert(key, value);
        }
        has_changed
    }

    /// Removes a value, and returns it.
    pub fn remove<Q>(&mut self, key: &Q) -> Option<V>
    where
        K: Borrow<Q>,
        Q: Ord + ToOwned<Owned = K> + ?Sized,
    {
        self.log.note(key);
        self.map.remove(key)
    }

    /// Removes the values whose key `keep` refuses.
    pub fn retain(&mut self, keep: impl Fn(&K) -> bool) {
        for (key, _) in self.map.extract_if(.., |key, _| !keep(key)) {
            self.log.note::<K>(&key);
        }
    }

    /// A value to edit. It counts as changed.
    pub fn get_mut<Q>(&mut self, key: &Q) -> Option<&mut V>
    where
        K: Borrow<Q>,
        Q: Ord + ToOwned<Owned = K> + ?Sized,
    {
        self.log.note(key);
        self.map.get_mut(key)
    }

    /// Every value, to edit. All of them count as changed.
    pub fn values_mut(&mut self) -> btree_map::ValuesMut<'_, K, V> {
        self.log = ChangeLog(None);
        self.map.values_mut()
    }
}

impl<K, V> Default for Tracked<K, V> {
    fn default() -> Self {
        Self { map: BTreeMap::new(), log: ChangeLog(None) }
    }
}

impl<K: Ord, V> FromIterator<(K, V)> for Tracked<K, V> {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        Self { map: entries.into_iter().collect(), log: ChangeLog(None) }
    }
}

impl<K, V> Deref for Tracked<K, V> {
    type Target = BTreeMap<K, V>;

    fn deref(&self) -> &Self::Target {
        &self.map
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn taken(map: &mut Tracked<String, u8>) -> Option<String> {
        Some(map.log.take()?.into_iter().collect())
    }

    #[test]
    fn every_edit_is_logged_once_and_storing_the_same_value_is_none() {
        let mut map = Tracked::<String, u8>::default();
        for key in ["a", "b", "c", "d", "e"] {
            map.insert(key.into(), 0);
        }
        assert_eq!(taken(&mut map), None);

        assert!(!map.put("a".into(), 0));
        assert!(map.put("b".into(), 1));
        map.remove("c");
        map.get_mut("d");
        map.retain(|key| key != "e");
        assert_eq!(taken(&mut map).as_deref(), Some("bcde"));
        assert_eq!(taken(&mut map).as_deref(), Some(""));

        map.values_mut().for_each(|value| *value += 1);
        assert_eq!(taken(&mut map), None);
    }

    #[test]
    fn a_log_that_nobody_reads_is_given_up() {
        let mut map = Tracked::default();
        map.log.take();
        for key in 0..=LONGEST_LOG {
            map.remove(&key.to_string());
        }
        assert_eq!(taken(&mut map), None);
    }
}
