//! Helpers for stored JSON that another release of the operator may have written.
//!
//! The stored JSON and this release's view of it go in. What comes out is a value or a merge patch that keeps the
//! fields which this release does not know.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use crate::text::cut_short;

/// The fields of a stored object that this release does not know, at any depth. Fields inside lists are not found.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct UnknownFields(BTreeMap<String, Field>);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Field {
    /// A field that this release does not know, with its stored value.
    Unknown(Value),
    /// A known object that has unknown fields.
    Nested(UnknownFields),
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
            let nested = Self::of(stored_value, known_value);
            if !nested.0.is_empty() {
                fields.insert(name.clone(), Field::Nested(nested));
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
            }
        }
        written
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
