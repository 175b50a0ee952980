//! The imports, constants and small steps that most scenarios need.

pub use anyhow::{Context, Result};
pub use brupop_integ::{
    CRD_CHART, MANAGED_LABEL, NAMESPACE, NEW, OLD, OPERATOR_CHART, Sandbox, View, Workload,
    host::{Command, Defect},
    scenario,
};
pub use serde_json::{Value, json};

/// The version after [`NEW`].
pub const NEWER: &str = "1.22.0";
/// A policy that ends a wait for health at once. Apply it only when no healthy node or pod is still starting.
pub const SHORT_HEALTH_TIMEOUT: &str = "{failure: {healthTimeout: 1s}}";
pub const LOAD_BALANCER_LABEL: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
pub const CONTROLLER_DEPLOYMENT: &str = "brupop-controller-deployment";
pub const SHADOW_CRD_PATH: &str =
    "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/bottlerocketshadows.brupop.bottlerocket.aws";

/// The API path of a node's shadow, in the API version `v1` or `v2`.
pub fn shadow_path(version: &str, node: &str) -> String {
    format!("/apis/brupop.bottlerocket.aws/{version}/namespaces/{NAMESPACE}/bottlerocketshadows/brs-{node}")
}

/// The API path of the ledger's ConfigMap.
pub fn ledger_path() -> String {
    format!("/api/v1/namespaces/{NAMESPACE}/configmaps/brupop-ledger")
}

/// Asserts that `text` contains `part`, and shows both if it does not.
#[track_caller]
pub fn assert_contains(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

/// The items of a JSON array. Any other value has none.
pub fn items(list: &Value) -> &[Value] {
    list.as_array().map(Vec::as_slice).unwrap_or_default()
}

/// Whether `value` is a JSON string that contains `part`.
pub fn string_contains(value: &Value, part: &str) -> bool {
    value.as_str().is_some_and(|text| text.contains(part))
}

/// Repeats `action` until it succeeds. `what` names the wait if it times out.
pub async fn retry_until_ok<T>(s: &Sandbox, what: &str, action: impl AsyncFn() -> Result<T>) -> Result<()> {
    s.poll(what, async || {
        action().await?;
        Ok(true)
    })
    .await
}

/// Runs the plugin, which must fail, and returns its error.
pub async fn brs_error(s: &Sandbox, arguments: &str) -> Result<anyhow::Error> {
    s.brs(arguments).await.err().with_context(|| format!("`kubectl brs {arguments}` succeeded"))
}

/// Waits until a pod whose name begins with `pod_prefix` has logged `text`.
pub async fn wait_for_log(s: &Sandbox, pod_prefix: &str, text: &str) -> Result<()> {
    let what = format!("{pod_prefix} logs {text:?}");
    s.poll(&what, async || Ok(s.logs(pod_prefix)?.contains(text))).await
}

/// Whether a node's host is downloading an image.
pub fn is_downloading(s: &Sandbox, node: &str) -> bool {
    s.host(node, |host| host.running() == Some(Command::Prepare)).unwrap_or(false)
}

/// The pod `anchor`, which keeps its node in the middle of the drain: once evicted, it terminates only at
/// [`release_anchor`].
pub fn anchor(node: &str) -> Workload {
    Workload::pod("anchor").prefer_node(node).with_behavior("never-stops")
}

/// Waits until the drain has evicted the [`anchor`], and so cannot end.
pub async fn wait_until_anchor_is_evicted(s: &Sandbox) -> Result<()> {
    s.until("the anchor is evicted", |view| view.pods["anchor"]["metadata"]["deletionTimestamp"].is_string()).await
}

/// Lets the [`anchor`] terminate.
pub async fn release_anchor(s: &Sandbox) -> Result<()> {
    s.kubectl("annotate -n default pod anchor sandbox/never-stops-").await?;
    Ok(())
}

/// Keeps `nodes`, which are separated by spaces, out of the rollout, so that a scenario knows which node goes first.
pub async fn hold(s: &Sandbox, nodes: &str) -> Result<()> {
    s.kubectl(&format!("annotate node {nodes} brupop.bottlerocket.aws/hold=")).await?;
    Ok(())
}

/// Removes the hold from every node.
pub async fn unhold(s: &Sandbox) -> Result<()> {
    s.kubectl("annotate nodes --all brupop.bottlerocket.aws/hold-").await?;
    Ok(())
}

/// Waits until the controller has made another pass, by an edit of the policy `all` that changes no rule.
pub async fn next_pass(s: &Sandbox) -> Result<()> {
    let path = "/apis/brupop.bottlerocket.aws/v1/updatepolicies/all";
    let before = s.request("GET", path, None).await?;
    let patch = json!({"spec": {"priority": before["metadata"]["generation"]}});
    let after = s.request("PATCH", path, Some(patch)).await?;
    let generation = &after["metadata"]["generation"];
    s.until("the controller has made a pass", |view| view.policy_status("all")["observedGeneration"] == *generation)
        .await
}

/// Replaces the controllers with new ones, which know only what is stored in the cluster.
pub async fn restart_controllers(s: &Sandbox) -> Result<()> {
    s.scale(CONTROLLER_DEPLOYMENT, 0).await?;
    s.scale(CONTROLLER_DEPLOYMENT, 2).await
}
