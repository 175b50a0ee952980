//! The command `approve`. A version goes in, and a [`Change`] comes out that sets or removes its approval in each policy.

use anyhow::{Result, bail};
use models::{attribution, time::Time};
use planner::cluster::Policy;

use super::{
    arguments::ApproveOptions,
    change::{Change, Scope, choose_policies, warn_if_not_offered},
    edit::{Annotation, Edit, Object},
};
use crate::fleet::Fleet;

pub(super) fn approve(fleet: &Fleet, options: ApproveOptions, now: Time) -> Result<Change> {
    let ApproveOptions { version, revoke, .. } = &options;
    let policies = chosen_policies(fleet, options.policy.clone())?;
    let mut change = Change::new(Scope::Policies(policies.iter().map(|policy| policy.name.clone()).collect()));
    for policy in policies {
        let name = &policy.name;
        if !policy.extensions.needs_approval {
            change
                .warn(format!("Policy {name} does not have version.approval: Required, so it waits for no approval."));
        }
        let is_in_spec = policy.extensions.approved.contains(version);
        if *revoke && is_in_spec {
            bail!(
                "{version} is in version.approved of policy {name}; take it out there, or run `kubectl brs pause {name}`"
            );
        }
        // The audit trail is to name whoever approved first.
        if !revoke && let Some(author) = policy.approvals.get(version).filter(|author| *author != attribution::UNKNOWN)
        {
            change.warn(format!("{version} is already approved in policy {name}, by {author}."));
            continue;
        }
        let outcome = if *revoke {
            format!("{version} is no longer approved in policy {name}.")
        } else {
            format!("{version} is approved in policy {name}.")
        };
        let annotation = Annotation::Approval(version.clone(), (!revoke).then_some(now));
        change.edits.push(Edit { object: Object::Policy(policy.name), annotation, outcome });
    }
    if !revoke {
        warn_if_not_offered(&mut change, fleet, version, "Is that the version you mean?");
    }
    Ok(change)
}

/// The policies that the user has named, or else the only one that requires approval.
fn chosen_policies(fleet: &Fleet, named: Vec<String>) -> Result<Vec<Policy>> {
    if !named.is_empty() {
        let names = choose_policies(fleet, named)?;
        return Ok(fleet.checked_policies().filter(|policy| names.contains(&policy.name)).collect());
    }
    let waiting: Vec<Policy> = fleet.checked_policies().filter(|policy| policy.extensions.needs_approval).collect();
    match waiting.as_slice() {
        [] => bail!("no policy has version.approval: Required, so there is nothing to approve"),
        [_] => Ok(waiting),
        several => {
            let names: Vec<&str> = several.iter().map(|policy| policy.name.as_str()).collect();
            bail!("name one or more of the policies with --policy: {}", names.join(", "))
        }
    }
}
