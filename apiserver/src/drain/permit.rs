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
