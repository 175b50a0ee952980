//! The operator's own objects. A cluster goes in, and its policies, shadows, operations, ledger and settings come out as a
//! [`Fleet`]. No pod is read here.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::{ConfigMap, Node};
use kube::{ResourceExt, api::ListParams, core::ObjectMeta};
use models::{
    linux::LinuxReport,
    names,
    operation::{NodeOperation, OperationType},
    pause::Pause,
    shadow::{self, BottlerocketShadow, BottlerocketShadowStatus},
    time::{Span, Time},
    version,
};
use planner::{
    ClusterState,
    cluster::{FleetSettings, Operation, Policy, Shadow, StoredLedger},
    forecast::{assume_hooks_exist, assume_last_readings},
};
use service::{
    Checked,
    client::{has_code, list, list_checked, list_each},
    decommission,
    policy::{ReadPolicy, StoredPolicy},
};

use crate::{
    cluster::{Cluster, has_ready_pod, ledger_selector},
    fleet_settings,
};

/// The operator's objects at one moment. Those in an `Arc` may be shared with the cache of a watch.
#[derive(Default)]
pub(crate) struct Fleet {
    /// The policies, by name.
    pub policies: BTreeMap<String, ReadPolicy>,
    /// The shadows, by the name of the shadow and not that of its node.
    pub shadows: BTreeMap<String, Arc<Checked<BottlerocketShadow>>>,
    /// The operations, by the name of their node, or why one cannot be read.
    pub operations: BTreeMap<String, Result<Operation, String>>,
    /// The ledger's ConfigMap, which is absent until a controller has run.
    pub ledger_config_map: Option<Arc<ConfigMap>>,
    pub settings: FleetSettings,
    pub controller: Controller,
}

/// What the controller's Deployment shows.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Controller {
    /// The user may not read the Deployment, so the chart's values are not known either.
    #[default]
    Unreadable,
    /// No pod is Ready.
    Down,
    Ready,
}

/// A node whose shadow is readable and has a status.
#[derive(Clone, Copy)]
pub(crate) struct ManagedNode<'a> {
    pub name: &'a str,
    pub status: &'a BottlerocketShadowStatus,
    shadow_metadata: &'a ObjectMeta,
}

impl Fleet {
    pub async fn read(cluster: &Cluster) -> Result<Self> {
        let lists = tokio::try_join!(
            list_checked(cluster.all::<StoredPolicy>(), ListParams::default()),
            list_checked(cluster.namespaced::<BottlerocketShadow>(), ListParams::default()),
            list(cluster.namespaced::<ConfigMap>(), ListParams::default().fields(&ledger_selector()))
        );
        let (policies, shadows, config_maps) =
            lists.context("cannot read the operator's objects; `kubectl brs doctor` may say why")?;
        let ledger = config_maps.into_iter().find(|config_map| config_map.name_any() == names::LEDGER);
        let mut fleet = Self {
            policies: policies.into_iter().map(|stored| (stored.name_any(), ReadPolicy::from(stored))).collect(),
            shadows: shadows.into_iter().map(|shadow| (shadow.name_any(), Arc::new(shadow))).collect(),
            ledger_config_map: ledger.map(Arc::new),
            ..Self::default()
        };
        fleet.read_controller(cluster).await;
        fleet.read_operations(cluster).await?;
        Ok(fleet)
    }

    /// Reads the controller's Deployment. A user who may not do that still gets everything else.
    pub async fn read_controller(&mut self, cluster: &Cluster) {
        if let Ok(controllers) = cluster.controllers().await {
            self.controller = if controllers.iter().any(has_ready_pod) { Controller::Ready } else { Controller::Down };
            self.settings = fleet_settings::read(controllers);
        }
    }

    /// Reads the operations. There are none to see if their CRD is missing, or if the user's role is older than it.
    pub async fn read_operations(&mut self, cluster: &Cluster) -> Result<()> {
        let listed = match list_checked(cluster.all::<NodeOperation>(), ListParams::default()).await {
            Err(error) if has_code(&error, 404) || has_code(&error, 403) => Vec::new(),
            listed => listed.context("cannot read the NodeOperations")?,
        };
        self.operations =
            listed.into_iter().map(|stored| (stored.name_any(), stored.whole().map(Operation::from))).collect();
        Ok(())
    }

    /// The operations that can be read and have not finished, each with the name of its node.
    pub fn active_operations(&self) -> impl Iterator<Item = (&String, &Operation)> {
        let readable = self.operations.iter().filter_map(|(name, operation)| Some((name, operation.as_ref().ok()?)));
        readable.filter(|(_, operation)| !operation.is_finished())
    }

    /// The policies in the planner's type, in order of name.
    pub fn checked_policies(&self) -> impl Iterator<Item = Policy> {
        self.policies.values().map(|read| Policy::new(read.policy.clone(), &read.extensions, read.fault.clone()))
    }

    /// The pause of `kubectl brs pause --all`, unless it has lapsed. It is known even if the ledger cannot be parsed.
    pub fn pause(&self, now: Time) -> Option<Pause> {
        let text = self.ledger_config_map.as_ref()?.annotations().get(names::PAUSE_ANNOTATION)?;
        Some(Pause::parse(text)).filter(|pause| pause.is_in_force(now))
    }

    pub fn is_asked_to_decommission(&self) -> bool {
        let ledger = self.ledger_config_map.as_ref();
        ledger.is_some_and(|ledger| ledger.annotations().contains_key(names::DECOMMISSION_ANNOTATION))
    }

    /// A copy of the fleet in the planner's types, with the cluster's Nodes, and with no pods or PDBs.
    pub async fn with_nodes(&self, cluster: &Cluster) -> Result<ClusterState> {
        let mut state = self.to_cluster_state(self.ledger()?);
        state.namespace = cluster.namespace.clone();
        state.installation = decommission::installation(&cluster.client, &cluster.namespace).await.unwrap_or_default();
        list_each(cluster.all::<Node>(), ListParams::default(), |node| {
            state.nodes.insert(node.name_any(), planner::cluster::Node::new(&node, &state.fleet).into());
        })
        .await?;
        Ok(state)
    }

    /// The nodes in order of name, without those whose shadow is unreadable or has no status yet.
    pub fn nodes(&self) -> impl Iterator<Item = ManagedNode<'_>> {
        self.shadows.values().filter_map(|shadow| ManagedNode::of(shadow.as_whole()?))
    }

    /// Parses the ledger. A ledger that does not exist yet is an empty one.
    pub fn ledger(&self) -> Result<StoredLedger> {
        match self.ledger_config_map.as_deref() {
            Some(config_map) => Ok(StoredLedger::try_from(config_map)?),
            None => Ok(StoredLedger::default()),
        }
    }

    /// The median duration of the successful updates and reboots in the shadows' histories.
    pub fn median_update_time(&self) -> Option<Span> {
        let mut durations = Vec::new();
        for node in self.nodes() {
            for attempt in &node.status.history {
                if attempt.failure.is_none() && attempt.operation() != Some(OperationType::Maintenance) {
                    durations.push(Span::between(attempt.started, attempt.ended));
                }
            }
        }
        durations.sort_unstable();
        durations.get(durations.len() / 2).copied()
    }

    /// A copy of the fleet in the planner's types, with no Nodes, pods or PDBs. The caller passes the parsed ledger,
    /// because commands differ in what they do about an unreadable one.
    pub fn to_cluster_state(&self, ledger: StoredLedger) -> ClusterState {
        let mut state = ClusterState { ledger, fleet: self.settings.clone(), ..ClusterState::default() };
        for policy in self.checked_policies() {
            state.policies.insert(policy.name.clone(), policy);
        }
        for (name, shared) in &self.shadows {
            let shadow = Arc::as_ref(shared).clone().whole();
            state.store_shadow(name.clone(), shadow.and_then(Shadow::read));
        }
        state.operations = self.operations.clone().into_iter().collect();
        assume_last_readings(&mut state);
        assume_hooks_exist(&mut state);
        // A user who may not read the chart's values gets no false word that a policy lacks one of them.
        state.fleet.surge_enabled |= self.controller == Controller::Unreadable;
        state.fleet.linux_enabled |=
            self.controller == Controller::Unreadable && self.nodes().any(|node| node.is_linux());
        state
    }
}

impl<'a> ManagedNode<'a> {
    /// Whether neither the kubelet nor an agent has told what the node runs.
    pub fn has_no_version(&self) -> bool {
        self.status.current_version == version::UNKNOWN.to_string() && !self.is_linux()
    }

    pub fn is_linux(&self) -> bool {
        self.linux_system().is_some()
    }

    /// What a Linux node runs, as `kubectl get brs` shows it.
    pub fn linux_system(&self) -> Option<&'a String> {
        self.shadow_metadata.annotations.as_ref()?.get(LinuxReport::RUNS_ANNOTATION)
    }

    pub fn linux_report(&self) -> Option<LinuxReport> {
        LinuxReport::of(self.shadow_metadata)
    }

    fn of(shadow: &'a BottlerocketShadow) -> Option<Self> {
        let name = match shadow::owner(&shadow.metadata) {
            Some(node) => node.name.as_str(),
            None => shadow.metadata.name.as_deref()?.strip_prefix(names::SHADOW_PREFIX)?,
        };
        Some(Self { name, status: shadow.status.as_ref()?, shadow_metadata: &shadow.metadata })
    }
}
