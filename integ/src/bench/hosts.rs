//! Stands in for the hosts of a [`LargeCluster`], so that the controller can be measured through a rollout. The shadows'
//! orders go in, and the writes that an agent, its drain and its kubelet would cause come out.
//!
//! No pod moves. A drained node's replicas stop being Ready, and are Ready again after its reboot.

use std::{cell::RefCell, collections::HashSet, pin::pin};

use anyhow::{Context, Result, bail};
use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::Node;
use kube::{
    Api, ResourceExt,
    runtime::watcher::{Config, Event},
};
use models::{
    marks::{DrainRecord, Mark, Marks},
    shadow::{BottlerocketShadow, Commit, Order, State, Step},
};
use serde_json::json;
use service::{client, now};
use tokio::{sync::watch, time::sleep};

use super::{fleet, large_cluster::LargeCluster};
use crate::{NAMESPACE, NEW, Pace, host::VARIANT};

pub(super) struct Hosts<'c> {
    cluster: &'c LargeCluster,
    pace: Pace,
    /// Each attempt with each state of its shadow that has been acted on.
    followed: RefCell<HashSet<(String, State)>>,
    /// The nodes whose history has their update.
    updated: watch::Sender<HashSet<String>>,
}

impl<'c> Hosts<'c> {
    pub fn new(cluster: &'c LargeCluster, pace: Pace) -> Self {
        Self { cluster, pace, followed: RefCell::default(), updated: watch::Sender::default() }
    }

    /// Follows the controller's orders for as long as `story` runs.
    pub async fn during<T>(&self, story: impl Future<Output = Result<T>>) -> Result<T> {
        let shadows = Api::<BottlerocketShadow>::namespaced(self.cluster.plane.client.clone(), NAMESPACE);
        let events = pin!(service::watch(shadows, Config::default(), "shadows"));
        let following = events.map(Ok).try_for_each_concurrent(None, async |event| match event {
            Event::InitApply(shadow) | Event::Apply(shadow) => self.follow(shadow).await,
            _ => Ok(()),
        });
        tokio::select! {
            result = story => result,
            result = following => result.and_then(|()| bail!("the watch of shadows has ended")),
        }
    }

    pub fn updated(&self) -> usize {
        self.updated.borrow().len()
    }

    pub async fn wait_until_updated(&self, nodes: usize) -> Result<()> {
        self.updated.subscribe().wait_for(|updated| updated.len() >= nodes).await?;
        Ok(())
    }

    async fn follow(&self, shadow: BottlerocketShadow) -> Result<()> {
        let last_attempt = shadow.status.as_ref().and_then(|status| status.history.last());
        if let Some(attempt) = last_attempt.filter(|attempt| attempt.to.to_string() == NEW) {
            if let Some(failure) = &attempt.failure {
                bail!("{} has failed: {}", shadow.name_any(), failure.message);
            }
            self.updated.send_if_modified(|updated| updated.insert(shadow.name_any()));
        }

        let Some(order) = shadow.spec.order() else { return Ok(()) };
        if !self.followed.borrow_mut().insert((order.attempt.clone(), shadow.spec.state)) {
            return Ok(());
        }
        let node = fleet::number_of(&shadow).context("the shadow belongs to no Node of the fleet")?;
        match shadow.spec.state {
            State::Idle if shadow.spec.admission.is_none() => self.download(node, order, self.pace.download).await,
            State::StagedAndPerformedUpdate => self.download(node, order, self.pace.refresh).await,
            State::RebootedIntoUpdate => {
                self.drain(node, order).await?;
                self.reboot(node, order).await
            }
            _ => Ok(()),
        }
    }

    async fn download(&self, node: usize, order: &Order, takes: std::time::Duration) -> Result<()> {
        sleep(takes).await;
        let progress = json!({"attempt": order.attempt, "step": Step::Downloaded});
        self.cluster.patch_shadow_status(node, json!({"agent": {"downloaded": NEW, "progress": progress}})).await
    }

    async fn drain(&self, node: usize, order: &Order) -> Result<()> {
        let boot_id = self.cordon(node, order).await?;
        self.set_replicas_ready(node, false).await?;
        sleep(self.pace.pod_stop).await;
        let commit = Commit { attempt: order.attempt.clone(), boot_id, at: now() };
        let progress = json!({"attempt": order.attempt, "step": Step::Rebooting});
        self.cluster.patch_shadow_status(node, json!({"commit": commit})).await?;
        self.cluster.patch_shadow_status(node, json!({"agent": {"progress": progress}})).await
    }

    /// Returns the Node's boot ID.
    async fn cordon(&self, node: usize, order: &Order) -> Result<String> {
        let nodes = Api::<Node>::all(self.cluster.plane.client.clone());
        let name = fleet::node_name(node);
        loop {
            let stored = nodes.get(&name).await?;
            let marks = Marks::of(&stored).map_err(|bad| anyhow::anyhow!("{bad}"))?;
            let mut cordoned = marks.clone();
            cordoned.add(Mark::Cordon);
            let attempt = order.attempt.clone();
            cordoned.record.drain =
                Some(DrainRecord { attempt, cordoned_at: Some(now()), unblocked: true, ..DrainRecord::default() });

            let patch = marks.patch(&cordoned, &stored.resource_version().unwrap_or_default());
            match client::merge(&nodes, &name, &patch).await {
                Err(error) if client::has_code(&error, 409) => {}
                written => {
                    let info = written?.status.and_then(|status| status.node_info);
                    return Ok(info.context("the Node has no status")?.boot_id);
                }
            }
        }
    }

    async fn reboot(&self, node: usize, order: &Order) -> Result<()> {
        let cluster = self.cluster;
        sleep(self.pace.reboot).await;
        let info = json!({"bootID": order.attempt, "osImage": format!("Bottlerocket OS {NEW} ({VARIANT})")});
        cluster.patch_status(&format!("/api/v1/nodes/{}", fleet::node_name(node)), json!({"nodeInfo": info})).await?;
        self.set_replicas_ready(node, true).await?;

        // The pod with the node's own number is its DaemonSet's.
        let mut containers = cluster.fleet.pod(node)["status"]["containerStatuses"].take();
        containers[0]["containerID"] = json!("containerd://restarted");
        cluster.patch_status(&cluster.fleet.pod_path(node), json!({"containerStatuses": containers})).await?;

        let progress = json!({"attempt": order.attempt, "step": Step::Rebooted});
        let report = json!({"downloaded": null, "chosen": null, "progress": progress});
        cluster.patch_shadow_status(node, json!({"current_version": NEW, "agent": report})).await
    }

    async fn set_replicas_ready(&self, node: usize, is_ready: bool) -> Result<()> {
        let fleet = self.cluster.fleet;
        for pod in (node + fleet.nodes..fleet.pods).step_by(fleet.nodes) {
            self.cluster.set_pod_ready(pod, is_ready).await?;
        }
        Ok(())
    }
}
