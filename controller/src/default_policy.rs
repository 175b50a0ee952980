//! The policy named `default`, which says in today's terms what Brupop's settings say.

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

use crate::Settings;

/// The spec that the settings call for, or none if there is to be no default policy.
pub(crate) fn wanted(settings: &Settings) -> anyhow::Result<Option<UpdatePolicySpec>> {
    let limit = settings.max_concurrent_update.to_string();
    let max_unavailable = Some(limit.parse().map_or(IntOrString::String(limit), IntOrString::Int));
    let wait = Some(settings.exclude_from_lb_wait_time_in_sec).filter(|wait| *wait > Span::ZERO);
    let spec = UpdatePolicySpec {
        rollout: Some(RolloutSpec { max_unavailable, ..RolloutSpec::default() }),
        schedule: window(settings)?
            .map(|window| ScheduleSpec { windows: Some(vec![window]), ..ScheduleSpec::default() }),
        drain: wait.map(|wait| DrainSpec { load_balancer_wait: Some(wait.to_string()), ..DrainSpec::default() }),
        ..UpdatePolicySpec::default()
    };
    Ok(settings.default_policy_enabled.then_some(spec))
}

fn window(settings: &Settings) -> anyhow::Result<Option<WindowSpec>> {
    let (start, stop, cron) =
        (settings.update_window_start, settings.update_window_stop, &settings.scheduler_cron_expression);
    let has_window = (start, stop) != (NaiveTime::MIN, NaiveTime::MIN);
    if !cron.parse::<Cron>()?.is_always() {
        if has_window {
            tracing::warn!(
                "UPDATE_WINDOW_START and UPDATE_WINDOW_STOP are ignored, since SCHEDULER_CRON_EXPRESSION is set"
            );
        }
        return Ok(Some(WindowSpec { cron: Some(cron.clone()), ..WindowSpec::default() }));
    }
    if has_window && start == stop {
        bail!(
            "--update-window-start (UPDATE_WINDOW_START) and --update-window-stop (UPDATE_WINDOW_STOP) are both \
             \"{start}\", so the window is empty; for example: 22:00:00 and 4:00:00"
        );
    }
    const DAY: u32 = 24 * 60 * 60;
    let duration =
        Span::seconds(((stop.num_seconds_from_midnight() + DAY - start.num_seconds_from_midnight()) % DAY).into());
    Ok(has_window.then(|| WindowSpec {
        start: Some(start.to_string()),
        duration: Some(duration.to_string()),
        ..WindowSpec::default()
    }))
}

/// The write that brings the stored policy in step with the settings.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Upkeep {
    Create(UpdatePolicySpec),
    Replace(String, UpdatePolicySpec),
    Delete(String),
}

/// What to do about the stored `default`. One that a user made is never touched.
pub(crate) fn upkeep(stored: Option<&UpdatePolicy>, wanted: Option<&UpdatePolicySpec>) -> Option<Upkeep> {
    let Some(stored) = stored else { return wanted.cloned().map(Upkeep::Create) };
    let version = stored.resource_version().filter(|_| stored.is_generated())?;
    match wanted.map(|wanted| stored.regenerated(wanted)) {
        Some(wanted) => (wanted != stored.spec).then_some(Upkeep::Replace(version, wanted)),
        None => Some(Upkeep::Delete(version)),
    }
}

impl Upkeep {
    pub async fn write(self, policies: &Api<UpdatePolicy>) -> kube::Result<()> {
        let name = names::DEFAULT_POLICY;
        match self {
            Self::Create(spec) => {
                let mut policy = UpdatePolicy::new(name, spec);
                policy.labels_mut().insert(names::GENERATED_LABEL.into(), "true".into());
                with_timeout(policies.create(&client::post_params(), &policy)).await.map(drop)
            }
            Self::Replace(version, spec) => client::replace(policies, name, &version, "/spec", &spec).await.map(drop),
            Self::Delete(version) => {
                let params =
                    DeleteParams::default().preconditions(Preconditions { resource_version: Some(version), uid: None });
                with_timeout(policies.delete(name, &params)).await.map(drop)
            }
        }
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
        spec.iter().for_each(|spec| assert!(spec.rules().is_ok()));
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
