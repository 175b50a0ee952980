//! What an UpdatePolicy's metadata adds to its spec.
//!
//! The whole object goes in. What comes out is the spec that is in effect, the policy's precedence, or whether the
//! controller generated the policy.

use kube::ResourceExt;

use super::{
    precedence::Precedence,
    spec::{ExpediteSpec, UpdatePolicy, UpdatePolicySpec},
};
use crate::{
    names,
    schedule::{self, Freeze, Tz},
    time::Time,
};

impl UpdatePolicy {
    /// The spec, with the section in [`names::EXPEDITE_ANNOTATION`] as its `expedite`.
    ///
    /// If the spec has an `expedite` too, the one that ends later counts, so that a lapsed one cannot hide the other.
    pub fn effective_spec(&self) -> UpdatePolicySpec {
        let candidates = [self.spec.expedite.clone(), self.annotated_expedite()];
        let zone = self.spec.schedule.as_ref().and_then(|schedule| schedule.time_zone.as_deref());
        let zone = zone.and_then(|name| schedule::zone(name).ok()).unwrap_or(Tz::UTC);
        let expedite = candidates.into_iter().flatten().max_by_key(|expedite| expedite_end(expedite, zone));
        UpdatePolicySpec { expedite, ..self.spec.clone() }
    }

    /// The spec to write to the generated policy: `wanted`, but with the `paused` that a user may have set.
    pub fn regenerated(&self, wanted: &UpdatePolicySpec) -> UpdatePolicySpec {
        UpdatePolicySpec { paused: self.spec.paused, ..wanted.clone() }
    }

    /// The policy's rank among the policies that select the same node.
    pub fn precedence(&self) -> Precedence<'_> {
        let name = self.metadata.name.as_deref().unwrap_or_default();
        Precedence::new(name, self.spec.priority.unwrap_or_default(), self.is_generated())
    }

    /// Whether this is the `default` policy that the controller generates, and not a policy that a user made.
    pub fn is_generated(&self) -> bool {
        let has_default_name = self.metadata.name.as_deref() == Some(names::DEFAULT_POLICY);
        let has_generated_label = self.labels().contains_key(names::GENERATED_LABEL);
        // A user who applies a manifest over the generated policy takes it over, although the label stays.
        has_default_name && has_generated_label && !self.was_applied()
    }

    /// Whether somebody has applied a manifest to the policy, with either kind of `kubectl apply`.
    fn was_applied(&self) -> bool {
        let server_side = self.managed_fields().iter().any(|entry| entry.operation.as_deref() == Some("Apply"));
        let client_side = self.annotations().keys().any(|key| key.ends_with("/last-applied-configuration"));
        server_side || client_side
    }

    fn annotated_expedite(&self) -> Option<ExpediteSpec> {
        let text = self.annotations().get(names::EXPEDITE_ANNOTATION)?;
        match serde_json::from_str::<ExpediteSpec>(text) {
            Ok(expedite) => Some(expedite),
            // Unreadable text is kept as the version, so that validation fails and quotes the text.
            Err(_) => Some(ExpediteSpec { version: text.clone(), ..ExpediteSpec::default() }),
        }
    }
}

/// When `expedite` lapses. An unreadable time counts as the latest, so that validation gets to see it.
fn expedite_end(expedite: &ExpediteSpec, zone: Tz) -> Time {
    Freeze::parse_end(&expedite.until, zone).unwrap_or(Time::MAX_UTC)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn two_expedites_are_compared_in_the_time_zone_of_the_policy() {
        // In Los Angeles, 1 June ends at 07:00 UTC on 2 June.
        let spec = json!({
            "schedule": {"timeZone": "America/Los_Angeles"},
            "expedite": {"version": "1.21.0", "until": "2026-06-01"},
        });
        let mut policy = UpdatePolicy::new("web", serde_json::from_value(spec).unwrap());
        let annotated = json!({"version": "1.22.0", "until": "2026-06-02T03:00:00Z"});
        policy.annotations_mut().insert(names::EXPEDITE_ANNOTATION.into(), annotated.to_string());
        assert_eq!(policy.effective_spec().expedite.unwrap().version, "1.21.0");
    }
}
