//! Whether a node may be drained. Its shadow and its marks go in, and a [`DrainPermit`] comes out if it may.

use models::{
    drain::DrainRules,
    marks::Marks,
    shadow::{BottlerocketShadowSpec, BottlerocketShadowStatus, State, Step},
    time::{Span, Time},
};

/// A running controller cancels a drain when its window closes. In case no controller is running, the permit to cordon
/// expires this long after the wait for load balancers should have ended.
const CORDON_WITHIN: Span = Span::minutes(5);

/// The controller's permission to drain a node, and its terms.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct DrainPermit {
    /// The attempt that the drain belongs to.
    pub attempt: String,
    /// The `drain` section of the node's policy.
    pub rules: DrainRules,
    /// Whether to cordon even if something other than a PodDisruptionBudget refuses a dry run.
    pub try_blocked_pods: bool,
    /// When the controller allowed the drain. `None` for Brupop 1.4's agent.
    pub granted_at: Option<Time>,
    /// The latest time for the cordon. `None` for Brupop 1.4's agent.
    pub cordon_by: Option<Time>,
}

impl DrainPermit {
    /// The permit for `attempt`, or `None` if the node must not be drained. Brupop 1.4's agent knows of no attempts,
    /// and names none.
    ///
    /// The Node must have been read before the shadow. The controller ends an admission in the opposite order, so
    /// a write that is conditional on that Node cannot land after the slot is released.
    pub fn of(
        spec: &BottlerocketShadowSpec,
        status: Option<&BottlerocketShadowStatus>,
        marks: &Marks,
        attempt: Option<&str>,
    ) -> Option<Self> {
        if spec.state != State::RebootedIntoUpdate {
            return None;
        }
        let is_legacy_agent = attempt.is_none();
        let Some(admission) = &spec.admission else {
            // Brupop 1.4's controller asked for this update, and this release's controller has yet to take it over.
            return is_legacy_agent.then(|| Self::for_legacy_agent("brupop".into(), DrainRules::default()));
        };

        let admitted_attempt = &admission.order.attempt;
        let is_another_attempt = attempt.is_some_and(|requested| requested != admitted_attempt);
        let is_claimed = marks.record.claim.as_ref() == Some(&admission.id);
        let controller_has_ended_it = admission.ended || admission.failure.is_some();
        let progress = status.and_then(|status| status.progress(admitted_attempt));
        let agent_has_ended_it =
            progress.is_some_and(|progress| progress.failure.is_some() || progress.step == Step::Undone);
        if is_another_attempt || !is_claimed || controller_has_ended_it || agent_has_ended_it {
            return None;
        }

        let rules = admission.drain.clone();
        if is_legacy_agent {
            return Some(Self::for_legacy_agent(admitted_attempt.clone(), rules));
        }
        let granted_at = admission.draining_since;
        let cordon_by = granted_at.map(|granted_at| granted_at + rules.load_balancer_wait + CORDON_WITHIN);
        Some(Self {
            attempt: admitted_attempt.clone(),
            rules,
            try_blocked_pods: admission.try_blockers,
            granted_at,
            cordon_by,
        })
    }

    /// Brupop 1.4's agent waits for load balancers itself, and its drain can be neither deferred nor cancelled.
    fn for_legacy_agent(attempt: String, mut rules: DrainRules) -> Self {
        rules.load_balancer_wait = Span::ZERO;
        Self { attempt, rules, try_blocked_pods: true, granted_at: None, cordon_by: None }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// The stored objects of a node that may be drained for the attempt `attempt-1`.
    struct Stored {
        spec: Value,
        progress: Value,
        claim: Option<&'static str>,
    }

    impl Stored {
        fn admitted() -> Self {
            let drain = DrainRules { load_balancer_wait: Span::minutes(2), ..DrainRules::default() };
            let admission = json!({
                "id": "slot-1",
                "order": {"attempt": "attempt-1", "version": "1.21.0", "since": Time::UNIX_EPOCH},
                "drain": drain,
                "draining_since": Time::UNIX_EPOCH,
            });
            Self {
                spec: json!({"state": "RebootedIntoUpdate", "admission": admission}),
                progress: json!({"attempt": "attempt-1", "step": "Draining"}),
                claim: Some("slot-1"),
            }
        }

        fn permit(&self, attempt: Option<&str>) -> Option<DrainPermit> {
            let spec = serde_json::from_value(self.spec.clone()).unwrap();
            let report = serde_json::from_value(json!({"sequence": 1, "progress": self.progress})).unwrap();
            let status = BottlerocketShadowStatus { agent: Some(report), ..Default::default() };
            let mut marks = Marks::default();
            marks.record.claim = self.claim.map(String::from);
            DrainPermit::of(&spec, Some(&status), &marks, attempt)
        }
    }

    #[test]
    fn the_permit_to_cordon_ends_five_minutes_after_the_wait_for_load_balancers() {
        let permit = Stored::admitted().permit(Some("attempt-1")).unwrap();
        assert_eq!(permit.cordon_by, Some(Time::UNIX_EPOCH + Span::minutes(7)));
    }

    #[test]
    fn a_permit_needs_the_right_attempt_the_claim_and_an_admission_that_nobody_has_ended() {
        assert_eq!(Stored::admitted().permit(Some("attempt-0")), None);

        type Edit = fn(&mut Stored);
        let edits: [(&str, Edit); 6] = [
            ("still preparing", |stored| stored.spec["state"] = json!("StagedAndPerformedUpdate")),
            ("no admission", |stored| stored.spec["admission"] = Value::Null),
            ("no claim", |stored| stored.claim = None),
            ("the claim of another slot", |stored| stored.claim = Some("slot-0")),
            ("ended by the controller", |stored| stored.spec["admission"]["ended"] = json!(true)),
            ("reverted by the agent", |stored| stored.progress["step"] = json!("Undone")),
        ];
        for (case, edit) in edits {
            let mut stored = Stored::admitted();
            edit(&mut stored);
            assert_eq!(stored.permit(Some("attempt-1")), None, "{case}");
        }
    }

    #[test]
    fn brupops_agent_gets_no_second_wait_for_load_balancers_and_no_deadline() {
        let permit = Stored::admitted().permit(None).unwrap();
        assert_eq!(permit.rules.load_balancer_wait, Span::ZERO);
        assert_eq!(permit.cordon_by, None);
    }
}
