//! JSON that another release may have written. This module lets a writer keep the fields that it does not know.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

/// The fields of a stored object that this release does not know. Lists are not looked into.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct UnknownFields(BTreeMap<String, Field>);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Field {
    Unknown(Value),
    /// A known object that has unknown fields.
    Within(UnknownFields),
}

impl UnknownFields {
    /// The fields of `stored` that `known` lacks, where `known` is what this release read from `stored`.
    pub fn of(stored: &Value, known: &Value) -> Self {
        let mut fields = BTreeMap::new();
        for (name, value) in stored.as_object().into_iter().flatten() {
            let field = match known.get(name) {
                Some(known) => Field::Within(Self::of(value, known)),
                None => Field::Unknown(value.clone()),
            };
            if !value.is_null() && field != Field::Within(Self::default()) {
                fields.insert(name.clone(), field);
            }
        }
        Self(fields)
    }

    /// Puts the fields back into what is about to be written. One whose parent has been removed stays out.
    pub fn restore(&self, mut written: Value) -> Value {
        let Some(object) = written.as_object_mut() else { return written };
        for (name, field) in &self.0 {
            match (field, object.get_mut(name)) {
                (Field::Unknown(value), None) => drop(object.insert(name.clone(), value.clone())),
                (Field::Within(inner), Some(parent)) => *parent = inner.restore(parent.take()),
                _ => {}
            }
        }
        written
    }
}

/// The JSON merge patch that turns `old` into `new`. It names no other field, so those that neither knows stay.
pub fn merge_patch(old: &Value, new: &Value) -> Value {
    let (Some(old), Some(new)) = (old.as_object(), new.as_object()) else { return new.clone() };
    let mut patch = Map::new();
    for name in old.keys().filter(|name| !new.contains_key(*name)) {
        patch.insert(name.clone(), Value::Null);
    }
    for (name, value) in new.iter().filter(|(name, value)| old.get(*name) != Some(value)) {
        patch.insert(name.clone(), merge_patch(old.get(name).unwrap_or(&Value::Null), value));
    }
    patch.into()
}

/// Every value below `root`, each with its path, such as `windows[0].start`. A parent comes before its children.
pub fn paths(root: &Value) -> Vec<(String, &Value)> {
    let (mut found, mut open) = (Vec::new(), vec![(String::new(), root)]);
    while let Some((path, value)) = open.pop() {
        let dot = if path.is_empty() { "" } else { "." };
        for (name, field) in value.as_object().into_iter().flatten().rev() {
            open.push((format!("{path}{dot}{}", crate::text::cut_short(name)), field));
        }
        for (index, item) in value.as_array().map_or(&[][..], Vec::as_slice).iter().enumerate().rev() {
            open.push((format!("{path}[{index}]"), item));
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

    fn object() -> impl Strategy<Value = Value> {
        let value = (0..3)
            .prop_map(Value::from)
            .prop_recursive(3, 12, 3, |inner| btree_map("[a-c]", inner, 0..3).prop_map(Value::from_iter));
        btree_map("[a-c]", value, 0..4).prop_map(Value::from_iter)
    }

    /// RFC 7386.
    fn apply(target: &mut Value, patch: &Value) {
        let Some(fields) = patch.as_object() else { return *target = patch.clone() };
        if !target.is_object() {
            *target = json!({});
        }
        for (name, value) in fields {
            match value {
                Value::Null => drop(target.as_object_mut().unwrap().remove(name)),
                _ => apply(&mut target[name], value),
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
