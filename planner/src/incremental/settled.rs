//! The settled nodes, by class. Nodes go in and out, and the selection for the next pass comes out.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use foldhash::HashMap;
use models::time::Time;

use super::class::{ClassId, Membership};
use crate::snapshot::{HealthyPods, NotablePods, Selection, SettledPods, Standing};

/// A node that has just settled.
pub(super) struct Settling {
    pub name: Arc<str>,
    pub membership: Membership,
    pub pods: (HealthyPods, Option<Box<NotablePods>>),
}

#[derive(Default)]
pub(super) struct SettledNodes {
    members: BTreeMap<Arc<str>, Member>,
    classes: HashMap<ClassId, Class>,
    pods: SettledPods,
    /// The names of all other nodes, and perhaps of some that are gone. They are of no use while no node is settled.
    active: BTreeSet<String>,
}

struct Member {
    class: ClassId,
    queued_since: Option<Time>,
    pods: HealthyPods,
}

#[derive(Default)]
struct Class {
    by_name: BTreeSet<Arc<str>>,
    /// The same nodes in the order of their queue, if they are in one.
    by_queue: BTreeSet<(Time, Arc<str>)>,
    expires_at: Option<Time>,
}

impl SettledNodes {
    pub fn len(&self) -> usize {
        self.members.len()
    }

    pub fn class_of(&self, node: &str) -> Option<ClassId> {
        Some(self.members.get(node)?.class)
    }

    /// The active nodes and each class's representatives, unless no node is settled.
    ///
    /// The first node by name counts for the class, since a policy's status names that one. The first in the queue is there
    /// to show whether the class's turn is near.
    pub fn selection(&self) -> Option<Selection<'_>> {
        if self.members.is_empty() {
            return None;
        }
        let mut nodes: BTreeMap<_, _> = self.active.iter().map(|name| (name.as_str(), Standing::Active)).collect();
        for class in self.classes.values() {
            nodes.extend(class.by_queue.first().map(|(_, name)| (&**name, Standing::Represents(0))));
            nodes.extend(class.by_name.first().map(|name| (&**name, Standing::Represents(class.by_name.len()))));
        }
        Some(Selection { nodes, settled_pods: &self.pods })
    }

    /// Takes in the result of a pass, whose active nodes have either settled or stay `active`.
    pub fn update(&mut self, settling: Vec<Settling>, active: BTreeSet<String>) {
        self.active = active;
        for Settling { name, membership, pods: (mut healthy, notable) } in settling {
            let Membership { class: id, queued_since, expires_at } = membership;
            let class = self.classes.entry(id).or_default();
            class.expires_at = expires_at;
            class.by_name.insert(name.clone());
            class.by_queue.extend(queued_since.map(|since| (since, name.clone())));
            self.pods.add(&name, &mut healthy, notable);
            self.members.insert(name, Member { class: id, queued_since, pods: healthy });
        }
    }

    pub fn activate(&mut self, node: &str) {
        self.active.insert(node.into());
        let Some((name, member)) = self.members.remove_entry(node) else { return };
        self.pods.remove(node, &member.pods);
        let Some(class) = self.classes.get_mut(&member.class) else { return };
        class.by_name.remove(node);
        if let Some(since) = member.queued_since {
            class.by_queue.remove(&(since, name));
        }
        if class.by_name.is_empty() {
            self.classes.remove(&member.class);
        }
    }

    /// Activates the first `count` nodes of a class that is in a queue, and all nodes of any other class.
    pub fn activate_first(&mut self, class: ClassId, count: usize) {
        let Some(class) = self.classes.get(&class) else { return };
        let nodes: Vec<Arc<str>> = if class.by_queue.is_empty() {
            class.by_name.iter().cloned().collect()
        } else {
            class.by_queue.iter().take(count).map(|(_, name)| name.clone()).collect()
        };
        for node in nodes {
            self.activate(&node);
        }
    }

    /// Activates the nodes for which a deadline has come, their own or a pod's.
    pub fn activate_expired(&mut self, now: Time) {
        let has_come = |deadline: Option<Time>| deadline.is_some_and(|deadline| deadline <= now);
        let classes = self.classes.values().filter(|class| has_come(class.expires_at));
        let by_pod = self.pods.notable.iter().filter(|(_, pods)| has_come(pods.expires_at)).map(|(name, _)| name);
        let nodes: Vec<Arc<str>> = classes.flat_map(|class| &class.by_name).chain(by_pod).cloned().collect();
        for node in nodes {
            self.activate(&node);
        }
    }
}
