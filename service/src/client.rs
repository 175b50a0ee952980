//! The Kubernetes client, and the conditional writes that all programs make with it.
//!
//! An `Api` and a name or a patch go in, and the API server's answer comes out. Every request here has a timeout, and
//! reads the objects in its answer one at a time, as [`Checked`].

use std::{fmt::Debug, path::Path, time::Duration};

use anyhow::Context;
use kube::{
    Api, Client, Config, Resource,
    api::{GetParams, ListParams, Patch, PatchParams, PostParams},
    config::{KubeConfigOptions, Kubeconfig},
    core::{Request, Status},
};
use models::{
    names::FIELD_MANAGER,
    stored::{UnknownFields, merge_patch, replaces_items},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::checked::{Checked, checked};

/// An eviction can take ten seconds inside the API server; nothing that we ask takes longer.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);
const LIST_PAGE_SIZE: u32 = 500;

/// A kind of object that can be read from the API server.
pub trait Object: Resource + Clone + DeserializeOwned + Debug {}

impl<K: Resource + Clone + DeserializeOwned + Debug> Object for K {}

/// Connects as `kubeconfig` says, or without one as a pod does.
pub async fn connect(kubeconfig: Option<&Path>) -> anyhow::Result<Client> {
    let config = match kubeconfig {
        Some(path) => {
            load_kubeconfig(path).await.with_context(|| format!("cannot use the kubeconfig {}", path.display()))?
        }
        None => Config::incluster().context("not in a cluster, so --kubeconfig (KUBECONFIG) is needed")?,
    };
    with_config(config)
}

/// Like the variable `KUBECONFIG`, `paths` may list several files, which are merged.
async fn load_kubeconfig(paths: &Path) -> anyhow::Result<Config> {
    let mut merged = Kubeconfig::default();
    for path in std::env::split_paths(paths) {
        merged = merged.merge(Kubeconfig::read_from(path)?)?;
    }
    Ok(Config::from_custom_kubeconfig(merged, &KubeConfigOptions::default()).await?)
}

/// Connects with a configuration that the caller has loaded.
pub fn with_config(mut config: Config) -> anyhow::Result<Client> {
    // A refused eviction is a 429, which the client would retry for minutes, out of sight of every deadline.
    config.default_retry = false;
    Client::try_from(config).context("cannot set up the Kubernetes client")
}

/// Gives a request a deadline. The client has none of its own, since it serves watches too.
pub async fn with_timeout<T>(request: impl Future<Output = kube::Result<T>>) -> kube::Result<T> {
    match tokio::time::timeout(REQUEST_TIMEOUT, request).await {
        Ok(answer) => answer,
        Err(_) => Err(kube::Error::Service("the API server did not answer in time".into())),
    }
}

/// The API server's answer, if the error is one.
pub fn status(error: &kube::Error) -> Option<&Status> {
    if let kube::Error::Api(status) = error { Some(status) } else { None }
}

/// Whether the API server answered with this HTTP code.
pub fn has_code(error: &kube::Error, code: u16) -> bool {
    status(error).is_some_and(|status| status.code == code)
}

/// The parameters of a `POST` or `PUT`, which name the operator as the field manager.
pub fn post_params() -> PostParams {
    PostParams { field_manager: Some(FIELD_MANAGER.into()), ..PostParams::default() }
}

fn patch_params() -> PatchParams {
    PatchParams { field_manager: Some(FIELD_MANAGER.into()), ..PatchParams::default() }
}

/// Reads an object, without the fields that cannot be read.
pub async fn get<K: Object>(api: &Api<K>, name: &str) -> kube::Result<Option<K>> {
    match get_checked(api, name).await? {
        Some(object) => readable(object).map(Some),
        None => Ok(None),
    }
}

/// Reads an object, and tells whether all of it could be read.
pub async fn get_checked<K: Object>(api: &Api<K>, name: &str) -> kube::Result<Option<Checked<K>>> {
    with_timeout(checked(api).get_opt(name)).await
}

/// Reads an object as it is stored, with the fields that `K` does not have.
async fn get_json<K: Object>(api: &Api<K>, name: &str) -> kube::Result<Value> {
    let collection = Request::new(api.resource_url());
    let request = collection.get(name, &GetParams::default()).map_err(kube::Error::BuildRequest)?;
    with_timeout(api.clone().into_client().request(request)).await
}

/// Lists a page at a time. Each object comes without the fields that cannot be read.
pub async fn list<K: Object>(api: Api<K>, params: ListParams) -> kube::Result<Vec<K>> {
    list_some(api, params, Some).await
}

/// Like [`list`], but keeps only what `pick` makes of each object, to save memory.
pub async fn list_some<K: Object, T>(
    api: Api<K>,
    params: ListParams,
    pick: impl Fn(K) -> Option<T>,
) -> kube::Result<Vec<T>> {
    let mut picked = Vec::new();
    let keep_picked = |object: K| {
        if let Some(item) = pick(object) {
            picked.push(item);
        }
    };
    list_each(api, params, keep_picked).await?;
    Ok(picked)
}

/// Like [`list`], but passes each object to `take` and keeps none. Returns the list's resource version.
pub async fn list_each<K: Object>(api: Api<K>, params: ListParams, mut take: impl FnMut(K)) -> kube::Result<String> {
    let take_readable = |object: Checked<K>| {
        if let Ok(object) = object.readable_part() {
            take(object);
        }
    };
    list_pages(api, params, take_readable).await
}

/// Lists objects, and tells of each whether all of it could be read.
pub async fn list_checked<K: Object>(api: Api<K>, params: ListParams) -> kube::Result<Vec<Checked<K>>> {
    let mut objects = Vec::new();
    list_pages(api, params, |object| objects.push(object)).await?;
    Ok(objects)
}

/// Lists no more than `most` objects.
pub async fn list_first<K: Object>(api: &Api<K>, most: u32) -> kube::Result<Vec<Checked<K>>> {
    let params = ListParams::default().limit(most);
    let page = with_timeout(checked(api).list(&params)).await?;
    Ok(page.items)
}

/// Like [`list`], but fails if an object cannot be read at all. Returns the list's resource version too.
pub async fn list_all<K: Object>(api: Api<K>, params: ListParams) -> kube::Result<(Vec<K>, String)> {
    let mut objects = Vec::new();
    let version = list_pages(api, params, |object| objects.push(readable(object))).await?;
    let objects = objects.into_iter().collect::<kube::Result<Vec<K>>>()?;
    Ok((objects, version))
}

/// Passes every object of every page to `take`, and returns the list's resource version.
async fn list_pages<K: Object>(
    api: Api<K>,
    params: ListParams,
    mut take: impl FnMut(Checked<K>),
) -> kube::Result<String> {
    let api = checked(&api);
    let mut params = params.limit(LIST_PAGE_SIZE);
    loop {
        let page = with_timeout(api.list(&params)).await?;
        for object in page.items {
            take(object);
        }
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(page.metadata.resource_version.unwrap_or_default());
        }
    }
}

/// Applies a JSON merge patch. The write is conditional if the patch names a `resourceVersion`.
pub async fn merge<K: Object>(api: &Api<K>, name: &str, patch: &Value) -> kube::Result<K> {
    send_patch(api, name, &Patch::Merge(patch)).await
}

/// Changes the `spec` or the `status` of an object from `old` to `new`, if the object is still at `version`. The patch
/// names only the fields that differ, so those of other writers and of later releases stay as they are.
pub async fn update<K: Object, T: Serialize>(
    api: &Api<K>,
    name: &str,
    version: &str,
    part: &str,
    old: Option<&T>,
    new: &T,
) -> kube::Result<K> {
    let old = json!(old);
    let mut changes = merge_patch(&old, &json!(new));
    // A merge patch replaces a list as a whole. Only the stored object shows what else the list's items hold.
    if replaces_items(&old, &changes) {
        let stored = get_json(api, name).await?;
        let unknown = UnknownFields::of(&stored[part], &old);
        changes = merge_patch(&unknown.restore(old), &unknown.restore(json!(new)));
    }
    let patch = json!({"metadata": {"resourceVersion": version}, part: changes});
    if part == "status" {
        return send_status_patch(api, name, &Patch::Merge(patch)).await;
    }
    merge(api, name, &patch).await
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
    let patch = json_patch(operations)?;
    send_patch(api, name, &patch).await
}

/// Applies a JSON patch to the status. If one of its tests fails, the answer is a 422 and nothing is written.
pub async fn edit_status<K: Object>(api: &Api<K>, name: &str, operations: Value) -> kube::Result<K> {
    let patch = json_patch(operations)?;
    send_status_patch(api, name, &patch).await
}

/// Applies a strategic merge patch to the status, which changes single items of a list such as a Node's conditions.
pub async fn merge_status_items<K: Object>(api: &Api<K>, name: &str, patch: &Value) -> kube::Result<K> {
    send_status_patch(api, name, &Patch::Strategic(patch)).await
}

fn json_patch(operations: Value) -> kube::Result<Patch<()>> {
    serde_json::from_value(operations).map(Patch::Json).map_err(kube::Error::SerdeError)
}

/// Makes an empty object of this name unless there is one, and returns what is there.
///
/// RBAC cannot limit a `POST` to one name, but it can a server-side apply. So the caller needs no right to create
/// other objects.
pub async fn ensure<K: Object<DynamicType = ()>>(api: &Api<K>, name: &str) -> kube::Result<K> {
    let empty = json!({"apiVersion": K::api_version(&()), "kind": K::kind(&()), "metadata": {"name": name}});
    send_patch(api, name, &Patch::Apply(empty)).await
}

async fn send_patch<K: Object, P: Serialize + Debug>(api: &Api<K>, name: &str, patch: &Patch<P>) -> kube::Result<K> {
    let patched = with_timeout(checked(api).patch(name, &patch_params(), patch)).await?;
    readable(patched)
}

async fn send_status_patch<K: Object, P: Serialize + Debug>(
    api: &Api<K>,
    name: &str,
    patch: &Patch<P>,
) -> kube::Result<K> {
    let patched = with_timeout(checked(api).patch_status(name, &patch_params(), patch)).await?;
    readable(patched)
}

/// The object without its unreadable fields, or an error that names it.
fn readable<K: Object>(object: Checked<K>) -> kube::Result<K> {
    let name = object.meta().name.clone().unwrap_or_default();
    object.readable_part().map_err(|fault| kube::Error::Service(format!("{name} cannot be read: {fault}").into()))
}
