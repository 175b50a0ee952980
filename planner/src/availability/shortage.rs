//! Finds the pods that are sure not to fit. Nodes that leave together go in, and a [`Shortage`] comes out if there is one.
//!
//! Packing pods perfectly is too hard to compute, and the scheduler does not do it either. So this applies two tests that
//! no packing can pass if they fail:
//!
//! 1. The other nodes must have room for as many pods of each shape as there are, even if no other pod moves.
//! 2. The pods that can go only to certain nodes must not, in all, request more of a resource than those nodes have free.

use std::{cmp::Reverse, collections::BTreeMap, fmt};

use super::{
    departure::{Departure, MovingPod},
    room::{Room, ShapeId},
};
use crate::cluster::resources::{CPU, PODS, STANDARD};

/// A shape is left out of the tests once its hosts have this many times the room that all the moving pods need.
const PLENTY: u64 = 2;
/// The second test is made for the hosts of each shape that has at most this many, and for all hosts together.
const FEW_HOSTS: usize = 64;

/// Pods that fit on no other node.
#[derive(Clone)]
pub(crate) struct Shortage<'a> {
    /// No fewer pods than these will wait. Of pods that compete for the same room, the largest are named.
    pub pods: Vec<MovingPod<'a>>,
    /// The resource that is short, with how much of it those pods request. It is absent if no node would do at all.
    pub resource: Option<(&'a str, u64)>,
}

/// A shape that has little room to spare.
struct Tight {
    shape: ShapeId,
    /// The places of the nodes that have room for the shape, in order.
    hosts: Vec<usize>,
    /// How many of the shape's pods pass the first test.
    placeable: u64,
}

/// How many pods of each shape are left over.
type LeftOver = BTreeMap<ShapeId, u64>;

impl<'a> Room<'a> {
    /// The shortage if the nodes of all these departures are away at once. Pods of the first are named first.
    pub fn shortage(&mut self, departures: &[&Departure<'a>]) -> Option<Shortage<'a>> {
        let mut counts = BTreeMap::<ShapeId, u64>::new();
        for (shape, pods) in departures.iter().flat_map(|departure| &departure.pods) {
            *counts.entry(*shape).or_default() += pods.len() as u64;
        }
        let is_away = |node: &str| departures.iter().any(|departure| departure.nodes.contains(node));
        let tight = self.tight_shapes(&counts, is_away);

        let mut left_over = LeftOver::new();
        for shape in tight.iter().filter(|tight| tight.placeable < counts[&tight.shape]) {
            left_over.insert(shape.shape, counts[&shape.shape] - shape.placeable);
        }
        let mut resource = left_over.keys().find_map(|shape| self.scarcest(*shape));
        if let Some((short, crowded_out)) = self.worst_crowding(&tight) {
            resource.get_or_insert(short);
            for (shape, count) in crowded_out {
                *left_over.entry(shape).or_default() += count;
            }
        }

        let mut pods = Vec::new();
        for (shape, count) in left_over {
            let of_shape = departures.iter().filter_map(|departure| departure.pods.get(&shape)).flatten();
            pods.extend(of_shape.take(count as usize));
        }
        let requested = |name| {
            pods.iter().map(|moving: &MovingPod| moving.pod.group.needs.requests.get(name)).fold(0, u64::saturating_add)
        };
        let resource = resource.map(|name| (name, requested(name)));
        (!pods.is_empty()).then_some(Shortage { pods, resource })
    }

    /// The shortage if the nodes of both departures are away at once, if that strands more pods than they do one after the
    /// other. So a pod that waits anyway holds up no other node.
    pub fn shortage_together(&mut self, own: &Departure<'a>, others: &Departure<'a>) -> Option<Shortage<'a>> {
        let together = self.shortage(&[own, others])?;
        let mut apart = 0;
        for departure in [own, others] {
            apart += self.shortage(&[departure]).map_or(0, |shortage| shortage.pods.len());
        }
        (together.pods.len() > apart).then_some(together)
    }

    /// A node for each moving pod, as a forecast needs. Each pod takes the first node that still has room, if there is one.
    pub fn destinations(&mut self, departure: &Departure<'a>) -> Vec<(MovingPod<'a>, Option<&'a str>)> {
        let mut taken = BTreeMap::<(usize, &str), u64>::new();
        let mut destinations = Vec::new();
        for (&shape, pods) in &departure.pods {
            let requests = self.shape(shape).requests;
            let priority = self.shape(shape).priority;
            let mut position = 0;
            for &moving in pods {
                let mut destination = None;
                while let Some(host) = self.host(shape, position) {
                    let fits = requests.iter().all(|(resource, amount)| {
                        let used = taken.get(&(host.node, resource)).copied().unwrap_or(0);
                        amount <= self.free(host.node, resource, priority).saturating_sub(used)
                    });
                    if fits && !departure.nodes.contains(self.name(host.node)) {
                        for (resource, amount) in requests.iter() {
                            *taken.entry((host.node, resource)).or_default() += amount;
                        }
                        destination = Some(self.name(host.node));
                        break;
                    }
                    position += 1;
                }
                destinations.push((moving, destination));
            }
        }
        destinations
    }

    /// Makes the first test, and returns the shapes that do not have plenty of room.
    fn tight_shapes(&mut self, counts: &BTreeMap<ShapeId, u64>, is_away: impl Fn(&str) -> bool) -> Vec<Tight> {
        let mut totals = BTreeMap::<&str, u64>::new();
        for (&shape, &count) in counts {
            for (resource, amount) in self.shape(shape).requests.iter() {
                let total = totals.entry(resource).or_default();
                *total = total.saturating_add(amount.saturating_mul(count));
            }
        }

        let mut tight = Vec::new();
        for (&shape, &count) in counts {
            let requests = self.shape(shape).requests.iter();
            let copies_for_all = requests.map(|(resource, amount)| totals[resource].div_ceil(amount)).max();
            let plenty = copies_for_all.unwrap_or(count).saturating_mul(PLENTY);
            let mut hosts = Vec::new();
            let mut copies: u64 = 0;
            let mut position = 0;
            while copies < plenty {
                let Some(host) = self.host(shape, position) else {
                    tight.push(Tight { shape, hosts, placeable: copies.min(count) });
                    break;
                };
                position += 1;
                if !is_away(self.name(host.node)) {
                    hosts.push(host.node);
                    copies = copies.saturating_add(host.copies);
                }
            }
        }
        tight
    }

    /// Makes the second test, and returns the resource and the pods of its worst failure.
    ///
    /// Each priority is tested by itself, because a pod has the room of every pod that it can preempt.
    fn worst_crowding(&mut self, tight: &[Tight]) -> Option<(&'a str, LeftOver)> {
        let mut by_priority = BTreeMap::<i32, Vec<&Tight>>::new();
        for shape in tight.iter().filter(|shape| shape.placeable > 0) {
            by_priority.entry(self.shape(shape.shape).priority).or_default().push(shape);
        }

        let mut failures = Vec::new();
        for (priority, shapes) in by_priority.into_iter().filter(|(_, shapes)| shapes.len() > 1) {
            let mut all_hosts: Vec<usize> = shapes.iter().flat_map(|shape| shape.hosts.iter().copied()).collect();
            all_hosts.sort_unstable();
            all_hosts.dedup();
            let mut host_sets: Vec<&[usize]> = shapes.iter().map(|shape| &shape.hosts[..]).collect();
            host_sets.retain(|hosts| hosts.len() <= FEW_HOSTS);
            host_sets.push(&all_hosts);
            host_sets.sort_unstable();
            host_sets.dedup();
            for hosts in host_sets {
                let mut confined = shapes.clone();
                confined.retain(|shape| shape.hosts.iter().all(|host| hosts.binary_search(host).is_ok()));
                failures.extend(self.crowding(&confined, hosts, priority));
            }
        }
        failures.into_iter().max_by_key(|(_, left_over)| left_over.values().sum::<u64>())
    }

    /// For each resource that `hosts` have too little of, the fewest pods of `shapes` that must stay out.
    fn crowding(&mut self, shapes: &[&Tight], hosts: &[usize], priority: i32) -> Vec<(&'a str, LeftOver)> {
        let mut requests = BTreeMap::<&str, Vec<(u64, &Tight)>>::new();
        for &shape in shapes {
            for (resource, amount) in self.shape(shape.shape).requests.iter() {
                requests.entry(resource).or_default().push((amount, shape));
            }
        }

        let mut failures = Vec::new();
        for (resource, mut amounts) in requests {
            let free: u128 = hosts.iter().map(|host| u128::from(self.free(*host, resource, priority))).sum();
            let requested: u128 =
                amounts.iter().map(|(amount, shape)| u128::from(*amount) * u128::from(shape.placeable)).sum();
            let mut excess = requested.saturating_sub(free);
            let mut left_over = LeftOver::new();
            amounts.sort_by_key(|(amount, _)| Reverse(*amount));
            for (amount, shape) in amounts {
                let count = excess.div_ceil(amount.into()).min(shape.placeable.into());
                if count > 0 {
                    left_over.insert(shape.shape, count as u64);
                    excess = excess.saturating_sub(count * u128::from(amount));
                }
            }
            if !left_over.is_empty() {
                failures.push((resource, left_over));
            }
        }
        failures
    }
}

/// Such as "2 pods, 14 CPU, fit nowhere else: shop/db-0, shop/db-1".
impl fmt::Display for Shortage<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        const NAMED: usize = 3;
        let count = self.pods.len();
        let (noun, verb) = if count == 1 { ("pod", "fits") } else { ("pods", "fit") };
        let amount = match self.resource {
            None | Some((PODS, _) | (_, 0)) => String::new(),
            Some((CPU, millis)) => format!(", {} CPU,", millis as f64 / 1000.0),
            Some((name, bytes)) if STANDARD.contains(&name) => format!(", {} MiB of {name},", bytes.div_ceil(1 << 20)),
            Some((name, amount)) => format!(", {amount} {name},"),
        };
        let names: Vec<String> = self.pods.iter().take(NAMED).map(|moving| moving.pod.path()).collect();
        write!(f, "{count} {noun}{amount} {verb} nowhere else: {}", names.join(", "))?;
        if count > NAMED {
            write!(f, " and {} more", count - NAMED)?;
        }
        match self.resource {
            Some((PODS, _)) => write!(f, "; the other nodes have as many pods as they allow"),
            _ => Ok(()),
        }
    }
}
