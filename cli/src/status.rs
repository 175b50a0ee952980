//! `status`.

use std::{collections::BTreeMap, process::ExitCode};

use anyhow::Result;
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use models::{
    ledger::Ledger,
    policy::UpdatePolicy,
    shadow::{BottlerocketShadowStatus, Reason},
    time::{self, Span, Time},
};
use serde_json::{Value, json};
use service::policy::ReadPolicy;

use crate::{
    cluster::{Cluster, Fleet},
    output::{self, Format, Page, Tone, reference, roughly},
};

const BAR: usize = 24;

type Nodes<'f> = Vec<(&'f str, &'f BottlerocketShadowStatus)>;

pub(crate) fn page(fleet: &Fleet, format: Option<Format>, now: Time) -> Page {
    let mut page = Page::default();
    let ledger = fleet
        .ledger()
        .inspect_err(|bad| page.line(Tone::Alarm, format!("Nothing is updated: {bad}")))
        .unwrap_or_default();
    let halts: Vec<_> = ledger
        .ledger
        .releases
        .iter()
        .filter_map(|(version, release)| Some((version, release.halt.as_ref()?)))
        .collect();
    // A halt that every node has moved past still bans its version, but needs nobody.
    let is_in_use = |version| fleet.nodes().any(|(_, status)| status.runs_or_awaits(version));
    for (version, halt) in halts.iter().filter(|(version, _)| is_in_use(version)) {
        page.line(
            Tone::Alarm,
            format!("{version} is halted since {}, after a failure on {}", time::show(halt.since), halt.message),
        );
    }
    let paused = ledger.paused.clone().or(fleet.settings.paused.then(|| "fleet.paused is set".into()));
    if let Some(reason) = &paused {
        page.line(Tone::Heading, format!("The whole fleet is paused. {reason}"));
    }

    let decommissioned = ledger.ledger.leftovers.as_ref().map(ToString::to_string);
    if let Some(left) = &decommissioned {
        page.line(Tone::Heading, format!("The operator is decommissioned: {left}"));
    }

    let (mut by_policy, typical) = (BTreeMap::<_, Nodes>::new(), fleet.typical_update());
    fleet.nodes().for_each(|node| by_policy.entry(node.1.policy.as_deref()).or_default().push(node));
    let mut policies = Vec::new();
    for (name, ReadPolicy { policy, .. }) in &fleet.policies {
        let nodes = by_policy.remove(&Some(name)).unwrap_or_default();
        if !policies.is_empty() {
            page.line(Tone::Plain, "");
        }
        let left = typical.and_then(|each| Some((time_left(fleet, &ledger.ledger, policy, &nodes, each, now)?, each)));
        policies.push(show_policy(&mut page, policy, &nodes, left, format, now));
    }
    let ungoverned: Nodes = by_policy.into_values().flatten().collect();
    if !ungoverned.is_empty() || policies.is_empty() {
        page.line(Tone::Heading, format!("{} nodes have no policy", ungoverned.len()));
    }
    let halts: Vec<_> = halts
        .iter()
        .map(|(version, halt)| json!({"version": version, "since": halt.since, "message": halt.message}))
        .collect();
    page.facts = json!({"error": fleet.ledger().err().map(|bad| bad.to_string()), "paused": paused, "decommissioned": decommissioned, "halts": halts, "policies": policies, "withoutPolicy": facts(&ungoverned)});
    page
}

fn show_policy(
    page: &mut Page,
    policy: &UpdatePolicy,
    nodes: &Nodes,
    left: Option<(Span, Span)>,
    format: Option<Format>,
    now: Time,
) -> Value {
    let status = policy.status.clone().unwrap_or_default();
    let with = |reasons: &[Reason]| {
        Vec::from_iter(nodes.iter().copied().filter(|(_, node)| node.reason.is_some_and(|r| reasons.contains(&r))))
    };
    let (done, moving) = (with(&[Reason::UpToDate]).len(), with(&[Reason::Updating, Reason::Downloading]));
    let filled = (BAR * done).checked_div(nodes.len()).unwrap_or(0);
    let reason = status.reason.map_or("not seen by the controller yet".into(), |reason| format!("{reason:?}"));
    let tone = if status.reason.is_some_and(Reason::needs_attention) { Tone::Alarm } else { Tone::Heading };
    page.line(
        tone,
        format!(
            "{} [{}{}] {done}/{} {reason}",
            policy.name_any(),
            "#".repeat(filled),
            "-".repeat(BAR - filled),
            nodes.len()
        ),
    );
    let is_not_ready =
        status.conditions.iter().any(|condition| condition.type_ == "Ready" && condition.status == "False");
    if status.reason == Some(Reason::InvalidPolicy) || (status.reason == Some(Reason::Blocked) && is_not_ready) {
        page.line(Tone::Plain, format!("  {}", status.message.as_deref().unwrap_or_default()));
    }

    let versions: Vec<_> = status.versions.iter().map(|(version, count)| format!("{count} on {version}")).collect();
    let target = status.target_version.as_ref().map(|version| format!("; target {version}")).unwrap_or_default();
    if !versions.is_empty() {
        page.line(Tone::Plain, format!("  {}{target}", versions.join(", ")));
    }
    if let Some((left, each)) = left {
        page.line(Tone::Plain, format!("  about {} left, at {} a node", roughly(left), roughly(each)));
    }
    if let Some(opens) = status.next_opening {
        page.line(Tone::Plain, format!("  next opening {}", time::show(opens)));
    }

    let mut rows = moving.clone();
    rows.sort_by_key(|(_, node)| std::cmp::Reverse(node.step));
    let rows = rows.iter().map(|(name, node)| {
        let age = node.step_since.map(|since| roughly(Span::between(since, now))).unwrap_or_default();
        let step = node.step.map_or("Finishing".into(), |step| format!("{step:?}"));
        vec![(*name).into(), step, age, node.message.clone().unwrap_or_default()]
    });
    page.table("  ", rows.collect(), format);

    // One entry for each reason keeps a fleet of thousands on one screen.
    let mut waiting = BTreeMap::<Reason, Nodes>::new();
    nodes
        .iter()
        .filter_map(|node| Some((node.1.reason?, node)))
        .for_each(|(reason, node)| waiting.entry(reason).or_default().push(*node));
    waiting.retain(|reason, _| ![Reason::UpToDate, Reason::Updating, Reason::Downloading].contains(reason));
    for (reason, nodes) in &waiting {
        let shown = if format == Some(Format::Wide) {
            nodes.len()
        } else if *reason == Reason::Blocked {
            nodes.len().min(3)
        } else {
            1
        };
        for (index, (name, node)) in nodes[..shown].iter().enumerate() {
            let more = if index + 1 == shown && shown < nodes.len() {
                format!(" and {} more", nodes.len() - shown)
            } else {
                String::new()
            };
            let tone = if reason.needs_attention() { Tone::Alarm } else { Tone::Plain };
            page.line(tone, format!("  {reason:?}: {name}{more}: {}", node.message.as_deref().unwrap_or_default()));
        }
    }
    json!({
        "policy": reference::<UpdatePolicy>(&policy.name_any()),
        "status": status,
        "secondsLeft": left.map(|(left, _)| left.duration().as_secs()),
        "inFlight": facts(&moving),
        "waiting": facts(&waiting.into_values().flatten().collect()),
    })
}

/// For the nodes that are moving or queued, if the window stays open.
fn time_left(
    fleet: &Fleet,
    ledger: &Ledger,
    policy: &UpdatePolicy,
    nodes: &Nodes,
    each: Span,
    now: Time,
) -> Option<Span> {
    let (rules, version) = (policy.spec.rules().ok()?, policy.status.as_ref()?.target_version.as_ref()?);
    let to_go = nodes
        .iter()
        .filter(|(_, node)| matches!(node.reason, Some(Reason::Updating | Reason::Downloading | Reason::Queued)))
        .count();
    let limit =
        rules.max_unavailable.of(nodes.len()).min(fleet.settings.max_unavailable.of(fleet.shadows.len())).max(1);
    let rollout = ledger.rollout(version, &policy.name_any()).cloned().unwrap_or_default();
    let canaries = if rollout.canary_passed {
        0
    } else {
        rules.canary_nodes.of(nodes.len()).saturating_sub(rollout.canaries.len()).min(to_go)
    };
    let soak = match rollout.canaries.values().max() {
        _ if canaries > 0 => rules.canary_soak,
        last => last.map_or(Span::ZERO, |last| Span::between(now, *last + rules.canary_soak)),
    };
    (to_go > 0).then(|| each.times((canaries.div_ceil(limit) + (to_go - canaries).div_ceil(limit)) as u64) + soak)
}

fn facts(nodes: &Nodes) -> Vec<Value> {
    let fact = |(name, node): &(&str, &BottlerocketShadowStatus)| json!({"node": reference::<Node>(name), "version": node.current_version, "reason": node.reason, "step": node.step, "message": node.message});
    nodes.iter().map(fact).collect()
}

/// Redraws in a terminal. In a pipe it prints the status again whenever more than an age has changed.
pub(crate) async fn watch(cluster: &Cluster, format: Option<Format>) -> Result<ExitCode> {
    let (mut shown, mut facts) = (String::new(), Value::Null);
    cluster
        .follow(|fleet| {
            let page = page(fleet, format, service::now());
            let text = page.render(format)?;
            let update = match output::screen().filter(|_| format.is_none()) {
                Some((_, rows)) => {
                    let text: String = text.split_inclusive('\n').take(rows.saturating_sub(1)).collect();
                    let before = std::mem::replace(&mut shown, text);
                    (before != shown).then(|| format!("{}\x1b[J{shown}", "\x1b[A".repeat(before.lines().count())))
                }
                None => (page.facts != facts).then(|| text + if format == Some(Format::Yaml) { "---\n" } else { "\n" }),
            };
            facts = page.facts;
            let is_read = update.map_or(Ok(true), |update| output::print(&update))?;
            Ok((!is_read).then_some(ExitCode::SUCCESS))
        })
        .await
}

#[cfg(test)]
mod tests {
    use models::shadow::{BottlerocketShadow, Step};

    use super::*;

    #[test]
    fn five_thousand_nodes_fit_on_one_plain_screen() {
        let mut fleet = Fleet::default();
        fleet
            .policies
            .insert("all".into(), ReadPolicy { policy: UpdatePolicy::new("all", Default::default()), fault: None });
        for n in 0..5000 {
            let mut shadow = BottlerocketShadow::for_node(&format!("ip-10-0-{n}.eu-west-1.compute.internal"), "uid");
            shadow.status = Some(BottlerocketShadowStatus {
                policy: Some("all".into()),
                reason: Some([Reason::UpToDate, Reason::Updating, Reason::Queued, Reason::Blocked][n % 4]),
                step: Some(Step::Draining),
                message: Some("\x1b]0;owned\x07 budget db allows no eviction\nof pod shop/db-0".into()),
                ..Default::default()
            });
            fleet.shadows.insert(n.to_string(), shadow.into());
        }
        let text = page(&fleet, None, service::now()).text(Some(80), false);
        assert!(text.lines().count() <= 24 && text.lines().all(|line| line.len() <= 80), "{text}");
        assert!(
            text.contains("1250/5000") && text.contains("and 1247 more") && !text.contains(['\x1b', '\x07']),
            "{text}"
        );
    }
}
