//! `cleanup`. A running controller is asked to stand down. With none, the marks are taken off from here.

mod caveats;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail};
use k8s_openapi::api::core::v1::{ConfigMap, Node};
use kube::{ResourceExt, api::ListParams};
use models::{
    marks::Marks,
    names,
    shadow::{BottlerocketShadow, BottlerocketShadowSpec},
    time::Span,
};
use planner::cluster::StoredLedger;
use serde_json::json;
use service::{
    client::{self, has_code, list, with_timeout},
    decommission,
};
use tokio::time::timeout;

use self::caveats::caveats;
use crate::{
    cluster::{self, Cluster},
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

/// A controller that sees an order vanish before the marks do writes a new one. The next sweep finds no marks.
const SWEEPS: usize = 5;
const BETWEEN_SWEEPS: Span = Span::seconds(2);

/// What needs a person, by node.
#[derive(Default)]
struct Left {
    advice: BTreeMap<String, BTreeSet<String>>,
    /// Of the last sweep.
    failures: BTreeMap<String, String>,
}

impl Left {
    fn advise(&mut self, node: &str, advice: impl IntoIterator<Item = String>) {
        advice.into_iter().for_each(|advice| _ = self.advice.entry(node.into()).or_default().insert(advice));
    }

    fn has(&self, node: &str) -> bool {
        self.advice.contains_key(node) || self.failures.contains_key(node)
    }
}

pub(crate) async fn run(cluster: &Cluster, options: Options) -> Result<Page> {
    let requested = decommission::request(&cluster.client, &cluster.namespace).await?;
    let controlled = requested && cluster.has_ready_controller().await?;
    let mut page = if controlled && !options.force {
        wait(cluster, options.timeout).await?
    } else {
        report(by_hand(cluster, options.force, controlled).await?, options.force)
    };
    if requested {
        page.line(Tone::Plain, "The operator starts nothing until `kubectl brs resume --all`, or a new install.");
    }
    Ok(page)
}

async fn wait(cluster: &Cluster, patience: Span) -> Result<Page> {
    let finished = decommission::finished(&cluster.client, &cluster.namespace, |wait| {
        eprintln!("{}", models::text::one_line(wait));
    });
    let Ok(finished) = timeout(patience.duration(), finished).await else {
        let mut page = Page::new(json!({"result": "TimedOut", "left": {}}));
        page.line(Tone::Alarm, format!("Not done after {patience}. For a node that is lost, there is --force."));
        page.code = TIMED_OUT;
        return Ok(page);
    };
    finished.map(|()| report(Left::default(), false))
}

async fn by_hand(cluster: &Cluster, force: bool, controlled: bool) -> Result<Left> {
    // Marks do not say whose they are, and the shadows that tell which must stay are in that namespace.
    let running = cluster::operator_namespaces(&cluster.client).await.context("cannot look for the operator")?;
    if let Some(other) = running.first().filter(|_| !running.contains(&cluster.namespace)) {
        bail!("the operator is in the namespace {other}, not in {}; nothing was cleaned", cluster.namespace);
    }
    let mut left = Left::default();
    for _ in 0..if controlled { SWEEPS } else { 1 } {
        sweep(cluster, force, &mut left).await?;
        // It releases its own slots, and its Machines.
        let finished = decommission::finished(&cluster.client, &cluster.namespace, |_| ());
        if controlled && let Ok(finished) = timeout(BETWEEN_SWEEPS.duration(), finished).await {
            return finished.map(|()| left);
        }
    }
    release_slots(cluster, &mut left, force).await.context("cannot release the slots in the ledger; run this again")?;
    Ok(left)
}

async fn sweep(cluster: &Cluster, force: bool, left: &mut Left) -> Result<()> {
    let shadows = match client::list_checked(cluster.own::<BottlerocketShadow>(), ListParams::default()).await {
        // The CRDs may be gone already.
        Err(error) if has_code(&error, 404) => Vec::new(),
        shadows => shadows.context("cannot read the shadows")?,
    };
    let shadows = BTreeMap::from_iter(shadows.into_iter().map(|shadow| (shadow.name_any(), shadow.whole())));
    left.failures.clear();
    for node in list(cluster.all::<Node>(), ListParams::default()).await.context("cannot read the Nodes")? {
        let (name, node) = (node.name_any(), planner::cluster::Node::from(&node));
        let stored = shadows.get(&names::shadow_name(&name));
        let shadow = stored.and_then(|stored| stored.as_ref().ok());
        let mut caveats = caveats(&node, shadow);
        if let Some(Err(fault)) = stored {
            caveats.push(format!("make sure that it is not about to reboot, since its shadow cannot be read: {fault}"));
        }
        if let Some(marks) = node.marks.as_ref().ok().filter(|_| caveats.is_empty() || force)
            && let Err(error) = clear(cluster, &name, &node, marks, shadow).await
        {
            left.failures.insert(name.clone(), format!("{}; run this again", service::describe(&error)));
        }
        left.advise(&name, caveats);
    }
    Ok(())
}

/// The order is withdrawn first, and on condition that the shadow is unchanged, so no reboot is committed meanwhile.
async fn clear(
    cluster: &Cluster,
    name: &str,
    node: &planner::cluster::Node,
    marks: &Marks,
    shadow: Option<&BottlerocketShadow>,
) -> kube::Result<()> {
    let at_rest = BottlerocketShadowSpec::default();
    if let Some(shadow) = shadow.filter(|shadow| shadow.spec.order().is_some() || shadow.spec.look_past_waves) {
        let (shadows, version) = (cluster.own::<BottlerocketShadow>(), shadow.resource_version().unwrap_or_default());
        client::update(&shadows, &shadow.name_any(), &version, "spec", Some(&shadow.spec), &at_rest).await?;
    }
    let cleared = marks.without_ours();
    if cleared != *marks {
        client::merge(&cluster.all::<Node>(), name, &marks.patch(&cleared, &node.resource_version)).await?;
    }
    Ok(())
}

async fn release_slots(cluster: &Cluster, left: &mut Left, force: bool) -> Result<()> {
    let Some(stored) = with_timeout(cluster.own::<ConfigMap>().get_opt(names::LEDGER)).await? else { return Ok(()) };
    let stored = StoredLedger::try_from(&stored)?;
    let mut ledger = stored.ledger.clone();
    for (node, (namespace, machine)) in
        ledger.slots.iter().filter_map(|(node, slot)| Some((node, slot.machine.as_ref()?)))
    {
        let advice = format!("take cluster.x-k8s.io/skip-remediation=brupop off its Machine {namespace}/{machine}");
        left.advise(node, [advice]);
    }
    if ledger.slots.extract_if(.., |node, _| force || !left.has(node)).count() > 0 {
        let data = stored.data(&ledger, &stored.extensions);
        let patch = json!({"metadata": {"resourceVersion": stored.resource_version}, "data": data});
        client::merge(&cluster.own::<ConfigMap>(), names::LEDGER, &patch).await?;
    }
    Ok(())
}

fn report(mut left: Left, forced: bool) -> Page {
    std::mem::take(&mut left.failures).into_iter().for_each(|(node, failure)| left.advise(&node, [failure]));
    let left = BTreeMap::from_iter(left.advice.into_iter().map(|(node, all)| (node, Vec::from_iter(all).join("; "))));
    let mut page = Page::new(json!({"result": if left.is_empty() { "Done" } else { "Incomplete" }, "left": left}));
    left.iter().for_each(|(node, advice)| page.line(Tone::Alarm, format!("{node}: {advice}")));
    let summary = match (left.is_empty(), forced) {
        (true, _) => "Nothing of the operator is left on any node.",
        (false, true) => "The rest is clean.",
        (false, false) => "The rest is clean. See to these, and then run this with --force.",
    };
    page.line(Tone::Plain, summary);
    page.code = u8::from(!left.is_empty());
    page
}
