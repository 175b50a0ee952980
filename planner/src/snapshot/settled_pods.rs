//! What is kept of the pods on settled nodes, so that the analysis need not visit them. The analysis fills and reads it.

use std::{collections::BTreeMap, sync::Arc};

use foldhash::HashMap;
use models::{
    time::{Span, Time},
    version::Version,
};

use super::PodProblem;
use crate::{cluster::Pod, timed::Timed};

/// What the analysis needs to know of a node that is in service.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct NodeFacts {
    pub running: Option<Version>,
    /// Whether the node's pods can fail the release that it runs.
    pub is_governed: bool,
    /// Whether the node's pods show how their workloads do without the other releases.
    pub is_baseline: bool,
}

/// How one pod is doing.
#[derive(Clone, Debug)]
pub(crate) struct PodReading {
    pub problem: Timed<Option<PodProblem>>,
    /// The pod's last restart, unless its node's reboot explains it.
    pub last_restart: Option<Time>,
    /// The health timeout of the pod's node.
    pub health_timeout: Span,
}

/// The pods of one node that are more than simply healthy.
pub(crate) struct NotablePods {
    pub facts: Arc<NodeFacts>,
    pub pods: Box<[(Pod, PodReading)]>,
    /// When a reading may change although its pod has not.
    pub expires_at: Option<Time>,
}

/// The revision of each of a node's other pods. [`SettledPods::remove`] needs them back.
pub(crate) struct HealthyPods {
    pub facts: Arc<NodeFacts>,
    pub revisions: Box<[u32]>,
}

#[derive(Default)]
pub(crate) struct SettledPods {
    /// How many simply healthy pods each revision has on the nodes with the same facts.
    pub healthy: HashMap<Arc<NodeFacts>, HashMap<u32, usize>>,
    /// By the name of the node.
    pub notable: BTreeMap<Arc<str>, NotablePods>,
}

impl SettledPods {
    /// Adds a node's pods, and has `healthy` share its facts with other nodes.
    pub fn add(&mut self, node: &Arc<str>, healthy: &mut HealthyPods, notable: Option<Box<NotablePods>>) {
        if let Some((shared, _)) = self.healthy.get_key_value(&healthy.facts) {
            healthy.facts = shared.clone();
        }
        let counts = self.healthy.entry(healthy.facts.clone()).or_default();
        for revision in &healthy.revisions {
            *counts.entry(*revision).or_default() += 1;
        }
        if let Some(notable) = notable {
            self.notable.insert(node.clone(), *notable);
        }
    }

    pub fn remove(&mut self, node: &str, healthy: &HealthyPods) {
        self.notable.remove(node);
        let Some(counts) = self.healthy.get_mut(&healthy.facts) else { return };
        for revision in &healthy.revisions {
            match counts.get_mut(revision) {
                Some(count @ 2..) => *count -= 1,
                _ => _ = counts.remove(revision),
            }
        }
    }
}
