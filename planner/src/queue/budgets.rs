//! What budgets will say to a node's drain, so that nodes go together only if their pods can.

use std::collections::{BTreeMap, HashMap};

use models::{drain::Role, selector::Selector, shadow::Cause};

use super::is_evicted;
use crate::{
    World,
    member::Member,
    world::{Budget, Condition, Pod, Template},
};

type Name = (String, String);
type Label<'w> = (&'w str, &'w str);
type Found<'w> = Vec<(&'w Name, &'w Budget)>;

pub(crate) struct Budgets<'w> {
    world: &'w World,
    /// By namespace, and by a label that their pods must have.
    index: HashMap<(&'w str, Option<Label<'w>>), Found<'w>>,
    /// Replicas share a template, so each is matched against the selectors once.
    covering: HashMap<*const Template, Found<'w>>,
    /// Evictions that admitted nodes have yet to make.
    reserved: BTreeMap<&'w Name, u32>,
}

impl<'w> Budgets<'w> {
    pub fn new(world: &'w World) -> Self {
        let mut index = HashMap::<_, Found>::with_capacity(world.budgets.len());
        for (name, budget) in &world.budgets {
            let label = budget.selector.as_ref().and_then(Selector::required_label);
            index.entry((name.0.as_str(), label)).or_default().push((name, budget));
        }
        Self { world, index, covering: HashMap::new(), reserved: BTreeMap::new() }
    }

    /// Why one of the node's pods cannot be evicted now, if that is known.
    pub fn blocker(&mut self, member: &Member) -> Option<String> {
        for pod in pods_to_evict(member) {
            match self.covering(pod) {
                [((_, one), _), ((_, another), _), ..] => {
                    return Some(format!(
                        "pod {} is under two budgets, {one} and {another}, which Kubernetes refuses",
                        pod.path()
                    ));
                }
                [((_, name), budget)]
                    if budget.allowed == 0 && (pod.condition == Condition::Ready || !budget.lets_unready_go) =>
                {
                    return Some(format!("budget {name} allows no eviction of pod {}", pod.path()));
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
            (reserved + need > self.world.budgets[name].allowed).then_some(name.1.as_str())
        })
    }

    pub fn reserve(&mut self, member: &Member) {
        for (name, need) in self.needs(member) {
            *self.reserved.entry(name).or_default() += need;
        }
    }

    fn needs(&mut self, member: &Member) -> BTreeMap<&'w Name, u32> {
        let mut needs = BTreeMap::new();
        for pod in pods_to_evict(member).filter(|pod| pod.condition == Condition::Ready) {
            for (name, _) in self.covering(pod) {
                *needs.entry(*name).or_default() += 1;
            }
        }
        needs
    }

    fn covering(&mut self, pod: &Pod) -> &[(&'w Name, &'w Budget)] {
        let template = &*pod.template;
        self.covering.entry(template).or_insert_with(|| {
            let (index, labels) = (&self.index, template.labels.iter().map(Some).chain([None]));
            let mut found = Found::new();
            for label in labels {
                let near = index.get(&(template.namespace.as_str(), label)).into_iter().flatten();
                found.extend(
                    near.filter(|(_, budget)| budget.selector.as_ref().is_some_and(|s| s.matches(&template.labels))),
                );
            }
            found.sort_by_key(|(name, _)| *name);
            found
        })
    }
}

fn pods_to_evict<'m>(member: &'m Member) -> impl Iterator<Item = &'m Pod> {
    // The operator's own pods stay on the node rather than wait for a budget.
    member.pods.iter().filter(|pod| pod.template.role != Role::Operator && is_evicted(pod, member.rules()))
}
