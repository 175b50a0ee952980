//! Tells an ordinary wait in a drain from an obstacle. An attempt whose eviction was refused goes in, and the replacement
//! pod that it waits for comes out, if there is one.

use super::{inputs::Inputs, transition::Activity};
use crate::{
    cluster::{Pdb, Pod},
    snapshot::Attempt,
};

/// A pod that has begun to start since the drain began, under a spent PodDisruptionBudget that covers a pod of the node.
pub(super) fn awaited<'a>(inputs: &Inputs<'a>, attempt: &Attempt<'a>) -> Option<Activity<'a>> {
    // The times of pods have whole seconds.
    let drain_began = attempt.admission.draining_since?.timestamp();
    let starting = inputs.snapshot.workloads().starting.iter();
    for &pod in starting.filter(|pod| pod.since.timestamp() >= drain_began) {
        let namespace = &pod.group.namespace;
        let from_namespace_on = inputs.snapshot.pdbs().range((namespace.clone(), String::new())..);
        for ((_, name), pdb) in from_namespace_on.take_while(|((other, _), _)| other == namespace) {
            let will_open = pdb.allowed == 0 && !pdb.never_allows;
            if will_open && covers(pdb, pod) && attempt.node.pods().iter().any(|own| covers(pdb, own)) {
                return Some(Activity::AwaitingReplacement { pod, pdb: name });
            }
        }
    }
    None
}

fn covers(pdb: &Pdb, pod: &Pod) -> bool {
    pdb.scope.covers(&pod.group.namespace, &pod.group.labels)
}
