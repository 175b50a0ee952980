//! Helpers for stored JSON that another release of the operator may have written.
//!
//! The stored JSON and this release's view of it go in. What comes out is a value or a merge patch that keeps the
//! fields which this release does not know.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use crate::text::cut_short;

/// The fields that identify an item of a stored list: a history entry, a DaemonSet's pod and a condition.
const ITEM_KEYS: [&str; 3] = ["attempt", "workload", "type"];

/// The fields of a stored object that this release does not know, at any depth.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct UnknownFields(BTreeMap<String, Field>);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Field {
    /// A field that this release does not know, with its stored value.
    Unknown(Value),
    /// A known object that has unknown fields.
    Nested(UnknownFields),
    /// A known list with items that have unknown fields. Each such item is given by its identity.
    Items(Vec<(Value, UnknownFields)>),
}

impl UnknownFields {
    /// The fields of `stored` that `known` lacks, where `known` is what this release read from `stored`.
    pub fn of(stored: &Value, known: &Value) -> Self {
        let Some(stored) = stored.as_object() else { return Self::default() };
        let mut fields = BTreeMap::new();
        for (name, stored_value) in stored {
            if stored_value.is_null() {
                continue;
            }
            let Some(known_value) = known.get(name) else {
                fields.insert(name.clone(), Field::Unknown(stored_value.clone()));
                continue;
            };
            if let Some(field) = Field::inside(stored_value, known_value) {
                fields.insert(name.clone(), field);
            }
        }
        Self(fields)
    }

    /// Puts the unknown fields back into a value that is about to be written. A field whose parent has been removed is
    /// dropped with it.
    pub fn restore(&self, mut written: Value) -> Value {
        let Some(object) = written.as_object_mut() else { return written };
        for (name, field) in &self.0 {
            match field {
                Field::Unknown(value) => {
                    object.entry(name.as_str()).or_insert_with(|| value.clone());
                }
                Field::Nested(nested) => {
                    if let Some(parent) = object.get_mut(name) {
                        *parent = nested.restore(parent.take());
                    }
                }
                Field::Items(unknown_by_identity) => {
                    if let Some(Value::Array(items)) = object.get_mut(name) {
                        restore_items(items, unknown_by_identity);
                    }
                }
            }
        }
        written
    }
}

impl Field {
    /// The unknown fields inside a known object or list, if it has any.
    fn inside(stored: &Value, known: &Value) -> Option<Self> {
        let (Value::Array(stored_items), Value::Array(known_items)) = (stored, known) else {
            let nested = UnknownFields::of(stored, known);
            return (!nested.0.is_empty()).then_some(Self::Nested(nested));
        };
        let mut unknown_by_identity = Vec::new();
        for stored_item in stored_items {
            let Some(id) = identity(stored_item) else { continue };
            let Some(known_item) = known_items.iter().find(|item| identity(item) == Some(id)) else { continue };
            let unknown = UnknownFields::of(stored_item, known_item);
            if !unknown.0.is_empty() {
                unknown_by_identity.push((id.clone(), unknown));
            }
        }
        (!unknown_by_identity.is_empty()).then_some(Self::Items(unknown_by_identity))
    }
}

/// The value that tells an item from the others of its list, wherever in the list it moves.
fn identity(item: &Value) -> Option<&Value> {
    ITEM_KEYS.iter().find_map(|key| item.get(key))
}

fn restore_items(items: &mut [Value], unknown_by_identity: &[(Value, UnknownFields)]) {
    for (id, unknown) in unknown_by_identity {
        if let Some(item) = items.iter_mut().find(|item| identity(item) == Some(id)) {
            *item = unknown.restore(item.take());
        }
    }
}

/// Whether a merge patch replaces a list of `old` whose items a later release may have added fields to.
///
/// Conditions do not count. Kubernetes defines their fields, and nearly every write changes one.
pub fn replaces_items(old: &Value, patch: &Value) -> bool {
    match (old, patch) {
        (Value::Array(items), Value::Array(_)) => items.iter().any(Value::is_object),
        (Value::Object(_), Value::Object(changes)) => {
            changes.iter().any(|(name, change)| name != "conditions" && replaces_items(&old[name], change))
        }
        _ => false,
    }
}

/// The JSON merge patch that turns `old` into `new`. The patch names only the fields that differ, so a stored field
/// that is in neither value stays as it is.
pub fn merge_patch(old: &Value, new: &Value) -> Value {
    let Some(old_fields) = old.as_object() else { return new.clone() };
    let Some(new_fields) = new.as_object() else { return new.clone() };

    let mut patch = Map::new();
    for name in old_fields.keys() {
        if !new_fields.contains_key(name) {
            patch.insert(name.clone(), Value::Null);
        }
    }
    for (name, new_value) in new_fields {
        let change = match old_fields.get(name) {
            Some(old_value) if old_value == new_value => continue,
            Some(old_value) => merge_patch(old_value, new_value),
            None => new_value.clone(),
        };
        patch.insert(name.clone(), change);
    }
    Value::Object(patch)
}

/// Every value below `root`, each with its path, such as `windows[0].start`. A parent comes before its children.
pub fn paths(root: &Value) -> Vec<(String, &Value)> {
    let mut found = Vec::new();
    let mut stack = vec![(String::new(), root)];
    while let Some((path, value)) = stack.pop() {
        // The children are pushed in reverse, so that they are popped in their own order.
        match value {
            Value::Object(fields) => {
                let dot = if path.is_empty() { "" } else { "." };
                for (name, field) in fields.iter().rev() {
                    stack.push((format!("{path}{dot}{}", cut_short(name)), field));
                }
            }
            Value::Array(items) => {
                for (index, item) in items.iter().enumerate().rev() {
                    stack.push((format!("{path}[{index}]"), item));
                }
            }
            _ => {}
        }
        if !path.is_empty() {
            found.push((path, value));
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use proptest::{collection::btree_map, prelude::*};
    use serde_json::json;

    use super::*;

    #[test]
    fn an_unknown_field_lives_as_long_as_its_parent() {
        let stored = json!({"later": 1, "slots": {"a": {"id": 1, "later": 2}, "b": {"id": 2, "later": 3}}});
        let unknown = UnknownFields::of(&stored, &json!({"slots": {"a": {"id": 1}, "b": {"id": 2}}}));
        let written = unknown.restore(json!({"slots": {"a": {"id": 7}}}));
        assert_eq!(written, json!({"later": 1, "slots": {"a": {"id": 7, "later": 2}}}));
    }

    #[test]
    fn an_unknown_field_of_an_item_follows_that_item_as_the_list_changes() {
        let stored = json!({"history": [{"attempt": "b", "durations": {"later": 2}}, {"attempt": "a", "later": 1}]});
        let old = json!({"history": [{"attempt": "b", "durations": {}}, {"attempt": "a"}]});
        let new = json!({"history": [{"attempt": "c"}, {"attempt": "b", "durations": {}, "failure": "x"}]});
        assert!(replaces_items(&old, &merge_patch(&old, &new)));
        assert_eq!(
            UnknownFields::of(&stored, &old).restore(new),
            json!({"history": [{"attempt": "c"}, {"attempt": "b", "durations": {"later": 2}, "failure": "x"}]})
        );
    }

    #[test]
    fn a_first_item_a_list_of_text_and_conditions_replace_no_items() {
        let old = json!({"available": ["1.0.0"], "conditions": [{"type": "Ready"}]});
        let new = json!({"available": [], "conditions": [], "history": [{"attempt": "a"}]});
        assert!(!replaces_items(&old, &merge_patch(&old, &new)));
    }

    /// Any small JSON object, with numbers and nested objects as its values.
    fn object() -> impl Strategy<Value = Value> {
        let value = (0..3)
            .prop_map(Value::from)
            .prop_recursive(3, 12, 3, |inner| btree_map("[a-c]", inner, 0..3).prop_map(Value::from_iter));
        btree_map("[a-c]", value, 0..4).prop_map(Value::from_iter)
    }

    /// Applies a JSON merge patch, as RFC 7386 defines it.
    fn apply(target: &mut Value, patch: &Value) {
        let Some(fields) = patch.as_object() else {
            *target = patch.clone();
            return;
        };
        if !target.is_object() {
            *target = json!({});
        }
        for (name, value) in fields {
            if value.is_null() {
                target.as_object_mut().unwrap().remove(name);
            } else {
                apply(&mut target[name], value);
            }
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn a_merge_patch_makes_the_change_and_no_other(old in object(), mut new in object()) {
            let mut stored = old.clone();
            stored["later"] = json!(1);
            apply(&mut stored, &merge_patch(&old, &new));
            new["later"] = json!(1);
            prop_assert_eq!(stored, new);
        }
    }
}
