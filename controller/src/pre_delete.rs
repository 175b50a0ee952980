//! The chart's pre-delete hook, which asks the controller to decommission the operator and waits until it has.
//!
//! The name of the hook's own Job goes in, and success or failure comes out. Helm removes nothing until the Job ends.

use anyhow::Context;
use k8s_openapi::api::{batch::v1::Job, core::v1::Pod};
use kube::{Api, Client, ResourceExt, api::ListParams};
use models::{drain, names};
use service::{
    NoUseRetrying,
    client::{list, with_timeout},
    decommission,
};

pub(crate) async fn run(client: &Client, namespace: &str, job_name: &str) -> anyhow::Result<()> {
    let jobs = Api::<Job>::namespaced(client.clone(), namespace);
    let job = with_timeout(jobs.get(job_name)).await.context("cannot read the hook's own Job")?;
    if !is_created_by_helm(&job) {
        tracing::info!("Helm did not create this Job, so nothing is being uninstalled, and nothing is done");
        return Ok(());
    }
    // The controller is checked before the request is made, so that an uninstall which fails here leaves no request
    // behind.
    if !has_ready_controller(client, namespace).await? {
        let advice = "run `kubectl brs cleanup`, and then `helm uninstall --no-hooks`";
        return Err(NoUseRetrying(format!("no controller is Ready, so nothing can be undone; {advice}")).into());
    }
    let is_requested = decommission::request(client, namespace).await?;
    if is_requested {
        decommission::finished(client, namespace, |progress| tracing::info!("{progress}")).await?;
    }
    tracing::info!("nothing of the operator is left on any node");
    Ok(())
}

async fn has_ready_controller(client: &Client, namespace: &str) -> anyhow::Result<bool> {
    let selector = ListParams::default().labels(&format!("{}=brupop-controller", names::COMPONENT_LABEL));
    let pods = Api::<Pod>::namespaced(client.clone(), namespace);
    let controllers = list(pods, selector).await.context("cannot list the controller's pods")?;
    Ok(controllers.iter().any(drain::is_ready))
}

/// Helm creates this Job only to uninstall. Whoever applies the output of `helm template` creates it to install.
///
/// Tools that embed Helm write under names such as `helm-controller` and `terraform-provider-helm`.
fn is_created_by_helm(job: &Job) -> bool {
    let mut managers = job.managed_fields().iter().filter_map(|entry| entry.manager.as_deref());
    managers.any(|manager| manager.to_lowercase().contains("helm"))
}
