//! Conversion between the versions of a shadow, with no loss either way.
//!
//! What the other version cannot express travels in an annotation, and is put back on the way home. This works on
//! JSON, not on types, so a field that is added later needs no change here and an odd value converts like any other.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

const V1: &str = "brupop.bottlerocket.aws/v1";
const V2: &str = "brupop.bottlerocket.aws/v2";
/// On a v1 object: what v2 said. On a v2 object: what v1 said.
const ANNOTATION: &str = "brupop.bottlerocket.aws/conversion";

type Object = Map<String, Value>;

struct Section {
    name: &'static str,
    state_field: &'static str,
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

/// Each state of v1 beside a state of v2 that it can stand for. A state's first row gives its plain translation.
const STATES: [(&str, &str); 6] = [
    ("Idle", "Idle"),
    ("StagedUpdate", "StagedAndPerformedUpdate"),
    ("PerformedUpdate", "StagedAndPerformedUpdate"),
    ("RebootedIntoUpdate", "RebootedIntoUpdate"),
    ("MonitoringUpdate", "MonitoringUpdate"),
    ("MonitoringUpdate", "ErrorReset"),
];

/// Why an object cannot be converted.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ConversionError {
    /// The source or the desired version is not one of ours.
    #[error("unknown apiVersion {0}")]
    Version(String),
    /// A state is missing, or belongs to the other version.
    #[error("{0} has the unknown state {1}")]
    State(&'static str, String),
    /// Something that must be an object is not.
    #[error("{0} is not an object")]
    Shape(&'static str),
}

/// Fields of the version that an object was converted from, by section.
#[derive(Default, Serialize, Deserialize)]
struct Remembered(std::collections::BTreeMap<String, Object>);

/// Converts a shadow to the API version `desired`.
pub fn convert(mut shadow: Value, desired: &str) -> Result<Value, ConversionError> {
    let object = shadow.as_object_mut().ok_or(ConversionError::Shape("the shadow"))?;
    let source = object.get("apiVersion").and_then(Value::as_str).unwrap_or_default();
    if let Some(unknown) = [source, desired].into_iter().find(|version| ![V1, V2].contains(version)) {
        return Err(ConversionError::Version(format!("{unknown:?}")));
    }
    if source == desired {
        return Ok(shadow);
    }

    let mut recalled = take_annotation(object)?;
    let mut remembered = Remembered::default();
    for section in &SECTIONS {
        let fields = match object.get_mut(section.name) {
            None | Some(Value::Null) => continue,
            Some(fields) => fields.as_object_mut().ok_or(ConversionError::Shape(section.name))?,
        };
        let lost = section.convert(fields, recalled.0.remove(section.name).unwrap_or_default(), desired == V2)?;
        if !lost.is_empty() {
            remembered.0.insert(section.name.into(), lost);
        }
    }
    if !remembered.0.is_empty() {
        let annotation = serde_json::json!(remembered).to_string();
        child(child(object, "metadata")?, "annotations")?.insert(ANNOTATION.into(), annotation.into());
    }
    object.insert("apiVersion".into(), desired.into());
    Ok(shadow)
}

impl Section {
    /// Converts `fields` in place, and returns what that lost.
    fn convert(&self, fields: &mut Object, mut recalled: Object, to_v2: bool) -> Result<Object, ConversionError> {
        let pairs = STATES.map(|(v1, v2)| if to_v2 { (v1, v2) } else { (v2, v1) });
        let state = fields.get(self.state_field).cloned().unwrap_or_default();
        let before = recalled.remove(self.state_field).unwrap_or_default();
        // What was remembered holds only while it fits the state that is there: a client's edit wins.
        let fitting = pairs.iter().find(|(from, to)| state == *from && before == *to);
        let (_, translated) = fitting
            .or_else(|| pairs.iter().find(|(from, _)| state == *from))
            .ok_or_else(|| ConversionError::State(self.name, state.to_string()))?;
        fields.insert(self.state_field.into(), (*translated).into());

        let mut lost = Object::new();
        if pairs.iter().find(|(_, to)| to == translated).is_some_and(|(plain, _)| state != *plain) {
            lost.insert(self.state_field.into(), state);
        }
        let only_v2 = |field: &str| !self.v1_fields.contains(&field);
        if to_v2 {
            fields.extend(recalled.into_iter().filter(|(field, _)| only_v2(field)));
            if self.name == "status" {
                fields.entry("crash_count").or_insert(0.into());
            }
        } else {
            let (extra, shared): (Object, Object) = std::mem::take(fields).into_iter().partition(|(f, _)| only_v2(f));
            *fields = shared;
            lost.extend(extra.into_iter().filter(|(field, value)| !(field == "crash_count" && *value == 0)));
        }
        Ok(lost)
    }
}

/// Kubernetes stores no more than this in an object's annotations, and a parsed tree can be a hundred times its text.
const LONGEST_ANNOTATION: usize = 256 << 10;

fn take_annotation(object: &mut Object) -> Result<Remembered, ConversionError> {
    let metadata = child(object, "metadata")?;
    let annotations = child(metadata, "annotations")?;
    let text = annotations.remove(ANNOTATION);
    if annotations.is_empty() {
        metadata.remove("annotations");
    }
    // Failing on a mangled annotation would make the shadow, and every list with it, unreadable as this version.
    let text = text.as_ref().and_then(Value::as_str).filter(|text| text.len() <= LONGEST_ANNOTATION);
    Ok(text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default())
}

fn child<'a>(parent: &'a mut Object, name: &'static str) -> Result<&'a mut Object, ConversionError> {
    let child = parent.entry(name).or_insert(Value::Null);
    if child.is_null() {
        *child = Object::new().into();
    }
    child.as_object_mut().ok_or(ConversionError::Shape(name))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::shadow::{BottlerocketShadow, v1};
    use proptest::{collection::btree_map, option, prelude::*, sample::select};
    use serde_json::json;

    fn shadow(version: &'static str) -> impl Strategy<Value = Value> {
        let state = || select(STATES.map(|(v1, v2)| if version == V1 { v1 } else { v2 }).to_vec());
        let texts = || btree_map("[a-z]{1,5}", "\\PC{0,9}", 1..3);
        let status = option::of((state(), "[0-9]{1,25}\\.0\\.0", prop_oneof![Just(0), any::<u32>()], "\\PC{0,9}"));
        (state(), option::of("\\PC{0,9}"), status, option::of(texts()), texts(), any::<bool>()).prop_map(
            move |(state, timestamp, status, annotations, labels, extras)| {
                let mut shadow = json!({
                    "apiVersion": version, "kind": "BottlerocketShadow",
                    "metadata": {"name": "brs-a", "labels": labels},
                    "spec": {"state": state, "version": null, "state_transition_timestamp": timestamp},
                    "status": null,
                });
                if let Some(annotations) = annotations {
                    shadow["metadata"]["annotations"] = json!(annotations);
                }
                if let Some((state, running, crashes, message)) = status {
                    shadow["status"] =
                        json!({"current_state": state, "current_version": running, "target_version": "1.2.3"});
                    if version == V2 {
                        shadow["status"]["crash_count"] = json!(crashes);
                    }
                    if version == V2 && extras {
                        shadow["status"]["message"] = json!(message);
                        shadow["spec"]["look_past_waves"] = json!(true);
                    }
                }
                shadow
            },
        )
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn v2_survives_a_trip_through_v1(shadow in shadow(V2)) {
            let old = convert(shadow.clone(), V1).unwrap();
            // Through the type, as the API server prunes what the schema of v1 lacks.
            let pruned = json!(serde_json::from_value::<v1::BottlerocketShadow>(old.clone()).unwrap());
            prop_assert_eq!((&pruned["spec"], &pruned["status"]), (&old["spec"], &old["status"]));
            prop_assert_eq!(convert(old, V2).unwrap(), shadow);
        }

        #[test]
        fn v1_survives_a_trip_through_v2(shadow in shadow(V1)) {
            let new = convert(shadow.clone(), V2).unwrap();
            prop_assert!(serde_json::from_value::<BottlerocketShadow>(new.clone()).is_ok());
            prop_assert_eq!(convert(new, V1).unwrap(), shadow);
        }
    }

    fn failed() -> Value {
        json!({
            "apiVersion": V2, "metadata": {"name": "brs-a"}, "spec": {"state": "ErrorReset"},
            "status": {"current_state": "StagedAndPerformedUpdate", "crash_count": 3},
        })
    }

    #[test]
    fn states_translate_as_in_brupop() {
        let old = convert(failed(), V1).unwrap();
        assert_eq!(old["spec"], json!({"state": "MonitoringUpdate"}));
        assert_eq!(old["status"], json!({"current_state": "StagedUpdate"}));
    }

    #[test]
    fn an_edit_by_a_v1_client_wins_over_what_was_remembered() {
        let mut old = convert(failed(), V1).unwrap();
        old["spec"]["state"] = json!("Idle");
        let new = convert(old, V2).unwrap();
        assert_eq!((&new["spec"]["state"], &new["status"]["crash_count"]), (&json!("Idle"), &json!(3)));
    }

    #[test]
    fn a_bad_object_is_an_error_that_says_what_is_wrong() {
        let error = |shadow, desired| convert(shadow, desired).unwrap_err().to_string();
        assert_eq!(error(json!([]), V1), "the shadow is not an object");
        assert_eq!(error(failed(), "v9"), r#"unknown apiVersion "v9""#);
        assert_eq!(error(json!({"apiVersion": V2, "spec": 1}), V1), "spec is not an object");
        assert_eq!(error(json!({"apiVersion": V1, "spec": {"state": "Up"}}), V2), r#"spec has the unknown state "Up""#);
    }
}
