//! What the checks of all nodes share. The earlier stages' outputs go in, and a [`Context`] comes out.

use std::{cell::RefCell, collections::BTreeMap};

use models::{time::Time, version::Version};

use super::{calendar::Calendar, trigger::Triggers};
use crate::{
    analysis::Analysis,
    rollout::{self, Rollouts},
    snapshot::{Snapshot, count_nodes},
    timed::{Timed, Timers},
};

pub(super) struct Context<'a> {
    pub snapshot: &'a Snapshot<'a>,
    pub analysis: &'a Analysis<'a>,
    pub rollouts: &'a Rollouts<'a>,
    pub calendar: Calendar<'a>,
    pub triggers: Triggers,
    /// Whether the cluster has several nodes, and at most one of them is Ready.
    pub has_one_ready_node_left: bool,
    /// The answers of [`Context::finished_at`]. Every node of a policy asks the same, and an answer visits many nodes.
    finished: RefCell<BTreeMap<(&'a str, &'a Version), Option<Time>>>,
}

impl<'a> Context<'a> {
    pub fn new(snapshot: &'a Snapshot<'a>, analysis: &'a Analysis<'a>, rollouts: &'a Rollouts<'a>) -> Timed<Self> {
        let mut timers = Timers::new(snapshot.now);
        let calendar = Calendar::new(snapshot.cluster, snapshot.now);
        let triggers = timers.take(Triggers::new(snapshot, &calendar));
        let ready_nodes = count_nodes(snapshot.nodes.iter().filter(|node| node.object.is_ready()));
        timers.attach(Self {
            snapshot,
            analysis,
            rollouts,
            calendar,
            triggers,
            has_one_ready_node_left: snapshot.cluster.nodes.len() > 1 && ready_nodes <= 1,
            finished: RefCell::default(),
        })
    }

    /// When `policy` finished with `version`, if it has.
    pub fn finished_at(&self, policy: &'a str, version: &'a Version) -> Option<Time> {
        let draft = &self.rollouts.draft;
        let mut answers = self.finished.borrow_mut();
        *answers.entry((policy, version)).or_insert_with(|| rollout::finished_at(self.snapshot, draft, policy, version))
    }
}
