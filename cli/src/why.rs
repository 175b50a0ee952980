//! `why`.

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::{ConfigMap, Node};
use kube::ResourceExt;
use models::{
    names,
    shadow::{BottlerocketShadow, BottlerocketShadowStatus, Reason, Step},
    time::{self, Span},
};
use planner::cluster::StoredLedger;
use serde_json::json;
use service::client::{self, with_timeout};

use crate::{
    cluster::Cluster,
    output::{Page, Tone, reference, roughly},
};

pub(crate) async fn page(cluster: &Cluster, name: &str) -> Result<Page> {
    let name = names::check(name.trim_start_matches("node/"))?;
    let node = client::get(&cluster.all::<Node>(), &name).await?.with_context(|| format!("there is no node {name}"))?;
    let shadow = client::get_checked(&cluster.own::<BottlerocketShadow>(), &names::shadow_name(&name)).await?;
    let unreadable =
        |fault| anyhow::anyhow!("the shadow of {name} cannot be read, so the node is left as it is: {fault}");
    let shadow = shadow.map(|shadow| shadow.whole()).transpose().map_err(unreadable)?;
    let status = shadow.and_then(|shadow| shadow.status).unwrap_or_default();
    let (reason, message, remedy) = match status.reason {
        Some(Reason::Halted) if has_no_halt(cluster, &status).await => (
            format!("{:?}", Reason::Halted),
            status.message.clone().unwrap_or_default(),
            "The end of the rollback, if the message names one. Otherwise a newer release, or this one in version.skip.".into(),
        ),
        Some(reason) => {
            (format!("{reason:?}"), status.message.clone().unwrap_or_default(), remedy(reason, &name, &status))
        }
        None if names::is_managed(node.labels()) => (
            "Unseen".into(),
            "the controller has said nothing of it".into(),
            "`kubectl brs doctor` checks the controller.".into(),
        ),
        None => {
            let label = format!("`kubectl label node {name} {}={}`", names::INTERFACE_LABEL, names::INTERFACE_VERSION);
            ("NotManaged".into(), "it is not labelled for updates".into(), label)
        }
    };

    let mut page = Page::new(
        json!({"node": reference::<Node>(&name), "reason": reason, "message": message, "remedy": remedy, "status": status}),
    );
    page.line(
        if status.reason.is_some_and(Reason::needs_attention) { Tone::Alarm } else { Tone::Heading },
        format!("{name}: {reason}"),
    );
    page.line(Tone::Plain, format!("  {message}"));
    let (report, ago) = (status.agent.clone().unwrap_or_default(), |then| roughly(Span::between(then, service::now())));
    let last = status.history.last().map(|past| {
        let outcome = past
            .failure
            .as_ref()
            .map_or("succeeded".into(), |failure| format!("{:?}: {}", failure.cause, failure.message));
        format!("{}, {} ago, {outcome}", past.to, ago(past.ended))
    });
    for (what, text) in [
        ("Runs", Some(status.current_version.clone()).filter(|version| !version.is_empty())),
        ("Is to get", status.due.as_ref().map(|due| format!("{}, and has waited {}", due.version, ago(due.since)))),
        ("Policy", status.policy.clone()),
        ("Step", status.step.zip(status.step_since).map(|(step, since)| format!("{step:?}, for {}", ago(since)))),
        (
            "Host's choice",
            report.checked_at.map(|at| {
                format!("{}, as of {}", report.chosen.map_or("no update".into(), |v| v.to_string()), time::show(at))
            }),
        ),
        ("Last attempt", last),
    ] {
        text.inspect(|text| page.line(Tone::Plain, format!("{what}: {text}")));
    }
    page.line(Tone::Heading, "What would change it");
    page.line(Tone::Plain, format!("  {remedy}"));
    Ok(page)
}

/// Whether the version that a node is due is known to have no halt that a retry could lift. A rollback can stop it too.
async fn has_no_halt(cluster: &Cluster, status: &BottlerocketShadowStatus) -> bool {
    let stored = with_timeout(cluster.own::<ConfigMap>().get(names::LEDGER)).await.ok();
    let ledger = stored.and_then(|stored| StoredLedger::try_from(&stored).ok());
    ledger.zip(status.due.as_ref()).is_some_and(|(stored, due)| stored.ledger.halt(&due.version).is_none())
}

/// Whether the agent has given up after the commit, and is failing to deactivate the image.
fn is_still_activated(status: &BottlerocketShadowStatus) -> bool {
    let progress = status.commit.as_ref().and_then(|commit| status.progress(&commit.attempt));
    progress.is_some_and(|progress| progress.step == Step::Rebooting && progress.detail.is_some())
}

fn remedy(reason: Reason, node: &str, status: &BottlerocketShadowStatus) -> String {
    let policy = status.policy.as_deref().unwrap_or("POLICY");
    let version = status.due.as_ref().map_or("VERSION".into(), |due| due.version.to_string());
    let expedite = format!("`kubectl brs expedite {version} --policy {policy}");
    match reason {
        Reason::UpToDate => format!("A new release, or another version.allow in policy {policy}."),
        Reason::Updating | Reason::Unhealthy if is_still_activated(status) => {
            "The host must reach its update repository to deactivate the image. Do not reboot the node before then."
                .into()
        }
        Reason::Updating | Reason::Downloading => {
            format!("Nothing is needed. `kubectl brs hold {node}` hands it back, unless it is rebooting.")
        }
        Reason::Queued => format!(
            "Its turn comes by itself; `kubectl brs plan` says when. rollout.maxUnavailable in policy {policy} sets the pace."
        ),
        Reason::NotOffered => format!(
            "Bottlerocket's waves take up to six days. version.ignoreWaves in policy {policy} does not wait for them."
        ),
        Reason::LockedByHost => "Its owner setting updates.version-lock on the host back to latest.".into(),
        Reason::CheckFailed => {
            "Mending what the host names: mostly its way to the update repository, or the agent's to its socket.".into()
        }
        Reason::TooNew | Reason::AwaitingPolicy | Reason::OutsideWindow => {
            format!("Time, an edit of policy {policy}, or {expedite}`.")
        }
        Reason::Frozen => format!("The end of the freeze, or {expedite} --cross-freezes`."),
        Reason::Paused => format!(
            "`kubectl brs resume {policy}` or `kubectl brs resume --all`; for a pause, a zero limit or `decommission` in a spec or the chart, an edit there."
        ),
        Reason::Held => format!("`kubectl brs unhold {node}`, or removing karpenter.sh/do-not-disrupt from the node."),
        Reason::Halted => format!("The failed nodes recovering, a newer release, or `kubectl brs retry {version}`."),
        Reason::Blocked => {
            "Letting that pod go: more replicas, a looser budget, or moving it by hand. The node is then tried again."
                .into()
        }
        Reason::GateClosed => format!("The gate opening, or an edit of the gates or hooks of policy {policy}."),
        Reason::BackingOff => "It is tried again at that time. Mend the cause before then.".into(),
        Reason::Unavailable => "The node being Ready and schedulable, with another node Ready beside it.".into(),
        Reason::Unhealthy => format!(
            "Its recovery, a newer release, failure.action: Rollback in policy {policy}, or replacing the node."
        ),
        Reason::NoAgent => {
            "An agent running on it. If the node is tainted, add the taint to the chart's placement.agent.tolerations."
                .into()
        }
        Reason::NoPolicy => {
            "An UpdatePolicy that selects it, or the chart's defaultPolicy.enabled and defaultPolicy.adoptAfter.".into()
        }
        Reason::InvalidPolicy => format!("Correcting policy {policy}; `kubectl brs validate -f FILE` checks a file."),
    }
}
