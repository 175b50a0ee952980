//! A policy's meaning: its spec checked, with the defaults filled in.

use std::str::FromStr;

use super::{
    DoNotDisrupt, DrainSpec, ExpediteSpec, FailureAction, FreezeSpec, IntOrString, Limit, PrometheusGate, ScheduleSpec,
    UnmanagedPods, UpdatePolicySpec, WindowSpec,
};
use crate::{
    drain::DrainRules,
    names,
    schedule::{self, Freeze, Schedule, Tz, Window},
    selector::Selector,
    text::BadValue,
    time::{Span, Time},
    version::{self, Allow, Version},
};

/// A checked policy. Each field means what the field of the same name in the spec does.
#[derive(Clone, Debug, PartialEq)]
#[expect(missing_docs, reason = "the spec documents each field, and a second text would drift")]
pub struct Rules {
    pub allow: Allow,
    pub skip: Vec<Version>,
    pub min_age: Span,
    pub after: Vec<String>,
    pub ignore_waves: bool,
    pub expedite: Option<Expedite>,
    pub max_unavailable: Limit,
    pub topology_key: Option<String>,
    pub canary_nodes: Limit,
    pub canary_soak: Span,
    pub soak: Span,
    pub min_node_age: Span,
    pub count_other_unavailable: bool,
    pub steer_pods: bool,
    pub schedule: Schedule,
    pub drain: DrainRules,
    pub blocking_pods: Vec<Selector>,
    pub prometheus: Vec<PrometheusGate>,
    pub before_drain: Vec<String>,
    pub after_reboot: Vec<String>,
    pub health_timeout: Span,
    pub max_failed_nodes: Limit,
    pub rollback: bool,
}

/// A checked [`ExpediteSpec`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Expedite {
    /// The version.
    pub version: Version,
    /// When it lapses.
    pub until: Time,
    /// Whether it goes ahead during a freeze.
    pub cross_freezes: bool,
}

/// A mistake in a policy.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("spec.{field}: {bad}")]
pub struct Invalid {
    /// The path of the field below `spec`, such as `schedule.windows[0].start`.
    pub field: String,
    /// What is wrong with it.
    pub bad: BadValue,
}

impl Default for Rules {
    fn default() -> Self {
        Self {
            allow: Allow::Any,
            skip: Vec::new(),
            min_age: Span::ZERO,
            after: Vec::new(),
            ignore_waves: false,
            expedite: None,
            max_unavailable: Limit::Count(1),
            topology_key: None,
            canary_nodes: Limit::Count(1),
            canary_soak: Span::ZERO,
            soak: Span::ZERO,
            min_node_age: Span::ZERO,
            count_other_unavailable: false,
            steer_pods: false,
            schedule: Schedule::default(),
            drain: DrainRules::default(),
            blocking_pods: Vec::new(),
            prometheus: Vec::new(),
            before_drain: Vec::new(),
            after_reboot: Vec::new(),
            health_timeout: Span::minutes(10),
            max_failed_nodes: Limit::Count(1),
            rollback: false,
        }
    }
}

impl UpdatePolicySpec {
    /// Checks the spec, and returns its meaning or its first mistake.
    pub fn rules(&self) -> Result<Rules, Invalid> {
        super::bounds::check(self)?;
        let default = Rules::default();
        let version = self.version.clone().unwrap_or_default();
        let rollout = self.rollout.clone().unwrap_or_default();
        let canary = rollout.canary.unwrap_or_default();
        let gates = self.gates.clone().unwrap_or_default();
        let hooks = self.hooks.clone().unwrap_or_default();
        let failure = self.failure.clone().unwrap_or_default();
        let schedule = self.schedule.clone().unwrap_or_default().check()?;
        self.node_selector.as_ref().map(Selector::try_from).transpose().map_err(at("nodeSelector"))?;

        Ok(Rules {
            allow: parsed("version.allow", &version.allow, default.allow)?,
            skip: each("version.skip", &version.skip, |text| version::parse(text))?,
            min_age: parsed("version.minAge", &version.min_age, default.min_age)?,
            after: each("version.after", &version.after, |name| names::check(name))?,
            ignore_waves: version.ignore_waves.unwrap_or_default(),
            expedite: self.expedite.as_ref().map(|expedite| expedite.check(schedule.zone)).transpose()?,
            max_unavailable: limit("rollout.maxUnavailable", &rollout.max_unavailable, default.max_unavailable)?,
            topology_key: rollout.topology_key.filter(|key| !key.is_empty()),
            canary_nodes: limit("rollout.canary.nodes", &canary.nodes, default.canary_nodes)?,
            canary_soak: parsed("rollout.canary.soak", &canary.soak, default.canary_soak)?,
            soak: parsed("rollout.soak", &rollout.soak, default.soak)?,
            min_node_age: parsed("rollout.minNodeAge", &rollout.min_node_age, default.min_node_age)?,
            count_other_unavailable: rollout.count_other_unavailable.unwrap_or_default(),
            steer_pods: rollout.steer_pods.unwrap_or_default(),
            schedule,
            drain: self.drain.clone().unwrap_or_default().check()?,
            blocking_pods: each("gates.blockingPods", &gates.blocking_pods, |selector| selector.try_into())?,
            prometheus: each("gates.prometheus", &gates.prometheus, PrometheusGate::check)?,
            before_drain: each("hooks.beforeDrain", &hooks.before_drain, |name| names::check(name))?,
            after_reboot: each("hooks.afterReboot", &hooks.after_reboot, |name| names::check(name))?,
            health_timeout: positive("failure.healthTimeout", &failure.health_timeout, default.health_timeout)?,
            max_failed_nodes: limit("failure.maxFailedNodes", &failure.max_failed_nodes, default.max_failed_nodes)?,
            rollback: failure.action == Some(FailureAction::Rollback),
        })
    }
}

impl ExpediteSpec {
    fn check(&self, zone: Tz) -> Result<Expedite, Invalid> {
        Ok(Expedite {
            version: version::parse(&self.version).map_err(at("expedite.version"))?,
            until: Freeze::parse_end(&self.until, zone).map_err(at("expedite.until"))?,
            cross_freezes: self.cross_freezes.unwrap_or_default(),
        })
    }
}

impl ScheduleSpec {
    fn check(&self) -> Result<Schedule, Invalid> {
        let zone = self.time_zone.as_deref().map(schedule::zone).transpose().map_err(at("schedule.timeZone"))?;
        let zone = zone.unwrap_or_default();
        let windows = self.windows.iter().flatten().enumerate();
        Ok(Schedule {
            zone,
            windows: windows
                .map(|(n, window)| window.check(&format!("schedule.windows[{n}]")))
                .collect::<Result<_, _>>()?,
            freezes: each("schedule.freezes", &self.freezes, |freeze| freeze.check(zone))?,
        })
    }
}

impl FreezeSpec {
    /// Checks the freeze, reading dates in `zone`.
    pub fn check(&self, zone: Tz) -> Result<Freeze, BadValue> {
        Freeze::parse(&self.from, &self.until, self.reason.as_deref().unwrap_or_default(), zone)
    }
}

impl WindowSpec {
    fn check(&self, path: &str) -> Result<Window, Invalid> {
        let duration =
            Some(positive(&format!("{path}.duration"), &self.duration, Span::ZERO)?).filter(|d| *d > Span::ZERO);
        match (&self.cron, &self.start, &self.days, duration) {
            (Some(cron), None, None, _) => {
                Ok(Window::from_cron(cron.parse().map_err(at(&format!("{path}.cron")))?, duration))
            }
            (None, Some(start), days, Some(duration)) => {
                let start = schedule::time_of_day(start).map_err(at(&format!("{path}.start")))?;
                Window::weekly(days.as_deref().unwrap_or_default(), start, duration)
                    .map_err(at(&format!("{path}.days")))
            }
            _ => Err(at(path)(BadValue::new(
                &serde_json::json!(self).to_string().replace('"', ""),
                "needs either start and duration, or cron without start and days",
                r#"{days: [Sat], start: "22:00", duration: 6h}"#,
            ))),
        }
    }
}

impl DrainSpec {
    fn check(self) -> Result<DrainRules, Invalid> {
        let default = DrainRules::default();
        self.skip_pods.as_ref().map(Selector::try_from).transpose().map_err(at("drain.skipPods"))?;
        Ok(DrainRules {
            timeout: positive("drain.timeout", &self.timeout, default.timeout)?,
            blocked_timeout: parsed("drain.blockedTimeout", &self.blocked_timeout, default.blocked_timeout)?,
            wait_for_jobs: parsed("drain.waitForJobs", &self.wait_for_jobs, default.wait_for_jobs)?,
            load_balancer_wait: parsed("drain.loadBalancerWait", &self.load_balancer_wait, default.load_balancer_wait)?,
            volume_detach_timeout: parsed(
                "drain.volumeDetachTimeout",
                &self.volume_detach_timeout,
                default.volume_detach_timeout,
            )?,
            skip_pods: self.skip_pods,
            block_on_unmanaged: self.unmanaged_pods == Some(UnmanagedPods::Block),
            respect_do_not_disrupt: self.do_not_disrupt != Some(DoNotDisrupt::Ignore),
        })
    }
}

impl PrometheusGate {
    fn check(&self) -> Result<Self, BadValue> {
        let host = self.url.strip_prefix("http://").or_else(|| self.url.strip_prefix("https://"));
        if host.is_none_or(|host| host.is_empty() || host.contains(char::is_whitespace)) {
            return Err(BadValue::new(&self.url, "is not an http or https URL", "http://prometheus.monitoring:9090"));
        }
        if self.query.trim().is_empty() {
            return Err(BadValue::new(&self.query, "is not a query", r#"ALERTS{severity="page"}"#));
        }
        self.secret_name.as_deref().map(names::check).transpose()?;
        Ok(self.clone())
    }
}

fn at(field: &str) -> impl Fn(BadValue) -> Invalid {
    move |bad| Invalid { field: field.to_owned(), bad }
}

fn parsed<T: FromStr<Err = BadValue>>(field: &str, text: &Option<String>, default: T) -> Result<T, Invalid> {
    text.as_ref().map_or(Ok(default), |text| text.parse().map_err(at(field)))
}

fn positive(field: &str, text: &Option<String>, default: Span) -> Result<Span, Invalid> {
    match (text, parsed(field, text, default)?) {
        (Some(text), Span::ZERO) => Err(at(field)(BadValue::new(text, "must be longer than zero", "10m"))),
        (_, span) => Ok(span),
    }
}

fn limit(field: &str, value: &Option<IntOrString>, default: Limit) -> Result<Limit, Invalid> {
    value.as_ref().map_or(Ok(default), |value| value.try_into().map_err(at(field)))
}

fn each<T, U>(
    field: &str,
    items: &Option<Vec<T>>,
    check: impl Fn(&T) -> Result<U, BadValue>,
) -> Result<Vec<U>, Invalid> {
    items.iter().flatten().enumerate().map(|(n, item)| check(item).map_err(at(&format!("{field}[{n}]")))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::{Value, json};

    fn rules(spec: Value) -> Result<Rules, Invalid> {
        serde_json::from_value::<UpdatePolicySpec>(spec).unwrap().rules()
    }

    #[test]
    fn an_empty_spec_means_the_defaults() {
        assert_eq!(rules(json!({})), Ok(Rules::default()));
    }

    #[test]
    fn a_count_may_be_quoted_or_not() {
        for count in [json!(3), json!("3")] {
            assert_eq!(rules(json!({"rollout": {"maxUnavailable": count}})).unwrap().max_unavailable, Limit::Count(3));
        }
    }

    #[test]
    fn a_mistake_names_the_field_the_value_and_an_example() {
        let error = rules(json!({"schedule": {"windows": [{"start": "25:00", "duration": "1h"}]}})).unwrap_err();
        assert_eq!(
            error.to_string(),
            r#"spec.schedule.windows[0].start: "25:00" is not a time of day; for example: 22:00:00"#
        );
    }

    #[test]
    fn weekdays_and_zero_are_read_as_people_type_them() {
        let spec = |days, zero| json!({"version": {"minAge": zero}, "schedule": {"windows": [{"days": days, "start": "2:00", "duration": "1h"}]}});
        assert_eq!(
            rules(spec(["Tues", "Thurs"], json!(0))).unwrap(),
            rules(spec(["Tue", "Thu"], json!("0s"))).unwrap()
        );
        assert!(
            rules(json!({"version": {"minAge": 7}})).unwrap_err().to_string().contains("not a duration with a unit")
        );
    }

    #[test]
    fn a_part_that_is_too_large_is_named_with_its_limit_in_a_short_message() {
        let (window, freeze) = (json!({"cron": "@daily"}), json!({"from": "2026-01-01", "until": "2026-01-02"}));
        assert!(rules(json!({"schedule": {"windows": vec![&window; 100], "freezes": vec![&freeze; 200]}})).is_ok());
        for (spec, words) in [
            (
                json!({"schedule": {"windows": vec![&window; 300]}}),
                "spec.schedule.windows: \"300 entries\" are more than the limit of 100",
            ),
            (json!({"schedule": {"freezes": vec![&freeze; 300]}}), "limit of 200"),
            (json!({"version": {"allow": "é".repeat(300 << 10)}}), "is longer than 4096 bytes"),
        ] {
            let message = rules(spec).unwrap_err().to_string();
            assert!(message.contains(words) && message.len() < 400, "{message}");
        }
    }

    #[test]
    fn every_kind_of_field_is_checked() {
        let window = |window| json!({"schedule": {"windows": [window]}});
        for (spec, field) in [
            (json!({"nodeSelector": {"matchExpressions": [{"key": "a", "operator": "Is"}]}}), "nodeSelector"),
            (json!({"version": {"allow": "new"}}), "version.allow"),
            (json!({"version": {"skip": ["1.2.3", "1.2"]}}), "version.skip[1]"),
            (json!({"expedite": {"version": "1.2.3", "until": "soon"}}), "expedite.until"),
            (json!({"rollout": {"maxUnavailable": -1}}), "rollout.maxUnavailable"),
            (json!({"failure": {"maxFailedNodes": 9_999_999_999_u64}}), "failure.maxFailedNodes"),
            (json!({"schedule": {"timeZone": "Paris"}}), "schedule.timeZone"),
            (window(json!({"start": "2:00"})), "schedule.windows[0]"),
            (window(json!({"cron": "0 2 * *"})), "schedule.windows[0].cron"),
            (window(json!({"cron": "0 2 * * *", "duration": "0s"})), "schedule.windows[0].duration"),
            (window(json!({"days": ["Caturday"], "start": "2:00", "duration": "1h"})), "schedule.windows[0].days"),
            (json!({"drain": {"timeout": "15"}}), "drain.timeout"),
            (
                json!({"gates": {"prometheus": [{"name": "a", "url": "prom:9090", "query": "up"}]}}),
                "gates.prometheus[0]",
            ),
            (json!({"hooks": {"beforeDrain": ["../secrets"]}}), "hooks.beforeDrain[0]"),
            (json!({"failure": {"healthTimeout": "0s"}}), "failure.healthTimeout"),
        ] {
            assert_eq!(rules(spec).unwrap_err().field, field);
        }
    }
}
