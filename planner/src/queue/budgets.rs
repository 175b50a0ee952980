//! What budgets will say to a node's drain, so that nodes go together only if their pods can.

use std::{collections::BTreeMap, sync::Arc};

use foldhash::{HashMap, HashMapExt};
use models::{
    drain::{self, Role},
    shadow::Cause,
};

use super::is_evicted;
use crate::{
    ClusterState,
    cluster::{Anchor, Pdb, Pod, PodGroup, PodHealth},
    member::Member,
};

type Name = (String, String);
type Named<'w> = (&'w Name, &'w Pdb);

pub(crate) struct Budgets<'w> {
    world: &'w ClusterState,
    /// In order of anchor.
    index: Vec<(Anchor, Named<'w>)>,
    /// Replicas share a template, so each is looked into once.
    may_block: HashMap<*const PodGroup, bool>,
    covering: HashMap<*const PodGroup, Vec<Named<'w>>>,
    /// Evictions that admitted nodes have yet to make.
    reserved: BTreeMap<&'w Name, u32>,
}

impl<'w> Budgets<'w> {
    pub fn new(world: &'w ClusterState) -> Self {
        let mut index = Vec::from_iter(world.pdbs.iter().map(|named| (named.1.anchor, named)));
        index.sort_unstable_by_key(|(anchor, _)| *anchor);
        Self { world, index, may_block: HashMap::new(), covering: HashMap::new(), reserved: BTreeMap::new() }
    }

    /// Why one of the node's pods cannot be evicted now, if that is known.
    pub fn blocker(&mut self, member: &Member) -> Option<String> {
        for pod in member.pods {
            if !(self.may_block(pod) && !pod.is_pending && must_leave(pod, member)) {
                continue;
            }
            match self.covering(pod) {
                [((_, one), _), ((_, another), _), ..] => {
                    return Some(format!(
                        "pod {} is under two budgets, {one} and {another}, which Kubernetes refuses",
                        pod.path()
                    ));
                }
                [((_, name), budget)]
                    if budget.allowed == 0 && (pod.health == PodHealth::Ready || !budget.lets_unready_go) =>
                {
                    return Some(drain::refused_by_budget(name, &pod.path(), budget.none_is_ready));
                }
                _ => {}
            }
        }
        // Only trying shows what an admission webhook will say, or that a pod never stops.
        let failure = member.last_attempt()?.failure.as_ref().filter(|failure| failure.budget.is_none())?;
        matches!(failure.cause, Cause::Deferred | Cause::Blocked | Cause::DrainTimedOut)
            .then(|| failure.message.clone())
    }

    /// The budget that the nodes already admitted would make this one wait for, if any.
    pub fn contended(&mut self, member: &Member) -> Option<&'w str> {
        self.needs(member).into_iter().find_map(|(name, need)| {
            let reserved = self.reserved.get(name)?;
            (reserved + need > self.world.pdbs[name].allowed).then_some(name.1.as_str())
        })
    }

    pub fn reserve(&mut self, member: &Member) {
        for (name, need) in self.needs(member) {
            *self.reserved.entry(name).or_default() += need;
        }
    }

    fn needs(&mut self, member: &Member) -> BTreeMap<&'w Name, u32> {
        let mut needs = BTreeMap::new();
        for pod in member.pods.iter().filter(|pod| pod.health == PodHealth::Ready && must_leave(pod, member)) {
            for (name, _) in self.covering(pod) {
                *needs.entry(*name).or_default() += 1;
            }
        }
        needs
    }

    /// Whether it may be under two budgets, or one that is spent. Most pods fail this without any selector being run.
    fn may_block(&mut self, pod: &Pod) -> bool {
        *self.may_block.entry(Arc::as_ptr(&pod.group)).or_insert_with(|| {
            anchored(&self.index, &pod.group).enumerate().any(|(nth, (_, budget))| nth > 0 || budget.allowed == 0)
        })
    }

    fn covering(&mut self, pod: &Pod) -> &[Named<'w>] {
        let template = &*pod.group;
        self.covering.entry(template).or_insert_with(|| {
            let covers = |((namespace, _), budget): &Named| {
                *namespace == template.namespace
                    && budget.selector.as_ref().is_some_and(|s| s.matches(&template.labels))
            };
            let mut found = Vec::from_iter(anchored(&self.index, template).filter(covers));
            found.sort_by_key(|(name, _)| *name);
            found
        })
    }
}

/// The budgets that cover a template, and perhaps some that do not.
fn anchored<'w>(index: &[(Anchor, Named<'w>)], template: &PodGroup) -> impl Iterator<Item = Named<'w>> {
    template.anchors.iter().flat_map(|wanted| {
        let from = index.partition_point(|(anchor, _)| anchor < wanted);
        index[from..].iter().take_while(move |(anchor, _)| anchor == wanted).map(|(_, named)| *named)
    })
}

/// The operator's own pods stay on the node rather than wait for a budget.
fn must_leave(pod: &Pod, member: &Member) -> bool {
    pod.group.role != Role::Operator && is_evicted(pod, member.rules())
}
