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
    availability::AvailabilitySpec,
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
    /// How to keep workloads up while their pods move.
    pub availability: Option<AvailabilitySpec>,
    /// The newer fields of `gates`.
    pub gates: Option<GatesExtensions>,
    /// The Alertmanagers in which a node's alerts are silenced, from its drain until two minutes after it is back in
    /// service or has failed. Default: none.
    pub silences: Option<Vec<SilenceSpec>>,
    /// The newer fields of `hooks`.
    pub hooks: Option<HooksExtensions>,
}

/// The newer fields of `version`.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct VersionExtensions {
    /// Whether a version waits for a person. With `Required`, it waits until it is in `approved`, or until somebody runs
    /// `kubectl brs approve`. Default: None.
    #[schemars(with = "Option<String>", extend("enum" = ["None", "Required"]))]
    pub approval: Option<Approval>,
    /// The versions that are approved, beside those of `kubectl brs approve`. Default: none.
    pub approved: Option<Vec<String>>,
    /// The policies in other clusters that must have finished with a version first. A halt there holds the version back
    /// here, and so does a cluster that cannot be read. Default: none.
    pub after_clusters: Option<Vec<ClusterSpec>>,
    /// How long to wait after the policies in `after` and `afterClusters` have finished with a version, such as `48h`.
    /// Default: 0s.
    #[serde(default, deserialize_with = "duration")]
    #[schemars(with = "Option<IntOrString>")]
    pub after_soak: Option<String>,
    /// A node that has been offered a newer version for longer than this is late, such as `14d`. That is reported, and
    /// hurries no update. Default: none, so no node is late.
    #[serde(default, deserialize_with = "duration")]
    #[schemars(with = "Option<IntOrString>")]
    pub deadline: Option<String>,
}

/// Whether a version waits for a person.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Approval {
    /// It does not.
    None,
    /// It waits until it is approved.
    Required,
}

/// A policy in another cluster.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ClusterSpec {
    /// The name of the cluster, which is shown in the status of the nodes that wait.
    pub name: String,
    /// A Secret in the operator's namespace with a kubeconfig that may `get` the policy. The chart's `gates.secrets`
    /// must list it.
    pub secret_name: String,
    /// The name of the UpdatePolicy in that cluster.
    pub policy: String,
}

/// The newer fields of `gates`.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct GatesExtensions {
    /// Gates that are closed while a matching alert fires that is neither silenced nor inhibited. Default: none.
    pub alertmanager: Option<Vec<AlertmanagerGate>>,
}

/// A gate that is closed while a matching alert fires.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct AlertmanagerGate {
    /// The name of the gate, which is shown in the status of the nodes that wait.
    pub name: String,
    /// The URL of the Alertmanager, such as `http://alertmanager.monitoring:9093`.
    pub url: String,
    /// An alert must match all of these, such as `severity="page"`. Default: none, so every alert counts.
    pub matchers: Option<Vec<String>>,
    /// A Secret with a `token`, a `ca.crt` or both, as for a Prometheus gate. Default: none.
    pub secret_name: Option<String>,
}

/// An Alertmanager in which nodes are silenced.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct SilenceSpec {
    /// The URL of the Alertmanager, such as `http://alertmanager.monitoring:9093`.
    pub url: String,
    /// The label of an alert whose value is the name of its node. Default: node.
    pub node_label: Option<String>,
    /// A Secret with a `token`, a `ca.crt` or both, as for a Prometheus gate. Default: none.
    pub secret_name: Option<String>,
}

impl SilenceSpec {
    /// The label of an alert whose value is the name of its node.
    pub fn node_label(&self) -> &str {
        self.node_label.as_deref().unwrap_or("node")
    }
}

/// The newer fields of `hooks`.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct HooksExtensions {
    /// The hooks that undo those of `beforeDrain`. They run when an update is cancelled or fails after its `beforeDrain`
    /// hooks have begun, before the next node gets its slot. Default: none.
    pub after_cancel: Option<Vec<String>>,
}

/// The newer fields of `rollout`.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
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
