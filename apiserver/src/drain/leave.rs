//! Whether a node may be drained.

use models::{
    drain::DrainRules,
    marks::Marks,
    shadow::{BottlerocketShadowSpec, BottlerocketShadowStatus, State, Step},
    time::{Span, Time},
};

/// A controller that runs calls a drain off when its window closes. In case none does, the leave to cordon expires this
/// long after the wait for load balancers should have ended.
const CORDON_WITHIN: Span = Span::minutes(5);

/// The controller's leave to drain a node, and its terms.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Leave {
    /// The attempt.
    pub attempt: String,
    /// How to drain.
    pub rules: DrainRules,
    /// Whether to cordon even if a dry run is refused.
    pub try_blockers: bool,
    /// When the controller allowed the drain.
    pub since: Option<Time>,
    /// The latest time for the cordon.
    pub cordon_by: Option<Time>,
}

impl Leave {
    /// The leave for `attempt`, or with none for Brupop's agent, which knows of no attempts.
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
        let Some(admission) = &spec.admission else {
            // Brupop's controller asked for this, and ours has yet to take it over.
            return attempt.is_none().then(|| Self {
                attempt: "brupop".into(),
                rules: DrainRules::default(),
                try_blockers: true,
                since: None,
                cordon_by: None,
            });
        };
        let own = &admission.order.attempt;
        let progress = status.and_then(|status| status.progress(own));
        let given_up = progress.is_some_and(|progress| progress.failure.is_some() || progress.step == Step::Undone);
        let claimed = marks.record.claim.as_ref() == Some(&admission.id);
        if !claimed
            || given_up
            || admission.ended
            || admission.failure.is_some()
            || attempt.is_some_and(|asked| asked != own)
        {
            return None;
        }
        let mut leave = Self {
            attempt: own.clone(),
            rules: admission.drain.clone(),
            try_blockers: admission.try_blockers,
            since: admission.draining_since,
            cordon_by: admission.draining_since.map(|since| since + admission.drain.load_balancer_wait + CORDON_WITHIN),
        };
        if attempt.is_none() {
            // Brupop's agent waits for load balancers itself, and cannot be deferred.
            (leave.rules.load_balancer_wait, leave.try_blockers) = (Span::ZERO, true);
            leave.since = None;
            leave.cordon_by = None;
        }
        Some(leave)
    }
}
