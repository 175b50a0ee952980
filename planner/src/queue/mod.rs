//! Who starts, who downloads, and who waits.
//!
//! A node downloads before it is admitted, so a slow or failing download never holds a slot.

mod budgets;
mod line;
mod standing;

use models::{
    policy::Rules,
    shadow::{Order, Reason},
    time::Span,
};
pub(crate) use standing::{opening, permitted, repair_standing, wanted};

pub(crate) use self::budgets::Budgets;
use self::line::Line;
use crate::{
    cluster::{Pod, PodHealth, Shadow},
    flight,
    member::Member,
    pass::{Pass, Verdict},
    releases, rest, rollback, status,
    target::Target,
};

/// A download that has taken this long no longer keeps another node from starting one.
const SLOW_DOWNLOAD: Span = Span::minutes(5);

/// A node that may go, but for the other nodes.
struct Candidate<'w> {
    member: &'w Member<'w>,
    shadow: &'w Shadow,
    target: Target,
    blocker: Option<String>,
    downloaded: bool,
    /// The order under which it is downloading, or has.
    download: Option<&'w Order>,
    slow: bool,
}

/// Decides about every managed node that is at rest.
pub(crate) fn admit(pass: &mut Pass) {
    let mut budgets = Budgets::new(pass.world);
    for member in pass.ledger.slots.keys().filter_map(|name| pass.member(name)) {
        if member.admission().is_none_or(|admission| admission.failure.is_none() && admission.rebooted_at.is_none()) {
            budgets.reserve(member);
        }
    }
    let mut candidates = candidates(pass, &mut budgets);
    let mut policies: Vec<_> = pass.world.policies.values().collect();
    policies.sort_by_key(|policy| std::cmp::Reverse(policy.priority));
    for policy in policies {
        let own = candidates.extract_if(.., |candidate| candidate.member.is_in(&policy.name)).collect();
        if let Ok(rules) = &policy.rules {
            Line::new(pass, policy, rules, own).serve(pass, &mut budgets);
        }
    }
}

fn candidates<'w>(pass: &mut Pass<'w>, budgets: &mut Budgets<'w>) -> Vec<Candidate<'w>> {
    let ready = pass.members.iter().filter(|member| member.node.ready_since.is_some()).take(2).count();
    let mut candidates = Vec::with_capacity(pass.members.len());
    for member in pass.members.iter().filter(|member| member.node.managed) {
        let has_slot = pass.has_slot(member);
        let Some(shadow) = member.shadow.filter(|shadow| shadow.is_at_rest() && !has_slot) else { continue };
        let download = shadow.spec.download.as_ref();
        let failure = download.and_then(|order| Some((order, flight::download_failure(pass, member, order)?)));
        let verdict = match (failure, standing::standing(pass, member, ready > 1 || pass.members.len() == 1)) {
            // The order stays until its failure is in the history, from where the back-off is reckoned.
            (Some((order, failure)), _) if !status::is_recorded(member, order) => {
                pass.verdicts[member] = Some(Verdict::new(Reason::BackingOff, failure.message).due(&order.version));
                continue;
            }
            (_, Err(verdict)) => verdict,
            (Some((_, failure)), Ok(target)) => Verdict::new(Reason::Queued, failure.message).due(&target.version),
            (None, Ok(target)) => {
                releases::restart_on_return(pass, member, &target);
                let download = download.filter(|order| order.version == target.version);
                let downloaded =
                    member.report().is_some_and(|report| report.downloaded.as_ref() == Some(&target.version));
                let slow = !downloaded && download.is_some_and(|order| pass.is_past(order.since + SLOW_DOWNLOAD));
                candidates.push(Candidate {
                    member,
                    shadow,
                    target,
                    blocker: budgets.blocker(member),
                    downloaded,
                    download,
                    slow,
                });
                continue;
            }
        };
        // A node that is to roll back gets no new pods meanwhile, unless a pause may keep it waiting for long.
        let steer = verdict.reason != Reason::Paused && rollback::target(pass, member).is_some();
        pass.verdicts[member] = Some(verdict);
        pass.set_spec(member, rest::spec(pass, member));
        rest::tidy_marks(pass, member, steer);
    }
    candidates
}

/// Whether a drain under these rules would evict the pod.
fn is_evicted(pod: &Pod, rules: &Rules) -> bool {
    !pod.group.role.stays() && pod.health != PodHealth::Terminating && !rules.drain.skips(&pod.group.labels)
}
