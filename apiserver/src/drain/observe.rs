//! Finding out what is on a node.

use std::collections::BTreeSet;

use futures::future::try_join_all;
use k8s_openapi::api::{
    core::v1::{PersistentVolumeClaim, Pod},
    policy::v1::PodDisruptionBudget,
    storage::v1::VolumeAttachment,
};
use kube::{Api, ResourceExt, api::ListParams};
use models::{
    drain::{self, DrainRules, Role},
    marks::Marks,
    names,
    selector::{Labels, Selector},
    shadow::BudgetRef,
    time,
};
use service::client::{list_some, timely};

use super::Resident;
use crate::cluster::Cluster;

/// The pods of one node.
pub(super) struct Census {
    pub leaving: Vec<Resident>,
    /// The claims of all its pods, as namespace and name. Once only those that stay are left, these will not detach.
    pub claims_in_use: Vec<(String, String)>,
    /// Where a watch of these pods can begin.
    pub resource_version: String,
}

pub(super) async fn pods(cluster: &Cluster, node: &str, rules: &DrainRules) -> kube::Result<Census> {
    let on_node = ListParams::default().fields(&format!("spec.nodeName={node}"));
    let list =
        cluster.turns.list(async { timely(Api::<Pod>::all(cluster.client.clone()).list(&on_node)).await }).await?;
    let (mut leaving, mut claims_in_use) = (Vec::new(), Vec::new());
    for pod in list.items.into_iter().filter(|pod| !drain::is_finished(pod)) {
        let role = Role::of(&pod, &cluster.namespace);
        let running = pod.metadata.deletion_timestamp.is_none();
        let needed = role == Role::Operator && running && !has_stand_in(cluster, &pod, node).await?;
        claims_in_use.extend(claims(&pod));
        if !(role.stays() || needed || rules.skips(&pod.labels().into())) {
            leaving.push((pod, role));
        }
    }

    let running = leaving.iter().filter(|(pod, _)| pod.metadata.deletion_timestamp.is_none());
    let namespaces: BTreeSet<_> = running.filter_map(|(pod, _)| pod.namespace()).collect();
    let budgets = try_join_all(namespaces.iter().map(async |namespace| {
        timely(Api::<PodDisruptionBudget>::namespaced(cluster.client.clone(), namespace).list(&ListParams::default()))
            .await
    }));
    let budgets: Vec<_> = budgets.await?.into_iter().flatten().collect();
    leaving.retain(|(pod, role)| *role != Role::Operator || may_go_now(pod, &budgets));
    let leaving = leaving.iter().map(|(pod, role)| resident(pod, *role, &budgets, rules)).collect();
    Ok(Census { leaving, claims_in_use, resource_version: list.metadata.resource_version.unwrap_or_default() })
}

fn covering<'b>(pod: &Pod, budgets: &'b [PodDisruptionBudget]) -> Vec<&'b PodDisruptionBudget> {
    let labels = Labels::from(pod.labels());
    let near = budgets.iter().filter(|budget| budget.metadata.namespace == pod.metadata.namespace);
    let selector = |budget: &PodDisruptionBudget| budget.spec.as_ref()?.selector.as_ref().map(Selector::widest);
    near.filter(|budget| selector(budget).is_some_and(|selector| selector.matches(&labels))).collect()
}

/// No budget over the operator's own pods may block an update. One that would be refused restarts with its host.
fn may_go_now(pod: &Pod, budgets: &[PodDisruptionBudget]) -> bool {
    match covering(pod, budgets)[..] {
        _ if pod.metadata.deletion_timestamp.is_some() => true,
        [] => true,
        [only] => only.status.as_ref().is_some_and(|status| status.disruptions_allowed > 0),
        _ => false,
    }
}

fn resident(pod: &Pod, role: Role, budgets: &[PodDisruptionBudget], rules: &DrainRules) -> Resident {
    let budget = covering(pod, budgets).first().copied();
    Resident {
        namespace: pod.namespace().unwrap_or_default(),
        name: pod.name_any(),
        uid: pod.uid().unwrap_or_default(),
        role,
        critical: drain::is_critical(pod),
        ignores_cordon: drain::ignores_cordon(pod),
        budget: budget.map(|budget| BudgetRef {
            namespace: budget.namespace().unwrap_or_default(),
            name: budget.name_any(),
            generation: budget.metadata.generation.unwrap_or_default(),
        }),
        forbidden: rules.forbids(role, drain::protected_until(pod), service::now()),
        stops_by: pod.metadata.deletion_timestamp.as_ref().map(time::from_kubernetes),
    }
}

/// Whether a twin of one of the operator's own pods is Ready on a node that is not being updated. Without one the
/// pod stays, and restarts with its host, so that the operator can never strand itself.
async fn has_stand_in(cluster: &Cluster, pod: &Pod, node: &str) -> kube::Result<bool> {
    let component = pod.labels().get(names::COMPONENT_LABEL).cloned().unwrap_or_default();
    let twins = ListParams::default().labels(&format!("{}={component}", names::COMPONENT_LABEL));
    let twins = timely(Api::<Pod>::namespaced(cluster.client.clone(), &cluster.namespace).list(&twins)).await?;
    for other in
        twins.into_iter().filter(drain::is_ready).filter_map(|twin| twin.spec?.node_name).filter(|other| other != node)
    {
        let other = timely(cluster.nodes().get_opt(&other)).await?;
        if other.is_some_and(|other| Marks::of(&other).is_ok_and(|marks| marks.record.claim.is_none())) {
            return Ok(true);
        }
    }
    Ok(false)
}

fn claims(pod: &Pod) -> impl Iterator<Item = (String, String)> {
    pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten()).filter_map(|volume| {
        let generated = volume.ephemeral.as_ref().map(|_| format!("{}-{}", pod.name_any(), volume.name));
        let name = volume.persistent_volume_claim.as_ref().map(|claim| claim.claim_name.clone()).or(generated)?;
        Some((pod.namespace()?, name))
    })
}

/// The volumes that are attached to the node for pods that have left.
pub(super) async fn volumes(
    cluster: &Cluster,
    node: &str,
    claims_in_use: &[(String, String)],
) -> kube::Result<Vec<String>> {
    // They cannot be selected by node, so all are read, a page at a time.
    let here = |VolumeAttachment { spec, .. }| spec.source.persistent_volume_name.filter(|_| spec.node_name == node);
    let mut volumes = list_some(Api::all(cluster.client.clone()), ListParams::default(), here).await?;
    for (namespace, name) in claims_in_use {
        if !volumes.is_empty() {
            let claim =
                timely(Api::<PersistentVolumeClaim>::namespaced(cluster.client.clone(), namespace).get_opt(name))
                    .await?;
            let kept = claim.and_then(|claim| claim.spec?.volume_name);
            volumes.retain(|volume| Some(volume) != kept.as_ref());
        }
    }
    Ok(volumes)
}
