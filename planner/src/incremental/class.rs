//! Which nodes may settle, and which of those are alike. A node and the decisions of a pass go in, and its class comes out.
//!
//! A stage that searches the snapshot's nodes sees one node of each class. So whatever such a search reads must either be in
//! [`Profile`], or keep a node from settling. What a search finds, such as the versions on offer, then changes the outcome of
//! either all the nodes of a class or none.

use std::{
    hash::BuildHasher,
    mem::{Discriminant, discriminant},
};

use foldhash::quality::FixedState;
use models::{
    names,
    shadow::{Reason, Report},
    surge::Attachment,
    time::Time,
    version::Version,
};

use crate::{
    analysis::rollback,
    cluster::Pod,
    eligibility::{Blocker, Eligibility, Idle},
    render::Decisions,
    scheduler::{self, Assignment, Tail},
    snapshot::NodeView,
};

/// A hash of a [`Profile`].
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct ClassId(u64);

pub(super) struct Membership {
    pub class: ClassId,
    /// What orders the node among those of its class, if they are in a queue.
    pub queued_since: Option<Time>,
    /// The class's next deadline.
    pub expires_at: Option<Time>,
}

/// What the nodes of one class have in common.
#[derive(Hash)]
struct Profile<'a> {
    policy: Option<&'a str>,
    running: Option<&'a Version>,
    is_managed: bool,
    is_linux: bool,
    is_ready: bool,
    is_cordoned: bool,
    is_cordoned_by_another: bool,
    has_shadow: bool,
    /// The stored reason and due version. They are also the pass's own, since it has nothing to write for the node.
    status: Option<(Option<Reason>, Option<&'a Version>)>,
    host: Option<HostProfile<'a>>,
    /// How many of its policy's rollouts began before the node joined. Those do not wait for it.
    earlier_rollouts: usize,
    /// Whether the node counts toward its policy's `rollout.growth`.
    has_followed: bool,
    blocker: Option<Discriminant<Blocker<'a>>>,
    has_trigger_fired: bool,
    tail: Option<Tail<'a>>,
    expires_at: Option<Time>,
}

#[derive(Hash)]
struct HostProfile<'a> {
    flavor: &'a str,
    available: &'a [Version],
    held_by_waves: &'a [Version],
    chosen: Option<&'a Version>,
    is_locked: bool,
    has_checked: bool,
    has_check_error: bool,
}

/// The class of a node for which the pass has nothing to write, unless the node has to stay active.
pub(super) fn membership(decisions: &Decisions, node: &NodeView) -> Option<Membership> {
    if has_work_left(decisions, node) || has_untracked_input(decisions, node) {
        return None;
    }
    let assessment = decisions.eligibility.of_idle(node);
    let mut blocker = None;
    let mut tail = None;
    match assessment.map(|assessment| &assessment.eligibility) {
        Some(Eligibility::Idle(Idle::RebootDue(_))) => return None,
        // The node may wait for a reading that is newer than its trigger's firing, and the time of a reading is not tracked.
        Some(Eligibility::Blocked(_, Blocker::ClosedGate { why: None, .. })) => return None,
        Some(Eligibility::Idle(_)) | None => {}
        Some(Eligibility::Blocked(_, found)) => blocker = Some(discriminant(found)),
        Some(Eligibility::Eligible(_)) => match &decisions.assignments.by_node[node] {
            Some(Assignment::Wait(wait)) => tail = Some(wait.tail?),
            Some(Assignment::Admit | Assignment::Prepare(_)) | None => return None,
        },
    }
    // The nodes of one class differ in their place in the queue.
    let queued_since = tail.as_mut().map(|tail| std::mem::take(&mut tail.position.due_since));

    let deadlines = [decisions.eligibility.expires_at(node), decisions.rollouts.rollbacks.window_closes_at(node)];
    let expires_at = deadlines.into_iter().flatten().min();
    let draft = &decisions.rollouts.draft;
    let rollouts = draft.ledger.releases.values().filter_map(|release| release.rollouts.get(node.policy_name()));
    let has_growth = node.policy.is_some_and(|policy| policy.extensions.growth.is_some());
    let profile = Profile {
        policy: node.policy.map(|policy| policy.name.as_str()),
        running: node.running.as_ref(),
        is_managed: node.object.managed,
        is_linux: node.object.is_linux,
        is_ready: node.object.is_ready(),
        is_cordoned: node.is_cordoned(),
        is_cordoned_by_another: node.is_cordoned_by_another(),
        has_shadow: node.shadow.is_some(),
        status: node.status().map(|status| (status.reason, node.due())),
        host: node.report().map(host_profile),
        earlier_rollouts: rollouts.filter(|rollout| rollout.started < node.object.created).count(),
        has_followed: has_growth && scheduler::has_followed(draft, node),
        blocker,
        has_trigger_fired: assessment.and_then(|assessment| assessment.trigger).is_some_and(|update| update.has_fired),
        tail,
        expires_at,
    };
    Some(Membership { class: ClassId(FixedState::default().hash_one(profile)), queued_since, expires_at })
}

fn host_profile(report: &Report) -> HostProfile<'_> {
    HostProfile {
        flavor: &report.flavor,
        available: &report.available,
        held_by_waves: &report.held_by_waves,
        chosen: report.chosen.as_ref(),
        is_locked: report.version_lock.is_some(),
        has_checked: report.checked_at.is_some(),
        has_check_error: report.check_error.is_some(),
    }
}

/// Whether any work on the node is asked for, is under way, or has left something behind.
fn has_work_left(decisions: &Decisions, node: &NodeView) -> bool {
    let cluster = decisions.snapshot.cluster;
    let Some(marks) = node.marks() else { return true };
    let is_rolling_back = decisions.rollouts.rollbacks.target(node).is_some()
        || rollback::requested_by(&decisions.rollouts.draft, node).is_some();
    !node.is_idle()
        || is_rolling_back
        || cluster.operations.contains_key(node.name)
        || node.shadow.is_some_and(|shadow| shadow.spec.download.is_some())
        || marks.record.protected_until.is_some()
        || node.object.conditions != node.object.conditions.without_ours()
}

/// Whether a decision about the node depends on something whose change would not make the node active.
fn has_untracked_input(decisions: &Decisions, node: &NodeView) -> bool {
    let snapshot = decisions.snapshot;
    // The back-off after a failure follows every edit of the PodDisruptionBudget that caused it.
    let last_update = node.history().iter().rfind(|past| past.operation().is_none());
    let has_failed = node.last_failure().is_some() || last_update.is_some_and(|past| past.failure.is_some());
    // A rollback window stays open past its end while the analysis is inconclusive.
    let is_window_overdue =
        node.returned_at().is_some() && rollback::window_end(node).is_some_and(|end| end <= snapshot.now);
    // A surge depends on the Deployment, and on its pods on other nodes.
    let may_surge = node.availability().surge.is_some();
    let is_in_surge = |pod: &Pod| {
        pod.group.attachment != Attachment::Attached || (may_surge && decisions.assignments.blocked_groups.has(pod))
    };
    // Only the loss of a Machine is reported, and not its coming.
    let machine = snapshot.cluster.machines.as_ref().zip(node.object.machine.as_ref());
    let lacks_machine = machine.is_some_and(|(machines, name)| !machines.is_in_service(name));
    // A change to a shadow whose name was shortened cannot be traced to its node.
    let has_long_name = !names::shadow_name(node.name).ends_with(node.name);
    has_failed || is_window_overdue || node.pods().iter().any(is_in_surge) || lacks_machine || has_long_name
}
