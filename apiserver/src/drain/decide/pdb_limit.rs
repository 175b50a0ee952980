//! Keeps a round from trying more Ready pods under a PodDisruptionBudget (PDB) than the PDB allows. Candidates go in,
//! and those to evict in this round come out.

use std::collections::HashMap;

use models::shadow::BudgetRef;

use crate::drain::{DrainState, PdbAllowance, PodIndex};

/// What to do under a PDB that allows no disruption at present, but will when its pods are Ready.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum SpentPdb {
    /// Try one pod all the same, since the PDB's owner may be watching for that.
    TryOnePod,
    TryNoPod,
}

/// The candidates to evict next. It leaves out those that must not be evicted, or have been tried in this round.
pub(super) fn pods_to_try(state: &DrainState, candidates: &[PodIndex], spent_pdb: SpentPdb) -> Vec<PodIndex> {
    let mut tries_by_pdb: HashMap<Option<&BudgetRef>, usize> = HashMap::new();
    for &index in &state.tried {
        let pod = &state.pods[index];
        if pod.pdb_allowance.is_some() {
            *tries_by_pdb.entry(pod.pdb.as_ref()).or_default() += 1;
        }
    }

    let mut to_try = Vec::new();
    for &index in candidates {
        let pod = &state.pods[index];
        if pod.forbidden.is_some() || state.tried.contains(&index) {
            continue;
        }
        if let Some(allowance) = pod.pdb_allowance {
            let tries = tries_by_pdb.entry(pod.pdb.as_ref()).or_default();
            if *tries >= max_tries(allowance, spent_pdb) {
                continue;
            }
            *tries += 1;
        }
        to_try.push(index);
    }
    to_try
}

fn max_tries(allowance: PdbAllowance, spent_pdb: SpentPdb) -> usize {
    match allowance {
        PdbAllowance::Now(0) if spent_pdb == SpentPdb::TryOnePod => 1,
        PdbAllowance::Now(allowed) => allowed,
        // Only the PDB's owner can move such a pod, and it may do so when it sees an eviction being tried.
        PdbAllowance::Never => 1,
    }
}
