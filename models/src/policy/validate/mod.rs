//! Validation of a policy. An [`UpdatePolicySpec`] goes in, and its [`Rules`] or its first mistake comes out.
//!
//! Both structs are released, and cannot gain a field. `docs/extending.md` says how to add a field to a policy.

mod alertmanager;
mod extensions;
mod field;

use super::{
    bounds,
    invalid::Invalid,
    rules::{Expedite, Rules},
    spec::{
        DoNotDisrupt, DrainSpec, ExpediteSpec, FailureAction, FreezeSpec, PrometheusGate, ScheduleSpec, UnmanagedPods,
        UpdatePolicySpec, WindowSpec,
    },
};
use crate::{
    drain::DrainRules,
    names,
    schedule::{self, Cron, Freeze, Schedule, Tz, Window},
    text::BadValue,
    version,
};
use field::invalid_at;

impl UpdatePolicySpec {
    /// Validates the spec. Returns its rules with the defaults filled in, or its first mistake.
    pub fn rules(&self) -> Result<Rules, Invalid> {
        bounds::check(self)?;
        let schedule = self.schedule.clone().unwrap_or_default().check()?;
        field::check_selector("nodeSelector", &self.node_selector)?;

        let default = Rules::default();
        let version = self.version.clone().unwrap_or_default();
        let rollout = self.rollout.clone().unwrap_or_default();
        let canary = rollout.canary.unwrap_or_default();
        let drain = self.drain.clone().unwrap_or_default();
        let gates = self.gates.clone().unwrap_or_default();
        let hooks = self.hooks.clone().unwrap_or_default();
        let failure = self.failure.clone().unwrap_or_default();

        Ok(Rules {
            allow: field::parse("version.allow", &version.allow, default.allow)?,
            skip: field::list("version.skip", &version.skip, |text| version::parse(text))?,
            min_age: field::parse("version.minAge", &version.min_age, default.min_age)?,
            after: field::list("version.after", &version.after, |name| names::check(name))?,
            ignore_waves: version.ignore_waves.unwrap_or_default(),
            expedite: match &self.expedite {
                Some(expedite) => Some(expedite.check(schedule.zone)?),
                None => None,
            },
            max_unavailable: field::limit("rollout.maxUnavailable", &rollout.max_unavailable, default.max_unavailable)?,
            topology_key: rollout.topology_key.filter(|key| !key.is_empty()),
            canary_nodes: field::limit("rollout.canary.nodes", &canary.nodes, default.canary_nodes)?,
            canary_soak: field::parse("rollout.canary.soak", &canary.soak, default.canary_soak)?,
            soak: field::parse("rollout.soak", &rollout.soak, default.soak)?,
            min_node_age: field::parse("rollout.minNodeAge", &rollout.min_node_age, default.min_node_age)?,
            count_other_unavailable: rollout.count_other_unavailable.unwrap_or_default(),
            steer_pods: rollout.steer_pods.unwrap_or_default(),
            schedule,
            drain: drain.check()?,
            blocking_pods: field::list("gates.blockingPods", &gates.blocking_pods, |selector| selector.try_into())?,
            prometheus: field::list("gates.prometheus", &gates.prometheus, PrometheusGate::check)?,
            before_drain: field::list("hooks.beforeDrain", &hooks.before_drain, |name| names::check(name))?,
            after_reboot: field::list("hooks.afterReboot", &hooks.after_reboot, |name| names::check(name))?,
            health_timeout: field::nonzero_duration("failure.healthTimeout", &failure.health_timeout)?
                .unwrap_or(default.health_timeout),
            max_failed_nodes: field::limit(
                "failure.maxFailedNodes",
                &failure.max_failed_nodes,
                default.max_failed_nodes,
            )?,
            rollback: failure.action == Some(FailureAction::Rollback),
        })
    }
}

impl ExpediteSpec {
    fn check(&self, zone: Tz) -> Result<Expedite, Invalid> {
        Ok(Expedite {
            version: version::parse(&self.version).map_err(invalid_at("expedite.version"))?,
            until: Freeze::parse_end(&self.until, zone).map_err(invalid_at("expedite.until"))?,
            cross_freezes: self.cross_freezes.unwrap_or_default(),
        })
    }
}

impl ScheduleSpec {
    fn check(&self) -> Result<Schedule, Invalid> {
        let zone = match &self.time_zone {
            Some(name) => schedule::zone(name).map_err(invalid_at("schedule.timeZone"))?,
            None => Tz::default(),
        };
        let mut windows = Vec::new();
        for (index, window) in self.windows.iter().flatten().enumerate() {
            windows.push(window.check(&format!("schedule.windows[{index}]"))?);
        }
        let freezes = field::list("schedule.freezes", &self.freezes, |freeze| freeze.check(zone))?;
        Ok(Schedule { zone, windows, freezes })
    }
}

impl FreezeSpec {
    /// Validates the freeze. A date or time that names no offset is read in `zone`.
    pub fn check(&self, zone: Tz) -> Result<Freeze, BadValue> {
        let reason = self.reason.as_deref().unwrap_or_default();
        Freeze::parse(&self.from, &self.until, reason, zone)
    }
}

impl WindowSpec {
    /// Validates the window at `path`, which has either `cron`, or `start` and `duration`.
    fn check(&self, path: &str) -> Result<Window, Invalid> {
        let duration = field::nonzero_duration(&format!("{path}.duration"), &self.duration)?;

        if let Some(cron) = &self.cron
            && self.start.is_none()
            && self.days.is_none()
        {
            let cron = cron.parse::<Cron>().map_err(invalid_at(&format!("{path}.cron")))?;
            return Ok(Window::from_cron(cron, duration));
        }

        if self.cron.is_none()
            && let Some(start) = &self.start
            && let Some(duration) = duration
        {
            let start = schedule::time_of_day(start).map_err(invalid_at(&format!("{path}.start")))?;
            let days = self.days.as_deref().unwrap_or_default();
            let window = Window::weekly(days, start, duration).map_err(invalid_at(&format!("{path}.days")))?;
            return Ok(window);
        }

        let as_written = serde_json::json!(self).to_string().replace('"', "");
        let bad = BadValue::new(
            &as_written,
            "needs either start and duration, or cron without start and days",
            r#"{days: [Sat], start: "22:00", duration: 6h}"#,
        );
        Err(Invalid { field: path.to_owned(), bad })
    }
}

impl DrainSpec {
    fn check(self) -> Result<DrainRules, Invalid> {
        field::check_selector("drain.skipPods", &self.skip_pods)?;
        let default = DrainRules::default();
        Ok(DrainRules {
            timeout: field::nonzero_duration("drain.timeout", &self.timeout)?.unwrap_or(default.timeout),
            blocked_timeout: field::parse("drain.blockedTimeout", &self.blocked_timeout, default.blocked_timeout)?,
            wait_for_jobs: field::parse("drain.waitForJobs", &self.wait_for_jobs, default.wait_for_jobs)?,
            load_balancer_wait: field::parse(
                "drain.loadBalancerWait",
                &self.load_balancer_wait,
                default.load_balancer_wait,
            )?,
            volume_detach_timeout: field::parse(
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
        if !is_http_url(&self.url) {
            return Err(BadValue::new(&self.url, "is not an http or https URL", "http://prometheus.monitoring:9090"));
        }
        if self.query.trim().is_empty() {
            return Err(BadValue::new(&self.query, "is not a query", r#"ALERTS{severity="page"}"#));
        }
        if let Some(secret_name) = &self.secret_name {
            names::check(secret_name)?;
        }
        Ok(self.clone())
    }
}

fn is_http_url(url: &str) -> bool {
    let after_scheme = url.strip_prefix("http://").or_else(|| url.strip_prefix("https://"));
    after_scheme.is_some_and(|rest| !rest.is_empty() && !rest.contains(char::is_whitespace))
}

#[cfg(test)]
mod tests;
