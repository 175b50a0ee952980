//! A PodDisruptionBudget (PDB) as a drain reads it. The object goes in, and the pods that it covers and the evictions
//! that it allows come out.

use k8s_openapi::api::{core::v1::Pod, policy::v1::PodDisruptionBudget};
use kube::ResourceExt;
use models::{drain, pdb::PdbScope, selector::Labels, shadow::BudgetRef};

use super::PdbAllowance;

/// A PDB whose selector has been parsed once, since it is matched against every pod of the node.
pub(super) struct Pdb {
    object: PodDisruptionBudget,
    scope: PdbScope,
}

impl Pdb {
    pub fn new(object: PodDisruptionBudget) -> Self {
        let scope = PdbScope::of(&object);
        Self { object, scope }
    }

    pub fn reference(&self) -> BudgetRef {
        BudgetRef {
            namespace: self.object.namespace().unwrap_or_default(),
            name: self.object.name_any(),
            generation: self.object.metadata.generation.unwrap_or_default(),
        }
    }

    pub fn allowance(&self) -> PdbAllowance {
        let Some(status) = &self.object.status else { return PdbAllowance::Never };
        let allows_some_when_all_are_ready = status.expected_pods > status.desired_healthy;
        if status.disruptions_allowed > 0 || allows_some_when_all_are_ready {
            PdbAllowance::Now(status.disruptions_allowed.try_into().unwrap_or(0))
        } else {
            PdbAllowance::Never
        }
    }

    pub fn allows_a_disruption(&self) -> bool {
        self.object.status.as_ref().is_some_and(|status| status.disruptions_allowed > 0)
    }

    pub fn requires_a_healthy_pod(&self) -> bool {
        self.object.status.as_ref().is_some_and(|status| status.desired_healthy > 0)
    }

    pub fn has_no_ready_pod(&self) -> bool {
        drain::guards_only_unready_pods(&self.object)
    }
}

/// The PDBs that cover `pod`. Kubernetes refuses to evict a pod that has more than one.
pub(super) fn covering<'a>(pod: &Pod, pdbs: &'a [Pdb]) -> Vec<&'a Pdb> {
    let namespace = pod.metadata.namespace.as_deref().unwrap_or_default();
    let labels = Labels::from(pod.labels());
    pdbs.iter().filter(|pdb| pdb.scope.covers(namespace, &labels)).collect()
}
