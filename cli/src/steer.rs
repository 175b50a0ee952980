//! The commands that change something. Each sets or removes an annotation, which GitOps tools do not revert.

use std::fmt::Debug;

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::core::v1::{ConfigMap, Node};
use kube::{
    Api, Resource,
    api::{Patch, PatchParams},
};
use models::{
    names,
    policy::{ExpediteSpec, UpdatePolicy},
    time::{self, Span},
    version::{self, Version},
};
use serde::de::DeserializeOwned;
use serde_json::json;
use service::policy::ReadPolicy;
use service::{client::with_timeout, settings::name};

use crate::{
    cluster::{Cluster, Fleet},
    output::{Page, Tone, reference},
};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Start nothing, and hand back the nodes that have not committed to a reboot
    Pause {
        #[command(flatten)]
        scope: Scope,
        /// Why, for the status of the nodes that wait
        #[arg(long, default_value = "")]
        reason: String,
    },
    /// Undo a pause
    Resume {
        #[command(flatten)]
        scope: Scope,
    },
    /// Lift a halt. The release begins again with a canary
    Retry {
        /// Needed only if several are halted
        #[arg(value_parser = version::parse)]
        version: Option<Version>,
    },
    /// Install a version now, skipping waves, age, windows and gates. Budgets, the limit and the canary still hold
    Expedite {
        /// The version, older or newer
        #[arg(value_parser = version::parse, required_unless_present = "cancel")]
        version: Option<Version>,
        /// Needed only if there are several
        #[arg(long, value_parser = name)]
        policy: Vec<String>,
        /// When it lapses
        #[arg(long = "for", default_value = "24h")]
        lasts: Span,
        /// Go ahead during a freeze too
        #[arg(long)]
        cross_freezes: bool,
        /// End it now
        #[arg(long, conflicts_with = "version")]
        cancel: bool,
    },
    /// Keep one node from being updated
    Hold {
        #[arg(value_parser = name)]
        node: String,
        /// Why, for its status
        #[arg(long, default_value = "")]
        reason: String,
    },
    /// Undo a hold
    Unhold {
        #[arg(value_parser = name)]
        node: String,
    },
}

#[derive(clap::Args)]
pub(crate) struct Scope {
    /// Needed only if there are several
    #[arg(value_parser = name)]
    policy: Vec<String>,
    /// The whole fleet, policies that are made later included
    #[arg(long, conflicts_with = "policy")]
    all: bool,
}

pub(crate) async fn run(cluster: &Cluster, command: Command) -> Result<Page> {
    let mut page = Page::new(json!({"changed": []}));
    let ledger = cluster.own::<ConfigMap>();
    match command {
        Command::Hold { node, reason } => {
            annotate(&mut page, cluster.all::<Node>(), &node, names::HOLD_ANNOTATION, Some(&reason), "is held").await?
        }
        Command::Unhold { node } => {
            annotate(&mut page, cluster.all::<Node>(), &node, names::HOLD_ANNOTATION, None, "is no longer held").await?
        }
        Command::Pause { scope: Scope { all: true, .. }, reason } => {
            annotate(
                &mut page,
                ledger,
                names::LEDGER,
                names::PAUSE_ANNOTATION,
                Some(&reason),
                "pauses the whole fleet",
            )
            .await?;
        }
        Command::Pause { scope, reason } => {
            for policy in chosen(&cluster.fleet().await?, scope.policy)? {
                annotate(
                    &mut page,
                    cluster.all::<UpdatePolicy>(),
                    &policy,
                    names::PAUSE_ANNOTATION,
                    Some(&reason),
                    "is paused",
                )
                .await?;
            }
        }
        Command::Resume { scope } => resume(&mut page, cluster, scope).await?,
        Command::Retry { version } => {
            let stored = cluster.fleet().await?.ledger()?.ledger;
            let halted = Vec::from_iter(
                stored.releases.keys().filter(|version| stored.halt(version).is_some()).map(Version::to_string),
            );
            let version = match (version.map(|version| version.to_string()), &halted[..]) {
                (_, []) => bail!("no release is halted"),
                (None, [only]) => only.clone(),
                (version, _) => version
                    .filter(|v| halted.contains(v))
                    .with_context(|| format!("name a halted version: {}", halted.join(", ")))?,
            };
            annotate(
                &mut page,
                ledger,
                names::LEDGER,
                names::RETRY_ANNOTATION,
                Some(&version),
                &format!("lifts the halt of {version}"),
            )
            .await?;
        }
        Command::Expedite { version, policy, lasts, cross_freezes, cancel: _ } => {
            let until = time::show(service::now() + lasts);
            let what = version
                .as_ref()
                .map_or("expedites nothing".into(), |version| format!("expedites {version} until {until}"));
            let section = version.map(|v| {
                json!(ExpediteSpec { version: v.to_string(), until, cross_freezes: Some(cross_freezes) }).to_string()
            });
            for policy in chosen(&cluster.fleet().await?, policy)? {
                annotate(
                    &mut page,
                    cluster.all::<UpdatePolicy>(),
                    &policy,
                    names::EXPEDITE_ANNOTATION,
                    section.as_deref(),
                    &what,
                )
                .await?;
            }
        }
    }
    Ok(page)
}

async fn resume(page: &mut Page, cluster: &Cluster, scope: Scope) -> Result<()> {
    let fleet = cluster.fleet().await?;
    if scope.all {
        annotate(
            page,
            cluster.own::<ConfigMap>(),
            names::LEDGER,
            names::PAUSE_ANNOTATION,
            None,
            "no longer pauses the fleet",
        )
        .await?;
    }
    if scope.all && fleet.ledger()?.decommission.is_some() {
        let (ledger, key) = (cluster.own::<ConfigMap>(), names::DECOMMISSION_ANNOTATION);
        annotate(page, ledger, names::LEDGER, key, None, "no longer decommissions the operator").await?;
    }
    if fleet.settings.decommission {
        page.line(Tone::Heading, "The operator is still decommissioned by the chart's value `decommission`.");
    }
    // A policy that somebody paused by itself stays so when the fleet resumes: they had reasons of their own.
    let resumed = if scope.all { Vec::new() } else { chosen(&fleet, scope.policy)? };
    for policy in &resumed {
        annotate(page, cluster.all::<UpdatePolicy>(), policy, names::PAUSE_ANNOTATION, None, "is resumed").await?;
    }
    if !scope.all && fleet.ledger()?.paused.is_some() {
        page.line(Tone::Heading, "The whole fleet is still paused; `kubectl brs resume --all` ends that.");
    }
    for (name, ReadPolicy { policy, .. }) in
        fleet.policies.iter().filter(|(name, _)| scope.all || resumed.contains(name))
    {
        if policy.spec.paused == Some(true) {
            page.line(Tone::Heading, format!("Policy {name} is still paused by its spec.paused."));
        } else if scope.all && policy.metadata.annotations.iter().any(|all| all.contains_key(names::PAUSE_ANNOTATION)) {
            page.line(Tone::Heading, format!("Policy {name} is still paused; `kubectl brs resume {name}` ends that."));
        }
    }
    Ok(())
}

/// The policies that were named, or else the only one.
fn chosen(fleet: &Fleet, named: Vec<String>) -> Result<Vec<String>> {
    let known = Vec::from_iter(fleet.policies.keys().cloned());
    let chosen = if named.is_empty() && known.len() == 1 { known.clone() } else { named };
    ensure!(
        !chosen.is_empty() && chosen.iter().all(|name| known.contains(name)),
        "name one or more of the policies: {}",
        known.join(", ")
    );
    Ok(chosen)
}

async fn annotate<K>(page: &mut Page, api: Api<K>, name: &str, key: &str, value: Option<&str>, what: &str) -> Result<()>
where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug,
{
    let params = PatchParams { field_manager: Some("kubectl-brs".into()), ..PatchParams::default() };
    // Only the metadata is read back, so an object that is otherwise unreadable can still be paused or held.
    with_timeout(api.patch_metadata(name, &params, &Patch::Merge(json!({"metadata": {"annotations": {key: value}}}))))
        .await?;
    page.line(Tone::Plain, format!("{}/{name} {what}", K::kind(&()).to_lowercase()));
    page.facts["changed"].as_array_mut().into_iter().for_each(|changed| changed.push(reference::<K>(name)));
    Ok(())
}
