//! The commands `pause`, `resume`, `retry`, `expedite`, `hold` and `unhold`. A command goes in, annotations are set or
//! removed, and a list of the changed objects comes out.
//!
//! The commands write annotations and never a spec, because GitOps tools would revert an edit of the spec.

mod annotator;
mod arguments;

use anyhow::{Result, bail, ensure};
use kube::ResourceExt;
use models::{
    names::{DECOMMISSION_ANNOTATION, EXPEDITE_ANNOTATION, HOLD_ANNOTATION, PAUSE_ANNOTATION, RETRY_ANNOTATION},
    policy::{ExpediteSpec, UpdatePolicy},
    time,
    version::Version,
};
use serde_json::json;

use self::annotator::{Annotator, Edit};
pub(crate) use self::arguments::Command;
use crate::{cluster::Cluster, fleet::Fleet, output::Output};

pub(crate) async fn run(cluster: &Cluster, command: Command) -> Result<Output> {
    let mut annotator = Annotator::new(cluster);
    match command {
        Command::Hold { node, reason } => {
            annotator.node(&node, Edit::set(HOLD_ANNOTATION, &reason), "is held").await?;
        }
        Command::Unhold { node } => {
            annotator.node(&node, Edit::remove(HOLD_ANNOTATION), "is no longer held").await?;
        }
        Command::Pause { scope, reason } if scope.all => {
            annotator.ledger(Edit::set(PAUSE_ANNOTATION, &reason), "pauses the whole fleet").await?;
        }
        Command::Pause { scope, reason } => {
            let fleet = Fleet::read(cluster).await?;
            for policy in choose_policies(&fleet, scope.policy)? {
                annotator.policy(&policy, Edit::set(PAUSE_ANNOTATION, &reason), "is paused").await?;
            }
        }
        Command::Resume { scope } => {
            let fleet = Fleet::read(cluster).await?;
            if scope.all {
                resume_fleet(&mut annotator, &fleet).await?;
            } else {
                resume_policies(&mut annotator, &fleet, scope.policy).await?;
            }
        }
        Command::Retry { version } => {
            let fleet = Fleet::read(cluster).await?;
            let version = choose_halted_version(&fleet, version)?;
            annotator.ledger(Edit::set(RETRY_ANNOTATION, &version), &format!("lifts the halt of {version}")).await?;
        }
        // clap requires either a version or `--cancel`, so the absence of a version means `--cancel`.
        Command::Expedite { version, policy, lasts, cross_freezes, cancel: _ } => {
            let spec = version.map(|version| ExpediteSpec {
                version: version.to_string(),
                until: time::show(service::now() + lasts),
                cross_freezes: Some(cross_freezes),
            });
            let fleet = Fleet::read(cluster).await?;
            for policy in choose_policies(&fleet, policy)? {
                expedite(&mut annotator, &policy, spec.as_ref()).await?;
            }
        }
    }
    Ok(annotator.into_output())
}

/// Sets the expedited version of a policy, or cancels it if there is no `spec`.
async fn expedite(annotator: &mut Annotator<'_>, policy: &str, spec: Option<&ExpediteSpec>) -> Result<()> {
    let Some(spec) = spec else {
        return annotator.policy(policy, Edit::remove(EXPEDITE_ANNOTATION), "expedites nothing").await;
    };
    let value = json!(spec).to_string();
    let effect = format!("expedites {} until {}", spec.version, spec.until);
    annotator.policy(policy, Edit::set(EXPEDITE_ANNOTATION, &value), &effect).await
}

/// Ends a pause or a decommissioning of the whole fleet. A policy that was paused by name stays paused, because whoever
/// paused it had reasons of their own.
async fn resume_fleet(annotator: &mut Annotator<'_>, fleet: &Fleet) -> Result<()> {
    annotator.ledger(Edit::remove(PAUSE_ANNOTATION), "no longer pauses the fleet").await?;
    if fleet.ledger()?.decommission.is_some() {
        annotator.ledger(Edit::remove(DECOMMISSION_ANNOTATION), "no longer decommissions the operator").await?;
    }
    warn_if_chart_decommissions(annotator, fleet);
    for (name, read) in &fleet.policies {
        if is_paused_by_spec(&read.policy) {
            warn_of_spec_pause(annotator, name);
        } else if read.policy.annotations().contains_key(PAUSE_ANNOTATION) {
            annotator.warn(&format!("Policy {name} is still paused; `kubectl brs resume {name}` ends that."));
        }
    }
    Ok(())
}

async fn resume_policies(annotator: &mut Annotator<'_>, fleet: &Fleet, named: Vec<String>) -> Result<()> {
    warn_if_chart_decommissions(annotator, fleet);
    let resumed = choose_policies(fleet, named)?;
    for policy in &resumed {
        annotator.policy(policy, Edit::remove(PAUSE_ANNOTATION), "is resumed").await?;
    }
    if fleet.ledger()?.paused.is_some() {
        annotator.warn("The whole fleet is still paused; `kubectl brs resume --all` ends that.");
    }
    for (name, read) in &fleet.policies {
        if resumed.contains(name) && is_paused_by_spec(&read.policy) {
            warn_of_spec_pause(annotator, name);
        }
    }
    Ok(())
}

fn is_paused_by_spec(policy: &UpdatePolicy) -> bool {
    policy.spec.paused == Some(true)
}

fn warn_of_spec_pause(annotator: &mut Annotator<'_>, policy: &str) {
    annotator.warn(&format!("Policy {policy} is still paused by its spec.paused."));
}

fn warn_if_chart_decommissions(annotator: &mut Annotator<'_>, fleet: &Fleet) {
    if fleet.settings.decommission {
        annotator.warn("The operator is still decommissioned by the chart's value `decommission`.");
    }
}

/// The policies that the user has named, or else the only one that exists.
fn choose_policies(fleet: &Fleet, named: Vec<String>) -> Result<Vec<String>> {
    let existing: Vec<String> = fleet.policies.keys().cloned().collect();
    if named.is_empty() && existing.len() == 1 {
        return Ok(existing);
    }
    let all_exist = named.iter().all(|name| existing.contains(name));
    ensure!(!named.is_empty() && all_exist, "name one or more of the policies: {}", existing.join(", "));
    Ok(named)
}

/// The halted version that the user has named, or else the only one that is halted.
fn choose_halted_version(fleet: &Fleet, named: Option<Version>) -> Result<String> {
    let mut halted = Vec::new();
    for (version, release) in fleet.ledger()?.ledger.releases {
        if release.halt.is_some() {
            halted.push(version.to_string());
        }
    }
    ensure!(!halted.is_empty(), "no release is halted");
    match named.map(|version| version.to_string()) {
        Some(version) if halted.contains(&version) => Ok(version),
        None if halted.len() == 1 => Ok(halted.remove(0)),
        _ => bail!("name a halted version: {}", halted.join(", ")),
    }
}
