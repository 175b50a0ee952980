//! Lossless conversion between the API versions of a shadow. The JSON of one version goes in, and the JSON of the other
//! comes out.
//!
//! What the target version cannot express is saved in an annotation, and is restored when the shadow is converted back.
//! The conversion works on JSON and not on types, so that a new field needs no change here, and a value that the types
//! cannot parse converts like any other.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

const V1: &str = "brupop.bottlerocket.aws/v1";
const V2: &str = "brupop.bottlerocket.aws/v2";

/// The annotation that holds the [`SavedFields`].
const ANNOTATION: &str = "brupop.bottlerocket.aws/conversion";
/// A longer annotation is ignored. Kubernetes stores no more than this in an object's annotations, and parsed JSON can
/// take a hundred times the memory of its text.
const MAX_ANNOTATION_BYTES: usize = 256 * 1024;

/// The one field that `v2` requires and `v1` lacks.
const CRASH_COUNT: &str = "crash_count";

type Object = Map<String, Value>;

/// The `spec` or the `status` of a shadow.
struct Section {
    name: &'static str,
    /// The field that holds a state, whose values differ between the versions.
    state_field: &'static str,
    /// Every field that the section has in `v1`. All of them exist in `v2` too.
    v1_fields: [&'static str; 3],
}

const SECTIONS: [Section; 2] = [
    Section { name: "spec", state_field: "state", v1_fields: ["state", "version", "state_transition_timestamp"] },
    Section {
        name: "status",
        state_field: "current_state",
        v1_fields: ["current_state", "current_version", "target_version"],
    },
];

/// A state of `v1`, and a state of `v2` that it can stand for.
struct StatePair {
    v1: &'static str,
    v2: &'static str,
}

/// If a state is in several pairs, the first gives its default translation.
const STATES: [StatePair; 6] = [
    StatePair { v1: "Idle", v2: "Idle" },
    StatePair { v1: "StagedUpdate", v2: "StagedAndPerformedUpdate" },
    StatePair { v1: "PerformedUpdate", v2: "StagedAndPerformedUpdate" },
    StatePair { v1: "RebootedIntoUpdate", v2: "RebootedIntoUpdate" },
    StatePair { v1: "MonitoringUpdate", v2: "MonitoringUpdate" },
    StatePair { v1: "MonitoringUpdate", v2: "ErrorReset" },
];

#[derive(Clone, Copy)]
enum Direction {
    ToV1,
    ToV2,
}

impl Direction {
    fn reversed(self) -> Self {
        match self {
            Self::ToV1 => Self::ToV2,
            Self::ToV2 => Self::ToV1,
        }
    }

    /// The states of the target version that `state` can stand for. The default translation comes first.
    fn translations(self, state: &str) -> Vec<&'static str> {
        match self {
            Self::ToV1 => STATES.iter().filter(|pair| pair.v2 == state).map(|pair| pair.v1).collect(),
            Self::ToV2 => STATES.iter().filter(|pair| pair.v1 == state).map(|pair| pair.v2).collect(),
        }
    }
}

/// Why a shadow cannot be converted.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ConversionError {
    /// The shadow's API version, or the desired one, is neither `v1` nor `v2`.
    #[error("unknown apiVersion {0}")]
    Version(String),
    /// The state in the named section is missing, or is not one of the shadow's API version.
    #[error("{0} has the unknown state {1}")]
    State(&'static str, String),
    /// The named part of the shadow is not a JSON object.
    #[error("{0} is not an object")]
    Shape(&'static str),
}

/// The fields that the last conversion could not express, by the name of their section. A `v1` object carries fields of
/// `v2`, and a `v2` object carries fields of `v1`.
#[derive(Default, Serialize, Deserialize)]
struct SavedFields(BTreeMap<String, Object>);

/// Converts a shadow to the API version `desired`.
pub fn convert(mut shadow: Value, desired: &str) -> Result<Value, ConversionError> {
    let object = shadow.as_object_mut().ok_or(ConversionError::Shape("the shadow"))?;
    let source = object.get("apiVersion").and_then(Value::as_str).unwrap_or_default();
    for version in [source, desired] {
        if version != V1 && version != V2 {
            return Err(ConversionError::Version(format!("{version:?}")));
        }
    }
    if source == desired {
        return Ok(shadow);
    }
    let direction = if desired == V2 { Direction::ToV2 } else { Direction::ToV1 };

    let mut to_restore = take_annotation(object)?;
    let mut to_save = SavedFields::default();
    for section in &SECTIONS {
        let fields = match object.get_mut(section.name) {
            None | Some(Value::Null) => continue,
            Some(fields) => fields.as_object_mut().ok_or(ConversionError::Shape(section.name))?,
        };
        let saved = to_restore.0.remove(section.name).unwrap_or_default();
        let lost = section.convert(fields, saved, direction)?;
        if !lost.is_empty() {
            to_save.0.insert(section.name.into(), lost);
        }
    }
    if !to_save.0.is_empty() {
        put_annotation(object, &to_save)?;
    }
    object.insert("apiVersion".into(), desired.into());
    Ok(shadow)
}

impl Section {
    /// Converts `fields` in place, and restores what the last conversion `saved`. Returns the fields that this
    /// conversion loses.
    fn convert(&self, fields: &mut Object, mut saved: Object, direction: Direction) -> Result<Object, ConversionError> {
        let mut lost = Object::new();
        let saved_state = saved.remove(self.state_field).unwrap_or_default();
        if let Some(lost_state) = self.convert_state(fields, &saved_state, direction)? {
            lost.insert(self.state_field.into(), lost_state);
        }
        match direction {
            Direction::ToV1 => self.remove_v2_fields(fields, &mut lost),
            Direction::ToV2 => self.restore_v2_fields(fields, saved),
        }
        Ok(lost)
    }

    /// Translates the state in `fields`. Returns the original state if the default translation back would give another.
    fn convert_state(
        &self,
        fields: &mut Object,
        saved_state: &Value,
        direction: Direction,
    ) -> Result<Option<Value>, ConversionError> {
        let original = fields.get(self.state_field).cloned().unwrap_or_default();
        let original_name = original.as_str().unwrap_or_default();
        let translations = direction.translations(original_name);
        let Some(&default_translation) = translations.first() else {
            return Err(ConversionError::State(self.name, original.to_string()));
        };
        // The saved state is restored only if it still fits the current one, so that a client's edit wins.
        let translated = match saved_state.as_str() {
            Some(saved_name) if translations.contains(&saved_name) => saved_name,
            _ => default_translation,
        };
        fields.insert(self.state_field.into(), translated.into());

        let translated_back = direction.reversed().translations(translated);
        if translated_back.first().copied() == Some(original_name) {
            return Ok(None);
        }
        Ok(Some(original))
    }

    /// Moves the fields that `v1` lacks from `fields` to `lost`.
    fn remove_v2_fields(&self, fields: &mut Object, lost: &mut Object) {
        for (name, value) in std::mem::take(fields) {
            // A crash count of zero need not be saved, because the conversion back fills it in.
            let is_default = name == CRASH_COUNT && value == 0;
            if self.is_in_v1(&name) {
                fields.insert(name, value);
            } else if !is_default {
                lost.insert(name, value);
            }
        }
    }

    /// Moves the fields that `v1` lacks from `saved` to `fields`.
    fn restore_v2_fields(&self, fields: &mut Object, saved: Object) {
        for (name, value) in saved {
            if !self.is_in_v1(&name) {
                fields.insert(name, value);
            }
        }
        if self.name == "status" {
            fields.entry(CRASH_COUNT).or_insert(0.into());
        }
    }

    fn is_in_v1(&self, field: &str) -> bool {
        self.v1_fields.contains(&field)
    }
}

/// Removes the annotation from `shadow`, and returns the fields that were saved in it.
fn take_annotation(shadow: &mut Object) -> Result<SavedFields, ConversionError> {
    let metadata = child_object(shadow, "metadata")?;
    let annotations = child_object(metadata, "annotations")?;
    let annotation = annotations.remove(ANNOTATION);
    if annotations.is_empty() {
        metadata.remove("annotations");
    }
    // An unreadable annotation is ignored. An error would make the shadow, and every list that contains it, unreadable
    // in the desired version.
    match annotation {
        Some(Value::String(text)) if text.len() <= MAX_ANNOTATION_BYTES => {
            Ok(serde_json::from_str(&text).unwrap_or_default())
        }
        _ => Ok(SavedFields::default()),
    }
}

fn put_annotation(shadow: &mut Object, saved: &SavedFields) -> Result<(), ConversionError> {
    let metadata = child_object(shadow, "metadata")?;
    let annotations = child_object(metadata, "annotations")?;
    let text = serde_json::json!(saved).to_string();
    annotations.insert(ANNOTATION.into(), text.into());
    Ok(())
}

/// The object in the field `name` of `parent`. An empty one is created if the field is missing or null.
fn child_object<'a>(parent: &'a mut Object, name: &'static str) -> Result<&'a mut Object, ConversionError> {
    let child = parent.entry(name).or_insert(Value::Null);
    if child.is_null() {
        *child = Object::new().into();
    }
    child.as_object_mut().ok_or(ConversionError::Shape(name))
}

#[cfg(test)]
mod tests;
