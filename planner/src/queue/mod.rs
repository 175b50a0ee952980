//! Who starts, who downloads, and who waits.
//!
//! A node downloads before it is admitted, so a slow or failing download never holds a slot.

mod budgets;
mod standing;

use std::collections::BTreeSet;

use models::{
    ledger::Slot,
    policy::Rules,
    shadow::{BottlerocketShadowSpec, Order, Reason, Step},
    time::Span,
    version::Version,
};
pub(crate) use standing::{backoff, opening, permitted, wanted};

pub(crate) use self::budgets::Budgets;
use crate::{
    flight,
    member::Member,
    pass::{Pass, Verdict},
    rest, slots, status,
    target::{self, Target, Urgency},
    world::{Condition, Pod, Policy, Shadow},
};

/// The ledger must fit in one object, whatever the limit.
const MOST_SLOTS: usize = 2000;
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
    let ready = pass.members.iter().filter(|member| member.node.ready_since.is_some()).count();
    let mut candidates = Vec::new();
    for member in pass.members.iter().filter(|member| member.node.managed) {
        let has_slot = pass.has_slot(member);
        let Some(shadow) = member.shadow.filter(|shadow| shadow.is_at_rest() && !has_slot) else { continue };
        let download = shadow.spec.download.as_ref();
        let failure = download.and_then(|order| Some((order, flight::download_failure(pass, member, order)?)));
        let verdict = match (failure, standing::standing(pass, member, ready > 1 || pass.members.len() == 1)) {
            // The order stays until its failure is in the history, from where the back-off is reckoned.
            (Some((order, failure)), _) if !status::is_recorded(member, order) => {
                pass.verdicts
                    .insert(member.name, Verdict::new(Reason::BackingOff, failure.message).due(&order.version));
                continue;
            }
            (_, Err(verdict)) => verdict,
            (Some((_, failure)), Ok(target)) => Verdict::new(Reason::Queued, failure.message).due(&target.version),
            (None, Ok(target)) => {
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
        pass.verdicts.insert(member.name, verdict);
        pass.set_spec(member, rest::spec(pass, member));
        rest::tidy_marks(pass, member, false);
    }
    candidates
}

/// Whether a drain under these rules would evict the pod.
fn is_evicted(pod: &Pod, rules: &Rules) -> bool {
    !pod.template.role.stays() && pod.condition != Condition::Terminating && !rules.drain.skips(&pod.template.labels)
}

/// One policy's candidates, and the room that there is for them.
struct Line<'w> {
    policy: &'w Policy,
    rules: &'w Rules,
    candidates: Vec<Candidate<'w>>,
    size: usize,
    limit: usize,
    fleet_limit: usize,
    /// The slots that count here, also of nodes that have joined or left the policy since their admission.
    holders: Vec<(Option<&'w Member<'w>>, Slot)>,
    /// One of them that is unhealthy, and so keeps its slot.
    stuck: Option<&'w Member<'w>>,
    /// Their values of the topology key.
    zones: BTreeSet<Option<&'w str>>,
    /// Nodes that others have taken out of service, if they count.
    unavailable: usize,
}

impl<'w> Line<'w> {
    fn new(pass: &Pass<'w>, policy: &'w Policy, rules: &'w Rules, mut candidates: Vec<Candidate<'w>>) -> Self {
        // The longest wait goes first, so a window that is too short does not always leave the same nodes out.
        candidates.sort_by_cached_key(|Candidate { member, target, blocker, .. }| {
            let status = member.status();
            let waiting_since = status.and_then(|status| status.due.as_ref()).map(|due| due.since);
            let crashes = status.map(|status| status.crash_count);
            (
                target.urgency,
                blocker.is_some(),
                crashes,
                topology(rules, member),
                &member.running,
                waiting_since.unwrap_or(pass.now),
            )
        });
        let slots = pass.ledger.slots.iter().map(|(name, slot)| (pass.member(name), slot));
        let holders =
            slots.filter(|(member, slot)| slot.policy == policy.name || member.is_some_and(|m| m.is_in(&policy.name)));
        let is_out = |member: &&Member| member.node.ready_since.is_none() || member.is_cordoned_by_another();
        let others = pass.nodes_in(&policy.name).filter(|member| !pass.ledger.slots.contains_key(member.name));
        let size = pass.nodes_in(&policy.name).count();
        let managed = pass.members.iter().filter(|member| member.node.managed).count();
        let holders: Vec<_> = holders.map(|(member, slot)| (member, slot.clone())).collect();
        let holding = || holders.iter().filter_map(|(member, _)| *member);
        Self {
            stuck: holding().find(|member| member.status().is_some_and(|s| s.reason == Some(Reason::Unhealthy))),
            zones: holding().map(|member| topology(rules, member)).collect(),
            policy,
            rules,
            candidates,
            size,
            limit: rules.max_unavailable.of(size),
            fleet_limit: pass.world.fleet.max_unavailable.of(managed).min(MOST_SLOTS),
            holders,
            unavailable: if rules.count_other_unavailable { others.filter(is_out).count() } else { 0 },
        }
    }

    fn serve(mut self, pass: &mut Pass<'w>, budgets: &mut Budgets<'w>) {
        let candidates = std::mem::take(&mut self.candidates);
        // Blocked nodes are tried last, and not while another drain may be what has used up their budget.
        let is_moving = |member: &Member| member.admission().is_none_or(|a| a.failure.is_none());
        let others_first = candidates.iter().any(|candidate| candidate.blocker.is_none() && !candidate.slow)
            || self
                .holders
                .iter()
                .any(|(member, _)| member.is_some_and(|m| is_moving(m) && budgets.blocker(m).is_none()));

        let mut waiting = Vec::new();
        for candidate in candidates {
            match self.obstacle(pass, budgets, &candidate, others_first) {
                Some(verdict) => waiting.push((candidate, verdict)),
                None if !candidate.downloaded => {
                    // The canary is whichever node has the image first, so all have it to wait for.
                    let version = &candidate.target.version;
                    let message = if self.needs_canary(pass, version) {
                        waiting_for_canary(version)
                    } else {
                        "waiting to download".into()
                    };
                    waiting.push((candidate, Verdict::new(Reason::Queued, message)))
                }
                None => self.take_slot(pass, budgets, &candidate),
            }
        }

        // About one wave downloads ahead, since a download overwrites the image that a host could go back to. The
        // spare place keeps one stalled download from stalling the line.
        let wave = self.limit.min(self.fleet_limit).saturating_add(1);
        let far_down = match self.stuck {
            Some(_) => self.no_slot(),
            None => format!("waiting behind other nodes (limit {})", self.rules.max_unavailable),
        };
        let ahead = |c: &Candidate| c.downloaded || (c.download.is_some() && !c.slow);
        let mut ahead_in_all = waiting.iter().filter(|(c, _)| ahead(c)).count();
        let mut ahead_unblocked = waiting.iter().filter(|(c, _)| ahead(c) && c.blocker.is_none()).count();
        for (place, (candidate, mut verdict)) in waiting.into_iter().enumerate() {
            let Candidate { member, shadow, target, .. } = &candidate;
            let canary_passed = self.canary_passed(pass, &target.version);
            // What holds up the head of the line changes with every wave, and must not cost a write for each node.
            if place >= wave && canary_passed && !self.holders.is_empty() && verdict.reason == Reason::Queued {
                verdict.message.clone_from(&far_down);
            }
            let mut download = candidate.download.cloned();
            let room = if candidate.blocker.is_none() { ahead_unblocked } else { ahead_in_all } < wave;
            if download.is_none() && !candidate.downloaded && (room || target.urgency == Urgency::Rollback) {
                download = Some(target::order(pass, member, shadow.next_attempt(), &target.version));
                ahead_in_all += 1;
                ahead_unblocked += usize::from(candidate.blocker.is_none());
            }
            if download.is_some() && !candidate.downloaded {
                let message = format!("downloading {}", target.version);
                verdict = Verdict { step: Some(Step::Downloading), ..Verdict::new(Reason::Downloading, message) };
            }
            pass.verdicts.insert(member.name, verdict.due(&target.version));
            pass.set_spec(member, BottlerocketShadowSpec { download, ..rest::spec(pass, member) });
            // Karpenter takes a soft taint for a hard one, and would launch nodes to get round it.
            let steer = self.rules.steer_pods && canary_passed && others_first && !member.node.is_karpenters();
            rest::tidy_marks(pass, member, steer);
        }
    }

    /// Which of the other nodes keep this one from a slot, if any do.
    fn obstacle(
        &self,
        pass: &Pass,
        budgets: &mut Budgets,
        candidate: &Candidate,
        others_first: bool,
    ) -> Option<Verdict> {
        let queued = |message: String| Some(Verdict::new(Reason::Queued, message));
        let Candidate { member, target, .. } = candidate;
        if let Some(blocker) = candidate.blocker.as_ref().filter(|_| others_first) {
            // While others drain, a spent budget is the usual state of things and not worth a word.
            let passing =
                !self.holders.is_empty() && member.status().is_some_and(|s| s.reason != Some(Reason::Blocked));
            if !passing {
                return Some(Verdict::new(Reason::Blocked, format!("{blocker}; it is tried after the other nodes")));
            }
            return queued(self.no_slot());
        }
        if target.urgency != Urgency::Rollback {
            if let Some(wait) = self.canary_wait(pass, target) {
                return queued(wait);
            }
            if self.holders.len() < self.limit
                && let Some(doubt) = pass.doubt(&target.version)
            {
                return queued(format!("nothing starts while {doubt}"));
            }
        }
        if self.holders.len() + self.unavailable >= self.limit {
            return queued(self.no_slot());
        }
        if pass.ledger.slots.len() >= self.fleet_limit {
            return queued(format!("waiting for a slot (at most {} in the whole fleet)", self.fleet_limit));
        }
        let own = topology(self.rules, member);
        if let Some(other) = self.zones.iter().find(|zone| **zone != own) {
            let key = self.rules.topology_key.as_deref().unwrap_or_default();
            return queued(format!("waiting for the nodes with {key}={}", other.unwrap_or_default()));
        }
        let budget = candidate.downloaded.then(|| budgets.contended(member)).flatten()?;
        queued(format!("waiting for its turn under budget {budget}"))
    }

    fn no_slot(&self) -> String {
        let limit = self.rules.max_unavailable;
        match self.stuck {
            Some(stuck) => format!("waiting for a slot (limit {limit}); {} is unhealthy and keeps one", stuck.name),
            None if self.unavailable > 0 => {
                format!("waiting for a slot (limit {limit}, and nodes that others took out count)")
            }
            None => format!("waiting for a slot (limit {limit})"),
        }
    }

    fn canary_passed(&self, pass: &Pass, version: &Version) -> bool {
        pass.ledger.rollout(version, &self.policy.name).is_some_and(|rollout| rollout.canary_passed)
    }

    fn needs_canary(&self, pass: &Pass, version: &Version) -> bool {
        self.rules.canary_nodes.of(self.size) > 0 && !self.canary_passed(pass, version)
    }

    fn canary_wait(&self, pass: &Pass, target: &Target) -> Option<String> {
        if !self.needs_canary(pass, &target.version) {
            return None;
        }
        let rollout = pass.ledger.rollout(&target.version, &self.policy.name);
        let wanted = self.rules.canary_nodes.of(self.size);
        let flying =
            self.holders.iter().filter(|(_, slot)| slot.version == target.version && slot.blamed.is_none()).count();
        if flying + rollout.map_or(0, |rollout| rollout.canaries.len()) < wanted {
            return None;
        }
        let soaked =
            rollout.and_then(|rollout| rollout.canaries.values().max()).map(|last| *last + self.rules.canary_soak);
        Some(match soaked.filter(|soaked| flying == 0 && *soaked > pass.now) {
            Some(soaked) => format!("the canary of {} soaks until {}", target.version, models::time::show(soaked)),
            None => waiting_for_canary(&target.version),
        })
    }

    fn take_slot(&mut self, pass: &mut Pass<'w>, budgets: &mut Budgets, candidate: &Candidate<'w>) {
        let Candidate { member, shadow, target, .. } = candidate;
        if target.urgency != Urgency::Rollback {
            slots::note_admission(pass, &self.policy.name, &target.version);
        }
        let slot = slots::new_slot(pass, member, shadow, target.version.clone());
        pass.ledger.slots.insert(member.name.into(), slot.clone());
        self.holders.push((Some(member), slot));
        self.zones.insert(topology(self.rules, member));
        budgets.reserve(member);
    }
}

fn waiting_for_canary(version: &Version) -> String {
    format!("waiting for the canary of {version}")
}

fn topology<'w>(rules: &Rules, member: &Member<'w>) -> Option<&'w str> {
    member.node.labels.get(rules.topology_key.as_ref()?)
}
