//! How pods reach the cache: the events of their watch go in, and [`Change`]s come out.
//!
//! Pods are too many to queue one by one during a list. So a list is collected apart, in the planner's compact form,
//! and replaces the cached pods when it ends.

use futures::{Stream, StreamExt};
use k8s_openapi::api::core::v1::Pod;
use kube::runtime::watcher::Event;
use planner::{Impact, cluster::Pods};

use super::state::{Change, no_change, urgent_change};

/// The name of the watch of pods.
pub(crate) const PODS: &str = "pods";

pub(crate) fn pod_changes(
    events: impl Stream<Item = Event<Pod>>,
    operator_namespace: String,
) -> impl Stream<Item = Change> {
    let mut listed = Pods::default();
    events.map(move |event| -> Change {
        match event {
            Event::Init => {
                listed = Pods::default();
                no_change()
            }
            Event::InitApply(pod) => {
                listed.apply(&pod, &operator_namespace);
                no_change()
            }
            Event::InitDone => {
                let pods = std::mem::take(&mut listed);
                urgent_change(move |cache| {
                    cache.cluster.pods = pods;
                    cache.mark_synced(PODS);
                    true
                })
            }
            Event::Apply(pod) => change_pod(pod, operator_namespace.clone(), Pods::apply),
            Event::Delete(pod) => change_pod(pod, operator_namespace.clone(), |pods, pod, _| pods.remove(pod)),
        }
    })
}

/// `edit` takes the pod and the operator's namespace, and returns whether it has changed anything.
fn change_pod(pod: Pod, operator_namespace: String, edit: fn(&mut Pods, &Pod, &str) -> bool) -> Change {
    Box::new(move |cache| {
        let has_changed = edit(&mut cache.cluster.pods, &pod, &operator_namespace);
        if !has_changed {
            return Impact::None;
        }
        Impact::of_pod(&cache.cluster, &pod, &operator_namespace, cache.plan_reads_workloads)
    })
}
