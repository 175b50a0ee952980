//! How kured is installed. The text of its Helm values or of its manifest goes in, and what its container is given comes out.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::core::v1::{Container, PodSpec};
use serde_json::{Value, json};

use super::{flags, notes::Notes};

/// The keys by which a file is known to be the values of kured's chart.
const CHART_KEYS: [&str; 14] = [
    "image",
    "resources",
    "configuration",
    "extraArgs",
    "extraEnvVars",
    "tolerations",
    "nodeSelector",
    "affinity",
    "metrics",
    "service",
    "dsAnnotations",
    "updateStrategy",
    "priorityClassName",
    "containerSecurityContext",
];
pub(super) const DEFAULT_SENTINEL: &str = "/var/run/reboot-required";

pub(super) struct Installation {
    pub pod: PodSpec,
    pub container: Container,
}

/// Whether a container runs kured.
pub(crate) fn is_kured(container: &Container) -> bool {
    let program = container.command.iter().flatten().next();
    let mut names =
        container.image.iter().chain(program).filter_map(|path| path.rsplit('/').next()?.split([':', '@']).next());
    names.any(|name| name == "kured")
}

impl Installation {
    pub fn read(text: &str, notes: &mut Notes) -> Result<Self> {
        let documents = serde_saphyr::from_multiple::<Value>(&text.replace('\u{feff}', ""));
        // The snippet of an error could show a webhook's URL.
        let documents = documents.map_err(|error| anyhow::anyhow!("{}", error.without_snippet()))?;
        let objects = documents.iter().flat_map(|document| match &document["items"] {
            Value::Array(items) => items.iter().collect(),
            _ => vec![document],
        });

        let mut found = Vec::new();
        for object in objects {
            let pod = match object["kind"].as_str() {
                Some("DaemonSet") => object["spec"]["template"]["spec"].clone(),
                Some(_) => continue,
                None => match chart_values(object) {
                    Some(values) => pod_of_chart(values, notes)?,
                    None => continue,
                },
            };
            let pod = serde_path_to_error::deserialize::<_, PodSpec>(&pod)
                .context("its pod is not one that Kubernetes would take")?;
            if let Some(container) = pod.containers.iter().find(|container| is_kured(container)).cloned() {
                found.push(Self { pod, container });
            }
        }
        ensure!(found.len() <= 1, "it has {} installations of kured; import them one at a time", found.len());
        let installation =
            found.pop().context("it has neither a DaemonSet of kured nor the values of kured's chart")?;
        if installation.container.env_from.as_ref().is_some_and(|sources| !sources.is_empty()) {
            notes.add(
                "envFrom",
                "these variables cannot be read from here, and any KURED_ variable among them beats its flag",
            );
        }
        Ok(installation)
    }

    /// The path on the host of a path in the container. kured once looked on the host itself, so a path outside every mount
    /// is taken as it is.
    pub fn path_on_host(&self, path: &Path) -> Result<PathBuf> {
        let mounts = self.container.volume_mounts.iter().flatten();
        let below = mounts.filter_map(|mount| Some((mount, path.strip_prefix(&mount.mount_path).ok()?)));
        let Some((mount, rest)) = below.max_by_key(|(mount, _)| mount.mount_path.len()) else { return Ok(path.into()) };
        let volume = self.pod.volumes.iter().flatten().find(|volume| volume.name == mount.name);
        let Some(on_host) = volume.and_then(|volume| volume.host_path.as_ref()) else {
            bail!("{} is in the volume {}, which is no folder of the host", path.display(), mount.name);
        };
        let sub_path = mount.sub_path.as_deref().unwrap_or_default();
        Ok(Path::new(&on_host.path).join(sub_path).join(rest).components().collect())
    }
}

/// The values of kured's chart, also where it is a dependency of another.
fn chart_values(document: &Value) -> Option<&Value> {
    let values = document.get("kured").unwrap_or(document);
    let keys = values.as_object()?;
    (keys.is_empty() || CHART_KEYS.iter().any(|key| keys.contains_key(*key))).then_some(values)
}

/// The parts of the pod that kured's chart would render from `values`.
fn pod_of_chart(values: &Value, notes: &mut Notes) -> Result<Value> {
    for section in ["configuration", "extraArgs"] {
        ensure!(values[section].is_object() || !is_set(&values[section]), "{section} is not a map of settings");
    }
    let configuration = &values["configuration"];
    let mounts_sentinel = configuration.get("useRebootSentinelHostPath").is_none_or(is_set);
    let mut arguments = Vec::new();
    for (key, value) in configuration.as_object().into_iter().flatten().filter(|(_, value)| is_set(value)) {
        match flags::named_in_chart(key) {
            Some("reboot-sentinel-command") if mounts_sentinel => notes.add(
                "configuration.rebootSentinelCommand",
                "kured's chart drops it unless useRebootSentinelHostPath is false. To carry it over, set that and import again",
            ),
            Some(flag) => {
                let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
                arguments.extend(items.iter().map(|item| format!("--{flag}={}", as_text(item))));
            }
            None if key == "useRebootSentinelHostPath" => {}
            None => notes.add(&format!("configuration.{key}"), "kured's chart has no such value, and ignores it"),
        }
    }
    for (flag, value) in values["extraArgs"].as_object().into_iter().flatten() {
        // The chart passes a flag with no value even if that value is `false`.
        arguments.push(if is_set(value) { format!("--{flag}={}", as_text(value)) } else { format!("--{flag}") });
    }

    let list = |key: &str| values[key].as_array().cloned().unwrap_or_default();
    let (mut mounts, mut volumes, mut tolerations) = (list("volumeMounts"), list("volumes"), list("tolerations"));
    if mounts_sentinel {
        let sentinel =
            configuration["rebootSentinel"].as_str().filter(|path| !path.is_empty()).unwrap_or(DEFAULT_SENTINEL);
        mounts.push(json!({"name": "sentinel", "mountPath": "/sentinel"}));
        volumes.push(json!({"name": "sentinel", "hostPath": {"path": Path::new(sentinel).parent()}}));
    }
    if tolerations.is_empty() {
        tolerations.push(json!({"key": "node-role.kubernetes.io/control-plane", "effect": "NoSchedule"}));
    }
    let mut variables = list("extraEnvVars");
    for value in variables.iter_mut().filter_map(|variable| variable.get_mut("value")) {
        *value = as_text(value).into();
    }
    Ok(json!({
        "containers": [{"name": "kured", "command": ["kured"], "args": arguments, "env": variables, "volumeMounts": mounts}],
        "volumes": volumes,
        "tolerations": tolerations,
        "nodeSelector": values["nodeSelector"],
        "affinity": values["affinity"],
    }))
}

/// Whether a Helm template's `if` takes the value for true.
fn is_set(value: &Value) -> bool {
    ![json!(null), json!(false), json!(0), json!(""), json!([]), json!({})].contains(value)
}

fn as_text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Null => String::new(),
        other => other.to_string(),
    }
}
