//! Asking the controller to stand down, and waiting until it has. The pre-delete hook and the plugin both do.
//!
//! The request is an annotation on the ledger, so no admission that was planned before it can be written after it.

use anyhow::Context;
use futures::StreamExt;
use k8s_openapi::api::core::v1::{ConfigMap, ServiceAccount};
use kube::{Api, Client, ResourceExt};
use models::{
    ledger::{self, Ledger, Leftovers},
    names,
};
use serde_json::json;

use crate::client;

/// What tells this installation from the next: the UID of the controller's ServiceAccount. The ledger outlives an
/// uninstall, and a request on it must not.
pub async fn installation(client: &Client, namespace: &str) -> kube::Result<String> {
    let accounts = Api::<ServiceAccount>::namespaced(client.clone(), namespace);
    let account = client::get(&accounts, names::CONTROLLER_ACCOUNT).await?;
    Ok(account.and_then(|account| account.uid()).unwrap_or_default())
}

/// Makes the request, and returns false if the operator is not installed here, or has never run.
pub async fn request(client: &Client, namespace: &str) -> anyhow::Result<bool> {
    let installation = installation(client, namespace).await.context("cannot read the controller's ServiceAccount")?;
    if installation.is_empty() {
        return Ok(false);
    }
    let patch = json!({"metadata": {"annotations": {names::DECOMMISSION_ANNOTATION: installation}}});
    match client::merge(&Api::<ConfigMap>::namespaced(client.clone(), namespace), names::LEDGER, &patch).await {
        Err(error) if client::has_code(&error, 404) => Ok(false),
        written => written.map(|_| true).context("cannot write to the ledger"),
    }
}

/// Waits until the controller reports that nothing is left, and tells of each change on the way.
pub async fn finished(client: &Client, namespace: &str, mut tell: impl FnMut(&str)) -> anyhow::Result<()> {
    let ledgers = Api::<ConfigMap>::namespaced(client.clone(), namespace);
    let (mut ledgers, mut told) = (crate::watch_one(ledgers, names::LEDGER, "the ledger").boxed_local(), String::new());
    while let Some(stored) = ledgers.next().await {
        let text = stored.and_then(|stored| stored.data?.remove(ledger::KEY));
        let wait = match text.as_deref().map(Ledger::parse).transpose()?.and_then(|ledger| ledger.leftovers) {
            Some(Leftovers { nodes: 0, .. }) => return Ok(()),
            Some(leftovers) => leftovers.to_string(),
            None => "waiting for the controller to answer".into(),
        };
        if wait != told {
            tell(&wait);
            told = wait;
        }
    }
    anyhow::bail!("the watch of the ledger has ended")
}
