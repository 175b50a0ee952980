//! Asking the controller to decommission the operator, and waiting until it has, for the pre-delete hook and the
//! plugin. The request goes to the ledger, and the controller's progress comes back in the ledger's `leftovers`.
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

use crate::{client, watch::watch_one};

/// The ID of this installation: the UID of the controller's ServiceAccount, or an empty text if there is none.
///
/// A request names the installation, since the ledger outlives an uninstall and the request must not.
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
    let config_maps = Api::<ConfigMap>::namespaced(client.clone(), namespace);
    match client::merge(&config_maps, names::LEDGER, &patch).await {
        Ok(_) => Ok(true),
        Err(error) if client::has_code(&error, 404) => Ok(false),
        Err(error) => Err(error).context("cannot write to the ledger"),
    }
}

/// Waits until the controller reports that nothing is left. Calls `report` whenever the reason for waiting changes.
pub async fn finished(client: &Client, namespace: &str, mut report: impl FnMut(&str)) -> anyhow::Result<()> {
    let config_maps = Api::<ConfigMap>::namespaced(client.clone(), namespace);
    let mut ledgers = watch_one(config_maps, names::LEDGER, "the ledger").boxed_local();
    let mut last_reported = String::new();
    while let Some(config_map) = ledgers.next().await {
        let progress = match read_leftovers(config_map)? {
            Some(Leftovers { nodes: 0, .. }) => return Ok(()),
            Some(leftovers) => leftovers.to_string(),
            None => "waiting for the controller to answer".into(),
        };
        if progress != last_reported {
            report(&progress);
            last_reported = progress;
        }
    }
    anyhow::bail!("the watch of the ledger has ended")
}

/// The ledger's `leftovers`, which are absent until the controller has seen the request.
fn read_leftovers(config_map: Option<ConfigMap>) -> anyhow::Result<Option<Leftovers>> {
    let data = config_map.and_then(|config_map| config_map.data).unwrap_or_default();
    let Some(text) = data.get(ledger::KEY) else { return Ok(None) };
    Ok(Ledger::parse(text)?.leftovers)
}
