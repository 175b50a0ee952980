//! The state of one planning pass.

use std::collections::BTreeMap;

use models::{
    ledger::{Ledger, Slot},
    marks::Marks,
    policy::PrometheusGate,
    shadow::{BottlerocketShadowSpec, Reason, Step},
    time::Time,
    version::Version,
};

use crate::{
    Plan, World, Write,
    calendar::Gaps,
    health::Health,
    member::{Each, Member},
    offers::{self, Offers},
    workloads::Workloads,
};

pub(crate) struct Pass<'w> {
    pub world: &'w World,
    /// Every Node, in order of name.
    pub members: &'w [Member<'w>],
    pub now: Time,
    /// The ledger as it is to be. Nothing may be done on the strength of a slot that is only here.
    pub ledger: Ledger,
    pub offers: BTreeMap<&'w str, Offers<'w>>,
    /// Whether a policy has finished with a version. Every node that comes after it asks the same.
    pub finished: BTreeMap<(String, Version), bool>,
    pub gaps: Gaps<'w>,
    pub health: BTreeMap<Version, Health>,
    pub verdicts: Each<Option<Verdict>>,
    slotted: Each<bool>,
    workloads: Option<Workloads<'w>>,
    specs: Each<Option<Box<BottlerocketShadowSpec>>>,
    plan: Plan,
}

/// What a node's status is to say.
#[derive(Clone, Debug)]
pub(crate) struct Verdict {
    pub reason: Reason,
    pub message: String,
    pub step: Option<Step>,
    /// The version that the node is to get.
    pub due: Option<Version>,
}

impl Verdict {
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self { reason, message: message.into(), step: None, due: None }
    }

    pub fn updating(step: Step, message: impl Into<String>) -> Self {
        Self { step: Some(step), ..Self::new(Reason::Updating, message) }
    }

    pub fn due(self, version: &Version) -> Self {
        Self { due: Some(version.clone()), ..self }
    }
}

impl<'w> Pass<'w> {
    pub fn new(world: &'w World, members: &'w [Member<'w>], now: Time) -> Self {
        let mut pass = Self {
            world,
            members,
            now,
            ledger: world.ledger.ledger.clone(),
            offers: offers::by_flavor(members),
            finished: BTreeMap::new(),
            gaps: Gaps::new(),
            health: BTreeMap::new(),
            verdicts: Each::of(members),
            slotted: Each::of(members),
            workloads: None,
            specs: Each::of(members),
            plan: Plan::default(),
        };
        for name in world.ledger.ledger.slots.keys() {
            pass.member(name).inspect(|member| pass.slotted[member] = true);
        }
        pass
    }

    pub fn member(&self, name: &str) -> Option<&'w Member<'w>> {
        self.members.binary_search_by(|member| member.name.cmp(name)).ok().map(|index| &self.members[index])
    }

    /// Whether the node has a slot, is getting one, or is only now losing it.
    pub fn has_slot(&self, member: &Member) -> bool {
        self.slotted[member]
    }

    /// Whether it will have one once the ledger is written.
    pub fn keeps_slot(&self, member: &Member) -> bool {
        self.has_slot(member) && self.ledger.slots.contains_key(member.name)
    }

    pub fn give_slot(&mut self, member: &Member, slot: Slot) {
        self.slotted[member] = true;
        self.ledger.slots.insert(member.name.into(), slot);
    }

    pub fn workloads(&mut self) -> &Workloads<'w> {
        self.workloads.get_or_insert_with(|| Workloads::count(&self.world.pods))
    }

    /// Whether the operator is to leave the node with no mark at all, even if it is unhealthy.
    pub fn is_letting_go(&self, member: &Member) -> bool {
        !member.node.managed || self.world.is_decommissioning()
    }

    /// Every version that some host of this flavor is offered.
    pub fn offered_to(&self, flavor: &str) -> impl Iterator<Item = &'w Version> {
        self.offers.get(flavor).into_iter().flat_map(|offers| offers.versions.iter().copied())
    }

    /// Whether a deadline has passed. If not, the controller will wake for it, so no wait can be forgotten.
    pub fn is_past(&mut self, deadline: Time) -> bool {
        if self.now < deadline {
            self.plan.wake_at = Some(self.plan.wake_at.map_or(deadline, |wake_at| wake_at.min(deadline)));
        }
        deadline <= self.now
    }

    pub fn write(&mut self, write: Write) {
        self.plan.writes.push(write);
    }

    pub fn set_spec(&mut self, member: &Member<'w>, spec: BottlerocketShadowSpec) {
        if member.shadow.is_some_and(|shadow| shadow.spec != spec) {
            self.specs[member] = Some(spec.into());
        }
    }

    pub fn sets_spec(&self, member: &Member) -> bool {
        self.specs[member].is_some()
    }

    /// Changes a node's marks, and returns whether they were as wanted already.
    pub fn edit_marks(&mut self, member: &Member, edit: impl FnOnce(&mut Marks)) -> bool {
        let Ok(marks) = &member.node.marks else { return false };
        let mut next = marks.clone();
        edit(&mut next);
        let unchanged = next == *marks;
        if !unchanged {
            self.write(Write::Marks(member.name.into(), next.into()));
        }
        unchanged
    }

    pub fn read_gate(&mut self, gate: &PrometheusGate) {
        if !self.plan.gates.contains(gate) {
            self.plan.gates.push(gate.clone());
        }
    }

    pub fn finish(mut self) -> Plan {
        let stored = &self.world.ledger;
        let changed = self.ledger != stored.ledger || stored.retry.is_some();
        let ledger = changed.then(|| Write::Ledger(self.ledger.into()));
        let specs = self
            .members
            .iter()
            .filter_map(|member| self.specs[member].take().map(|spec| Write::Spec(member.name.into(), spec)));
        let mut writes: Vec<_> = ledger.into_iter().chain(specs).chain(self.plan.writes).collect();
        writes.sort_by_key(|write| matches!(write, Write::Status(..) | Write::CreateShadow(_)));
        Plan { writes, ..self.plan }
    }
}
