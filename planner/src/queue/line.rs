//! The line of one policy: who gets a slot, who downloads ahead, and what the others wait for.

use std::collections::BTreeSet;

use models::{
    ledger::Slot,
    policy::Rules,
    shadow::{BottlerocketShadowSpec, Reason, Step},
    time::{self, Time},
    version::Version,
};

use super::{Budgets, Candidate};
use crate::{
    cluster::Policy,
    member::Member,
    pass::{Pass, Verdict},
    rest, slots,
    target::{self, Target, Urgency},
};

/// The ledger must fit in one object, whatever the limit.
const MOST_SLOTS: usize = 2000;

/// What keeps a candidate from a slot.
#[derive(Clone, Copy, PartialEq)]
enum Obstacle<'w> {
    /// One of its own pods.
    Blocker,
    Canary,
    Soak {
        until: Time,
    },
    Doubt,
    Limit,
    FleetLimit,
    FullLedger,
    /// The value of the topology key whose turn it is.
    Zone(Option<&'w str>),
    Budget(&'w str),
    Download,
}

/// One policy's candidates, and the room that there is for them.
pub(super) struct Line<'w> {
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
    pub fn new(pass: &Pass<'w>, policy: &'w Policy, rules: &'w Rules, mut candidates: Vec<Candidate<'w>>) -> Self {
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
        let others = pass.nodes_in(&policy.name).filter(|member| !pass.keeps_slot(member));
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

    pub fn serve(mut self, pass: &mut Pass<'w>, budgets: &mut Budgets<'w>) {
        let candidates = std::mem::take(&mut self.candidates);
        // Blocked nodes are tried last, and not while another drain may be what has used up their budget.
        let is_moving = |member: &Member| member.admission().is_none_or(|a| a.failure.is_none());
        let others_first = candidates.iter().any(|candidate| candidate.blocker.is_none() && !candidate.slow)
            || self
                .holders
                .iter()
                .any(|(member, _)| member.is_some_and(|m| is_moving(m) && budgets.blocker(m).is_none()));

        let mut waiting = Vec::with_capacity(candidates.len());
        for candidate in &candidates {
            match self.obstacle(pass, budgets, candidate, others_first) {
                Some(obstacle) => waiting.push((candidate, obstacle)),
                None => self.take_slot(pass, budgets, candidate),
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
        for (place, (candidate, obstacle)) in waiting.into_iter().enumerate() {
            let Candidate { member, shadow, target, .. } = candidate;
            let canary_passed = self.canary_passed(pass, &target.version);
            let mut download = candidate.download.cloned();
            let room = if candidate.blocker.is_none() { ahead_unblocked } else { ahead_in_all } < wave;
            if download.is_none() && !candidate.downloaded && (room || target.urgency == Urgency::Rollback) {
                download = Some(target::order(pass, member, shadow.next_attempt(), &target.version));
                ahead_in_all += 1;
                ahead_unblocked += usize::from(candidate.blocker.is_none());
            }
            let verdict = if download.is_some() && !candidate.downloaded {
                let message = format!("downloading {}", target.version);
                Verdict { step: Some(Step::Downloading), ..Verdict::new(Reason::Downloading, message) }
            } else if place >= wave && canary_passed && !self.holders.is_empty() && obstacle != Obstacle::Blocker {
                // What holds up the head of the line changes with every wave, and must not cost a write for each node.
                Verdict::new(Reason::Queued, &far_down)
            } else {
                self.explain(pass, candidate, obstacle)
            };
            pass.verdicts[member] = Some(verdict.due(&target.version));
            pass.set_spec(member, BottlerocketShadowSpec { download, ..rest::spec(pass, member) });
            // Karpenter takes a soft taint for a hard one, and would launch nodes to get round it.
            let steer = self.rules.steer_pods && canary_passed && others_first && !member.node.is_karpenters();
            rest::tidy_marks(pass, member, steer || target.urgency == Urgency::Rollback);
        }
    }

    fn obstacle(
        &self,
        pass: &Pass,
        budgets: &mut Budgets<'w>,
        candidate: &Candidate,
        others_first: bool,
    ) -> Option<Obstacle<'w>> {
        let Candidate { member, target, .. } = candidate;
        if candidate.blocker.is_some() && others_first {
            // While others drain, a spent budget is the usual state of things and not worth a word.
            let passing =
                !self.holders.is_empty() && member.status().is_some_and(|s| s.reason != Some(Reason::Blocked));
            return Some(if passing { Obstacle::Limit } else { Obstacle::Blocker });
        }
        if target.urgency != Urgency::Rollback {
            if let Some(wait) = self.canary_wait(pass, target) {
                return Some(wait);
            }
            if self.holders.len() < self.limit && pass.doubt(&target.version).is_some() {
                return Some(Obstacle::Doubt);
            }
        }
        if self.holders.len() + self.unavailable >= self.limit {
            return Some(Obstacle::Limit);
        }
        if pass.ledger.slots.len() >= self.fleet_limit {
            return Some(Obstacle::FleetLimit);
        }
        if !pass.has_room_for_a_slot() {
            return Some(Obstacle::FullLedger);
        }
        let own = topology(self.rules, member);
        if let Some(other) = self.zones.iter().find(|zone| **zone != own) {
            return Some(Obstacle::Zone(*other));
        }
        match candidate.downloaded {
            true => budgets.contended(member).map(Obstacle::Pdb),
            // The canary is whichever node has the image first, so all have it to wait for.
            false if self.needs_canary(pass, &target.version) => Some(Obstacle::Canary),
            false => Some(Obstacle::Download),
        }
    }

    fn explain(&self, pass: &Pass, candidate: &Candidate, obstacle: Obstacle) -> Verdict {
        let version = &candidate.target.version;
        let message = match obstacle {
            Obstacle::Blocker => {
                let blocker = candidate.blocker.as_deref().unwrap_or_default();
                return Verdict::new(Reason::Blocked, format!("{blocker}; it is tried after the other nodes"));
            }
            Obstacle::Canary => format!("waiting for the canary of {version}"),
            Obstacle::Soak { until } => format!("the canary of {version} soaks until {}", time::show(until)),
            Obstacle::Doubt => format!("nothing starts while {}", pass.doubt(version).unwrap_or_default()),
            Obstacle::Limit => self.no_slot(),
            Obstacle::FleetLimit => format!("waiting for a slot (at most {} in the whole fleet)", self.fleet_limit),
            Obstacle::FullLedger => "waiting for a slot (the ledger has no room for more)".into(),
            Obstacle::Zone(zone) => {
                let key = self.rules.topology_key.as_deref().unwrap_or_default();
                format!("waiting for the nodes with {key}={}", zone.unwrap_or_default())
            }
            Obstacle::Budget(budget) => format!("waiting for its turn under budget {budget}"),
            Obstacle::Download => "waiting to download".into(),
        };
        Verdict::new(Reason::Queued, message)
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

    fn canary_wait(&self, pass: &Pass, target: &Target) -> Option<Obstacle<'w>> {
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
            Some(until) => Obstacle::Soak { until },
            None => Obstacle::Canary,
        })
    }

    fn take_slot(&mut self, pass: &mut Pass<'w>, budgets: &mut Budgets, candidate: &Candidate<'w>) {
        let Candidate { member, shadow, target, .. } = candidate;
        if target.urgency != Urgency::Rollback {
            slots::note_admission(pass, &self.policy.name, &target.version);
        }
        let slot = slots::new_slot(pass, member, shadow, target.version.clone());
        pass.give_slot(member, slot.clone());
        self.holders.push((Some(member), slot));
        self.zones.insert(topology(self.rules, member));
        budgets.reserve(member);
    }
}

fn topology<'w>(rules: &Rules, member: &Member<'w>) -> Option<&'w str> {
    member.node.labels.get(rules.topology_key.as_ref()?)
}
