//! The Kubernetes client, and the conditional writes that all programs make with it.

use std::{fmt::Debug, path::Path, time::Duration};

use anyhow::Context;
use kube::{
    Api, Client, Config, Resource,
    api::{ListParams, Patch, PatchParams, PostParams},
    config::{KubeConfigOptions, Kubeconfig},
    core::Status,
};
use models::names::FIELD_MANAGER;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

/// An eviction can take ten seconds inside the API server; nothing that we ask takes longer.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);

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
pub async fn timely<T>(request: impl Future<Output = kube::Result<T>>) -> kube::Result<T> {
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

/// Lists a page at a time.
pub async fn list<K: Clone + DeserializeOwned + Debug>(api: Api<K>, params: ListParams) -> kube::Result<Vec<K>> {
    list_some(api, params, Some).await
}

/// The same, but holds on only to what `pick` makes of each object.
pub async fn list_some<K, T>(api: Api<K>, params: ListParams, pick: impl Fn(K) -> Option<T>) -> kube::Result<Vec<T>>
where
    K: Clone + DeserializeOwned + Debug,
{
    let mut picked = Vec::new();
    list_each(api, params, |object| picked.extend(pick(object))).await?;
    Ok(picked)
}

/// The same, but holds on to nothing.
pub async fn list_each<K>(api: Api<K>, params: ListParams, mut take: impl FnMut(K)) -> kube::Result<()>
where
    K: Clone + DeserializeOwned + Debug,
{
    let mut page = params.limit(500);
    loop {
        let list = timely(api.list(&page)).await?;
        list.items.into_iter().for_each(&mut take);
        page.continue_token = list.metadata.continue_.filter(|token| !token.is_empty());
        if page.continue_token.is_none() {
            return Ok(());
        }
    }
}

/// Applies a JSON merge patch. It is conditional if it names a `resourceVersion`.
pub async fn merge<K: Clone + DeserializeOwned + Debug>(api: &Api<K>, name: &str, patch: &Value) -> kube::Result<K> {
    timely(api.patch(name, &patch_params(), &Patch::Merge(patch))).await
}

/// Replaces one part of an object, given as a JSON pointer, if the object is still at `version`.
pub async fn replace<K>(api: &Api<K>, name: &str, version: &str, part: &str, value: &impl Serialize) -> kube::Result<K>
where
    K: Clone + DeserializeOwned + Debug,
{
    let operations = json!([
        {"op": "replace", "path": "/metadata/resourceVersion", "value": version},
        {"op": "add", "path": part, "value": value},
    ]);
    match part {
        "/status" => edit_status(api, name, operations).await,
        _ => timely(api.patch(name, &patch_params(), &json_patch(operations)?)).await,
    }
}

/// Applies a JSON patch to the status. If one of its tests fails, the answer is a 422 and nothing is written.
pub async fn edit_status<K: Clone + DeserializeOwned + Debug>(
    api: &Api<K>,
    name: &str,
    operations: Value,
) -> kube::Result<K> {
    timely(api.patch_status(name, &patch_params(), &json_patch(operations)?)).await
}

fn json_patch(operations: Value) -> kube::Result<Patch<()>> {
    serde_json::from_value(operations).map(Patch::Json).map_err(kube::Error::SerdeError)
}

/// Makes an empty object of this name unless there is one, and returns what is there.
///
/// RBAC cannot limit a `POST` to one name, but it can a server-side apply. So this needs no right to create others.
pub async fn ensure<K>(api: &Api<K>, name: &str) -> kube::Result<K>
where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug,
{
    let empty = json!({"apiVersion": K::api_version(&()), "kind": K::kind(&()), "metadata": {"name": name}});
    timely(api.patch(name, &patch_params(), &Patch::Apply(empty))).await
}
