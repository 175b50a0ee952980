//! Which pods get a replacement before they are evicted. A node goes in, and the pods come out whose eviction would leave
//! a selected workload with no Ready pod, each with whether it can be surged.

use models::{drain::Role, surge::Attachment};

use crate::{
    cluster::{Deployment, Pdb, Pod, PodHealth},
    snapshot::{NodeView, Snapshot},
};

/// Why two copies of a pod would be unsafe, or cannot be had.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum NoSurge<'a> {
    /// The pod belongs to a StatefulSet, or to some other controller.
    NoDeployment,
    Recreate,
    ZeroMaxSurge,
    RollingOut,
    /// The volume of this PersistentVolumeClaim can be attached to only one node.
    SingleNodeVolume(&'a str),
    PinnedToNode,
    IgnoresCordon,
}

/// The pods of a node that must have a Ready replacement before they leave. `covers` says whether a Ready pod on some other
/// node is enough.
///
/// These are all the Ready pods that such a Deployment has on the node, so that a PodDisruptionBudget lets each of them go.
pub(crate) fn last_ready_pods<'a>(
    snapshot: &Snapshot<'a>,
    node: &NodeView<'a>,
    covers: impl Fn(&NodeView, &Pod) -> bool,
) -> Vec<&'a Pod> {
    let needs_replacement =
        |pod: &&Pod| is_surged(snapshot, node, pod) && !has_other_replica(snapshot, node, pod, &covers);
    node.pods().iter().filter(needs_replacement).collect()
}

/// Whether a pod of an idle node would get a replacement first, if the node were drained by itself.
pub(crate) fn would_be_surged(snapshot: &Snapshot, node: &NodeView, pod: &Pod) -> bool {
    is_surged(snapshot, node, pod) && !has_other_replica(snapshot, node, pod, |_, _| true)
}

/// The pods of a node that the policy selects, whose workloads go down with the node all the same.
pub(crate) fn not_surged<'a>(snapshot: &Snapshot<'a>, node: &NodeView<'a>) -> Vec<(&'a Pod, NoSurge<'a>)> {
    let mut pods = Vec::new();
    for pod in node.pods().iter().filter(|pod| is_selected(snapshot, node, pod)) {
        let is_of_same_workload =
            |other: &&Pod| other.group.workload == pod.group.workload && other.health == PodHealth::Ready;
        let has_no_other = match pod.group.deployment {
            Some(_) => !has_other_replica(snapshot, node, pod, |_, _| true),
            None => {
                node.pods().iter().filter(is_of_same_workload).count()
                    == snapshot.workloads().get(&pod.group.workload).ready as usize
            }
        };
        if has_no_other && let Some(why) = obstacle(snapshot, node, pod) {
            pods.push((pod, why));
        }
    }
    pods
}

/// Whether a detached pod would be gone by now if it had stayed with its ReplicaSet: its Deployment has been deleted, scaled
/// to zero, or rolled out to another revision.
pub(crate) fn is_obsolete(snapshot: &Snapshot, pod: &Pod) -> bool {
    let Some(key) = &pod.group.deployment else { return false };
    let is_of_other_revision =
        |other: &Pod| other.group.attachment == Attachment::Attached && other.group.workload != pod.group.workload;
    let is_rolled_out = deployment_of(snapshot, pod).is_some_and(|deployment| !deployment.is_rolling_out);
    let is_superseded = is_rolled_out && snapshot.ready_replicas(key).any(|(_, other)| is_of_other_revision(other));
    is_superseded || !gets_replacement(snapshot, pod)
}

/// Whether the replacements of a pod and of its neighbours give a PodDisruptionBudget a pod to spare.
pub(crate) fn opens(snapshot: &Snapshot, node: &NodeView, pod: &Pod, pdb: &Pdb) -> bool {
    let is_replaced_too =
        |other: &&Pod| other.group.deployment == pod.group.deployment && other.health == PodHealth::Ready;
    would_be_surged(snapshot, node, pod) && node.pods().iter().filter(is_replaced_too).count() > pdb.missing as usize
}

pub(crate) fn deployment_of<'a>(snapshot: &Snapshot<'a>, pod: &Pod) -> Option<&'a Deployment> {
    snapshot.deployments().get(pod.group.deployment.as_deref()?)
}

/// A pod that is detached stays a matter for the surge, whatever has changed since, for as long as it has a successor to
/// wait for.
fn is_surged(snapshot: &Snapshot, node: &NodeView, pod: &Pod) -> bool {
    if pod.group.attachment == Attachment::Detached {
        return gets_replacement(snapshot, pod) && pod.health == PodHealth::Ready;
    }
    is_selected(snapshot, node, pod) && gets_replacement(snapshot, pod) && obstacle(snapshot, node, pod).is_none()
}

fn gets_replacement(snapshot: &Snapshot, pod: &Pod) -> bool {
    deployment_of(snapshot, pod).is_some_and(|deployment| deployment.replicas > 0)
}

/// Whether the node's policy asks for a surge of this pod, and its drain would evict the pod while it serves.
fn is_selected(snapshot: &Snapshot, node: &NodeView, pod: &Pod) -> bool {
    let Some(selector) = &node.availability().surge else { return false };
    let group = &pod.group;
    let labels = deployment_of(snapshot, pod).map_or(&group.labels, |deployment| &deployment.labels);
    group.role == Role::Replica
        && pod.health == PodHealth::Ready
        && selector.matches(labels)
        && !node.rules().drain.skips(&group.labels)
}

fn obstacle<'a>(snapshot: &Snapshot, node: &NodeView, pod: &'a Pod) -> Option<NoSurge<'a>> {
    let Some(deployment) = deployment_of(snapshot, pod) else { return Some(NoSurge::NoDeployment) };
    if deployment.is_recreated {
        return Some(NoSurge::Recreate);
    }
    if deployment.has_zero_max_surge {
        return Some(NoSurge::ZeroMaxSurge);
    }
    if deployment.is_rolling_out {
        return Some(NoSurge::RollingOut);
    }

    let group = &pod.group;
    let volumes = snapshot.volumes();
    for pvc in &group.needs.pvcs {
        if !volumes.of_claim(&group.namespace, pvc).is_some_and(|volume| volume.is_shareable) {
            return Some(NoSurge::SingleNodeVolume(pvc));
        }
    }
    if volumes.selectors_for(group).iter().any(|selector| selector.is_pinned_to(node.name, &node.object.labels)) {
        return Some(NoSurge::PinnedToNode);
    }
    group.needs.ignores_cordon.then_some(NoSurge::IgnoresCordon)
}

fn has_other_replica(
    snapshot: &Snapshot,
    node: &NodeView,
    pod: &Pod,
    covers: impl Fn(&NodeView, &Pod) -> bool,
) -> bool {
    let Some(deployment) = &pod.group.deployment else { return false };
    snapshot.ready_replicas(deployment).any(|(other, replica)| other.name != node.name && covers(other, replica))
}
