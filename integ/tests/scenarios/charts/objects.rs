//! Finds objects, and parts of objects, among those that a chart rendered.

use anyhow::ensure;

use crate::prelude::{Context, Result, Value, items};

/// The label that tells the operator's programs apart.
pub const COMPONENT: &str = "brupop.bottlerocket.aws/component";

/// An object's kind and name.
pub type Id<'a> = (&'a str, &'a str);

pub const AGENT: Id<'static> = ("DaemonSet", "brupop-agent");
pub const APISERVER: Id<'static> = ("Deployment", "brupop-apiserver");
pub const CONTROLLER: Id<'static> = ("Deployment", "brupop-controller-deployment");
pub const API_SERVICE: Id<'static> = ("Service", "brupop-apiserver");
pub const METRICS_SERVICE: Id<'static> = ("Service", "brupop-controller-server");
/// The workload of each program, after the program's name in the chart's values.
pub const WORKLOADS: [(&str, Id<'static>); 3] =
    [("agent", AGENT), ("apiserver", APISERVER), ("controller", CONTROLLER)];

/// A JSON string. Any other value reads as empty.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn find<'a>(objects: &'a [Value], (kind, name): Id<'_>) -> Result<&'a Value> {
    let found = objects.iter().find(|object| object["kind"] == kind && object["metadata"]["name"] == name);
    found.with_context(|| format!("there is no {kind} {name:?}"))
}

/// The objects that are Helm hooks.
pub fn hooks(objects: &[Value]) -> Vec<&Value> {
    objects.iter().filter(|object| object["metadata"]["annotations"]["helm.sh/hook"].is_string()).collect()
}

pub fn pod_template(workload: &Value) -> &Value {
    &workload["spec"]["template"]
}

/// The first container of a workload's pods.
pub fn container(workload: &Value) -> &Value {
    &pod_template(workload)["spec"]["containers"][0]
}

/// The literal value of an environment variable of a workload's [`container`].
pub fn env_var<'a>(workload: &'a Value, name: &str) -> Option<&'a str> {
    let env = items(&container(workload)["env"]);
    let entry = env.iter().find(|entry| entry["name"] == name)?;
    entry["value"].as_str()
}

/// Whether `object` has every label in the map `selector`.
pub fn selects(selector: &Value, object: &Value) -> bool {
    let labels = &object["metadata"]["labels"];
    selector.as_object().is_some_and(|wanted| wanted.iter().all(|(key, value)| labels[key] == *value))
}

/// The one workload whose pods `selector` matches.
pub fn selected_workload<'a>(objects: &'a [Value], selector: &Value) -> Result<&'a Value> {
    let found: Vec<&Value> = objects.iter().filter(|object| selects(selector, pod_template(object))).collect();
    ensure!(found.len() == 1, "{selector} matches {} workloads", found.len());
    Ok(found[0])
}

/// Whether an item of the JSON array `list` has `value` in its `field`.
pub fn has_item_with(list: &Value, field: &str, value: &Value) -> bool {
    items(list).iter().any(|item| item[field] == *value)
}
