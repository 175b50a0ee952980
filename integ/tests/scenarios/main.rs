//! Scenarios: the real programs on a real control plane. In each, the observer also checks the promises.

mod api;
mod bad_objects;
mod bad_values;
mod budgets;
mod chaos;
mod charts;
mod containment;
mod decommission;
mod drain;
mod eviction_webhook;
mod flood;
mod gates;
mod hosts;
mod hours;
mod install;
mod neighbours;
mod plugin;
mod policies;
mod released;
mod rollout;
mod settings;
mod simulation;
mod stuck;
mod surroundings;
mod takeover;
mod telemetry;
mod tls;
mod traces;
mod verdicts;
mod versions;
mod webhook;

/// What every scenario needs.
mod prelude {
    pub use anyhow::{Context, Result};
    pub use brupop_integ::{
        CRD_CHART, LABEL, NAMESPACE, NEW, OLD, OPERATOR_CHART, Sandbox, View, Workload,
        host::{Command, Defect},
        scenario,
    };
    pub use serde_json::{Value, json};

    pub const NEWER: &str = "1.22.0";
    /// A policy that ends a wait for health at once. Apply it only when no healthy node or pod is on its way.
    pub const IMPATIENT: &str = "{failure: {healthTimeout: 1s}}";
    pub const LOAD_BALANCER_LABEL: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

    pub fn shadow_path(version: &str, node: &str) -> String {
        format!("/apis/brupop.bottlerocket.aws/{version}/namespaces/{NAMESPACE}/bottlerocketshadows/brs-{node}")
    }

    /// Asserts that `text` holds `part`, and shows both if not.
    #[track_caller]
    pub fn has(text: impl ToString, part: &str) {
        assert!(text.to_string().contains(part), "{part:?} is not in:\n{}", text.to_string());
    }

    /// A pod that stops only when [`let_go`] says so, which holds its node in the middle of the drain.
    pub fn anchor(node: &str) -> Workload {
        Workload::pod("anchor").on(node).that("never-stops")
    }

    /// Keeps nodes out of the rollout, so that a scenario knows which goes first.
    pub async fn hold(s: &Sandbox, nodes: &str) -> Result<()> {
        s.kubectl(&format!("annotate node {nodes} brupop.bottlerocket.aws/hold=")).await.map(drop)
    }

    pub async fn unhold(s: &Sandbox) -> Result<()> {
        s.kubectl("annotate nodes --all brupop.bottlerocket.aws/hold-").await.map(drop)
    }

    /// Waits until the controller has made another pass, by an edit of the policy `all` that changes no rule.
    pub async fn next_pass(s: &Sandbox) -> Result<()> {
        let path = "/apis/brupop.bottlerocket.aws/v1/updatepolicies/all";
        let before = s.request("GET", path, None).await?;
        let patch = json!({"spec": {"priority": before["metadata"]["generation"]}});
        let after = s.request("PATCH", path, Some(patch)).await?;
        let generation = &after["metadata"]["generation"];
        s.until("the controller has made a pass", |view| view.policy("all")["observedGeneration"] == *generation).await
    }

    /// Replaces the controllers with ones that know only what is stored.
    pub async fn restart_controllers(s: &Sandbox) -> Result<()> {
        s.scale("brupop-controller-deployment", 0).await?;
        s.scale("brupop-controller-deployment", 2).await
    }

    pub async fn drain_is_held(s: &Sandbox) -> Result<()> {
        s.until("the anchor is evicted", |view| view.pods["anchor"]["metadata"]["deletionTimestamp"].is_string()).await
    }

    pub async fn let_go(s: &Sandbox) -> Result<()> {
        s.kubectl("annotate -n default pod anchor sandbox/never-stops-").await.map(drop)
    }
}
