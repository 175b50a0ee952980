//! The advice for pods and PodDisruptionBudgets that keep a node from being drained. The pod or the [`DrainObstacle`] goes
//! in, and sentences come out.

use models::drain::{DO_NOT_DISRUPT, Protection};
use serde_json::{Value, json};

use super::Adviser;
use crate::{cluster::Pod, scheduler::DrainObstacle};

impl Adviser<'_> {
    pub(super) fn for_protected_pod(&self, pod: &Pod, why: Protection) -> String {
        let namespace = &pod.group.namespace;
        let name = pod.name();
        if why == Protection::Annotated {
            format!(
                "Let that pod end. If it may be disrupted, run `kubectl -n {namespace} annotate pod {name} {DO_NOT_DISRUPT}-`."
            )
        } else {
            format!("Let that pod end. If it may go for good, run `kubectl -n {namespace} delete pod {name}`.")
        }
    }

    /// The advice for a node that waits because its pods fit nowhere else.
    pub fn for_shortage(&self) -> String {
        let run = self.run_policy_patch(json!({"availability": {"capacity": "Prefer"}}));
        format!(
            "Add a node that those pods may run on, or free that much room. To let pods wait for their node instead, {run}"
        )
    }

    pub fn for_obstacle(&self, obstacle: DrainObstacle) -> String {
        match obstacle {
            DrainObstacle::TwoPdbs { pod, first, second } => {
                let namespace = &pod.group.namespace;
                format!("Narrow one of their selectors with `kubectl -n {namespace} edit pdb {first} {second}`.")
            }
            DrainObstacle::SpentPdb { pod, name, pdb } if pdb.none_is_ready => {
                let patch = patch_pdb(pod, name, json!({"unhealthyPodEvictionPolicy": "AlwaysAllow"}));
                format!("Repair its pods. To let pods that are not Ready be evicted, run {patch}.")
            }
            DrainObstacle::SpentPdb { pod, name, pdb } if pdb.never_allows => {
                let patch = patch_pdb(pod, name, json!({"minAvailable": null, "maxUnavailable": 1}));
                format!(
                    "It allows none even with every pod Ready, so add a replica, or ask its owner. If the workload can do without one of its pods, run {patch}."
                )
            }
            DrainObstacle::SpentPdb { pod, name, .. } => {
                let namespace = &pod.group.namespace;
                format!(
                    "Make more of its pods Ready. `kubectl -n {namespace} describe pdb {name}` says how many it needs."
                )
            }
            DrainObstacle::LastDrain(_) => {
                let node = self.node.name;
                format!(
                    "Fix the cause, and the next drain goes through. `kubectl brs history {node}` lists the tries so far."
                )
            }
        }
    }
}

fn patch_pdb(pod: &Pod, name: &str, spec: Value) -> String {
    let patch = json!({"spec": spec});
    format!("`kubectl -n {} patch pdb {name} --type merge -p '{patch}'`", pod.group.namespace)
}
