//! The Kubernetes client, and the conditional writes that all programs make with it.

use std::{fmt::Debug, path::Path, time::Duration};

use anyhow::Context;
use kube::{
    Api, Client, Config, Resource,
    api::{ListParams, Patch, PatchParams, PostParams},
    config::{KubeConfigOptions, Kubeconfig},
    core::Status,
};
use models::{names::FIELD_MANAGER, stored::merge_patch};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::{Checked, checked::checked};

/// An eviction can take ten seconds inside the API server; nothing that we ask takes longer.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);

/// A kind of object that can be read from the API server.
pub trait Object: Resource + Clone + DeserializeOwned + Debug {}

impl<K: Resource + Clone + DeserializeOwned + Debug> Object for K {}

/// Connects as `kubeconfig` says, or without one as a pod does.
pub async fn connect(kubeconfig: Option<&Path>) -> anyhow::Result<Client> {
    let config = match kubeconfig {
        Some(path) => {
            let context = || format!("cannot use the kubeconfig {}", path.display());
            let mut files = std::env::split_paths(path).map(Kubeconfig::read_from);
            let merged =
                files.try_fold(Kubeconfig::default(), |merged, file| merged.merge(file?)).with_context(context)?;
            Config::from_custom_kubeconfig(merged, &KubeConfigOptions::default()).await.with_context(context)?
        }
        None => Config::incluster().context("not in a cluster, so --kubeconfig (KUBECONFIG) is needed")?,
    };
    with_config(config)
}

/// Connects with a configuration from elsewhere.
pub fn with_config(mut config: Config) -> anyhow::Result<Client> {
    // A refused eviction is a 429, which the client would retry for minutes, out of sight of every deadline.
    config.default_retry = false;
    Client::try_from(config).context("cannot set up the Kubernetes client")
}

/// Gives a request a deadline. The client has none of its own, since it serves watches too.
pub async fn with_timeout<T>(request: impl Future<Output = kube::Result<T>>) -> kube::Result<T> {
    let answer = tokio::time::timeout(REQUEST_TIMEOUT, request).await;
    answer.unwrap_or_else(|_| Err(kube::Error::Service("the API server did not answer in time".into())))
}

/// The API server's answer, if the error is one.
pub fn status(error: &kube::Error) -> Option<&Status> {
    if let kube::Error::Api(status) = error { Some(status) } else { None }
}

/// Whether the API server answered with this HTTP code.
pub fn has_code(error: &kube::Error, code: u16) -> bool {
    status(error).is_some_and(|status| status.code == code)
}

/// The parameters of a `POST` or `PUT` of ours.
pub fn post_params() -> PostParams {
    PostParams { field_manager: Some(FIELD_MANAGER.into()), ..PostParams::default() }
}

fn patch_params() -> PatchParams {
    PatchParams { field_manager: Some(FIELD_MANAGER.into()), ..PatchParams::default() }
}

/// Reads an object, without the fields that cannot be read.
pub async fn get<K: Object>(api: &Api<K>, name: &str) -> kube::Result<Option<K>> {
    get_checked(api, name).await?.map(readable).transpose()
}

/// Reads an object, and tells whether all of it could be read.
pub async fn get_checked<K: Object>(api: &Api<K>, name: &str) -> kube::Result<Option<Checked<K>>> {
    with_timeout(checked(api).get_opt(name)).await
}

/// Lists a page at a time. Each object comes without the fields that cannot be read.
pub async fn list<K: Object>(api: Api<K>, params: ListParams) -> kube::Result<Vec<K>> {
    list_some(api, params, Some).await
}

/// The same, but holds on only to what `pick` makes of each object.
pub async fn list_some<K: Object, T>(
    api: Api<K>,
    params: ListParams,
    pick: impl Fn(K) -> Option<T>,
) -> kube::Result<Vec<T>> {
    let mut picked = Vec::new();
    list_each(api, params, |object| picked.extend(pick(object))).await?;
    Ok(picked)
}

/// The same, but holds on to nothing. Returns the list's resource version.
pub async fn list_each<K: Object>(api: Api<K>, params: ListParams, mut take: impl FnMut(K)) -> kube::Result<String> {
    each_checked(api, params, |object| object.readable_part().into_iter().for_each(&mut take)).await
}

/// Lists objects, and tells of each whether all of it could be read.
pub async fn list_checked<K: Object>(api: Api<K>, params: ListParams) -> kube::Result<Vec<Checked<K>>> {
    let mut objects = Vec::new();
    each_checked(api, params, |object| objects.push(object)).await?;
    Ok(objects)
}

/// Lists no more than `most` objects.
pub async fn list_first<K: Object>(api: &Api<K>, most: u32) -> kube::Result<Vec<Checked<K>>> {
    Ok(with_timeout(checked(api).list(&ListParams::default().limit(most))).await?.items)
}

/// Lists objects of which none may be left out, and returns the list's resource version with them.
pub async fn list_all<K: Object>(api: Api<K>, params: ListParams) -> kube::Result<(Vec<K>, String)> {
    let mut objects = Vec::new();
    let version = each_checked(api, params, |object| objects.push(readable(object))).await?;
    Ok((objects.into_iter().collect::<kube::Result<_>>()?, version))
}

async fn each_checked<K: Object>(
    api: Api<K>,
    params: ListParams,
    mut take: impl FnMut(Checked<K>),
) -> kube::Result<String> {
    let (api, mut page) = (checked(&api), params.limit(500));
    loop {
        let list = with_timeout(api.list(&page)).await?;
        list.items.into_iter().for_each(&mut take);
        page.continue_token = list.metadata.continue_.filter(|token| !token.is_empty());
        if page.continue_token.is_none() {
            return Ok(list.metadata.resource_version.unwrap_or_default());
        }
    }
}

/// Applies a JSON merge patch. It is conditional if it names a `resourceVersion`.
pub async fn merge<K: Object>(api: &Api<K>, name: &str, patch: &Value) -> kube::Result<K> {
    readable(with_timeout(checked(api).patch(name, &patch_params(), &Patch::Merge(patch))).await?)
}

/// Changes the `spec` or the `status` of an object from `old` to `new`, if the object is still at `version`. The fields
/// that this release does not know stay as they are.
pub async fn update<K: Object, T: Serialize>(
    api: &Api<K>,
    name: &str,
    version: &str,
    part: &str,
    old: Option<&T>,
    new: &T,
) -> kube::Result<K> {
    let patch = json!({"metadata": {"resourceVersion": version}, part: merge_patch(&json!(old), &json!(new))});
    match part {
        "status" => {
            readable(with_timeout(checked(api).patch_status(name, &patch_params(), &Patch::Merge(patch))).await?)
        }
        _ => merge(api, name, &patch).await,
    }
}

/// Replaces one part of an object, given as a JSON pointer, if the object is still at `version`.
pub async fn replace<K: Object>(
    api: &Api<K>,
    name: &str,
    version: &str,
    part: &str,
    value: &impl Serialize,
) -> kube::Result<K> {
    let operations = json!([
        {"op": "replace", "path": "/metadata/resourceVersion", "value": version},
        {"op": "add", "path": part, "value": value},
    ]);
    readable(with_timeout(checked(api).patch(name, &patch_params(), &json_patch(operations)?)).await?)
}

/// Applies a JSON patch to the status. If one of its tests fails, the answer is a 422 and nothing is written.
pub async fn edit_status<K: Object>(api: &Api<K>, name: &str, operations: Value) -> kube::Result<K> {
    readable(with_timeout(checked(api).patch_status(name, &patch_params(), &json_patch(operations)?)).await?)
}

fn json_patch(operations: Value) -> kube::Result<Patch<()>> {
    serde_json::from_value(operations).map(Patch::Json).map_err(kube::Error::SerdeError)
}

/// Makes an empty object of this name unless there is one, and returns what is there.
///
/// RBAC cannot limit a `POST` to one name, but it can a server-side apply. So this needs no right to create others.
pub async fn ensure<K: Object<DynamicType = ()>>(api: &Api<K>, name: &str) -> kube::Result<K> {
    let empty = json!({"apiVersion": K::api_version(&()), "kind": K::kind(&()), "metadata": {"name": name}});
    readable(with_timeout(checked(api).patch(name, &patch_params(), &Patch::Apply(empty))).await?)
}

fn readable<K: Object>(object: Checked<K>) -> kube::Result<K> {
    let name = object.meta().name.clone().unwrap_or_default();
    object.readable_part().map_err(|fault| kube::Error::Service(format!("{name} cannot be read: {fault}").into()))
}
