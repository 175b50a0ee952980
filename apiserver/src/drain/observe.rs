//! Finding out what is on a node.

use std::collections::BTreeSet;

use futures::future::try_join_all;
use k8s_openapi::api::{core::v1::Pod, policy::v1::PodDisruptionBudget};
use kube::ResourceExt;
use models::{
    drain::{self, DrainRules, Role},
    selector::{Labels, Selector},
    shadow::BudgetRef,
    time::{self, Time},
};

use super::{Allowance, DrainApi, Resident};
use crate::Error;

/// The pods of one node.
pub(super) struct Census {
    pub leaving: Vec<Resident>,
    /// The claims of all its pods, as namespace and name. Once only those that stay are left, these will not detach.
    pub claims_in_use: Vec<(String, String)>,
    /// Where a watch of these pods can begin.
    pub resource_version: String,
}

/// Lists the pods. Once the drain `has_begun` to move any pod, it is too late to find out that it cannot end.
pub(super) async fn pods(api: &impl DrainApi, rules: &DrainRules, has_begun: bool) -> Result<Census, Error> {
    let (pods, resource_version) = api.pods().await?;
    let (mut leaving, mut claims_in_use) = (Vec::new(), Vec::new());
    for pod in pods.into_iter().filter(|pod| !drain::is_finished(pod)) {
        let role = Role::of(&pod, api.namespace());
        let running = pod.metadata.deletion_timestamp.is_none();
        // One of the operator's own pods that has no twin restarts with its host, so that the operator cannot strand itself.
        let needed = role == Role::Operator && running && !api.has_stand_in(&pod).await?;
        claims_in_use.extend(claims(&pod));
        // A pod that stays goes down with its host, so its protection holds the whole node back, as under Karpenter.
        let stays =
            role.stays() && !(running && rules.forbids(role, drain::protected_until(&pod), api.now()).is_some());
        if !(stays || needed || rules.skips(&pod.labels().into())) {
            leaving.push((pod, role));
        }
    }

    let running = leaving.iter().filter(|(pod, _)| pod.metadata.deletion_timestamp.is_none());
    let namespaces: BTreeSet<_> = running.filter_map(|(pod, _)| pod.namespace()).collect();
    let budgets = try_join_all(namespaces.iter().map(|namespace| api.budgets(namespace)));
    let budgets: Vec<_> = budgets.await?.into_iter().flatten().collect();
    leaving.retain(|(pod, role)| *role != Role::Operator || may_go_now(pod, &budgets));
    let mut leaving =
        Vec::from_iter(leaving.iter().map(|(pod, role)| resident(pod, *role, &budgets, rules, api.now())));

    let waiting = waiting_for_replacements(&leaving, &budgets);
    if !has_begun && !waiting.is_empty() && !api.has_other_node().await? {
        for pod in &mut leaving {
            if let Some(budget) = pod.budget.as_ref().filter(|budget| waiting.contains(budget)) {
                let why = format!(
                    "is under budget {}, which needs a replacement on another node, and there is no other node",
                    budget.name
                );
                pod.forbidden.get_or_insert(why);
            }
        }
    }
    Ok(Census { leaving, claims_in_use, resource_version })
}

/// The budgets that let all their pods leave the node only once a replacement is Ready somewhere else.
fn waiting_for_replacements(leaving: &[Resident], budgets: &[PodDisruptionBudget]) -> Vec<BudgetRef> {
    let mut waiting = Vec::new();
    for budget in budgets {
        let Allowance::Now(allowed) = allowance(budget) else { continue };
        let name = reference(budget);
        let is_moved = |pod: &&Resident| pod.allowance.is_some() && !pod.ignores_cordon;
        let is_protective = budget.status.as_ref().is_some_and(|status| status.desired_healthy > 0);
        if is_protective
            && leaving.iter().filter(is_moved).filter(|pod| pod.budget.as_ref() == Some(&name)).count() > allowed
        {
            waiting.push(name);
        }
    }
    waiting
}

fn allowance(budget: &PodDisruptionBudget) -> Allowance {
    match &budget.status {
        Some(status) if status.disruptions_allowed > 0 || status.expected_pods > status.desired_healthy => {
            Allowance::Now(status.disruptions_allowed.try_into().unwrap_or(0))
        }
        _ => Allowance::Never,
    }
}

fn reference(budget: &PodDisruptionBudget) -> BudgetRef {
    BudgetRef {
        namespace: budget.namespace().unwrap_or_default(),
        name: budget.name_any(),
        generation: budget.metadata.generation.unwrap_or_default(),
    }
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

fn resident(pod: &Pod, role: Role, budgets: &[PodDisruptionBudget], rules: &DrainRules, now: Time) -> Resident {
    let budget = covering(pod, budgets).first().copied();
    Resident {
        namespace: pod.namespace().unwrap_or_default(),
        name: pod.name_any(),
        uid: pod.uid().unwrap_or_default(),
        role,
        critical: drain::is_critical(pod),
        ignores_cordon: !role.stays() && drain::ignores_cordon(pod),
        budget: budget.map(reference),
        allowance: budget.filter(|_| drain::is_ready(pod)).map(allowance),
        none_is_ready: budget.is_some_and(drain::guards_only_unready_pods),
        forbidden: rules.forbids(role, drain::protected_until(pod), now).map(str::to_owned),
        stops_by: pod.metadata.deletion_timestamp.as_ref().map(time::from_kubernetes),
    }
}

fn claims(pod: &Pod) -> impl Iterator<Item = (String, String)> {
    pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten()).filter_map(|volume| {
        let generated = volume.ephemeral.as_ref().map(|_| format!("{}-{}", pod.name_any(), volume.name));
        let name = volume.persistent_volume_claim.as_ref().map(|claim| claim.claim_name.clone()).or(generated)?;
        Some((pod.namespace()?, name))
    })
}
