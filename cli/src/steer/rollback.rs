//! The command `rollback`. Nodes or a policy go in, and a [`Change`] comes out that asks the controller to halt the
//! version which they are to leave, and to take each back to the version that it ran before.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use models::{rollback::RollbackRequests, time::Time, version::Version};
use planner::{
    ClusterState,
    forecast::{self, Next, Outlook},
};

use super::{
    arguments::RollbackOptions,
    change::{Change, Scope},
    edit::{Annotation, Edit, Object},
};
use crate::display::some_names;

type Outlooks = BTreeMap<String, Outlook>;

pub(super) fn rollback(state: &ClusterState, options: RollbackOptions, now: Time) -> Result<Change> {
    let outlooks = forecast::outlook(state, now);
    let mut requests = RollbackRequests::default();
    let mut change = Change::default();
    if let Some(policy) = options.policy {
        let version = latest_rollout(state, &policy)?;
        warn_of_nodes_that_stay(&mut change, &outlooks, &policy, version);
        requests.by_version.entry(version.clone()).or_default().policies.insert(policy.clone());
        change.scope = Scope::Policies(vec![policy]);
    } else {
        for node in &options.node {
            let version = version_to_leave(&outlooks, node)?;
            requests.by_version.entry(version.clone()).or_default().nodes.insert(node.clone());
        }
        change.scope = Scope::Nodes(options.node);
    }

    let halted = requests
        .by_version
        .keys()
        .map(|version| format!("{version} is halted in every policy, until `kubectl brs retry {version}`."));
    let outcome = format!("The rollback is requested. {}", halted.collect::<Vec<_>>().join(" "));
    change.edits.push(Edit { object: Object::Ledger, annotation: Annotation::Rollback(requests), outcome });
    Ok(change)
}

/// The version that the policy began to roll out last. In the middle of a rollout, the nodes that have yet to get that
/// version must stay as they are.
fn latest_rollout<'s>(state: &'s ClusterState, policy: &str) -> Result<&'s Version> {
    ensure!(state.policies.contains_key(policy), "there is no policy {policy}");
    let releases = state.ledger.ledger.releases.iter();
    let starts = releases.filter_map(|(version, release)| Some((release.rollouts.get(policy)?.started, version)));
    let (_, version) =
        starts.max().with_context(|| format!("policy {policy} has rolled nothing out; name its nodes instead"))?;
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

fn warn_of_nodes_that_stay(change: &mut Change, outlooks: &Outlooks, policy: &str, version: &Version) {
    let mut by_cause = BTreeMap::<&str, Vec<&str>>::new();
    let mut committed = Vec::new();
    for (name, outlook) in outlooks.iter().filter(|(_, outlook)| outlook.policy.as_deref() == Some(policy)) {
        if outlook.next == Next::Committed(version.clone()) {
            committed.push(name.as_str());
        } else if outlook.running.as_ref() == Some(version)
            && let Err(why) = &outlook.way_back
        {
            by_cause.entry(why).or_default().push(name);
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
}
