//! The check of the chart's values. The environment variables of the controller and the agents go in, and findings and
//! notes come out.

use anyhow::Result;
use k8s_openapi::api::{
    apps::v1::{DaemonSet, Deployment},
    core::v1::PodTemplateSpec,
};
use models::policy::{Capacity, UpdatePolicy};
use service::{client, settings::boolean};

use super::{finding::Finding, installation::CONTROLLER_DEPLOYMENT};
use crate::{cluster::Cluster, fleet::Fleet, fleet_settings::environment};

/// Brupop 1.4's agent read this variable. This operator reads it in the controller only.
const LOAD_BALANCER_WAIT: &str = "EXCLUDE_FROM_LB_WAIT_TIME_IN_SEC";

pub(super) async fn check(cluster: &Cluster) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    let fleet = Fleet::read(cluster).await?;
    if let Some(mistake) = fleet.settings.mistake {
        let problem = format!("the controller starts no update: {mistake}");
        findings.push(Finding::new(problem, "Correct the chart's value."));
    }
    if is_load_balancer_wait_ignored(cluster).await? {
        let problem = format!("{LOAD_BALANCER_WAIT} is set on the agents, where it has no effect");
        let fix =
            "Set the chart's exclude_from_lb_wait_time_in_sec, or a policy's drain.loadBalancerWait, in its place.";
        findings.push(Finding::new(problem, fix));
    }
    Ok(findings)
}

/// Advice that is not a problem, and does not change the exit code.
pub(super) async fn notes(cluster: &Cluster) -> Result<Vec<String>> {
    let hooks_setting = controller_variable(cluster, "HOOKS_ENABLED").await?;
    let hooks_enabled = hooks_setting.is_some_and(|value| boolean(&value) == Ok(true));
    let fleet = Fleet::read(cluster).await?;
    let hooks_used = fleet.policies.values().any(|read| uses_hooks(&read.policy));
    let is_provisioned =
        fleet.checked_policies().any(|policy| policy.extensions.availability.capacity == Capacity::Provision);

    let mut notes = Vec::new();
    if hooks_enabled && !hooks_used && !is_provisioned {
        notes.push(
            "no policy uses a hook, but hooks.enabled lets the controller run any Job in its namespace; \
             you can turn it off"
                .into(),
        );
    }
    Ok(notes)
}

fn uses_hooks(policy: &UpdatePolicy) -> bool {
    let Some(hooks) = &policy.spec.hooks else { return false };
    let before_drain = hooks.before_drain.as_deref().unwrap_or_default();
    let after_reboot = hooks.after_reboot.as_deref().unwrap_or_default();
    !before_drain.is_empty() || !after_reboot.is_empty()
}

/// Whether the agents are given a wait for load balancers that the controller is not given.
async fn is_load_balancer_wait_ignored(cluster: &Cluster) -> Result<bool> {
    let Some(on_agents) = agent_variable(cluster, LOAD_BALANCER_WAIT).await? else { return Ok(false) };
    if matches!(on_agents.trim(), "" | "0") {
        return Ok(false);
    }
    let on_controller = controller_variable(cluster, LOAD_BALANCER_WAIT).await?;
    Ok(on_controller != Some(on_agents))
}

async fn agent_variable(cluster: &Cluster, name: &str) -> Result<Option<String>> {
    let agents = client::get(&cluster.namespaced::<DaemonSet>(), "brupop-agent").await?;
    Ok(agents.and_then(|agents| variable(agents.spec?.template, name)))
}

async fn controller_variable(cluster: &Cluster, name: &str) -> Result<Option<String>> {
    let controller = client::get(&cluster.namespaced::<Deployment>(), CONTROLLER_DEPLOYMENT).await?;
    Ok(controller.and_then(|controller| variable(controller.spec?.template, name)))
}

/// The value of an environment variable. If it is given twice, Kubernetes uses the last.
fn variable(template: PodTemplateSpec, name: &str) -> Option<String> {
    environment(template).into_iter().rfind(|variable| variable.name == name)?.value
}
