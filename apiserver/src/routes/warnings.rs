//! The webhook's warnings that need a look at the cluster: a policy goes in, and what it probably does not mean comes out.

use std::collections::BTreeSet;

use k8s_openapi::api::{batch::v1::CronJob, core::v1::Node};
use kube::{Api, ResourceExt, api::ListParams, core::PartialObjectMeta};
use models::{
    names,
    policy::UpdatePolicy,
    selector::{Labels, Selector},
};
use service::{
    client::{has_code, list_some},
    policy::StoredPolicy,
};

use crate::cluster::Cluster;

fn selector(policy: &UpdatePolicy) -> Selector {
    policy.spec.node_selector.as_ref().map(Selector::widest).unwrap_or_default()
}

/// The labels of the managed nodes that `policy` selects.
async fn nodes_of(cluster: &Cluster, policy: &UpdatePolicy) -> kube::Result<Vec<Labels>> {
    let managed = ListParams::default().labels(&format!("{}={}", names::INTERFACE_LABEL, names::INTERFACE_VERSION));
    let own = selector(policy);
    let selected =
        |node: PartialObjectMeta<Node>| Some(Labels::from(node.labels())).filter(|labels| own.matches(labels));
    list_some(Api::all(cluster.client.clone()), managed, selected).await
}

/// A warning if deleting `old`, or replacing it with `new`, leaves any of its nodes with no policy of a user.
pub(super) async fn left_to_default(
    cluster: &Cluster,
    old: &UpdatePolicy,
    new: Option<&UpdatePolicy>,
) -> kube::Result<Option<String>> {
    if old.is_generated() {
        return Ok(None);
    }
    let all = policies(cluster).await?;
    let others = all.iter().filter(|other| other.name_any() != old.name_any() && !other.is_generated());
    let selectors = Vec::from_iter(others.chain(new).map(selector));
    let mut nodes = nodes_of(cluster, old).await?;
    nodes.retain(|labels| !selectors.iter().any(|selector| selector.matches(labels)));
    let nodes = match nodes.len() {
        0 => return Ok(None),
        1 => "1 node".to_owned(),
        count => format!("{count} nodes"),
    };
    Ok(Some(format!(
        "this leaves {nodes} with no policy of yours; the generated policy default, if it is enabled, takes over after the chart's defaultPolicy.adoptAfter"
    )))
}

pub(super) async fn among_others(cluster: &Cluster, policy: &UpdatePolicy) -> kube::Result<Vec<String>> {
    if policy.is_generated() {
        return Ok(vec!["this policy follows the chart's values, and any edit but a pause is undone".into()]);
    }
    let nodes = nodes_of(cluster, policy).await?;
    let mut warnings = Vec::from_iter(
        nodes.is_empty().then(|| "spec.nodeSelector matches no node that is labelled for updates".to_owned()),
    );
    let others = policies(cluster).await?;
    for name in policy.spec.version.iter().flat_map(|version| version.after.iter().flatten()) {
        if *name != policy.name_any() && others.iter().all(|other| other.name_any() != name.trim()) {
            warnings.push(format!("spec.version.after names {name}, and there is no such policy, so nodes will wait"));
        }
    }
    let topology_key = policy.spec.rollout.as_ref().and_then(|rollout| rollout.topology_key.as_ref());
    if let Some(key) = topology_key.filter(|key| !key.is_empty() && !nodes.is_empty())
        && nodes.iter().all(|labels| labels.get(key).is_none())
    {
        warnings.push(format!("no node of this policy has the label {key}, so spec.rollout.topologyKey does nothing"));
    }
    warnings.extend(missing_hooks(cluster, policy).await);
    if waits_for_itself(policy, &others) {
        warnings.push("spec.version.after leads back to this policy, so it will wait for ever".into());
    }
    for other in others.iter().filter(|other| other.name_any() != policy.name_any() && !other.is_generated()) {
        let theirs = selector(other);
        let shared = nodes.iter().filter(|labels| theirs.matches(labels)).count();
        let rank =
            |policy: &UpdatePolicy| (std::cmp::Reverse(policy.spec.priority.unwrap_or_default()), policy.name_any());
        if shared > 0 {
            let (_, winner) = rank(policy).min(rank(other));
            warnings.push(format!("overlaps with policy {} on {shared} nodes; {winner} wins", other.name_any()));
        }
    }
    Ok(warnings)
}

fn waits_for_itself(policy: &UpdatePolicy, others: &[UpdatePolicy]) -> bool {
    let after =
        |policy: &UpdatePolicy| policy.spec.version.clone().and_then(|version| version.after).unwrap_or_default();
    let (mut open, mut seen) = (after(policy), BTreeSet::new());
    while let Some(name) = open.pop() {
        if name != policy.name_any() && !seen.contains(&name) {
            open.extend(others.iter().filter(|other| other.name_any() == name).flat_map(after));
        }
        seen.insert(name);
    }
    seen.contains(&policy.name_any())
}

async fn policies(cluster: &Cluster) -> kube::Result<Vec<UpdatePolicy>> {
    let read = |stored: StoredPolicy| Some(stored.read().policy);
    list_some(Api::all(cluster.client.clone()), ListParams::default(), read).await
}

async fn missing_hooks(cluster: &Cluster, policy: &UpdatePolicy) -> Vec<String> {
    let hooks = policy.spec.hooks.clone().unwrap_or_default();
    let named = BTreeSet::from_iter([hooks.before_drain, hooks.after_reboot].into_iter().flatten().flatten());
    if named.is_empty() {
        return Vec::new();
    }
    let suspended = |job: CronJob| job.spec?.suspend?.then_some(job.metadata.name?);
    let namespace = &cluster.namespace;
    match list_some(Api::namespaced(cluster.client.clone(), namespace), ListParams::default(), suspended).await {
        Ok(found) => {
            let missing = named.iter().filter(|hook| !found.iter().any(|job| job == hook.trim()));
            missing
                .map(|hook| format!("hook {hook} is not a suspended CronJob in {namespace}, so nodes will wait"))
                .collect()
        }
        // The chart grants this right together with hooks.
        Err(error) if has_code(&error, 403) => vec!["the chart's hooks.enabled is off, so nodes will wait".into()],
        Err(_) => Vec::new(),
    }
}
