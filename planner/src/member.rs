//! A Node together with its shadow, its policy and its pods.

use std::{
    ops::{Index, IndexMut},
    sync::LazyLock,
};

use models::{
    marks::{Mark, Marks},
    policy::Rules,
    shadow::{Admission, BottlerocketShadowStatus, Past, Report},
    version::{self, Version},
};

use crate::{
    World,
    world::{Node, Pod, Policy, Shadow},
};

pub(crate) struct Member<'w> {
    /// Its place among all members.
    index: usize,
    pub name: &'w str,
    pub node: &'w Node,
    /// Absent too while the shadow of that name is unreadable, or belongs to an earlier node.
    pub shadow: Option<&'w Shadow>,
    /// Absent for a node that is not managed.
    pub policy: Option<&'w Policy>,
    pub running: Option<Version>,
    pub pods: &'w [Pod],
}

/// Every Node, in order of name.
pub(crate) fn all(world: &World) -> Vec<Member<'_>> {
    let mut policies: Vec<_> = world.policies.values().collect();
    policies.sort_by_key(|policy| (policy.generated, std::cmp::Reverse(policy.priority)));

    let mut pods = world.pods.by_node();
    let members = world.nodes_with_shadows().enumerate().map(|(index, (name, node, shadow))| {
        let shadow = shadow.filter(|shadow| shadow.node_uid.as_ref().is_none_or(|uid| *uid == node.uid));
        let reported = shadow.and_then(|shadow| version::parse(&shadow.status.as_ref()?.current_version).ok());
        let policy = policies.iter().find(|policy| node.managed && policy.selector.matches(&node.labels));
        let running = reported.or_else(|| node.version.clone());
        Member {
            index,
            name,
            node,
            shadow,
            policy: policy.copied(),
            running,
            pods: pods.get(name).map_or(&[], Vec::as_slice),
        }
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

    /// The rules by which an update that is under way is judged, whatever has become of its policy.
    pub fn rules(&self) -> &'w Rules {
        static DEFAULT: LazyLock<Rules> = LazyLock::new(Rules::default);
        self.policy.and_then(|policy| policy.rules.as_ref().ok()).unwrap_or(&DEFAULT)
    }
}

/// A value for each member. They are visited in order, so this is read in order, as a map by name would not be.
pub(crate) struct Each<T>(Vec<T>);

impl<T: Clone + Default> Each<T> {
    pub fn of(members: &[Member]) -> Self {
        Self(vec![T::default(); members.len()])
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
