//! The state of one planning pass.

use std::collections::BTreeMap;

use models::{
    ledger::{Ledger, Release},
    ledger_extensions::LedgerExtensions,
    marks::Marks,
    policy::PrometheusGate,
    shadow::{BottlerocketShadowSpec, Reason, Step},
    time::Time,
    version::Version,
};

use crate::{
    ClusterState, Plan, Write,
    calendar::Calendar,
    conditions::NodeConditions,
    health::Health,
    member::{Each, Member},
    offers::{self, Offers},
    trigger::Triggers,
    workloads::Workloads,
};

pub(crate) struct Pass<'w> {
    pub world: &'w ClusterState,
    /// Every Node, in order of name.
    pub members: &'w [Member<'w>],
    pub now: Time,
    /// The ledger as it is to be. Nothing may be done on the strength of a slot that is only here.
    pub ledger: Ledger,
    /// Its extensions, likewise.
    pub extensions: LedgerExtensions,
    /// About how large the two are.
    pub ledger_bytes: usize,
    /// Why no update may start anywhere, if the controller itself is the cause.
    pub standstill: Option<Verdict>,
    pub offers: BTreeMap<&'w str, Offers<'w>>,
    /// Whether a policy has finished with a version. Every node that comes after it asks the same.
    pub finished: BTreeMap<(String, Version), bool>,
    pub calendar: Calendar<'w>,
    pub triggers: Triggers<'w>,
    /// The versions that some node is to be rolled back from, each with one such node.
    pub rollbacks: BTreeMap<&'w Version, &'w str>,
    /// The nodes' conditions as they are to be.
    pub conditions: Each<NodeConditions>,
    pub health: BTreeMap<Version, Health>,
    pub verdicts: Each<Option<Verdict>>,
    pub slotted: Each<bool>,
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
    pub fn new(world: &'w ClusterState, members: &'w [Member<'w>], now: Time) -> Self {
        let mut pass = Self {
            world,
            members,
            now,
            ledger: world.ledger.ledger.clone(),
            standstill: standstill(world),
            offers: offers::by_flavor(members),
            finished: BTreeMap::new(),
            extensions: world.ledger.extensions.clone(),
            ledger_bytes: world.ledger.bytes,
            calendar: Calendar::default(),
            triggers: Triggers::new(),
            rollbacks: BTreeMap::new(),
            conditions: Each::from_fn(members, Member::conditions_now),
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

    /// A release in the ledger. One that is not there yet is first seen now.
    pub fn release(&mut self, version: &Version) -> &mut Release {
        let first_seen = self.now;
        self.ledger.releases.entry(version.clone()).or_insert_with(|| Release { first_seen, ..Release::default() })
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
        self.wake_at(deadline);
        deadline <= self.now
    }

    /// Has the controller plan again at `time`, unless that has passed or stands for "never".
    pub fn wake_at(&mut self, time: Time) {
        if self.now < time && time < Time::MAX_UTC {
            self.plan.deadline = Some(self.plan.deadline.map_or(time, |deadline| deadline.min(time)));
        }
    }

    /// Has the controller plan again at `time`, although no decision waits for it.
    pub fn heartbeat_at(&mut self, time: Time) {
        self.plan.wake_at = self.plan.wake_at.into_iter().chain([time]).min();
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
        let changed = self.ledger != stored.ledger || self.extensions != stored.extensions || stored.retry.is_some();
        let ledger = changed.then(|| Write::Ledger(self.ledger.into(), self.extensions.into()));
        let specs = self
            .members
            .iter()
            .filter_map(|member| self.specs[member].take().map(|spec| Write::Spec(member.name.into(), spec)));
        let mut writes: Vec<_> = ledger.into_iter().chain(specs).chain(self.plan.writes).collect();
        writes.sort_by_key(|write| matches!(write, Write::Status(..) | Write::CreateShadow(_)));
        Plan { writes, wake_at: self.plan.wake_at.into_iter().chain(self.plan.deadline).min(), ..self.plan }
    }
}

fn standstill(world: &ClusterState) -> Option<Verdict> {
    if let Some(mistake) = &world.fleet.mistake {
        let message = format!("no update starts until the chart's values are corrected: {mistake}");
        return Some(Verdict::new(Reason::InvalidPolicy, message));
    }
    let mut templates = world.pods.counts();
    templates
        .any(|(template, _)| template.is_brupops_controller)
        .then(|| Verdict::new(Reason::Paused, "no update starts until the pod of Brupop's old controller is gone"))
}
