//! Looking up thousands of names, nearly all of them in order.

use std::{
    collections::{BTreeMap, btree_map::Iter},
    iter::Peekable,
};

/// Walks through a map, and searches it only for a name that is not the next.
pub(crate) struct Cursor<'m, V> {
    map: &'m BTreeMap<String, V>,
    ahead: Peekable<Iter<'m, String, V>>,
}

impl<'m, V> Cursor<'m, V> {
    pub(super) fn new(map: &'m BTreeMap<String, V>) -> Self {
        Self { map, ahead: map.iter().peekable() }
    }

    pub fn get(&mut self, name: &str) -> Option<&'m V> {
        while self.ahead.next_if(|(next, _)| next.as_str() < name).is_some() {}
        self.ahead.next_if(|(next, _)| *next == name).map(|(_, value)| value).or_else(|| self.map.get(name))
    }
}
