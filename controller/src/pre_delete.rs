//! The chart's pre-delete hook. Helm removes nothing of the operator until this has ended.

use anyhow::Context;
use k8s_openapi::api::{batch::v1::Job, core::v1::Pod};
use kube::{Api, Client, ResourceExt, api::ListParams};
use models::{drain, names};
use service::{
    NoUseRetrying,
    client::{list, with_timeout},
    decommission,
};

pub(crate) async fn run(client: &Client, namespace: &str, job: &str) -> anyhow::Result<()> {
    let job = with_timeout(Api::<Job>::namespaced(client.clone(), namespace).get(job)).await;
    if !is_helms(&job.context("cannot read the hook's own Job")?) {
        tracing::info!("Helm did not create this Job, so nothing is being uninstalled, and nothing is done");
        return Ok(());
    }
    // The check comes first, so that an uninstall which fails here leaves no request behind.
    if !has_ready_controller(client, namespace).await? {
        let advice = "run `kubectl brs cleanup`, and then `helm uninstall --no-hooks`";
        return Err(NoUseRetrying(format!("no controller is Ready, so nothing can be undone; {advice}")).into());
    }
    if decommission::request(client, namespace).await? {
        decommission::finished(client, namespace, |wait| tracing::info!("{wait}")).await?;
    }
    tracing::info!("nothing of the operator is left on any node");
    Ok(())
}

async fn has_ready_controller(client: &Client, namespace: &str) -> anyhow::Result<bool> {
    let controllers = ListParams::default().labels(&format!("{}=brupop-controller", names::COMPONENT_LABEL));
    let pods = list(Api::<Pod>::namespaced(client.clone(), namespace), controllers).await;
    Ok(pods.context("cannot list the controller's pods")?.iter().any(drain::is_ready))
}

/// Helm creates this Job only to uninstall. Whoever applies the output of `helm template` creates it to install.
///
/// Tools that embed Helm write under names such as `helm-controller` and `terraform-provider-helm`.
fn is_helms(job: &Job) -> bool {
    let managers = job.managed_fields().iter().filter_map(|entry| entry.manager.as_deref());
    managers.map(str::to_lowercase).any(|manager| manager.contains("helm"))
}
