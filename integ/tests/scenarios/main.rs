//! Scenarios: the real programs on a real control plane. In each, the observer also checks the seven promises.

mod api;
mod drain;
mod hosts;
mod install;
mod rollout;
mod settings;
mod tls;

/// What every scenario needs.
mod prelude {
    pub use anyhow::{Context, Result};
    pub use brupop_integ::{
        LABEL, NAMESPACE, NEW, OLD, Sandbox, View, Workload,
        host::{Command, Defect},
        scenario,
    };
    pub use serde_json::{Value, json};

    pub const NEWER: &str = "1.22.0";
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

    pub async fn drain_is_held(s: &Sandbox) -> Result<()> {
        s.until("the anchor is evicted", |view| view.pods["anchor"]["metadata"]["deletionTimestamp"].is_string()).await
    }

    pub async fn let_go(s: &Sandbox) -> Result<()> {
        s.kubectl("annotate -n default pod anchor sandbox/never-stops-").await.map(drop)
    }
}
