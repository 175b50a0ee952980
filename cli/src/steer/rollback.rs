//! The command `rollback`. Nodes or a policy go in, and a [`Change`] comes out that asks the controller to halt the
//! version which they are to leave, and to take each back to the version that it ran before.

use std::{
    collections::{BTreeMap, BTreeSet},
    future::ready,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use futures::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use models::{names, rollback::RollbackRequests, time::Time, version::Version};
use planner::{
    ClusterState,
    forecast::{Next, Outlooks},
};
use tokio::time::timeout;

use super::{
    arguments::RollbackOptions,
    change::{Change, Scope, crossed_freeze},
    edit::{Annotation, Edit, Object},
};
use crate::{cluster::Cluster, display::some_names};

/// A running controller records a request within a second, and a standby takes over within this time.
const RECORD_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) fn rollback(
    state: &ClusterState,
    outlooks: &Outlooks,
    options: RollbackOptions,
    now: Time,
) -> Result<Change> {
    let mut requests = RollbackRequests::default();
    let mut change = Change::default();
    if let Some(policy) = options.policy {
        ensure!(state.policies.contains_key(&policy), "there is no policy {policy}");
        let version = match &options.from {
            Some(version) => version,
            None => latest_rollout(state, &policy)?,
        };
        check_policy_nodes(&mut change, outlooks, &policy, version)?;
        requests.by_version.entry(version.clone()).or_default().policies.insert(policy.clone());
        change.scope = Scope::Policies(vec![policy]);
    } else {
        for node in &options.node {
            let is_linux = state.nodes.get(node).is_some_and(|node| node.is_linux);
            ensure!(
                !is_linux,
                "{node} is a Linux node, and has no version to roll back; downgrade its packages on the host"
            );
            let version = version_to_leave(outlooks, node)?;
            requests.by_version.entry(version.clone()).or_default().nodes.insert(node.clone());
        }
        for node in &options.node {
            if let Ok(earlier) = &outlooks[node].way_back {
                let is_left_too = requests.by_version.contains_key(earlier);
                ensure!(!is_left_too, "{node} would return to {earlier}, which another of these nodes is to leave");
            }
        }
        change.scope = Scope::Nodes(options.node);
    }

    let in_scope = outlooks.iter().filter(|(name, outlook)| change.scope.contains(name, outlook.policy.as_deref()));
    let policies: BTreeSet<_> = in_scope.filter_map(|(_, outlook)| outlook.policy.as_ref()).collect();
    for policy in policies.into_iter().filter_map(|name| state.policies.get(name)) {
        change.risks.extend(crossed_freeze(&state.fleet, policy, now, now));
    }

    let mut outcome = "The rollback is requested.".to_owned();
    for version in requests.by_version.keys() {
        outcome += &format!(" {version} is halted in every policy, until `kubectl brs retry {version}`.");
    }
    change.edits.push(Edit { object: Object::Ledger, annotation: Annotation::Rollback(requests), outcome });
    Ok(change)
}

/// Waits until the controller has recorded the request, which it shows by removing the annotation.
pub(super) async fn is_recorded_soon(cluster: &Cluster) -> bool {
    let states = service::watch_one(cluster.namespaced::<ConfigMap>(), names::LEDGER, "the ledger");
    let is_recorded = |ledger: Option<ConfigMap>| {
        ready(ledger.is_some_and(|ledger| !ledger.annotations().contains_key(names::ROLLBACK_ANNOTATION)))
    };
    timeout(RECORD_TIMEOUT, states.any(is_recorded)).await == Ok(true)
}

pub(super) fn not_recorded(namespace: &str) -> String {
    let (ledger, annotation) = (names::LEDGER, names::ROLLBACK_ANNOTATION);
    format!(
        "No controller has recorded the rollback, so nothing is halted yet. The next controller that can will carry it \
         out, at any hour. To withdraw it, run `kubectl -n {namespace} annotate configmap {ledger} {annotation}-`."
    )
}

/// The version that the policy began to roll out last. In the middle of a rollout, the nodes that have yet to get that
/// version must stay as they are.
fn latest_rollout<'s>(state: &'s ClusterState, policy: &str) -> Result<&'s Version> {
    let releases = state.ledger.ledger.releases.iter();
    let starts = releases.filter_map(|(version, release)| Some((release.rollouts.get(policy)?.started, version)));
    let (_, version) =
        starts.max().with_context(|| format!("policy {policy} has rolled nothing out; name a version with --from"))?;
    Ok(version)
}

/// The version that a node runs, if the node can go back from it.
fn version_to_leave<'o>(outlooks: &'o Outlooks, node: &str) -> Result<&'o Version> {
    let outlook =
        outlooks.get(node).with_context(|| format!("there is no node {node} that is labelled for updates"))?;
    match &outlook.next {
        Next::Continues(version) | Next::Cancelled(version) => {
            bail!("{node} has not rebooted into {version} yet; `kubectl brs hold {node}` cancels its update")
        }
        // Which version the node ran before is in its history only once the update has ended.
        Next::Committed(version) => {
            bail!("{node} is still updating to {version}; run this when that has ended, or roll its policy back")
        }
        _ => {}
    }
    if let Err(why) = &outlook.way_back {
        bail!("{node} cannot be rolled back: {why}. `kubectl brs expedite` installs any version");
    }
    outlook.running.as_ref().with_context(|| format!("the version of {node} is not known"))
}

/// Warns of the policy's nodes that cannot leave `version`, and fails if none can.
fn check_policy_nodes(change: &mut Change, outlooks: &Outlooks, policy: &str, version: &Version) -> Result<()> {
    let mut can_leave = false;
    let mut by_cause = BTreeMap::<&str, Vec<&str>>::new();
    let mut committed = Vec::new();
    for (name, outlook) in outlooks.iter().filter(|(_, outlook)| outlook.policy.as_deref() == Some(policy)) {
        let has_committed = outlook.next == Next::Committed(version.clone());
        if !has_committed && outlook.running.as_ref() != Some(version) {
            continue;
        }
        match &outlook.way_back {
            Ok(_) if has_committed => committed.push(name.as_str()),
            Ok(_) => can_leave = true,
            Err(why) => by_cause.entry(why).or_default().push(name),
        }
    }
    if !can_leave && committed.is_empty() {
        match by_cause.first_key_value() {
            Some((why, nodes)) => {
                bail!("no node of policy {policy} can leave {version}; for {}, {why}", some_names(nodes))
            }
            None => bail!("no node of policy {policy} runs {version}; name the version to leave with --from"),
        }
    }
    for (why, nodes) in by_cause {
        change.warn(format!("No rollback for {}: {why}.", some_names(&nodes)));
    }
    if !committed.is_empty() {
        change
            .risks
            .push(format!("{} will finish the update to {version}, and then be rolled back.", some_names(&committed)));
    }
    Ok(())
}
