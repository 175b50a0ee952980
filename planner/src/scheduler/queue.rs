//! The queue of one policy. Its eligible nodes go in, and each comes out with a slot, a download or a reason to wait.

use std::collections::{BTreeMap, BTreeSet};

use models::{
    policy::{Capacity, Rules},
    version::Version,
};

use super::{
    Assignment, Assignments, PdbIndex, SlotLimit, Tail, Wait, WaitReason,
    candidate::{Candidate, Download},
    capacity::CapacityIndex,
    downloads::DownloadPlaces,
    growth,
    inputs::Inputs,
};
use crate::{
    analysis,
    cluster::Policy,
    eligibility::Urgency,
    ledger_draft::LedgerDraft,
    lifecycle,
    rollout::RolloutState,
    snapshot::{NodeView, Work, count_nodes},
    timed::Timers,
};

/// The most slots in the whole fleet, whatever the limits, so that the ledger fits in one ConfigMap.
const MOST_SLOTS: usize = 2000;

/// One policy's room for more nodes.
pub(super) struct PolicyQueue<'a> {
    inputs: Inputs<'a>,
    policy: &'a Policy,
    rules: &'a Rules,
    /// The policy's `maxUnavailable`, in nodes.
    limit: usize,
    /// The fleet's `maxUnavailable`, in nodes.
    fleet_limit: usize,
    /// How many canaries a rollout needs.
    canaries: usize,
    /// The slots that count against the limit, also those of nodes that have joined or left the policy since.
    taken: Vec<TakenSlot<'a>>,
    /// Whether one of those slots is for a reboot that no earlier reboot has proven. The answer is stored, because
    /// every waiting node asks for it in every pass.
    has_reboot_canary: bool,
    /// The values of the topology key on the nodes that hold those slots.
    busy_topologies: BTreeSet<Option<&'a str>>,
    /// How many nodes others have taken out of service, if the policy counts them.
    other_unavailable: usize,
    /// The limit that `rollout.growth` sets, for each version that a candidate is due.
    batch_sizes: BTreeMap<&'a Version, usize>,
}

struct TakenSlot<'a> {
    /// The node is absent if it has been deleted.
    node: Option<&'a NodeView<'a>>,
    version: Version,
    is_for_requested_reboot: bool,
    has_failed: bool,
}

impl<'a> PolicyQueue<'a> {
    pub fn new(inputs: &Inputs<'a>, draft: &LedgerDraft, policy: &'a Policy, rules: &'a Rules) -> Self {
        let snapshot = inputs.snapshot;
        let mut taken = Vec::new();
        let mut has_reboot_canary = false;
        for (name, slot) in &draft.ledger.slots {
            let node = snapshot.node(name);
            if slot.policy == policy.name || node.is_some_and(|node| node.is_in(&policy.name)) {
                let is_for_requested_reboot = draft.is_for_requested_reboot(slot);
                let has_failed = slot.blamed.is_some();
                if is_for_requested_reboot && !has_failed {
                    has_reboot_canary |= node.is_some_and(|node| !is_reboot_proven(draft, policy, node));
                }
                taken.push(TakenSlot { node, version: slot.version.clone(), is_for_requested_reboot, has_failed });
            }
        }

        let mut other_unavailable = 0;
        if rules.count_other_unavailable {
            let unavailable = snapshot.nodes_in(&policy.name).filter(|node| is_taken_out_by_another(node));
            other_unavailable = count_nodes(unavailable.filter(|node| !draft.ledger.slots.contains_key(node.name)));
        }

        let policy_size = count_nodes(snapshot.nodes_in(&policy.name));
        let fleet_size = count_nodes(snapshot.nodes.iter().filter(|node| node.object.managed));
        Self {
            inputs: *inputs,
            policy,
            rules,
            limit: rules.max_unavailable.of(policy_size),
            fleet_limit: snapshot.cluster.fleet.max_unavailable.of(fleet_size).min(MOST_SLOTS),
            canaries: rules.canary_nodes.of(count_nodes(snapshot.bottlerocket_nodes_in(&policy.name))),
            busy_topologies: taken.iter().filter_map(|slot| slot.node).map(|node| topology(rules, node)).collect(),
            taken,
            has_reboot_canary,
            other_unavailable,
            batch_sizes: BTreeMap::new(),
        }
    }

    /// Whether the policy's limit lets a node have a slot.
    pub fn has_room_for(&self, node: &NodeView) -> bool {
        // A slot for a node that is out of service already takes nothing more away.
        let others = if is_taken_out_by_another(node) { 0 } else { self.other_unavailable };
        self.taken.len() + others < self.limit
    }

    /// Gives slots to the candidates at the head of the queue, and downloads to those that come next.
    pub fn serve(
        mut self,
        mut candidates: Vec<Candidate<'a>>,
        pdbs: &mut PdbIndex<'a>,
        capacity: &mut CapacityIndex<'a>,
        assignments: &mut Assignments<'a>,
        timers: &mut Timers,
    ) {
        let now = self.inputs.snapshot.now;
        candidates.sort_by_cached_key(|candidate| candidate.position(topology(self.rules, candidate.node), now));
        capacity.put_fitting_first(&mut candidates, self.batch_size());
        let has_unobstructed_node = self.has_unobstructed_node(&candidates, pdbs);

        if self.policy.extensions.growth.is_some() {
            let draft = &assignments.draft;
            for version in candidates.iter().filter_map(|candidate| candidate.target.work.version()) {
                let size = || growth::batch_size(self.inputs.snapshot, draft, self.policy, self.canaries, version);
                self.batch_sizes.entry(version).or_insert_with(size);
            }
        }

        let waiting = self.admit(&candidates, has_unobstructed_node, pdbs, capacity, assignments, timers);

        let mut places = DownloadPlaces::new(self.batch_size(), waiting.iter().map(|(candidate, _)| *candidate));
        let limit = self.slot_limit();
        let has_admitted = waiting.len() < candidates.len();
        for (position, (candidate, reason)) in waiting.into_iter().enumerate() {
            let Candidate { node, shadow, target, .. } = *candidate;
            let is_past_canary = self.is_past_canary(&assignments.draft, candidate);
            let is_far_back = position >= self.batch_size() && is_past_canary && !self.taken.is_empty();
            let wait = Wait { work: target.work, reason, download: None, is_far_back, limit, tail: None };
            assignments.by_node[node] = Some(match candidate.download {
                Download::NotNeeded => Assignment::Wait(wait.into()),
                Download::Done(download) => Assignment::Wait(Wait { download, ..wait }.into()),
                Download::Running(order) | Download::Slow(order) => Assignment::Prepare(order.clone().into()),
                Download::NotOrdered if places.has_room_for(candidate) => {
                    places.take(candidate);
                    Assignment::Prepare(self.inputs.eligibility.order(node, shadow.next_attempt(), target.work).into())
                }
                Download::NotOrdered => {
                    // An admission changes the reason of the nodes behind it, which those that are far back do not show.
                    let has_lasting_reason = is_far_back || !has_admitted;
                    let is_in_tail = position >= self.batch_size() && !candidate.is_room_checked && has_lasting_reason;
                    let position = || candidate.position(topology(self.rules, node), now);
                    let tail = is_in_tail.then(|| Tail { position: position(), has_unobstructed_node });
                    Assignment::Wait(Wait { tail, ..wait }.into())
                }
            });

            let is_routine = target.work.is_update() || node.is_due_an_automatic_reboot();
            // Karpenter takes a soft taint for a hard one, and would launch nodes to get round it.
            let may_steer = self.rules.steer_pods && is_routine && !node.object.is_owned_by_karpenter();
            let is_soon_drained = is_past_canary && has_unobstructed_node && candidate.blocking_shortage().is_none();
            assignments.steered[node] = (may_steer && is_soon_drained) || target.urgency == Urgency::Rollback;
        }
    }

    /// Gives out slots, and returns the candidates that get none, in their order.
    ///
    /// Nodes whose pods fit elsewhere get slots first. Any slots that are left then go to the others, unless the policy
    /// wants room for every pod.
    fn admit<'c>(
        &mut self,
        candidates: &'c [Candidate<'a>],
        has_unobstructed_node: bool,
        pdbs: &mut PdbIndex<'a>,
        capacity: &mut CapacityIndex<'a>,
        assignments: &mut Assignments<'a>,
        timers: &mut Timers,
    ) -> Vec<(&'c Candidate<'a>, WaitReason<'a>)> {
        let availability = &self.policy.extensions.availability;
        // A replacement needs a node that stays. Without one, nodes that surge together would wait for each other.
        let waits_for_others = availability.capacity == Capacity::Require || availability.surge.is_some();
        let is_fetching_with_room = |candidate: &Candidate| {
            candidate.shortage.is_none()
                && candidate.obstacle.is_none()
                && matches!(candidate.download, Download::Running(_))
        };
        let first_fetching_with_room = candidates.iter().position(is_fetching_with_room);

        let mut waiting = Vec::with_capacity(candidates.len());
        let mut lacking_room = Vec::new();
        for (position, candidate) in candidates.iter().enumerate() {
            if let Some(reason) = self.wait_reason(candidate, has_unobstructed_node, &assignments.draft, pdbs) {
                waiting.push((position, reason));
                continue;
            }
            if capacity.has_replacement(candidate.node) {
                waiting.push((position, WaitReason::OtherDrains));
                continue;
            }
            let is_short_beside_others = capacity.is_short_beside_others(candidate.node);
            if is_short_beside_others && waits_for_others {
                waiting.push((position, WaitReason::RoomAfterOthers));
            } else if candidate.shortage.is_some() && first_fetching_with_room.is_some_and(|first| first < position) {
                waiting.push((position, WaitReason::NodesWithRoom));
            } else if is_short_beside_others && candidate.target.urgency == Urgency::Ordinary {
                lacking_room.push(position);
            } else {
                self.take_slot(candidate, pdbs, capacity, assignments, timers);
            }
        }
        for position in lacking_room {
            match self.wait_reason(&candidates[position], has_unobstructed_node, &assignments.draft, pdbs) {
                Some(reason) => waiting.push((position, reason)),
                None => self.take_slot(&candidates[position], pdbs, capacity, assignments, timers),
            }
        }
        waiting.sort_by_key(|(position, _)| *position);
        waiting.into_iter().map(|(position, reason)| (&candidates[position], reason)).collect()
    }

    /// The first thing that keeps a candidate from a slot.
    fn wait_reason(
        &self,
        candidate: &Candidate<'a>,
        has_unobstructed_node: bool,
        draft: &LedgerDraft,
        pdbs: &mut PdbIndex<'a>,
    ) -> Option<WaitReason<'a>> {
        let Candidate { node, target, .. } = *candidate;
        if let Some(shortage) = candidate.blocking_shortage() {
            return Some(WaitReason::NoRoom(shortage.clone()));
        }
        // A node with an obstacle is tried last, and not while another drain may be what has used up its PDB.
        if let Some(obstacle) = candidate.obstacle
            && has_unobstructed_node
        {
            let is_passing = pdbs.is_spent_by_drains(obstacle);
            return Some(if is_passing { WaitReason::OtherDrains } else { WaitReason::Drain(obstacle) });
        }
        if target.urgency != Urgency::Rollback && self.awaits_reboot_canary(draft, node) {
            return Some(WaitReason::RebootCanary);
        }
        // A rollback is no rollout of the old version.
        let rolled_out = target.work.version().filter(|_| target.urgency != Urgency::Rollback);
        if let Some(version) = rolled_out {
            if let Some(reason) = self.canary_wait(draft, version) {
                return Some(reason);
            }
            if self.taken.len() < self.limit
                && let Some(regression) = self.inputs.analysis.inconclusive(version)
            {
                return Some(WaitReason::Analysis(regression));
            }
        }

        if !self.has_room_for(node) {
            return Some(WaitReason::PolicyLimit);
        }
        if let Some(version) = rolled_out
            && let Some(&size) = self.batch_sizes.get(version)
            && self.updating_to(version) >= size
        {
            return Some(WaitReason::Growth(size));
        }
        if draft.ledger.slots.len() >= self.fleet_limit {
            return Some(WaitReason::FleetLimit(self.fleet_limit));
        }
        if !draft.has_room_for_a_slot() {
            return Some(WaitReason::FullLedger);
        }
        let own_topology = topology(self.rules, node);
        if let Some(&value) = self.busy_topologies.iter().find(|value| **value != own_topology) {
            return Some(WaitReason::Topology { key: self.rules.topology_key.as_deref().unwrap_or_default(), value });
        }

        if !matches!(candidate.download, Download::Done(_) | Download::NotNeeded) {
            // The canary is whichever node has the image first, so until then every node waits for the canary.
            let needs_canary = self.canaries > 0 && !self.is_past_canary(draft, candidate);
            return Some(if needs_canary { WaitReason::Canary } else { WaitReason::Download });
        }
        pdbs.contended(node).map(WaitReason::Pdb)
    }

    /// Makes a node wait while the rollout has all the canaries that it needs, and they have not passed.
    fn canary_wait(&self, draft: &LedgerDraft, version: &Version) -> Option<WaitReason<'a>> {
        let RolloutState::Canary { updated, last_updated } = self.rollout_state(draft, version) else { return None };
        let updating = self.updating_to(version);
        if self.canaries == 0 || updating + updated < self.canaries {
            return None;
        }
        // The rollout stage sets the timer for the end of the soak.
        match last_updated.map(|last| last + self.rules.canary_soak) {
            Some(until) if updating == 0 && self.inputs.snapshot.now < until => Some(WaitReason::CanarySoak { until }),
            _ => Some(WaitReason::Canary),
        }
    }

    /// Whether a node's requested reboot must wait for that of another node. A reboot that is not proven yet is a canary, and
    /// goes alone: it waits for the reboots under way, and all other reboots wait for it.
    fn awaits_reboot_canary(&self, draft: &LedgerDraft, node: &NodeView) -> bool {
        if !node.is_due_a_reboot() {
            return false;
        }
        if is_reboot_proven(draft, self.policy, node) {
            return self.has_reboot_canary;
        }
        self.taken.iter().any(|slot| slot.is_for_requested_reboot && !slot.has_failed)
    }

    fn is_past_canary(&self, draft: &LedgerDraft, candidate: &Candidate) -> bool {
        match candidate.target.work {
            Work::Update(version) => self.rollout_state(draft, version).is_past_canary(),
            Work::Reboot => is_reboot_proven(draft, self.policy, candidate.node),
            Work::Maintenance => true,
        }
    }

    /// How many of the slots are for `version`. That of a failed node is left out, so that another node can take its turn.
    fn updating_to(&self, version: &Version) -> usize {
        self.taken.iter().filter(|slot| slot.version == *version && !slot.has_failed).count()
    }

    fn take_slot(
        &mut self,
        candidate: &Candidate<'a>,
        pdbs: &mut PdbIndex<'a>,
        capacity: &mut CapacityIndex<'a>,
        assignments: &mut Assignments<'a>,
        timers: &mut Timers,
    ) {
        let draft = &mut assignments.draft;
        let Candidate { node, shadow, target, .. } = *candidate;
        let snapshot = self.inputs.snapshot;
        // A rollback is no rollout of the old version, and that version is not analyzed.
        if let Some(version) = target.work.version()
            && target.urgency != Urgency::Rollback
        {
            timers.take(analysis::record_admission(snapshot, draft, &self.policy.name, version));
        }
        lifecycle::give_slot(snapshot, draft, node, shadow, target);
        self.taken.push(TakenSlot {
            node: Some(node),
            version: target.work.stored_version().clone(),
            is_for_requested_reboot: node.is_due_a_reboot(),
            has_failed: false,
        });
        self.has_reboot_canary |= node.is_due_a_reboot() && !is_reboot_proven(draft, self.policy, node);
        if is_taken_out_by_another(node) {
            self.other_unavailable = self.other_unavailable.saturating_sub(1);
        }
        self.busy_topologies.insert(topology(self.rules, node));
        pdbs.reserve(node);
        capacity.reserve(node);
        assignments.by_node[node] = Some(Assignment::Admit);
    }

    /// Whether some node with no obstacle is being updated, or can be soon.
    fn has_unobstructed_node(&self, candidates: &[Candidate], pdbs: &mut PdbIndex<'a>) -> bool {
        let can_go = |candidate: &Candidate| {
            let is_slow = matches!(candidate.download, Download::Slow(_));
            candidate.obstacle.is_none() && candidate.blocking_shortage().is_none() && !is_slow
        };
        let is_going = |node: &NodeView<'a>| {
            let has_failed = node.admission().is_some_and(|admission| admission.failure.is_some());
            !has_failed && !node.is_in_maintenance() && pdbs.obstacle(node).is_none()
        };
        candidates.iter().any(can_go) || self.taken.iter().filter_map(|slot| slot.node).any(is_going)
    }

    /// How many nodes go next. It is one above the limit, so that one stalled download does not stall the queue.
    fn batch_size(&self) -> usize {
        let grown = self.batch_sizes.values().max().copied().unwrap_or(usize::MAX);
        self.limit.min(self.fleet_limit).min(grown).saturating_add(1)
    }

    fn rollout_state(&self, draft: &LedgerDraft, version: &Version) -> RolloutState {
        RolloutState::of(&draft.ledger, version, &self.policy.name)
    }

    fn slot_limit(&self) -> SlotLimit<'a> {
        let transitions = self.inputs.transitions;
        let holders = || self.taken.iter().filter_map(|slot| slot.node);
        let needs_a_person = |name: &&str| transitions.get(name).is_some_and(|step| step.needs_a_person());
        SlotLimit {
            max_unavailable: self.rules.max_unavailable,
            unhealthy_node: holders().map(|node| node.name).find(needs_a_person),
            node_in_maintenance: holders().find(|node| node.is_in_maintenance()).map(|node| node.name),
            counts_other_nodes: self.other_unavailable > 0,
        }
    }
}

fn is_taken_out_by_another(node: &NodeView) -> bool {
    !node.object.is_ready() || node.is_cordoned_by_another()
}

/// The node's value of the policy's `topologyKey`.
fn topology<'a>(rules: &Rules, node: &NodeView<'a>) -> Option<&'a str> {
    node.object.labels.get(rules.topology_key.as_ref()?)
}

/// Whether another node of the policy has rebooted since this node's reboot was requested, and has come back healthy.
fn is_reboot_proven(draft: &LedgerDraft, policy: &Policy, node: &NodeView) -> bool {
    // An earlier reboot says nothing of a kernel that has been installed since.
    if node.has_outdated_request() {
        return false;
    }
    let proven_until = draft.extensions.reboots.get(&policy.name).and_then(|reboots| reboots.proven_until);
    node.requested_at().is_some_and(|requested_at| Some(requested_at) <= proven_until)
}
