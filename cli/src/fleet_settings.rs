//! The settings that hold across policies. The chart gives them to the controller as environment variables, so the
//! controller's Deployment goes in, and the planner's [`FleetSettings`] come out.

use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{EnvVar, PodTemplateSpec},
};
use models::{schedule::Cron, text::BadValue};
use planner::cluster::FleetSettings;
use service::settings::{boolean, freezes, span_or_never};

/// Reads the settings. The first bad value becomes their `mistake`.
pub(crate) fn read(controllers: Vec<Deployment>) -> FleetSettings {
    let mut settings = FleetSettings::default();
    for controller in controllers {
        let Some(spec) = controller.spec else { continue };
        for variable in environment(spec.template) {
            let Some(value) = variable.value else { continue };
            let applied = apply(&mut settings, &variable.name, &value);
            if let Err(bad) = applied
                && settings.mistake.is_none()
            {
                settings.mistake = Some(format!("{}: {bad}", variable.name));
            }
        }
    }
    settings
}

/// The environment variables of all the containers of a pod template, in order.
pub(crate) fn environment(template: PodTemplateSpec) -> Vec<EnvVar> {
    let containers = template.spec.unwrap_or_default().containers;
    containers.into_iter().flat_map(|container| container.env.unwrap_or_default()).collect()
}

fn apply(settings: &mut FleetSettings, variable: &str, value: &str) -> Result<(), BadValue> {
    match variable {
        "FLEET_MAX_UNAVAILABLE" => settings.max_unavailable = value.parse()?,
        "FLEET_PAUSED" => settings.paused = boolean(value)?,
        "RETRY_BACKOFF" => settings.retry_backoff = value.parse()?,
        "DEFAULT_POLICY_ADOPT_AFTER" => settings.adopt_after = span_or_never(value)?,
        "DECOMMISSION" => settings.decommission = boolean(value)?,
        "HOOKS_ENABLED" => settings.hooks_enabled = boolean(value)?,
        "SURGE_ENABLED" => settings.surge_enabled = boolean(value)?,
        "LINUX_ENABLED" => settings.linux_enabled = boolean(value)?,
        "FLEET_FREEZES" => settings.freezes = freezes(value)?,
        "SCHEDULER_CRON_EXPRESSION" if !value.trim().is_empty() => {
            // The schedule belongs to the default policy. It is only checked here, because a bad one stops all updates.
            value.trim().parse::<Cron>()?;
        }
        _ => {}
    }
    Ok(())
}
