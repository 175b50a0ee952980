//! `cleanup`. A running controller is asked to stand down. With none, the marks are taken off from here.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail};
use k8s_openapi::api::core::v1::{ConfigMap, Node};
use kube::{ResourceExt, api::ListParams, core::DeserializeGuard};
use models::{
    ledger,
    marks::{Mark, Marks},
    names,
    shadow::{BottlerocketShadow, BottlerocketShadowSpec, State},
    time::Span,
};
use planner::world::{self, StoredLedger};
use serde_json::json;
use service::{
    client::{self, has_code, list, timely},
    decommission,
};
use tokio::time::timeout;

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
    let shadows = match list(cluster.own::<DeserializeGuard<BottlerocketShadow>>(), ListParams::default()).await {
        // The CRDs may be gone already.
        Err(error) if has_code(&error, 404) => Vec::new(),
        shadows => shadows.context("cannot read the shadows")?,
    };
    let shadows: BTreeMap<_, _> = shadows.into_iter().filter_map(|s| Some((s.name_any(), s.0.ok()?))).collect();
    left.failures.clear();
    for node in list(cluster.all::<Node>(), ListParams::default()).await.context("cannot read the Nodes")? {
        let (name, node) = (node.name_any(), world::Node::from(&node));
        let shadow = shadows.get(&names::shadow_name(&name));
        let caveats = caveats(&node, shadow);
        if let Some(marks) = node.marks.as_ref().ok().filter(|_| caveats.is_empty() || force)
            && let Err(error) = clear(cluster, &name, &node, marks, shadow).await
        {
            left.failures.insert(name.clone(), format!("{}; run this again", service::describe(&error)));
        }
        left.advise(&name, caveats);
    }
    Ok(())
}

/// What only the node's agent could put right.
fn caveats(node: &world::Node, shadow: Option<&BottlerocketShadow>) -> Vec<String> {
    let record = match &node.marks {
        Ok(marks) => &marks.record,
        Err(bad) => return vec![bad.to_string()],
    };
    let may_reboot = match shadow {
        Some(shadow) => shadow.may_reboot(&node.boot_id) || may_have_brupops_image(shadow),
        None => record.drain.is_some() && record.returned_at.is_none(),
    };
    let activated = may_reboot.then(|| {
        "its host may be about to reboot; wait for that, or there, run `apiclient raw -m POST -u /actions/deactivate-update`".into()
    });
    let pinned = record.host_settings.as_ref().map(|saved| {
        format!(
            "its host may still have our settings; there, run `apiclient set updates.version-lock={} updates.ignore-waves={}`",
            saved.theirs.version_lock, saved.theirs.ignore_waves
        )
    });
    let unadopted = shadow.is_some_and(|shadow| {
        shadow.spec.admission.is_none()
            && matches!(shadow.spec.state, State::RebootedIntoUpdate | State::MonitoringUpdate)
    });
    let cordoned = (unadopted && node.marks.as_ref().is_ok_and(|marks| marks.has_foreign(Mark::Cordon)))
        .then(|| "its cordon may be Brupop's; if so, run `kubectl uncordon`".into());
    [activated, pinned, cordoned].into_iter().flatten().collect()
}

/// Brupop activates an image before it drains, and records no commit.
fn may_have_brupops_image(BottlerocketShadow { spec, status, .. }: &BottlerocketShadow) -> bool {
    let begun_by_brupop = match &spec.admission {
        Some(admission) => admission.inherited && !admission.ended,
        None => spec.state != State::Idle,
    };
    begun_by_brupop && spec.version.as_ref() != status.as_ref().map(|status| &status.current_version)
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
        left.advise(node, [advice]);
    }
    if ledger.slots.extract_if(.., |node, _| force || !left.has(node)).count() > 0 {
        let patch = json!({"metadata": {"resourceVersion": resource_version}, "data": {ledger::KEY: ledger.to_json()}});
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

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn advice(record: Value, spec: Option<Value>) -> String {
        let metadata = json!({"annotations": {names::MARKS_ANNOTATION: record.to_string()}});
        let node: Node =
            serde_json::from_value(json!({"metadata": metadata, "spec": {"unschedulable": true}})).unwrap();
        let status =
            json!({"current_version": "1.20.0", "target_version": "1.21.0", "current_state": "Idle", "crash_count": 0});
        let shadow =
            spec.map(|spec| serde_json::from_value(json!({"metadata": {}, "spec": spec, "status": status})).unwrap());
        caveats(&(&node).into(), shadow.as_ref()).join("; ")
    }

    #[test]
    fn a_drained_node_with_no_shadow_may_be_about_to_reboot() {
        assert!(advice(json!({"drain": {"attempt": "1"}}), None).contains("about to reboot"));
        assert_eq!(advice(json!({"drain": {"attempt": "1"}, "returned_at": "2026-06-01T12:00:00Z"}), None), "");
        assert_eq!(advice(json!({}), None), "");
    }

    #[test]
    fn an_update_that_brupop_began_is_not_taken_for_clean() {
        let of = |state, version| advice(json!({}), Some(json!({"state": state, "version": version})));
        assert!(of("StagedAndPerformedUpdate", "1.21.0").contains("deactivate-update"));
        assert_eq!(of("MonitoringUpdate", "1.20.0"), "its cordon may be Brupop's; if so, run `kubectl uncordon`");
        assert_eq!(of("Idle", "1.21.0"), "");
    }

    #[test]
    fn the_owner_of_a_pinned_host_is_told_its_own_settings() {
        let settings = |lock| json!({"version_lock": lock, "ignore_waves": false});
        let saved = json!({"at": "2026-06-01T12:00:00Z", "theirs": settings("latest"), "ours": settings("v1.21.0")});
        assert!(advice(json!({"host_settings": saved}), None).contains("updates.version-lock=latest"));
    }
}
