//! The output of the scheduler: what each eligible node does next, and every reason why one waits for other nodes.
//!
//! To add such a reason, add a [`WaitReason`], and return it from `PolicyQueue::wait_reason`. `docs/extending.md` has the
//! steps. A reason that concerns one node alone is a `Blocker` of the eligibility stage instead.

use models::{policy::Limit, shadow::Order, time::Time};

use super::{DrainObstacle, candidate::QueuePosition, pdbs::BlockedGroups};
use crate::{
    analysis::Regression,
    availability::Shortage,
    ledger_draft::LedgerDraft,
    snapshot::{PerNode, Work},
};

pub(crate) struct Assignments<'a> {
    /// The ledger, with the slots that this pass gives.
    pub draft: LedgerDraft,
    /// The assignment of each eligible node.
    pub by_node: PerNode<Option<Assignment<'a>>>,
    /// Whether each idle node is to have the taint that steers new pods to other nodes.
    pub steered: PerNode<bool>,
    /// The groups of pods that PodDisruptionBudgets keep from being evicted. They are looked for only if a node is eligible.
    pub blocked_groups: BlockedGroups,
}

pub(crate) enum Assignment<'a> {
    /// The node gets a slot.
    Admit,
    /// The node downloads its image ahead of its turn, under this order.
    Prepare(Box<Order>),
    /// The wait is boxed, since every pass has a place for each node's assignment, and most passes assign nothing.
    Wait(Box<Wait<'a>>),
}

pub(crate) struct Wait<'a> {
    pub work: Work<'a>,
    pub reason: WaitReason<'a>,
    /// The order under which the node has downloaded its image. It stays in the shadow.
    pub download: Option<&'a Order>,
    /// Whether more than a batch of nodes is ahead of this one, in a rollout that is under way.
    pub is_far_back: bool,
    pub limit: SlotLimit<'a>,
    pub tail: Option<Tail<'a>>,
}

/// A place in the tail of a queue, where a node gets neither a slot nor a download, and its pods are not checked for room.
/// Any node behind it whose position differs only in `due_since` waits in just the same way.
#[derive(Clone, Copy, Hash)]
pub(crate) struct Tail<'a> {
    pub position: QueuePosition<'a>,
    /// Whether some node with no obstacle goes first. That decides what the nodes with an obstacle are told.
    pub has_unobstructed_node: bool,
}

/// What keeps an eligible node from a slot.
#[derive(Clone)]
pub(crate) enum WaitReason<'a> {
    /// One of the node's pods cannot be evicted now, so the other nodes go first.
    Drain(DrainObstacle<'a>),
    /// The drains of other nodes have used up a PodDisruptionBudget that covers one of the node's pods.
    OtherDrains,
    Canary,
    CanarySoak {
        until: Time,
    },
    /// Another node is the first of the policy to reboot since this one was asked to.
    RebootCanary,
    /// The analysis of the version is inconclusive.
    Analysis(&'a Regression<'a>),
    /// The policy's `maxUnavailable` is reached.
    PolicyLimit,
    /// `rollout.growth` allows a batch of only this many nodes so far.
    Growth(usize),
    /// This many slots are taken in the whole fleet, and no more are allowed.
    FleetLimit(usize),
    FullLedger,
    /// The nodes with this value of `rollout.topologyKey` are being updated.
    Topology {
        key: &'a str,
        value: Option<&'a str>,
    },
    /// The nodes that hold a slot need what this PodDisruptionBudget allows.
    Pdb(&'a str),
    /// The policy requires room, and some of the node's pods fit on no other node.
    NoRoom(Shortage<'a>),
    /// The node's pods fit elsewhere, but not while the nodes that hold a slot are away too.
    RoomAfterOthers,
    /// Some of the node's pods fit on no other node, and a node whose pods all fit is about to have its image.
    NodesWithRoom,
    /// Enough nodes are downloading ahead.
    Download,
}

/// A policy's limit, and what uses it up.
#[derive(Clone, Copy)]
pub(crate) struct SlotLimit<'a> {
    pub max_unavailable: Limit,
    /// A node that keeps its slot because it is unhealthy.
    pub unhealthy_node: Option<&'a str>,
    /// A node that keeps its slot because it is in maintenance.
    pub node_in_maintenance: Option<&'a str>,
    /// Whether nodes that others have taken out of service count against the limit now.
    pub counts_other_nodes: bool,
}
