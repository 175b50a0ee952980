//! A cleanup that does not rely on the controller. The plugin itself cancels the orders in the shadows and the
//! NodeOperations, removes the marks from the Nodes, undoes surges and placeholders, and releases the slots in the ledger. What it could not revert
//! comes out.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result, bail};
use k8s_openapi::api::core::v1::{ConfigMap, Node};
use kube::{ResourceExt, api::ListParams};
use models::{
    marks::Marks,
    names,
    shadow::{BottlerocketShadow, BottlerocketShadowSpec},
};
use planner::cluster::{Operation, StoredLedger};
use serde_json::json;
use service::{
    client::{self, has_code, list, with_timeout},
    decommission,
};
use tokio::time::timeout;

use super::{caveats::caveats, operations, pods, remaining::Remaining};
use crate::cluster::{Cluster, operator_namespaces};

/// How often the nodes are swept while a controller runs. One sweep may not be enough: a controller that sees an order
/// vanish before the marks do writes a new order. The next sweep cancels that one, and by then the marks are gone.
const SWEEPS_WITH_CONTROLLER: usize = 5;
const BETWEEN_SWEEPS: Duration = Duration::from_secs(2);

/// The shadows by their own names, or why one cannot be read.
type Shadows = BTreeMap<String, Result<BottlerocketShadow, String>>;

pub(super) struct DirectCleanup<'a> {
    pub cluster: &'a Cluster,
    /// Whether to clear the nodes that have caveats too.
    pub force: bool,
    /// Whether a controller is running, and is decommissioning the operator at the same time.
    pub has_controller: bool,
}

impl DirectCleanup<'_> {
    pub async fn run(&self) -> Result<Remaining> {
        let cluster = self.cluster;
        self.refuse_wrong_namespace().await?;
        let mut remaining = Remaining::default();
        if self.has_controller {
            for _ in 0..SWEEPS_WITH_CONTROLLER {
                self.sweep(&mut remaining).await?;
                // A controller that finishes has released the slots and their Cluster API Machines by itself.
                let finished = decommission::finished(&cluster.client, &cluster.namespace, |_progress| ());
                if let Ok(result) = timeout(BETWEEN_SWEEPS, finished).await {
                    result?;
                    return Ok(remaining);
                }
            }
        } else {
            self.sweep(&mut remaining).await?;
        }
        pods::clean(cluster, &mut remaining).await;
        self.release_slots(&mut remaining).await.context("cannot release the slots in the ledger; run this again")?;
        Ok(remaining)
    }

    /// Fails if the operator runs in another namespace. Marks do not say which installation made them, and the shadows
    /// that tell which marks must stay are in that other namespace.
    async fn refuse_wrong_namespace(&self) -> Result<()> {
        let namespace = &self.cluster.namespace;
        let installed_in = operator_namespaces(&self.cluster.client).await.context("cannot look for the operator")?;
        if !installed_in.contains(namespace)
            && let Some(other) = installed_in.first()
        {
            bail!("the operator is in the namespace {other}, not in {namespace}; nothing was cleaned");
        }
        Ok(())
    }

    /// Goes through all Nodes once, and clears those that have no caveats, or all of them with `--force`.
    async fn sweep(&self, remaining: &mut Remaining) -> Result<()> {
        let shadows = self.read_shadows().await?;
        let mut operations = operations::read(self.cluster).await?;
        let nodes = list(self.cluster.all::<Node>(), ListParams::default()).await.context("cannot read the Nodes")?;
        remaining.clear_failures();
        for node in nodes {
            let name = node.name_any();
            let node = planner::cluster::Node::from(&node);
            let stored_shadow = shadows.get(&names::shadow_name(&name));
            let shadow = stored_shadow.and_then(|stored| stored.as_ref().ok());

            let operation = operations.remove(&name).and_then(Result::ok);
            let mut caveats = caveats(&node, shadow);
            caveats.extend(operations::caveat(&name, &node, operation.as_ref(), shadow));
            if let Some(Err(fault)) = stored_shadow {
                let caveat =
                    format!("make sure that it is not about to reboot, since its shadow cannot be read: {fault}");
                caveats.push(caveat);
            }
            let may_clear = caveats.is_empty() || self.force;
            if may_clear && let Ok(marks) = &node.marks {
                let cleared = self.clear_node(&name, &node, marks, shadow, operation.as_ref()).await;
                if let Err(error) = cleared {
                    remaining.add_failure(&name, format!("{}; run this again", service::describe(&error)));
                }
            }
            for caveat in caveats {
                remaining.add_advice(&name, caveat);
            }
        }
        // The operations that are left have no Node.
        for (name, operation) in &operations {
            if let Ok(operation) = operation
                && let Err(error) = operations::release(self.cluster, name, operation).await
            {
                remaining.add_failure(name, format!("{}; run this again", service::describe(&error)));
            }
        }
        Ok(())
    }

    async fn read_shadows(&self) -> Result<Shadows> {
        let listed = client::list_checked(self.cluster.namespaced::<BottlerocketShadow>(), ListParams::default()).await;
        let shadows = match listed {
            // The CRDs may have been deleted already.
            Err(error) if has_code(&error, 404) => Vec::new(),
            listed => listed.context("cannot read the shadows")?,
        };
        Ok(shadows.into_iter().map(|shadow| (shadow.name_any(), shadow.whole())).collect())
    }

    /// Cancels a node's order, and then removes its marks. The order goes first, on condition that the shadow is
    /// unchanged, so that no reboot can be committed while the node is being uncordoned.
    async fn clear_node(
        &self,
        name: &str,
        node: &planner::cluster::Node,
        marks: &Marks,
        shadow: Option<&BottlerocketShadow>,
        operation: Option<&Operation>,
    ) -> kube::Result<()> {
        if let Some(operation) = operation {
            operations::release(self.cluster, name, operation).await?;
        }
        if let Some(shadow) = shadow
            && (shadow.spec.order().is_some() || shadow.spec.look_past_waves)
        {
            self.make_idle(shadow).await?;
        }
        let cleared = marks.without_ours();
        let nodes = self.cluster.all::<Node>();
        let mut version = node.resource_version.clone();
        if cleared != *marks {
            version = client::merge(&nodes, name, &marks.patch(&cleared, &version))
                .await?
                .resource_version()
                .unwrap_or_default();
        }
        if node.conditions.has_ours() {
            let patch = node.conditions.patch(node.conditions.without_ours(), &version, service::now());
            client::merge_status_items(&nodes, name, &patch).await?;
        }
        Ok(())
    }

    async fn make_idle(&self, shadow: &BottlerocketShadow) -> kube::Result<()> {
        let shadows = self.cluster.namespaced::<BottlerocketShadow>();
        let resource_version = shadow.resource_version().unwrap_or_default();
        let idle = BottlerocketShadowSpec::default();
        client::update(&shadows, &shadow.name_any(), &resource_version, "spec", Some(&shadow.spec), &idle).await?;
        Ok(())
    }

    /// Releases the slots of the nodes that need nothing more, or all slots with `--force`.
    async fn release_slots(&self, remaining: &mut Remaining) -> Result<()> {
        let config_maps = self.cluster.namespaced::<ConfigMap>();
        let Some(config_map) = with_timeout(config_maps.get_opt(names::LEDGER)).await? else { return Ok(()) };
        let stored = StoredLedger::try_from(&config_map)?;
        for (node, slot) in &stored.ledger.slots {
            if let Some((namespace, machine)) = &slot.machine {
                let advice =
                    format!("take cluster.x-k8s.io/skip-remediation=brupop off its Machine {namespace}/{machine}");
                remaining.add_advice(node, advice);
            }
        }

        let mut ledger = stored.ledger.clone();
        ledger.slots.retain(|node, _slot| !self.force && remaining.contains(node));
        if ledger.slots.len() < stored.ledger.slots.len() {
            let data = stored.data(&ledger, &stored.extensions);
            let patch = json!({"metadata": {"resourceVersion": stored.resource_version}, "data": data});
            client::merge(&config_maps, names::LEDGER, &patch).await?;
        }
        Ok(())
    }
}
