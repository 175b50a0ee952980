//! The oracle `contained`: a release that visibly harms a node goes to no further nodes. One attempt goes in, and the
//! harm that should have prevented the attempt comes out.

use super::{
    attempts::Attempt,
    history::History,
    policy::{Policy, time_to_prove_health},
    timeline::Time,
};

/// Checks that no node had been harmed by the version of `attempt` for so long that the operator must have known.
pub(super) fn check(history: &History, attempt: &Attempt) -> Result<(), String> {
    if history.was_retried(attempt.version, Time::UNIX_EPOCH, attempt.admitted) {
        return Ok(());
    }
    for (name, node) in &history.nodes {
        let harms = node.periods(|facts| facts.harmed_by.as_ref() == Some(attempt.version));
        let Some(harm) = harms.iter().find(|harm| harm.contains(attempt.admitted)) else { continue };
        let policies = history.policies_during(node, Time::UNIX_EPOCH, attempt.admitted);

        // A node that has lost a user's policy may still be waiting for the generated policy to adopt it.
        let only_had_generated = policies.iter().all(|policy| policy.generated);
        let surely_applies = |policy: &Policy| !policy.generated || only_had_generated;
        let times = history.config_changes(harm.start, attempt.admitted);
        let was_governed = times.iter().all(|time| history.policy_at(node, *time).is_some_and(surely_applies));

        let is_tolerated = policies.iter().any(|policy| policy.tolerates_failures());
        let mut must_know_by = harm.start + time_to_prove_health(&policies) + history.lag;
        // A node that is uncordoned early, because pods have nowhere else to go, gets half a health timeout more.
        let was_uncordoned_early = node.at(harm.start).cordoned
            && node.during(harm.start, attempt.admitted).any(|facts| !facts.cordoned && facts.attempt.is_some());
        if was_uncordoned_early {
            must_know_by += policies.iter().map(|policy| policy.health_timeout()).max().unwrap_or_default() / 2;
        }
        if was_governed && !is_tolerated && must_know_by < attempt.admitted {
            let since = harm.start.format("%a %H:%M");
            return Err(format!("although that version had been harming {name} since {since}"));
        }
    }
    Ok(())
}
