//! Finds the blocked pods, whose eviction would be refused. The state goes in, and the dry run to make or its
//! result comes out.

use std::collections::BTreeMap;

use crate::drain::{DrainAction, DrainState, PdbAllowance, PodIndex, PodToEvict, Refusal};

/// The dry run that shows which running pods are blocked. A pod that must not be evicted is not tried.
pub(super) fn request(state: &DrainState) -> DrainAction {
    let running = state.running_pods();
    let mut to_try = Vec::new();
    for &index in &running {
        if state.pods[index].forbidden.is_none() && representative(state, index, &running) == index {
            to_try.push(index);
        }
    }
    DrainAction::DryRun(to_try)
}

/// The running pods that cannot be evicted at present, or `None` if this round has not made its dry run yet.
pub(super) fn blocked_pods(state: &DrainState) -> Option<BTreeMap<PodIndex, Refusal>> {
    let dry_run_refusals = state.dry_run_refusals.as_ref()?;
    let running = state.running_pods();
    let mut blocked_pods = BTreeMap::new();
    for &index in &running {
        if let Some(refusal) = state.pods[index].forbidden_refusal() {
            blocked_pods.insert(index, refusal);
        } else if let Some(refusal) = dry_run_refusals.get(&representative(state, index, &running)) {
            blocked_pods.insert(index, refusal.clone());
        }
    }
    Some(blocked_pods)
}

/// The pod whose dry run answers for the pod at `index`. A PodDisruptionBudget that allows no disruption refuses all
/// its Ready pods alike, so only the first of them is tried.
fn representative(state: &DrainState, index: PodIndex, running: &[PodIndex]) -> PodIndex {
    let pod = &state.pods[index];
    if !is_under_spent_pdb(pod) {
        return index;
    }
    for &other_index in running {
        let other = &state.pods[other_index];
        if is_under_spent_pdb(other) && other.pdb == pod.pdb {
            return other_index;
        }
    }
    index
}

fn is_under_spent_pdb(pod: &PodToEvict) -> bool {
    let allows_none = matches!(pod.pdb_allowance, Some(PdbAllowance::Now(0) | PdbAllowance::Never));
    allows_none && pod.forbidden.is_none()
}
