//! A Node together with its shadow, its policy and its pods.

use std::{
    ops::{Index, IndexMut},
    sync::LazyLock,
};

use models::{
    ledger_extensions::HealthRules,
    marks::{Mark, Marks},
    names,
    policy::Rules,
    shadow::{Admission, BottlerocketShadowStatus, Past, Report},
    time::{Span, Time},
    version::{self, Version},
};

use crate::{
    ClusterState,
    cluster::{Node, Pod, Policy, Shadow},
    conditions::NodeConditions,
};

pub(crate) struct Member<'w> {
    /// Its place among all members.
    index: usize,
    pub name: &'w str,
    pub node: &'w Node,
    /// Absent too while the shadow of that name is unreadable, or belongs to an earlier node.
    pub shadow: Option<&'w Shadow>,
    /// Absent for a node that is not managed, that no policy selects, or that waits to be adopted by `default`.
    pub policy: Option<&'w Policy>,
    pub running: Option<Version>,
    pub pods: &'w [Pod],
    /// What its shadow's conditions say.
    pub stored: NodeConditions,
    /// Since when no policy of a user has selected it, unless `default` has adopted it.
    pub policy_lost: Option<Time>,
    /// The health rules of the policy that admitted it, if it has lost that policy and still holds its slot.
    kept_rules: Option<&'w HealthRules>,
}

/// Every Node, in order of name.
pub(crate) fn all(world: &ClusterState, now: Time) -> Vec<Member<'_>> {
    let mut policies: Vec<_> = world.policies.values().collect();
    policies.sort_by_key(|policy| (policy.generated, std::cmp::Reverse(policy.priority)));

    let mut pods = world.pods.by_node();
    let members = world.nodes_with_shadows().enumerate().map(|(index, (name, node, shadow))| {
        let shadow = shadow.filter(|shadow| shadow.node_uid.as_ref().is_none_or(|uid| *uid == node.uid));
        let reported = shadow.and_then(|shadow| version::parse(&shadow.status.as_ref()?.current_version).ok());
        let selected = policies.iter().copied().find(|policy| node.managed && policy.selector.matches(&node.labels));
        let status = shadow.and_then(|shadow| shadow.status.as_ref());
        let stored = status.map(|status| NodeConditions::read(&status.conditions)).unwrap_or_default();
        let mut member = Member {
            index,
            name,
            node,
            shadow,
            policy: selected,
            running: reported.or_else(|| node.version.clone()),
            pods: pods.get(name).map_or(&[], Vec::as_slice),
            stored,
            policy_lost: None,
            kept_rules: None,
        };
        member.policy_lost = member.lost_policy_at(world, now);
        member.policy = selected.filter(|_| member.policy_lost.is_none());
        member.kept_rules = member.rules_to_keep(world);
        member
    });
    members.collect()
}

impl<'w> Member<'w> {
    pub fn status(&self) -> Option<&'w BottlerocketShadowStatus> {
        self.shadow?.status.as_ref()
    }

    pub fn report(&self) -> Option<&'w Report> {
        self.status()?.agent.as_ref()
    }

    pub fn admission(&self) -> Option<&'w Admission> {
        self.shadow?.spec.admission.as_deref()
    }

    pub fn last_attempt(&self) -> Option<&'w Past> {
        self.status()?.history.last()
    }

    /// The attempt that brought the version which the node runs.
    pub fn last_update(&self) -> Option<&'w Past> {
        self.status()?.history.iter().rfind(|past| self.runs(&past.to))
    }

    /// When the node was first seen on the version of its present admission, or else of its last update.
    pub fn rebooted_at(&self) -> Option<Time> {
        // The history rounds durations down, and the result must not come after the node's return or its first pods.
        let before_end = |past: &Past| Some(past.ended - (past.durations.health? + Span::millis(1)).duration());
        let recorded = || self.last_update().and_then(before_end);
        self.admission().and_then(|admission| admission.rebooted_at).or_else(recorded)
    }

    /// When the node first returned to service after that reboot. It is forgotten when the rollback window closes.
    pub fn returned_at(&self) -> Option<Time> {
        let marked = self.marks().and_then(|marks| marks.record.returned_at);
        let times = self.stored.rollback_window.into_iter().chain(marked);
        times.filter(|at| self.rebooted_at().is_some_and(|rebooted| rebooted.timestamp() <= at.timestamp())).min()
    }

    /// Its conditions, with what has become of its policy.
    pub fn conditions_now(&self) -> NodeConditions {
        let has_users_default =
            self.policy.is_some_and(|policy| !policy.generated && policy.name == names::DEFAULT_POLICY);
        NodeConditions { policy_lost: self.policy_lost, has_users_default, ..self.stored }
    }

    pub fn marks(&self) -> Option<&'w Marks> {
        self.node.marks.as_ref().ok()
    }

    pub fn runs(&self, version: &Version) -> bool {
        self.running.as_ref() == Some(version)
    }

    pub fn is_in(&self, policy: &str) -> bool {
        self.policy.is_some_and(|own| own.name == policy)
    }

    pub fn is_cordoned_by_another(&self) -> bool {
        self.marks().is_some_and(|marks| marks.has_foreign(Mark::Cordon))
    }

    /// The rules of its policy, or the defaults if it has no valid one.
    pub fn rules(&self) -> &'w Rules {
        static DEFAULT: LazyLock<Rules> = LazyLock::new(Rules::default);
        self.policy.and_then(|policy| policy.rules.as_ref().ok()).unwrap_or(&DEFAULT)
    }

    pub fn health_timeout(&self) -> Span {
        self.kept_rules.map_or_else(|| self.rules().health_timeout, |kept| kept.health_timeout)
    }

    pub fn soak(&self) -> Span {
        self.kept_rules.map_or_else(|| self.rules().soak, |kept| kept.soak)
    }

    pub fn rolls_back(&self) -> bool {
        self.rules().rollback || self.kept_rules.is_some_and(|kept| kept.rollback)
    }

    pub fn after_reboot(&self) -> &'w [String] {
        self.kept_rules.map_or_else(|| &self.rules().after_reboot, |kept| &kept.after_reboot)
    }

    /// When the node fell from a user's policy, if it has no other and `defaultPolicy.adoptAfter` has not passed.
    fn lost_policy_at(&self, world: &ClusterState, now: Time) -> Option<Time> {
        if !self.node.managed || self.policy.is_some_and(|policy| !policy.generated) {
            return None;
        }
        let had_users_policy = self.stored.has_users_default
            || self.status()?.policy.as_ref().is_some_and(|name| name != names::DEFAULT_POLICY);
        let lost_at = self.stored.policy_lost.or(had_users_policy.then_some(now))?;
        let is_adopted = self.policy.is_some() && world.fleet.adopt_after.is_some_and(|wait| lost_at + wait <= now);
        (!is_adopted).then_some(lost_at)
    }

    fn rules_to_keep(&self, world: &'w ClusterState) -> Option<&'w HealthRules> {
        self.admission()?;
        let slot = world.ledger.ledger.slots.get(self.name)?;
        if world.ledger.extensions.slots.get(&slot.id).is_some_and(|slot| slot.generated_policy) {
            return None;
        }
        let admitted_by = &slot.policy;
        let is_intact = |policy: Option<&Policy>| policy.is_some_and(|policy| policy.users_rules().is_some());
        let is_lost = !(is_intact(world.policies.get(admitted_by)) && is_intact(self.policy));
        world.ledger.extensions.policies.get(admitted_by).filter(|_| is_lost)
    }
}

/// A value for each member. They are visited in order, so this is read in order, as a map by name would not be.
pub(crate) struct Each<T>(Vec<T>);

impl<T: Clone + Default> Each<T> {
    pub fn of(members: &[Member]) -> Self {
        Self(vec![T::default(); members.len()])
    }
}

impl<T> Each<T> {
    pub fn from_fn<'w>(members: &[Member<'w>], value: impl Fn(&Member<'w>) -> T) -> Self {
        Self(members.iter().map(value).collect())
    }
}

impl<T> Index<&Member<'_>> for Each<T> {
    type Output = T;
    fn index(&self, member: &Member) -> &T {
        &self.0[member.index]
    }
}

impl<T> IndexMut<&Member<'_>> for Each<T> {
    fn index_mut(&mut self, member: &Member) -> &mut T {
        &mut self.0[member.index]
    }
}
