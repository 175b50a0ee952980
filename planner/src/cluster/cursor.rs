//! Fast lookups in a large map. Names go in, nearly all of them in order, and their values come out.

use std::{
    collections::{BTreeMap, btree_map::Iter},
    iter::Peekable,
};

/// Walks through a map in order. It searches the map only for a name that is not the next one.
pub(crate) struct Cursor<'m, V> {
    map: &'m BTreeMap<String, V>,
    ahead: Peekable<Iter<'m, String, V>>,
}

impl<'m, V> Cursor<'m, V> {
    pub(super) fn new(map: &'m BTreeMap<String, V>) -> Self {
        Self { map, ahead: map.iter().peekable() }
    }

    /// The next value, if `is_wanted` accepts its name.
    pub fn next_if(&mut self, is_wanted: impl Fn(&str) -> bool) -> Option<&'m V> {
        let (_, value) = self.ahead.next_if(|(name, _)| is_wanted(name))?;
        Some(value)
    }

    pub fn get(&mut self, name: &str) -> Option<&'m V> {
        while let Some(&(next, value)) = self.ahead.peek() {
            let order = next.as_str().cmp(name);
            if order.is_gt() {
                break;
            }
            self.ahead.next();
            if order.is_eq() {
                return Some(value);
            }
        }
        self.map.get(name)
    }
}
