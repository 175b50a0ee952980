//! How each kind is stored: a Kubernetes object goes in, and the part that the planner needs lands in the cache.
//!
//! The kinds that only hooks, placeholders and Cluster API need are in `hooks`, `placeholders` and `machines`.

use k8s_openapi::api::{
    apps::v1::{self as apps, DaemonSet},
    core::v1 as core,
    policy::v1::PodDisruptionBudget,
    storage::v1::CSINode,
};
use kube::{Resource, ResourceExt};
use models::{names, operation::NodeOperation, shadow::BottlerocketShadow};
use planner::{
    Impact,
    cluster::{Deployment, Node, Operation, Pdb, Policy, Shadow, StoredLedger, put},
};
use service::{
    Checked,
    policy::{ReadPolicy, StoredPolicy},
};

use super::{
    cached::Cached,
    state::{Cache, LedgerFault},
};

impl Cached for core::Node {
    const WHAT: &'static str = "Nodes";
    type Key = String;

    fn key(&self) -> String {
        self.name_any()
    }

    fn trim(&mut self) {
        // The entries that are not about the status stay: they show whether another writer wants one of our marks too.
        if let Some(entries) = &mut self.metadata.managed_fields {
            entries.retain(|entry| entry.subresource.as_deref() != Some("status"));
        }
        if let Some(status) = &mut self.status {
            status.images = None;
            status.capacity = None;
        }
    }

    fn cached_version<'c>(&self, cache: &'c Cache) -> Option<&'c str> {
        let cached = cache.cluster.nodes.get(&self.key())?;
        Some(cached.resource_version.as_str())
    }

    fn store(self, cache: &mut Cache) -> bool {
        let node = Node::new(&self, &cache.cluster.fleet);
        cache.cluster.store_node(self.key(), node)
    }

    fn impact(name: &String, cache: &Cache) -> Impact {
        Impact::of_node(&cache.cluster, name)
    }

    fn retain(cache: &mut Cache, keep: impl Fn(&String) -> bool) {
        cache.cluster.nodes.retain(keep);
    }
}

impl Cached for Checked<BottlerocketShadow> {
    const WHAT: &'static str = "BottlerocketShadows";
    type Key = String;

    fn key(&self) -> String {
        self.name_any()
    }

    fn trim(&mut self) {
        self.meta_mut().managed_fields = None;
    }

    fn cached_version<'c>(&self, cache: &'c Cache) -> Option<&'c str> {
        let cached = cache.cluster.shadows.get(&self.key())?;
        let readable = cached.as_ref().ok()?;
        Some(readable.resource_version.as_str())
    }

    fn store(self, cache: &mut Cache) -> bool {
        let name = self.key();
        let shadow = self.whole().and_then(Shadow::read);
        if let Err(error) = &shadow
            && cache.cluster.shadows.get(&name).and_then(|cached| cached.as_ref().err()) != Some(error)
        {
            tracing::warn!(
                "the shadow {name} cannot be read, so its node is left as it is; repair or delete it: {error}"
            );
        }
        cache.cluster.store_shadow(name, shadow)
    }

    fn impact(name: &String, cache: &Cache) -> Impact {
        Impact::of_node(&cache.cluster, name.strip_prefix(names::SHADOW_PREFIX).unwrap_or(name))
    }

    fn retain(cache: &mut Cache, keep: impl Fn(&String) -> bool) {
        cache.cluster.shadows.retain(keep);
    }
}

impl Cached for Checked<NodeOperation> {
    const WHAT: &'static str = "NodeOperations";
    type Key = String;

    fn key(&self) -> String {
        self.name_any()
    }

    fn trim(&mut self) {
        self.meta_mut().managed_fields = None;
    }

    fn cached_version<'c>(&self, cache: &'c Cache) -> Option<&'c str> {
        Some(cache.cluster.operation(&self.key())?.resource_version.as_str())
    }

    fn store(self, cache: &mut Cache) -> bool {
        let name = self.key();
        cache.cluster.operations.put(name, self.whole().map(Operation::from))
    }

    fn retain(cache: &mut Cache, keep: impl Fn(&String) -> bool) {
        cache.cluster.operations.retain(keep);
    }
}

impl Cached for Checked<StoredPolicy> {
    const WHAT: &'static str = "UpdatePolicies";
    type Key = String;

    fn key(&self) -> String {
        self.name_any()
    }

    fn cached_version<'c>(&self, cache: &'c Cache) -> Option<&'c str> {
        let cached = cache.cluster.policies.get(&self.key())?;
        Some(cached.resource_version.as_str())
    }

    fn store(self, cache: &mut Cache) -> bool {
        let name = self.key();
        let ReadPolicy { mut policy, extensions, fault } = ReadPolicy::from(self);
        let cached_fault = cache.cluster.policies.get(&name).and_then(|cached| cached.rules.as_ref().err());
        if let Some(fault) = &fault
            && cached_fault != Some(fault)
            && !policy.is_generated()
        {
            tracing::warn!("the policy {name} cannot be read, so its nodes are not updated: {fault}");
        }
        if name == names::DEFAULT_POLICY {
            cache.default_policy.stored = Some(policy.clone());
            cache.default_policy.has_other_fields = !extensions.is_empty();
        }

        // The generated policy follows the settings from the start, not from when its stored copy has caught up.
        if policy.is_generated() {
            let Some(wanted) = &cache.default_policy.wanted else {
                // The settings turn this policy off. The control loop must wake up to delete the stored copy.
                let was_cached = cache.cluster.policies.remove(&name).is_some();
                return was_cached || cache.is_synced();
            };
            policy.spec = policy.regenerated(wanted);
        }
        put(&mut cache.cluster.policies, name, Policy::new(policy, &extensions, fault))
    }

    fn retain(cache: &mut Cache, keep: impl Fn(&String) -> bool) {
        cache.cluster.policies.retain(|name, _| keep(name));
        if let Some(stored) = &cache.default_policy.stored
            && !keep(&stored.name_any())
        {
            cache.default_policy.stored = None;
        }
    }
}

impl Cached for PodDisruptionBudget {
    const WHAT: &'static str = "PodDisruptionBudgets";
    /// The namespace and the name.
    type Key = (String, String);

    fn key(&self) -> Self::Key {
        (self.namespace().unwrap_or_default(), self.name_any())
    }

    fn store(self, cache: &mut Cache) -> bool {
        put(&mut cache.cluster.pdbs, self.key(), Pdb::from(&self))
    }

    fn impact(_: &Self::Key, cache: &Cache) -> Impact {
        Impact::of_workload(cache.plan_reads_workloads)
    }

    fn retain(cache: &mut Cache, keep: impl Fn(&Self::Key) -> bool) {
        cache.cluster.pdbs.retain(|key, _| keep(key));
    }
}

/// The ledger is the only ConfigMap that is watched, so it needs no key.
impl Cached for core::ConfigMap {
    const WHAT: &'static str = "the ledger";
    type Key = ();

    fn key(&self) {}

    fn cached_version<'c>(&self, cache: &'c Cache) -> Option<&'c str> {
        Some(cache.cluster.ledger.resource_version.as_str())
    }

    fn store(self, cache: &mut Cache) -> bool {
        match StoredLedger::try_from(&self) {
            Ok(stored) => {
                cache.cluster.ledger = stored;
                cache.cluster.forget_freed_slots();
                cache.ledger_fault = None;
            }
            Err(error) => cache.ledger_fault = Some(LedgerFault::Unreadable(error.to_string())),
        }
        true
    }

    fn retain(cache: &mut Cache, keep: impl Fn(&()) -> bool) {
        if !keep(&()) {
            cache.ledger_fault = Some(LedgerFault::Missing);
        }
    }
}

impl Cached for CSINode {
    const WHAT: &'static str = "CSINodes";
    type Key = String;

    fn key(&self) -> String {
        self.name_any()
    }

    fn store(self, cache: &mut Cache) -> bool {
        let node = self.key();
        let drivers: Vec<String> = self.spec.drivers.iter().map(|driver| driver.name.clone()).collect();
        if drivers.is_empty() {
            return cache.cluster.csi_drivers.remove(&node).is_some();
        }
        put(&mut cache.cluster.csi_drivers, node, drivers)
    }

    fn impact(name: &String, cache: &Cache) -> Impact {
        Impact::of_node(&cache.cluster, name)
    }

    fn retain(cache: &mut Cache, keep: impl Fn(&String) -> bool) {
        cache.cluster.csi_drivers.retain(|node, _| keep(node));
    }
}

impl Cached for DaemonSet {
    const WHAT: &'static str = "DaemonSets";
    type Key = String;

    fn key(&self) -> String {
        format!("{}/DaemonSet/{}", self.namespace().unwrap_or_default(), self.name_any())
    }

    fn store(self, cache: &mut Cache) -> bool {
        let expected_pods = match &self.status {
            Some(status) => {
                let desired = status.desired_number_scheduled.unsigned_abs();
                // A pod on a node that has a NoSchedule taint keeps running, and counts as misscheduled.
                let misscheduled = status.number_misscheduled.unsigned_abs();
                desired.saturating_add(misscheduled)
            }
            None => 0,
        };
        put(&mut cache.cluster.daemon_sets, self.key(), expected_pods)
    }

    fn impact(_: &String, cache: &Cache) -> Impact {
        Impact::of_workload(cache.plan_reads_workloads)
    }

    fn retain(cache: &mut Cache, keep: impl Fn(&String) -> bool) {
        cache.cluster.daemon_sets.retain(|workload, _| keep(workload));
    }
}

impl Cached for core::PersistentVolume {
    const WHAT: &'static str = "PersistentVolumes";
    type Key = String;

    fn key(&self) -> String {
        self.name_any()
    }

    fn trim(&mut self) {
        self.metadata.managed_fields = None;
    }

    fn store(self, cache: &mut Cache) -> bool {
        cache.cluster.volumes.apply(&self)
    }

    fn impact(_: &String, cache: &Cache) -> Impact {
        Impact::of_workload(cache.plan_reads_workloads)
    }

    fn retain(cache: &mut Cache, keep: impl Fn(&String) -> bool) {
        cache.cluster.volumes.retain(keep);
    }
}

impl Cached for apps::Deployment {
    const WHAT: &'static str = "Deployments";
    type Key = String;

    fn key(&self) -> String {
        Deployment::key(&self.namespace().unwrap_or_default(), &self.name_any())
    }

    fn trim(&mut self) {
        self.metadata.managed_fields = None;
        self.metadata.annotations = None;
        if let Some(spec) = &mut self.spec {
            spec.template.spec = None;
        }
    }

    fn store(self, cache: &mut Cache) -> bool {
        put(&mut cache.cluster.deployments, self.key(), Deployment::from(&self))
    }

    fn impact(_: &String, cache: &Cache) -> Impact {
        Impact::of_workload(cache.plan_reads_workloads)
    }

    fn retain(cache: &mut Cache, keep: impl Fn(&String) -> bool) {
        cache.cluster.deployments.retain(|key, _| keep(key));
    }
}
