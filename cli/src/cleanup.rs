//! `cleanup`. A running controller is asked to stand down. With none, the marks are taken off from here.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::{ConfigMap, Node};
use kube::{ResourceExt, api::ListParams, core::DeserializeGuard};
use models::{
    ledger,
    marks::Marks,
    names,
    shadow::{BottlerocketShadow, BottlerocketShadowSpec},
    time::Span,
};
use planner::world::{self, StoredLedger};
use serde_json::json;
use service::{
    client::{self, has_code, list, timely},
    decommission,
};

use crate::{
    cluster::Cluster,
    output::{Page, TIMED_OUT, Tone},
};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// How long to wait for a running controller
    #[arg(long, default_value = "15m")]
    timeout: Span,
    /// Do not wait for the controller, and also clear nodes that may yet reboot or whose host is still pinned
    #[arg(long)]
    force: bool,
}

/// What needs a person, by node.
type Left = BTreeMap<String, String>;

pub(crate) async fn run(cluster: &Cluster, options: Options) -> Result<Page> {
    let requested = decommission::request(&cluster.client, &cluster.namespace).await?;
    let controlled = requested && cluster.has_ready_controller().await?;
    let mut page = if controlled && !options.force {
        wait(cluster, options.timeout).await?
    } else {
        by_hand(cluster, options.force).await?
    };
    if controlled {
        page.line(Tone::Plain, "The operator starts nothing until `kubectl brs resume --all`, or a new install.");
    }
    Ok(page)
}

async fn wait(cluster: &Cluster, timeout: Span) -> Result<Page> {
    let finished = decommission::finished(&cluster.client, &cluster.namespace, |wait| {
        eprintln!("{}", models::text::one_line(wait));
    });
    let Ok(finished) = tokio::time::timeout(timeout.duration(), finished).await else {
        let mut page = Page::new(json!({"result": "TimedOut", "left": {}}));
        page.line(Tone::Alarm, format!("Not done after {timeout}. For a node that is lost, there is --force."));
        page.code = TIMED_OUT;
        return Ok(page);
    };
    finished.map(|()| report(&Left::new(), false))
}

async fn by_hand(cluster: &Cluster, force: bool) -> Result<Page> {
    let shadows = match list(cluster.own::<DeserializeGuard<BottlerocketShadow>>(), ListParams::default()).await {
        // The CRDs may be gone already.
        Err(error) if has_code(&error, 404) => Vec::new(),
        shadows => shadows.context("cannot read the shadows")?,
    };
    let shadows: BTreeMap<_, _> = shadows.into_iter().filter_map(|s| Some((s.name_any(), s.0.ok()?))).collect();
    let mut left = Left::new();
    for node in list(cluster.all::<Node>(), ListParams::default()).await.context("cannot read the Nodes")? {
        let (name, node) = (node.name_any(), world::Node::from(&node));
        let shadow = shadows.get(&names::shadow_name(&name));
        let caveat = caveat(&node, shadow);
        let cleared = match &node.marks {
            Ok(marks) if caveat.is_none() || force => clear(cluster, &name, &node, marks, shadow).await,
            _ => Ok(()),
        };
        let failure = cleared.err().map(|error| format!("{}; run this again", service::describe(&error)));
        left.extend(failure.map(|failure| (name.clone(), failure)));
        left.extend(caveat.map(|caveat| (name, caveat)).filter(|(name, _)| !left.contains_key(name)));
    }
    release_slots(cluster, &mut left, force).await.context("cannot release the slots in the ledger; run this again")?;
    Ok(report(&left, force))
}

/// What only the node's agent could put right, if anything.
fn caveat(node: &world::Node, shadow: Option<&BottlerocketShadow>) -> Option<String> {
    let marks = match &node.marks {
        Ok(marks) => marks,
        Err(bad) => return Some(bad.to_string()),
    };
    let pinned = marks.record.host_settings.as_ref().map(|saved| {
        format!(
            "its host may still have our settings; there, run `apiclient set updates.version-lock={} updates.ignore-waves={}`",
            saved.theirs.version_lock, saved.theirs.ignore_waves
        )
    });
    let activated = shadow.is_some_and(|shadow| shadow.may_reboot(&node.boot_id)).then(|| {
        "its host may be about to reboot; wait for that, or there, run `apiclient raw -m POST -u /actions/deactivate-update`".to_owned()
    });
    [activated, pinned].into_iter().flatten().reduce(|one, other| format!("{one}; {other}"))
}

/// The order is withdrawn first, and on condition that the shadow is unchanged, so no reboot is committed meanwhile.
async fn clear(
    cluster: &Cluster,
    name: &str,
    node: &world::Node,
    marks: &Marks,
    shadow: Option<&BottlerocketShadow>,
) -> kube::Result<()> {
    let at_rest = BottlerocketShadowSpec::default();
    if let Some(shadow) = shadow.filter(|shadow| shadow.spec.order().is_some() || shadow.spec.look_past_waves) {
        let (shadows, version) = (cluster.own::<BottlerocketShadow>(), shadow.resource_version().unwrap_or_default());
        client::replace(&shadows, &shadow.name_any(), &version, "/spec", &at_rest).await?;
    }
    let cleared = marks.without_ours();
    if cleared != *marks {
        client::merge(&cluster.all::<Node>(), name, &marks.patch(&cleared, &node.resource_version)).await?;
    }
    Ok(())
}

async fn release_slots(cluster: &Cluster, left: &mut Left, force: bool) -> Result<()> {
    let Some(stored) = timely(cluster.own::<ConfigMap>().get_opt(names::LEDGER)).await? else { return Ok(()) };
    let StoredLedger { mut ledger, resource_version, .. } = (&stored).try_into()?;
    for (node, (namespace, machine)) in
        ledger.slots.iter().filter_map(|(node, slot)| Some((node, slot.machine.as_ref()?)))
    {
        let advice = format!("take cluster.x-k8s.io/skip-remediation=brupop off its Machine {namespace}/{machine}");
        left.entry(node.clone()).or_insert(advice);
    }
    if ledger.slots.extract_if(.., |node, _| force || !left.contains_key(node)).count() > 0 {
        let patch = json!({"metadata": {"resourceVersion": resource_version}, "data": {ledger::KEY: ledger.to_json()}});
        client::merge(&cluster.own::<ConfigMap>(), names::LEDGER, &patch).await?;
    }
    Ok(())
}

fn report(left: &Left, forced: bool) -> Page {
    let mut page = Page::new(json!({"result": if left.is_empty() { "Done" } else { "Incomplete" }, "left": left}));
    left.iter().for_each(|(node, advice)| page.line(Tone::Alarm, format!("{node}: {advice}")));
    let summary = match (left.is_empty(), forced) {
        (true, _) => "Nothing of the operator is left on any node.",
        (false, true) => "The rest is clean.",
        (false, false) => "These keep their marks, and the rest is clean. See to them, and run this with --force.",
    };
    page.line(Tone::Plain, summary);
    page.code = u8::from(!left.is_empty());
    page
}
