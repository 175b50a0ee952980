//! The health check of one node. An attempt goes in, and the first thing comes out that its node gave before the drain
//! and does not give now.
//!
//! The node's *baseline* is what it gave: its DaemonSet pods and static pods, its extended resources and its CSI drivers.

use models::{
    drain::Role,
    ledger::Slot,
    shadow::{Baseline, Cause, Daemon},
    time::{Span, Time},
};

use super::inputs::Inputs;
use crate::{
    cluster::{Pod, PodHealth},
    snapshot::{Attempt, NodeView, last_restart, pod_problem},
    timed::{Timed, Timers},
};

/// The longest that a drain waits for a DaemonSet pod or a static pod that is starting.
const DAEMON_START_TIMEOUT: Span = Span::minutes(2);
/// For this long after a node becomes Ready it may still have the taint `not-ready`, so DaemonSets do not count it.
const TAINT_REMOVAL_TIME: Span = Span::seconds(15);

/// A node that meets its baseline.
pub(super) struct Healthy {
    pub since: Time,
    /// The last restart of a pod of the baseline.
    pub last_restart: Option<Time>,
    /// Whether the node has every pod of its baseline. It lacks those that the cluster no longer wants on it.
    pub has_all_pods: bool,
}

/// Something of its baseline that a node does not give.
pub(super) struct Shortfall {
    /// The message of the failure that this becomes if it lasts.
    pub message: String,
    /// When the thing went missing, if that is known.
    pub since: Option<Time>,
    /// Until when this cannot fail the node, because the pod's workload is coming out of an outage.
    pub grace_until: Option<Time>,
}

impl Shortfall {
    fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), since: None, grace_until: None }
    }
}

/// A pod that stays on the node and is about to be Ready, as on a node that has just joined. A baseline that was taken
/// now would leave it out.
pub(super) fn starting_daemon<'a>(node: &NodeView<'a>, now: Time) -> Timed<Option<&'a Pod>> {
    let timeout = DAEMON_START_TIMEOUT.min(node.health_timeout().half());
    for pod in node.pods() {
        if pod.group.role.stays() && pod.health == PodHealth::Starting && now < pod.since + timeout {
            return Timed::until(pod.since + timeout, Some(pod));
        }
    }
    Timed::lasting(None)
}

/// Takes the baseline of the node's pods. The slot has that of its resources and drivers.
pub(super) fn baseline(inputs: &Inputs, attempt: &Attempt) -> Timed<Baseline> {
    let mut timers = Timers::new(inputs.now);
    // A repair starts from the baseline of the attempt that failed, since it must bring back what that release broke.
    let earlier = &attempt.admission.baseline;
    let mut baseline = earlier.clone();
    for pod in attempt.node.pods() {
        let group = &pod.group;
        baseline.longest_grace = baseline.longest_grace.max(group.grace);
        if group.role.stays() {
            let was_in_baseline = earlier.daemons.iter().any(|daemon| daemon.revision == group.revision);
            if was_in_baseline || timers.take(pod_problem(attempt.node, pod, inputs.now)).is_none() {
                let workload = group.workload.clone();
                baseline.daemons.retain(|daemon| daemon.workload != workload);
                baseline.daemons.push(Daemon { workload, revision: group.revision, containers: pod.containers });
            }
        } else if matches!(group.role, Role::Replica | Role::Operator) {
            let ready = inputs.snapshot.workloads().get(&group.workload).ready;
            baseline.workloads.insert(group.workload.clone(), ready);
        }
    }
    timers.attach(baseline)
}

/// Compares the node with its baseline.
pub(super) fn check(inputs: &Inputs, attempt: &Attempt) -> Timed<Result<Healthy, Shortfall>> {
    let mut timers = Timers::new(inputs.now);
    let result = compare(inputs, attempt, &mut timers);
    timers.attach(result)
}

fn compare(inputs: &Inputs, attempt: &Attempt, timers: &mut Timers) -> Result<Healthy, Shortfall> {
    let node = attempt.node;
    let Some(ready_since) = node.object.ready_since else {
        return Err(Shortfall { since: node.object.not_ready_since, ..Shortfall::new("the Node is not Ready") });
    };

    let mut healthy = Healthy { since: ready_since, last_restart: None, has_all_pods: true };
    for daemon in &attempt.admission.baseline.daemons {
        match check_daemon(inputs, attempt, daemon, ready_since, timers)? {
            Some(pod) => {
                healthy.since = healthy.since.max(pod.since);
                healthy.last_restart = healthy.last_restart.max(last_restart(node, pod));
            }
            None => healthy.has_all_pods = false,
        }
    }
    // Work on the hardware or on kernel arguments may be meant to change what a node offers. `retry --node` says so.
    let is_change_accepted = !attempt.work().is_update()
        && attempt.shadow.retried.as_deref() == Some(attempt.admission.order.attempt.as_str());
    if !is_change_accepted {
        check_resources_and_drivers(inputs, node, attempt.slot)?;
    }
    if attempt.awaits_word_from_host() {
        return Err(Shortfall::new("the agent has not reported that the host is up"));
    }

    // Until its shadow shows the new version, the node would look as if it still needed the update.
    if node.object.version.as_ref() == Some(attempt.version()) && !node.runs(attempt.version()) {
        return Err(Shortfall::new("the agent has not reported from the new version"));
    }
    Ok(healthy)
}

/// Returns the healthy pod that stands for `daemon`, or `None` if the node no longer has to have one.
fn check_daemon<'a>(
    inputs: &Inputs,
    attempt: &Attempt<'a>,
    daemon: &Daemon,
    ready_since: Time,
    timers: &mut Timers,
) -> Result<Option<&'a Pod>, Shortfall> {
    let node = attempt.node;
    // Once the node has failed, neither an outage on other nodes nor a new revision excuses it.
    let may_be_excused = !has_failed(inputs, attempt);
    if may_be_excused && inputs.analysis.is_broken_on_old_nodes(attempt.version(), daemon.revision) {
        return Ok(None);
    }

    let is_its_pod = |pod: &&Pod| pod.group.workload == daemon.workload && pod.health != PodHealth::Terminating;
    let Some(pod) = node.pods().iter().find(is_its_pod) else {
        // A pod that the kubelet rejects has finished, and so is missing here too.
        let counted_at = ready_since + TAINT_REMOVAL_TIME;
        timers.wake_at(counted_at);
        if inputs.now < counted_at || inputs.snapshot.workloads().may_want_more_pods(daemon) {
            return Err(Shortfall::new(format!("{} has no pod on the node", daemon.workload)));
        }
        return Ok(None);
    };
    // A new revision is somebody's deployment. The analysis compares it with its pods on other nodes.
    if may_be_excused && pod.group.revision != daemon.revision {
        return Ok(None);
    }

    let kind = if pod.group.role == Role::Mirror { "static" } else { "DaemonSet" };
    let message = |symptom| format!("{kind} pod {} {symptom}", pod.path());
    if let Some(problem) = timers.take(pod_problem(node, pod, inputs.now)) {
        let symptom = if pod.health == PodHealth::Ready { problem.symptom() } else { "is not Ready" };
        let grace_until = inputs.analysis.recovering_until(attempt.version(), daemon.revision);
        return Err(Shortfall {
            message: message(symptom),
            since: Some(problem.since),
            grace_until: grace_until.filter(|_| may_be_excused),
        });
    }
    // After a quick reboot, the pod's status is still the one from before until its containers have new IDs.
    if attempt.has_rebooted() && pod.containers == daemon.containers {
        return Err(Shortfall::new(message("is not Ready")));
    }
    Ok(Some(pod))
}

fn check_resources_and_drivers(inputs: &Inputs, node: &NodeView, slot: &Slot) -> Result<(), Shortfall> {
    let Some(before) = inputs.rollouts.draft.extensions.slots.get(&slot.id) else { return Ok(()) };
    for (name, &amount_before) in &before.resources {
        let amount = node.object.allocatable(name);
        if amount < amount_before {
            return Err(Shortfall::new(format!(
                "the Node offers {amount} of {name}, and offered {amount_before} before"
            )));
        }
    }
    let registered = inputs.snapshot.cluster.csi_drivers.get(node.name);
    for driver in &before.drivers {
        if registered.is_none_or(|registered| !registered.contains(driver)) {
            return Err(Shortfall::new(format!("CSI driver {driver} is not registered")));
        }
    }
    Ok(())
}

/// Whether this attempt has left the node unhealthy, and that failure has not been withdrawn.
fn has_failed(inputs: &Inputs, attempt: &Attempt) -> bool {
    let is_unhealthy = attempt.admission.failure.as_ref().is_some_and(|failure| failure.cause == Cause::Unhealthy);
    is_unhealthy || inputs.has_stored_failure(attempt)
}
