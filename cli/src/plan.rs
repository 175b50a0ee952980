//! `plan`: the controller's own planner, played forward on a copy of the cluster.

use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::{
    batch::v1::CronJob,
    core::v1::{Node, Pod},
    policy::v1::PodDisruptionBudget,
};
use kube::{ResourceExt, api::ListParams};
use models::{
    policy::UpdatePolicy,
    time::{self, Span},
};
use planner::{ClusterState, forecast::forecast};
use serde_json::json;
use service::{
    client::{list, list_each, list_some},
    policy::ReadPolicy,
};

use crate::{
    cluster::{Cluster, Fleet},
    output::{Format, Page, Tone, reference, roughly},
};

/// Until an update has been measured.
const GUESS: Span = Span::minutes(5);
const THINKING: Duration = Duration::from_secs(5);

pub(crate) async fn page(cluster: &Cluster, proposed: Vec<UpdatePolicy>, format: Option<Format>) -> Result<Page> {
    let mut fleet = cluster.fleet().await?;
    for mut policy in proposed {
        // Applying a file leaves a pause that the plugin has set.
        let kept = fleet
            .policies
            .get(&policy.name_any())
            .map(|stored| stored.policy.annotations().clone())
            .unwrap_or_default();
        kept.into_iter().for_each(|(key, value)| _ = policy.annotations_mut().entry(key).or_insert(value));
        fleet.policies.insert(policy.name_any(), ReadPolicy { policy, fault: None });
    }
    let (measured, now) = (fleet.typical_update(), service::now());
    let each = measured.unwrap_or(GUESS);
    let forecast = forecast(world(cluster, fleet).await?, now, each, THINKING);
    let waves = &forecast.waves;
    // What there was no time to work out is taken to go at the pace of the last wave.
    let finish = waves
        .last()
        .map(|last| last.starts + each.times(1 + forecast.unplanned.div_ceil(last.nodes.len().max(1)) as u64));

    let node = |(name, version): &(String, _)| json!({"node": reference::<Node>(name), "version": version});
    let mut page = Page::new(json!({
        "waves": Vec::from_iter(waves.iter().map(|wave| json!({"starts": wave.starts, "nodes": Vec::from_iter(wave.nodes.iter().map(node))}))),
        "notPlanned": Vec::from_iter(forecast.left.iter().map(|(name, reason, message)| json!({"node": reference::<Node>(name), "reason": reason, "message": message}))),
        "laterNodes": forecast.unplanned,
        "finish": finish,
        "measured": measured.is_some(),
    }));
    let rows = waves.iter().zip(1..).map(|(wave, number)| {
        let mut versions = Vec::from_iter(wave.nodes.iter().map(|(_, version)| version.to_string()));
        versions.sort();
        versions.dedup();
        let nodes = Vec::from_iter(wave.nodes.iter().map(|(name, _)| name.as_str()));
        vec![number.to_string(), time::show(wave.starts), versions.join(","), nodes.join(" ")]
    });
    match finish {
        None => page.line(Tone::Heading, "No node would be updated."),
        Some(finish) => {
            page.table(
                "",
                std::iter::once(["WAVE", "STARTS", "TO", "NODES"].map(String::from).to_vec()).chain(rows).collect(),
                format,
            );
            if forecast.unplanned > 0 {
                page.line(Tone::Plain, format!("{} more nodes follow at the same pace.", forecast.unplanned));
            }
            let basis = if measured.is_some() { "as measured" } else { "a guess until one has been measured" };
            page.line(
                Tone::Heading,
                format!("Expected finish: {}, at {} a node ({basis})", time::show(finish), roughly(each)),
            );
        }
    }
    if !forecast.left.is_empty() {
        page.line(Tone::Heading, "Left out:");
        page.table(
            "  ",
            forecast
                .left
                .into_iter()
                .map(|(name, reason, message)| vec![name, format!("{reason:?}"), message])
                .collect(),
            format,
        );
    }
    Ok(page)
}

async fn world(cluster: &Cluster, fleet: Fleet) -> Result<ClusterState> {
    let any = ListParams::default;
    let mut world = ClusterState { ledger: fleet.ledger()?, fleet: fleet.settings, ..ClusterState::default() };
    world.installation =
        service::decommission::installation(&cluster.client, &cluster.namespace).await.unwrap_or_default();
    for (name, ReadPolicy { policy, fault }) in fleet.policies {
        world.policies.insert(name, planner::cluster::Policy::from(policy).with_fault(fault));
    }
    for (name, shadow) in fleet.shadows {
        world.store_shadow(name, shadow.whole().and_then(planner::cluster::Shadow::read));
    }
    world.nodes.extend(list_some(cluster.all::<Node>(), any(), |node| Some((node.name_any(), (&node).into()))).await?);
    for budget in list(cluster.all::<PodDisruptionBudget>(), any()).await? {
        world.pdbs.insert((budget.namespace().unwrap_or_default(), budget.name_any()), (&budget).into());
    }
    let unfinished = any().fields("status.phase!=Succeeded,status.phase!=Failed");
    list_each(cluster.all::<Pod>(), unfinished, |pod| _ = world.pods.apply(&pod, &cluster.namespace)).await?;
    let templates = list(cluster.own::<CronJob>(), any()).await?.into_iter();
    world.hook_templates = templates
        .filter(|job| job.spec.as_ref().is_some_and(|spec| spec.suspend == Some(true)))
        .map(|job| job.name_any())
        .collect();
    Ok(world)
}
