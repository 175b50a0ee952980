//! What holds each NodeOperation back. The cluster's state goes in, and an [`OperationOutlook`] comes out for each
//! request that has work to do.

use std::collections::BTreeMap;

use models::{operation::OperationType, time::Time, version::Version};

use super::{Wait, first_stages::with_eligibility};
use crate::{
    cluster::ClusterState,
    eligibility::{Checkpoint, Eligibility},
    render::{self, Adviser},
};

/// The next step of one request. It knows nothing of the queue.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OperationOutlook {
    /// The kind of work.
    pub type_: OperationType,
    /// What keeps the node from being drained. Nothing does once it has been.
    pub wait: Option<Wait>,
    /// The version of the update whose reboot serves the request too, if there is one.
    pub update: Option<Version>,
}

/// The outlook of each request, by the name of its node.
pub type OperationOutlooks = BTreeMap<String, OperationOutlook>;

/// Works out what is next for each request.
pub fn operation_outlooks(cluster: &ClusterState, now: Time) -> OperationOutlooks {
    with_eligibility(cluster, now, |snapshot, rollouts, eligibility| {
        let mut outlooks = BTreeMap::new();
        for node in &snapshot.nodes {
            let Some(type_) = node.requested_work().and_then(|work| work.operation()) else { continue };
            let checkpoint = match node.operation_admission() {
                // The cordon of the node's update is no reason to say that the request waits.
                None if node.has_slot() => Some(Checkpoint::Commit),
                None => Some(Checkpoint::Admission),
                Some(_) if node.commit().is_some() => None,
                Some(_) if node.is_cordoned() => Some(Checkpoint::Commit),
                Some(_) => Some(Checkpoint::Cordon),
            };
            let mut wait = None;
            if let Some(checkpoint) = checkpoint
                && let Eligibility::Blocked(_, blocker) = eligibility.operation_at(node, checkpoint).value.eligibility
            {
                let status = render::blocker_status(&blocker, node.clock(now));
                let adviser = Adviser { cluster, draft: &rollouts.draft, node, due: None, now };
                let advice = adviser.for_operation_blocker(&blocker);
                wait =
                    Some(Wait { version: None, reason: status.reason, message: status.message, advice, awaited: None });
            }
            let queued = eligibility.next_work(node).and_then(|target| target.work.version());
            let update = queued.or(node.update_admission().map(|admission| &admission.order.version));
            let update = update.filter(|_| node.is_due_a_reboot()).cloned();
            outlooks.insert(node.name.to_owned(), OperationOutlook { type_, wait, update });
        }
        outlooks
    })
}
