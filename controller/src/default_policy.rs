//! The policy named `default`, which the controller generates from the settings that Brupop 1.4 had.
//!
//! The settings and the stored policy go in, and the write that brings the two in step comes out.

use anyhow::bail;
use chrono::{NaiveTime, Timelike};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, Preconditions},
};
use models::{
    names,
    policy::{DrainSpec, IntOrString, RolloutSpec, ScheduleSpec, UpdatePolicy, UpdatePolicySpec, WindowSpec},
    schedule::Cron,
    time::Span,
};
use service::client::{self, with_timeout};

use crate::settings::Settings;

const SECONDS_PER_DAY: u32 = 24 * 60 * 60;

/// The spec that the settings call for, or `None` if there is to be no default policy.
pub(crate) fn wanted(settings: &Settings) -> anyhow::Result<Option<UpdatePolicySpec>> {
    let limit = settings.max_concurrent_update.to_string();
    let max_unavailable = match limit.parse() {
        Ok(count) => IntOrString::Int(count),
        Err(_) => IntOrString::String(limit),
    };
    let rollout = RolloutSpec { max_unavailable: Some(max_unavailable), ..RolloutSpec::default() };
    let mut spec = UpdatePolicySpec { rollout: Some(rollout), ..UpdatePolicySpec::default() };

    if let Some(window) = window(settings)? {
        spec.schedule = Some(ScheduleSpec { windows: Some(vec![window]), ..ScheduleSpec::default() });
    }
    let load_balancer_wait = settings.exclude_from_lb_wait_time_in_sec;
    if load_balancer_wait > Span::ZERO {
        spec.drain =
            Some(DrainSpec { load_balancer_wait: Some(load_balancer_wait.to_string()), ..DrainSpec::default() });
    }
    Ok(settings.default_policy_enabled.then_some(spec))
}

/// The window that the settings call for, or `None` for any time. A cron expression wins over the daily window.
fn window(settings: &Settings) -> anyhow::Result<Option<WindowSpec>> {
    let start = settings.update_window_start;
    let stop = settings.update_window_stop;
    let has_daily_window = start != NaiveTime::MIN || stop != NaiveTime::MIN;

    let cron = &settings.scheduler_cron_expression;
    if !cron.parse::<Cron>()?.is_always() {
        if has_daily_window {
            tracing::warn!(
                "UPDATE_WINDOW_START and UPDATE_WINDOW_STOP are ignored, since SCHEDULER_CRON_EXPRESSION is set"
            );
        }
        return Ok(Some(WindowSpec { cron: Some(cron.clone()), ..WindowSpec::default() }));
    }

    if !has_daily_window {
        return Ok(None);
    }
    if start == stop {
        bail!(
            "--update-window-start (UPDATE_WINDOW_START) and --update-window-stop (UPDATE_WINDOW_STOP) are both \
             \"{start}\", so the window is empty; for example: 22:00:00 and 4:00:00"
        );
    }
    // A day is added first, since the window may cross midnight.
    let seconds = stop.num_seconds_from_midnight() + SECONDS_PER_DAY - start.num_seconds_from_midnight();
    let duration = Span::seconds(u64::from(seconds % SECONDS_PER_DAY));
    Ok(Some(WindowSpec {
        start: Some(start.to_string()),
        duration: Some(duration.to_string()),
        ..WindowSpec::default()
    }))
}

/// A write that brings the stored policy in step with the settings.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum DefaultPolicyWrite {
    Create { spec: UpdatePolicySpec },
    Replace { resource_version: String, spec: UpdatePolicySpec },
    Delete { resource_version: String },
}

/// The write that the stored `default` needs, if any. A `default` that a user made is never touched.
pub(crate) fn needed_write(
    stored: Option<&UpdatePolicy>,
    has_other_fields: bool,
    wanted: Option<&UpdatePolicySpec>,
) -> Option<DefaultPolicyWrite> {
    let Some(stored) = stored else {
        return wanted.map(|spec| DefaultPolicyWrite::Create { spec: spec.clone() });
    };
    if !stored.is_generated() {
        return None;
    }
    let resource_version = stored.resource_version()?;
    let Some(wanted) = wanted else {
        return Some(DefaultPolicyWrite::Delete { resource_version });
    };
    let spec = stored.regenerated(wanted);
    if spec == stored.spec && !has_other_fields {
        return None;
    }
    Some(DefaultPolicyWrite::Replace { resource_version, spec })
}

impl DefaultPolicyWrite {
    pub async fn send(self, policies: &Api<UpdatePolicy>) -> kube::Result<()> {
        let name = names::DEFAULT_POLICY;
        match self {
            Self::Create { spec } => {
                let mut policy = UpdatePolicy::new(name, spec);
                policy.labels_mut().insert(names::GENERATED_LABEL.into(), "true".into());
                with_timeout(policies.create(&client::post_params(), &policy)).await?;
            }
            Self::Replace { resource_version, spec } => {
                client::replace(policies, name, &resource_version, "/spec", &spec).await?;
            }
            Self::Delete { resource_version } => {
                let unchanged = Preconditions { resource_version: Some(resource_version), uid: None };
                let params = DeleteParams::default().preconditions(unchanged);
                with_timeout(policies.delete(name, &params)).await?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;
    use serde_json::{Value, json};

    use super::*;

    fn spec(flags: &[&str]) -> anyhow::Result<Value> {
        let settings = Settings::try_parse_from(["brupop-controller"].iter().chain(flags))?;
        let spec = wanted(&settings)?;
        if let Some(spec) = &spec {
            assert!(spec.rules().is_ok());
        }
        Ok(json!(spec))
    }

    #[test]
    fn the_defaults_are_one_node_at_any_time() {
        assert_eq!(spec(&[]).unwrap(), json!({"rollout": {"maxUnavailable": 1}}));
        assert_eq!(spec(&["--max-concurrent-update=UNLIMITED"]).unwrap()["rollout"]["maxUnavailable"], "unlimited");
    }

    #[test]
    fn a_window_may_cross_midnight_and_a_cron_wins_over_it() {
        let window = ["--update-window-start=22:0:0", "--update-window-stop=4:30:0"];
        assert_eq!(spec(&window).unwrap()["schedule"]["windows"], json!([{"start": "22:00:00", "duration": "6h30m"}]));
        let both = [&window[..], &["--scheduler-cron-expression=0 0 18 * * Mon *"]].concat();
        assert_eq!(spec(&both).unwrap()["schedule"]["windows"], json!([{"cron": "0 0 18 * * Mon *"}]));
    }

    #[test]
    fn an_empty_window_is_refused() {
        let error = spec(&["--update-window-start=9:0:0", "--update-window-stop=9:0:0"]).unwrap_err();
        assert!(error.to_string().contains("UPDATE_WINDOW_START"), "{error}");
    }
}
