//! Starts one of the operator's programs as its pod describes it. A pod goes in, and a process comes out with the same
//! command, variables, account and token.
//!
//! The process has no real container around it. So paths below a mount are rewritten, and variables stand in for the
//! pod's own network, its in-cluster credentials and its termination log.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    rc::Rc,
};

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::{EnvVar, Pod, Secret, Volume};
use kube::ResourceExt;
use serde_json::{Value, json};

use super::{container::Container, machine::Machine, services};
use crate::{RELEASED_IMAGE, cluster::Cluster, process, program, released_program};

/// A token lasts a year, because nothing in the sandbox renews it.
const TOKEN_LIFETIME_SECONDS: u32 = 365 * 24 * 3600;

/// Creates a container, which is not yet started, and adds it to the cluster. Returns `None` unless the pod runs one
/// of the operator's programs.
pub(super) fn create(cluster: &Cluster, machine: &Machine, pod: &Value) -> Option<Rc<Container>> {
    let command = pod["spec"]["containers"][0]["command"][0].as_str()?;
    if !command.contains("/brupop-") {
        return None;
    }
    let pod: Pod = serde_json::from_value(pod.clone()).ok()?;
    let address = cluster.allocate_pod_address();
    let container = Rc::new(Container::new(pod, &machine.name, address, cluster.meter.clone()));
    cluster.containers.borrow_mut().insert(container.pod.name_any(), container.clone());
    Some(container)
}

/// Kills a container, and takes it out of the cluster.
pub(super) fn remove(cluster: &Cluster, container: &Container) {
    container.kill();
    cluster.containers.borrow_mut().remove(&container.pod.name_any());
}

/// Writes the pod's kubeconfig and volumes to a folder of its own, and starts its program.
pub(super) async fn start(cluster: &Cluster, machine: &Machine, container: &Container) -> Result<()> {
    let pod = &container.pod;
    let pod_spec = pod.spec.as_ref().context("no spec")?;
    let container_spec = pod_spec.containers.first().context("no container")?;
    let folder = cluster.control_plane.path(&pod.name_any());
    fs::create_dir_all(&folder)?;

    let kubeconfig = folder.join("kubeconfig");
    let token = request_token(cluster, pod, None).await?;
    fs::write(&kubeconfig, cluster.control_plane.kubeconfig_for(&token))?;

    let volumes = pod_spec.volumes.as_deref().unwrap_or_default();
    let mut mounts = BTreeMap::new();
    for mount in container_spec.volume_mounts.iter().flatten() {
        let volume = volumes.iter().find(|volume| volume.name == mount.name).context("no such volume")?;
        let real_path = set_up_volume(cluster, machine, pod, volume, &folder.join(&mount.name)).await?;
        mounts.insert(mount.mount_path.clone(), real_path);
    }

    let mut command_line = container_spec.command.iter().chain(&container_spec.args).flatten();
    let program_name = command_line.next().and_then(|path| path.rsplit('/').next()).context("no command")?;
    let is_released = container_spec.image.as_deref() == Some(RELEASED_IMAGE);
    let binary = if is_released { released_program(program_name)? } else { program(program_name)? };
    let mut command = process::command(&binary, &cluster.control_plane.log_path(&pod.name_any()))?;
    command.args(command_line);

    if pod_spec.enable_service_links != Some(false)
        && let Ok(address) = services::apiserver_address(cluster)
    {
        command.env("BRUPOP_APISERVER_SERVICE_HOST", address.to_string());
    }
    for variable in container_spec.env.iter().flatten() {
        command.env(&variable.name, variable_value(pod, variable, &mounts));
    }
    command.env("BIND_ADDRESS", container.address.to_string());
    command.env("KUBECONFIG", kubeconfig);
    command.env("TERMINATION_LOG", folder.join("termination-log"));
    container.spawn(&mut command)
}

/// Requests a ServiceAccount token that is bound to the pod. The token is empty if the pod is gone.
pub(crate) async fn request_token(cluster: &Cluster, pod: &Pod, audience: Option<&str>) -> Result<String> {
    let namespace = pod.namespace().unwrap_or_default();
    let account = pod.spec.as_ref().and_then(|spec| spec.service_account_name.as_deref()).unwrap_or("default");
    let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token");
    let request = json!({
        "spec": {
            "audiences": audience.as_slice(),
            "boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": pod.name_any(), "uid": pod.uid()},
            "expirationSeconds": TOKEN_LIFETIME_SECONDS,
        },
    });
    let response = cluster.request_with_retry("POST", &path, Some(request)).await?.unwrap_or_default();
    Ok(response["status"]["token"].as_str().unwrap_or_default().into())
}

/// Writes a volume's files to `folder`. Returns the real path that stands for the volume's mount.
async fn set_up_volume(
    cluster: &Cluster,
    machine: &Machine,
    pod: &Pod,
    volume: &Volume,
    folder: &Path,
) -> Result<PathBuf> {
    if volume.host_path.as_ref().is_some_and(|host_path| host_path.path == "/run/api.sock") {
        return Ok(machine.socket.clone());
    }
    fs::create_dir_all(folder)?;

    if let Some(projected) = &volume.projected {
        for source in projected.sources.iter().flatten() {
            // A token with no audience is for kube-apiserver, and the kubeconfig stands in for that one.
            if let Some(projection) = &source.service_account_token
                && let Some(audience) = projection.audience.as_deref()
            {
                let token = request_token(cluster, pod, Some(audience)).await?;
                fs::write(folder.join(&projection.path), token)?;
            }
        }
    }

    if let Some(name) = volume.secret.as_ref().and_then(|secret| secret.secret_name.as_ref()) {
        let path = format!("/api/v1/namespaces/{}/secrets/{name}", pod.namespace().unwrap_or_default());
        let stored = cluster.request_with_retry("GET", &path, None).await?.context("no such Secret")?;
        let secret: Secret = serde_json::from_value(stored)?;
        for (key, bytes) in secret.data.iter().flatten() {
            fs::write(folder.join(key), &bytes.0)?;
        }
    }
    Ok(folder.into())
}

/// The value of an environment variable. `mounts` maps each mount path to the real path that replaces it.
fn variable_value(pod: &Pod, variable: &EnvVar, mounts: &BTreeMap<String, PathBuf>) -> String {
    if let Some(field) = variable.value_from.as_ref().and_then(|source| source.field_ref.as_ref()) {
        let pointer = format!("/{}", field.field_path.replace('.', "/"));
        let pod = json!(pod);
        return pod.pointer(&pointer).and_then(Value::as_str).unwrap_or_default().to_owned();
    }
    let value = variable.value.as_deref().unwrap_or_default();
    for (mount_path, real_path) in mounts {
        if let Some(rest) = value.strip_prefix(mount_path.as_str()) {
            return format!("{}{rest}", real_path.display());
        }
    }
    value.to_owned()
}
