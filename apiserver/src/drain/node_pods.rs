//! Finds the pods that must leave a node. The drain's rules go in, and [`NodePods`] comes out.
//!
//! These pods stay: finished pods, DaemonSet pods, mirror pods, and those that `drain.skipPods` selects. A controller
//! or apiserver pod stays too, unless another replica is Ready elsewhere and no PodDisruptionBudget (PDB) would refuse.

use std::collections::BTreeSet;

use futures::future::try_join_all;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use models::{
    drain::{self, DrainRules, Role},
    names,
    selector::Labels,
    shadow::BudgetRef,
    time::{self, Time},
};

use super::{
    DrainApi, PdbAllowance, PodToEvict, PvcRef,
    message::Message,
    pdb::{self, Pdb},
};
use crate::Error;

/// The pods of one node, as a drain sees them.
pub(super) struct NodePods {
    pub to_evict: Vec<PodToEvict>,
    /// The PVCs of all the node's pods. Once only the pods that stay are left, the volumes of these will not detach.
    pub pvcs_in_use: Vec<PvcRef>,
    /// The resource version at which a watch of these pods can begin.
    pub resource_version: String,
}

impl NodePods {
    /// Lists the node's pods and their PDBs.
    ///
    /// `is_unblocked` says that the drain may already have evicted any pod. It is then too late to find out that a PDB
    /// needs a second node, so that check is skipped.
    pub async fn list(api: &impl DrainApi, rules: &DrainRules, is_unblocked: bool) -> Result<Self, Error> {
        let list = api.pods().await?;
        let mut leaving = Vec::new();
        let mut pvcs_in_use = Vec::new();
        for pod in list.pods {
            if drain::is_finished(&pod) {
                continue;
            }
            pvcs_in_use.extend(pvcs_of(&pod));
            if must_leave(api, &pod, rules).await? {
                leaving.push(pod);
            }
        }

        let pdbs = list_pdbs(api, &leaving).await?;
        let now = api.now();
        let mut to_evict = Vec::new();
        for pod in &leaving {
            let role = Role::of(pod, api.namespace());
            // No PDB over the operator's pods may block an update. A pod that would be refused restarts with its host.
            if role == Role::Operator && pdbs_would_refuse(pod, &pdbs) {
                continue;
            }
            to_evict.push(pod_to_evict(pod, role, &pdbs, rules, now));
        }

        if !is_unblocked {
            let needing_replacements = pdbs_needing_replacements(&to_evict, &pdbs);
            if !needing_replacements.is_empty() && !api.has_other_node().await? {
                forbid_for_lack_of_another_node(&mut to_evict, &needing_replacements);
            }
        }
        Ok(Self { to_evict, pvcs_in_use, resource_version: list.resource_version })
    }
}

fn is_terminating(pod: &Pod) -> bool {
    pod.metadata.deletion_timestamp.is_some()
}

fn is_placeholder(pod: &Pod) -> bool {
    pod.labels().get(names::COMPONENT_LABEL).is_some_and(|component| component == names::PLACEHOLDER)
}

/// Whether the node must not reboot while `pod` is on it.
async fn must_leave(api: &impl DrainApi, pod: &Pod, rules: &DrainRules) -> Result<bool, Error> {
    let role = Role::of(pod, api.namespace());
    let is_running = !is_terminating(pod);
    // The last replica of the controller or the apiserver restarts with its host, so that the operator cannot strand
    // itself.
    if role == Role::Operator && is_running && !api.has_ready_replica_elsewhere(pod).await? {
        return Ok(false);
    }
    if rules.skips(&Labels::from(pod.labels())) {
        return Ok(false);
    }
    if role.stays() {
        // A DaemonSet or mirror pod goes down with its host. If the policy protects the pod, it therefore blocks the
        // whole node, as it does under Karpenter.
        let is_protected = rules.forbids(role, drain::protected_until(pod), api.now()).is_some();
        return Ok(is_running && is_protected);
    }
    Ok(true)
}

/// Lists the PDBs of each namespace in which one of `pods` has yet to be evicted.
async fn list_pdbs(api: &impl DrainApi, pods: &[Pod]) -> Result<Vec<Pdb>, Error> {
    let running = pods.iter().filter(|pod| !is_terminating(pod));
    let namespaces: BTreeSet<String> = running.filter_map(|pod| pod.namespace()).collect();
    let lists = try_join_all(namespaces.iter().map(|namespace| api.pdbs(namespace))).await?;
    Ok(lists.into_iter().flatten().map(Pdb::new).collect())
}

fn pdbs_would_refuse(pod: &Pod, pdbs: &[Pdb]) -> bool {
    if is_terminating(pod) {
        return false;
    }
    let covering = pdb::covering(pod, pdbs);
    match covering.as_slice() {
        [] => false,
        [only] => !only.allows_a_disruption(),
        // Kubernetes refuses to evict a pod that several PDBs cover.
        _ => true,
    }
}

fn pod_to_evict(pod: &Pod, role: Role, pdbs: &[Pdb], rules: &DrainRules, now: Time) -> PodToEvict {
    let pdb = pdb::covering(pod, pdbs).first().copied();
    let pdb_allowance = if drain::is_ready(pod) { pdb.map(Pdb::allowance) } else { None };
    PodToEvict {
        namespace: pod.namespace().unwrap_or_default(),
        name: pod.name_any(),
        uid: pod.uid().unwrap_or_default(),
        // A placeholder pod belongs to a Job, but never finishes, so `drain.waitForJobs` must not wait for it.
        role: if is_placeholder(pod) { Role::Replica } else { role },
        critical: drain::is_critical(pod),
        ignores_cordon: !role.stays() && drain::ignores_cordon(pod),
        pdb: pdb.map(Pdb::reference),
        pdb_allowance,
        pdb_has_no_ready_pod: pdb.is_some_and(Pdb::has_no_ready_pod),
        forbidden: rules.forbids(role, drain::protected_until(pod), now).map(str::to_owned),
        stops_by: pod.metadata.deletion_timestamp.as_ref().map(time::from_kubernetes),
    }
}

/// The PDBs that let all their pods leave the node only once a replacement is Ready somewhere else.
fn pdbs_needing_replacements(pods: &[PodToEvict], pdbs: &[Pdb]) -> Vec<BudgetRef> {
    let mut needing_replacements = Vec::new();
    for pdb in pdbs {
        let PdbAllowance::Now(allowed) = pdb.allowance() else { continue };
        let reference = pdb.reference();
        let covered = pods.iter().filter(|pod| pod.pdb.as_ref() == Some(&reference));
        // Only a Ready pod has an allowance. The replacement of a pod that ignores the cordon can run on this node.
        let must_move = covered.filter(|pod| pod.pdb_allowance.is_some() && !pod.ignores_cordon).count();
        if pdb.requires_a_healthy_pod() && must_move > allowed {
            needing_replacements.push(reference);
        }
    }
    needing_replacements
}

/// Forbids the eviction of the pods under `pdbs`. A pod that the policy already protects keeps that reason.
fn forbid_for_lack_of_another_node(pods: &mut [PodToEvict], pdbs: &[BudgetRef]) {
    for pod in pods {
        if let Some(pdb) = &pod.pdb
            && pdbs.contains(pdb)
            && pod.forbidden.is_none()
        {
            pod.forbidden = Some(Message::NeedsAnotherNode { pdb: &pdb.name }.to_string());
        }
    }
}

fn pvcs_of(pod: &Pod) -> Vec<PvcRef> {
    let mut pvcs = Vec::new();
    let Some(namespace) = pod.namespace() else { return pvcs };
    let Some(spec) = &pod.spec else { return pvcs };
    for volume in spec.volumes.iter().flatten() {
        let name = if let Some(pvc) = &volume.persistent_volume_claim {
            pvc.claim_name.clone()
        } else if volume.ephemeral.is_some() {
            // Kubernetes names the PVC of a generic ephemeral volume after the pod and the volume.
            format!("{}-{}", pod.name_any(), volume.name)
        } else {
            continue;
        };
        pvcs.push(PvcRef { namespace: namespace.clone(), name });
    }
    pvcs
}
