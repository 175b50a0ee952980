//! The validating webhook's warnings that need a look at the cluster. A valid policy goes in, and warnings come out
//! about what its author probably does not mean.

use std::collections::BTreeSet;

use k8s_openapi::api::{batch::v1::CronJob, core::v1::Node};
use kube::{Api, Client, ResourceExt, api::ListParams, core::PartialObjectMeta};
use models::{
    linux::{DRIVER, DRIVER_LABEL},
    names,
    policy::UpdatePolicy,
    selector::{Labels, Selector},
};
use service::{
    client::{has_code, list_some},
    policy::{ReadPolicy, StoredPolicy},
};

/// The warnings for a policy that is being created or edited. `namespace` is the operator's, which holds the hooks.
pub(super) async fn for_policy(client: &Client, namespace: &str, read: &ReadPolicy) -> kube::Result<Vec<String>> {
    let policy = &read.policy;
    if policy.is_generated() {
        return Ok(vec!["this policy follows the chart's values, and any edit but a pause is undone".into()]);
    }
    let nodes = list_selected_nodes(client, policy).await?;
    let stored_policies = list_policies(client).await?;

    let mut warnings = Vec::new();
    if nodes.is_empty() {
        warnings.push("spec.nodeSelector matches no node that is labelled for updates".to_owned());
    }
    warnings.extend(missing_predecessors(policy, &stored_policies));
    if let Some(key) = unused_topology_key(policy, &nodes) {
        warnings.push(format!("no node of this policy has the label {key}, so spec.rollout.topologyKey does nothing"));
    }
    warnings.extend(missing_hooks(client, namespace, read).await);
    if waits_for_itself(policy, &stored_policies) {
        warnings.push("spec.version.after leads back to this policy, so it will wait for ever".into());
    }
    warnings.extend(overlaps(policy, &nodes, &stored_policies));
    Ok(warnings)
}

/// A warning if deleting `old`, or replacing it with `new`, leaves any of its nodes with no policy that a user made.
pub(super) async fn for_nodes_left_to_default(
    client: &Client,
    old: &UpdatePolicy,
    new: Option<&UpdatePolicy>,
) -> kube::Result<Option<String>> {
    if old.is_generated() {
        return Ok(None);
    }
    let stored_policies = list_policies(client).await?;
    let mut selectors: Vec<Selector> =
        other_user_policies(old, &stored_policies).into_iter().map(node_selector).collect();
    if let Some(new) = new {
        selectors.push(node_selector(new));
    }

    let mut nodes = list_selected_nodes(client, old).await?;
    nodes.retain(|labels| !selectors.iter().any(|selector| selector.matches(labels)));
    if nodes.is_empty() {
        return Ok(None);
    }
    let count = count_nodes(nodes.len());
    Ok(Some(format!(
        "this leaves {count} with no policy of yours; the generated policy default, if it is enabled, \
         takes over after the chart's defaultPolicy.adoptAfter"
    )))
}

/// A warning for each name in `spec.version.after` that no policy has.
fn missing_predecessors(policy: &UpdatePolicy, stored_policies: &[UpdatePolicy]) -> Vec<String> {
    let mut warnings = Vec::new();
    for name in predecessors(policy) {
        let exists = name == policy.name_any() || stored_policies.iter().any(|other| other.name_any() == name);
        if !exists {
            warnings.push(format!("spec.version.after names {name}, and there is no such policy, so nodes will wait"));
        }
    }
    warnings
}

/// Whether following `spec.version.after` from policy to policy leads back to `policy`.
fn waits_for_itself(policy: &UpdatePolicy, stored_policies: &[UpdatePolicy]) -> bool {
    let mut to_visit = predecessors(policy);
    let mut visited = BTreeSet::new();
    while let Some(name) = to_visit.pop() {
        if name == policy.name_any() {
            return true;
        }
        if visited.contains(&name) {
            continue;
        }
        if let Some(predecessor) = stored_policies.iter().find(|other| other.name_any() == name) {
            to_visit.extend(predecessors(predecessor));
        }
        visited.insert(name);
    }
    false
}

/// The names in `spec.version.after`.
fn predecessors(policy: &UpdatePolicy) -> Vec<String> {
    let version = policy.spec.version.as_ref();
    version.and_then(|version| version.after.clone()).unwrap_or_default()
}

/// The policy's `spec.rollout.topologyKey`, if the policy has nodes and none of them has that label.
fn unused_topology_key<'a>(policy: &'a UpdatePolicy, nodes: &[Labels]) -> Option<&'a str> {
    let key = policy.spec.rollout.as_ref()?.topology_key.as_deref()?;
    if key.is_empty() || nodes.is_empty() {
        return None;
    }
    let is_used = nodes.iter().any(|labels| labels.get(key).is_some());
    if is_used { None } else { Some(key) }
}

/// A warning for each hook that is not a suspended CronJob in `namespace`.
async fn missing_hooks(client: &Client, namespace: &str, read: &ReadPolicy) -> Vec<String> {
    let hooks = read.policy.spec.hooks.clone().unwrap_or_default();
    let mut hook_names: BTreeSet<String> = BTreeSet::new();
    hook_names.extend(hooks.before_drain.unwrap_or_default());
    hook_names.extend(hooks.after_reboot.unwrap_or_default());
    hook_names.extend(read.extensions.rules().unwrap_or_default().after_cancel);
    if hook_names.is_empty() {
        return Vec::new();
    }

    let cron_jobs = Api::<CronJob>::namespaced(client.clone(), namespace);
    let suspended = match list_some(cron_jobs, ListParams::default(), name_if_suspended).await {
        Ok(names) => names,
        // The chart grants the right to list CronJobs only together with hooks.
        Err(error) if has_code(&error, 403) => {
            return vec!["the chart's hooks.enabled is off, so nodes will wait".into()];
        }
        Err(_) => return Vec::new(),
    };
    let mut warnings = Vec::new();
    for hook in &hook_names {
        if !suspended.contains(hook) {
            warnings.push(format!("hook {hook} is not a suspended CronJob in {namespace}, so nodes will wait"));
        }
    }
    warnings
}

fn name_if_suspended(cron_job: CronJob) -> Option<String> {
    let is_suspended = cron_job.spec?.suspend == Some(true);
    if is_suspended { cron_job.metadata.name } else { None }
}

/// A warning for each other policy that selects some of `nodes`, which says which of the two governs them.
fn overlaps(policy: &UpdatePolicy, nodes: &[Labels], stored_policies: &[UpdatePolicy]) -> Vec<String> {
    let mut warnings = Vec::new();
    for other in other_user_policies(policy, stored_policies) {
        let other_selector = node_selector(other);
        let shared = nodes.iter().filter(|labels| other_selector.matches(labels)).count();
        if shared == 0 {
            continue;
        }
        let other_name = other.name_any();
        let winner = if policy.precedence() <= other.precedence() { policy.name_any() } else { other.name_any() };
        warnings.push(format!("overlaps with policy {other_name} on {}; {winner} wins", count_nodes(shared)));
    }
    warnings
}

fn count_nodes(count: usize) -> String {
    match count {
        1 => "1 node".to_owned(),
        _ => format!("{count} nodes"),
    }
}

/// The stored policies that users made, except the stored version of `policy`.
fn other_user_policies<'a>(policy: &UpdatePolicy, stored_policies: &'a [UpdatePolicy]) -> Vec<&'a UpdatePolicy> {
    let name = policy.name_any();
    stored_policies.iter().filter(|other| other.name_any() != name && !other.is_generated()).collect()
}

fn node_selector(policy: &UpdatePolicy) -> Selector {
    policy.spec.node_selector.as_ref().map(Selector::widest).unwrap_or_default()
}

/// Lists the labels of each managed node that `policy` selects.
async fn list_selected_nodes(client: &Client, policy: &UpdatePolicy) -> kube::Result<Vec<Labels>> {
    let bottlerocket = format!("{}={},{DRIVER_LABEL}!={DRIVER}", names::INTERFACE_LABEL, names::INTERFACE_VERSION);
    let linux = format!("{DRIVER_LABEL}={DRIVER}");
    let selector = node_selector(policy);
    let labels_if_selected = |node: PartialObjectMeta<Node>| {
        let labels = Labels::from(node.labels());
        if selector.matches(&labels) { Some(labels) } else { None }
    };
    let list = |labels| list_some(Api::all(client.clone()), ListParams::default().labels(labels), &labels_if_selected);
    let (bottlerocket_nodes, linux_nodes) = tokio::try_join!(list(&bottlerocket), list(&linux))?;
    Ok([bottlerocket_nodes, linux_nodes].concat())
}

async fn list_policies(client: &Client) -> kube::Result<Vec<UpdatePolicy>> {
    let read = |stored: StoredPolicy| Some(stored.read().policy);
    list_some(Api::all(client.clone()), ListParams::default(), read).await
}
