//! The fields of an UpdatePolicy's spec that its released structs cannot gain. The same JSON goes in, and
//! [`PolicyExtensions`] come out. Users see one spec.
//!
//! The doc comments of the fields follow the rules in `spec.rs`.

use kube::CustomResourceExt;
use schemars::{JsonSchema, generate::SchemaSettings};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use serde_with::skip_serializing_none;

use super::{
    limit::IntOrString,
    spec::{UpdatePolicy, duration},
};

/// The newer fields of a spec, each in the section that it has in the JSON.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct PolicyExtensions {
    /// The newer fields of `version`.
    pub version: Option<VersionExtensions>,
    /// The newer fields of `rollout`.
    pub rollout: Option<RolloutExtensions>,
}

/// The newer fields of `version`.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct VersionExtensions {
    /// How long to wait after the policies in `after` have finished with a version, such as `48h`. Default: 0s.
    #[serde(default, deserialize_with = "duration")]
    #[schemars(with = "Option<IntOrString>")]
    pub after_soak: Option<String>,
}

/// The newer fields of `rollout`.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct RolloutExtensions {
    /// Makes the batches grow. After the canary, each batch of healthy nodes multiplies the limit by this number, from 2
    /// to 100, until it reaches `maxUnavailable`. Default: none, so `maxUnavailable` applies right after the canary.
    pub growth: Option<i64>,
}

impl PolicyExtensions {
    /// The JSON of a whole spec: `released`, which has the released fields, with these added.
    pub fn added_to(&self, mut released: Value) -> Value {
        add_missing(&mut released, &json!(self));
        released
    }

    /// Whether no field is set. An empty section does not count.
    pub fn is_empty(&self) -> bool {
        let json = json!(self);
        crate::stored::paths(&json).iter().all(|(_, value)| value.is_object())
    }

    /// The CRD of the UpdatePolicy as JSON, with the released fields and these.
    pub fn crd() -> Value {
        // A CRD's schema has no references, and no `type` that is a list.
        let settings = SchemaSettings::openapi3().with(|settings| settings.inline_subschemas = true);
        let schema = json!(settings.into_generator().into_root_schema_for::<Self>());
        let mut crd = json!(UpdatePolicy::crd());
        let spec = &mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"];
        add_missing(&mut spec["properties"], &schema["properties"]);
        crd
    }
}

/// Adds to `target`, at every depth, the fields of `more` that it lacks.
fn add_missing(target: &mut Value, more: &Value) {
    let (Value::Object(fields), Value::Object(more_fields)) = (target, more) else { return };
    for (name, value) in more_fields {
        match fields.get_mut(name) {
            Some(field) => add_missing(field, value),
            None => {
                fields.insert(name.clone(), value.clone());
            }
        }
    }
}
