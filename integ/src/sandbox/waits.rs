//! The waits that most scenarios need. The expected state of the nodes goes in, and the call returns when it holds.

use anyhow::Result;
use serde_json::Value;

use super::Sandbox;
use crate::{NAMESPACE, View, objects};

impl Sandbox {
    /// Waits until a node gives this reason, with a message that contains `text`.
    pub async fn wait_for_reason(&self, node: &str, reason: &str, text: &str) -> Result<()> {
        self.until(&format!("{node} says {reason}: {text}"), |view| view.has_reason(node, reason, text)).await
    }

    /// Waits until these nodes run `version`, and are idle.
    pub async fn wait_for_version(&self, nodes: &[&str], version: &str) -> Result<()> {
        let all_idle = |view: &View| nodes.iter().all(|node| self.is_idle_on(view, node, version));
        self.until(&format!("{nodes:?} run {version}"), all_idle).await
    }

    /// Waits until every managed node runs `version`, and is idle.
    pub async fn wait_for_all_on(&self, version: &str) -> Result<()> {
        let all_idle = |view: &View| {
            let mut managed = view.nodes.iter().filter(|(_, node)| objects::is_managed(node));
            managed.all(|(name, _)| self.is_idle_on(view, name, version))
        };
        self.until(&format!("all nodes run {version}"), all_idle).await
    }

    fn is_idle_on(&self, view: &View, node: &str, version: &str) -> bool {
        let shadow = view.shadow(node);
        let status = &shadow["status"];
        status["current_version"] == version
            && status["current_state"] == "Idle"
            && status["reason"] != "Updating"
            && shadow["spec"]["admission"].is_null()
            && self.host(node, |host| host.version.to_string() == version).unwrap_or(false)
    }

    /// Waits until every pod of the operator is Ready, and every node has checked for updates.
    pub async fn wait_for_operator(&self) -> Result<()> {
        let is_up = |view: &View| {
            !view.nodes.is_empty()
                && operator_pods_are_ready(view)
                && view.nodes.keys().all(|node| has_checked_for_updates(view, node))
                && view.nodes.keys().all(|node| has_policy_in_view(view, node))
        };
        self.until("the operator is up", is_up).await
    }
}

fn operator_pods_are_ready(view: &View) -> bool {
    let pods: Vec<&Value> = view.pods.values().filter(|pod| objects::namespace(pod) == NAMESPACE).collect();
    // Each node has an agent, so a complete installation has more pods than nodes.
    pods.len() > view.nodes.len() && pods.into_iter().all(objects::is_ready)
}

/// Whether the view holds the policy that a node's status names. The observer needs it, and it can come late:
/// kube-apiserver 1.34 may hang for a minute on the first request for a CRD (kubernetes/kubernetes#140911).
fn has_policy_in_view(view: &View, node: &str) -> bool {
    view.status(node)["policy"].as_str().is_none_or(|policy| view.policies.contains_key(policy))
}

/// Whether a node's agent has checked for updates, and the controller's reason reflects that check.
fn has_checked_for_updates(view: &View, node: &str) -> bool {
    let status = view.status(node);
    status["agent"]["checked_at"].is_string()
        && status["reason"].is_string()
        && status["reason"] != "NoAgent"
        && !view.has_reason(node, "Queued", "not checked")
}
