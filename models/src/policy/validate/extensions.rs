//! Validation of a policy's newer fields. [`PolicyExtensions`] go in, and their [`ExtensionRules`] or their first mistake
//! comes out.

use super::field;
use crate::{
    names,
    policy::{
        availability::{AvailabilityRules, AvailabilitySpec},
        bounds,
        extensions::{AlertmanagerGate, Approval, ClusterSpec, PolicyExtensions, SilenceSpec},
        invalid::Invalid,
        rules::ExtensionRules,
    },
    selector::Selector,
    text::{BadValue, cut_short, one_line},
    time::Span,
    version,
};

const GROWTH: std::ops::RangeInclusive<usize> = 2..=100;

impl PolicyExtensions {
    /// Validates the fields. Returns their rules with the defaults filled in, or their first mistake.
    pub fn rules(&self) -> Result<ExtensionRules, Invalid> {
        bounds::check(self)?;
        let version = self.version.clone().unwrap_or_default();
        let rollout = self.rollout.clone().unwrap_or_default();
        let gates = self.gates.clone().unwrap_or_default();
        let hooks = self.hooks.clone().unwrap_or_default();
        Ok(ExtensionRules {
            needs_approval: version.approval == Some(Approval::Required),
            approved: field::list("version.approved", &version.approved, |text| version::parse(text))?,
            after_clusters: field::list("version.afterClusters", &version.after_clusters, ClusterSpec::check)?,
            deadline: field::nonzero_duration("version.deadline", &version.deadline)?,
            alertmanager: field::list("gates.alertmanager", &gates.alertmanager, AlertmanagerGate::check)?,
            silences: field::list("silences", &self.silences, SilenceSpec::check)?,
            after_cancel: field::list("hooks.afterCancel", &hooks.after_cancel, |name| names::check(name))?,
            after_soak: field::parse("version.afterSoak", &version.after_soak, Span::ZERO)?,
            availability: self.availability.clone().unwrap_or_default().rules()?,
            growth: rollout.growth.map(check_growth).transpose().map_err(field::invalid_at("rollout.growth"))?,
        })
    }
}

impl AvailabilitySpec {
    fn rules(&self) -> Result<AvailabilityRules, Invalid> {
        let default = AvailabilityRules::DEFAULT;
        let surge = self.surge.as_ref().map(Selector::try_from).transpose();
        let rejoin = &self.load_balancer_rejoin;
        Ok(AvailabilityRules {
            capacity: self.capacity.unwrap_or(default.capacity),
            surge: surge.map_err(field::invalid_at("availability.surge"))?,
            timeout: field::nonzero_duration("availability.timeout", &self.timeout)?.unwrap_or(default.timeout),
            load_balancer_rejoin: field::parse(
                "availability.loadBalancerRejoin",
                rejoin,
                default.load_balancer_rejoin,
            )?,
        })
    }
}

impl ClusterSpec {
    fn check(&self) -> Result<Self, BadValue> {
        if self.name.trim().is_empty() {
            return Err(BadValue::new(&self.name, "is not a name for a cluster", "staging"));
        }
        Ok(Self {
            name: cut_short(&one_line(&self.name)),
            secret_name: names::check(&self.secret_name)?,
            policy: names::check(&self.policy)?,
        })
    }
}

fn check_growth(growth: i64) -> Result<usize, BadValue> {
    let in_range = usize::try_from(growth).ok().filter(|growth| GROWTH.contains(growth));
    in_range.ok_or_else(|| BadValue::new(&growth.to_string(), "is not a whole number from 2 to 100", "2"))
}
