//! How each kind of object is stored in the cache.

use k8s_openapi::api::{apps::v1::DaemonSet, core::v1 as core, policy::v1::PodDisruptionBudget, storage::v1::CSINode};
use kube::{Resource, ResourceExt};
use models::{names, shadow::BottlerocketShadow};
use planner::cluster::{Node, Policy, Shadow, StoredLedger, put};
use service::{
    Checked,
    policy::{ReadPolicy, StoredPolicy},
};

use super::{Cache, Cached, LedgerFault};

impl Cached for core::Node {
    const WHAT: &'static str = "Nodes";
    type Key = String;

    fn key(&self) -> String {
        self.name_any()
    }

    fn trim(&mut self) {
        // The other entries tell whether somebody else wants a mark of ours too.
        let managers = self.metadata.managed_fields.iter_mut();
        managers.for_each(|entries| entries.retain(|entry| entry.subresource.as_deref() != Some("status")));
        self.status.iter_mut().for_each(|status| (status.images, status.capacity) = (None, None));
    }

    fn store(self, cache: &mut Cache) -> bool {
        if cache.is_ahead_of(&self, cache.world.nodes.get(&self.key()).map(|node| &node.resource_version)) {
            return false;
        }
        let known = cache.world.nodes.get_mut(&self.key());
        let node = Node::from(&self);
        // Most changes to a Node are the kubelet's heartbeats.
        known.into_iter().for_each(|known| known.resource_version = node.resource_version.clone());
        put(&mut cache.world.nodes, self.key(), node)
    }

    fn retain(cache: &mut Cache, keep: impl Fn(&String) -> bool) {
        cache.world.nodes.retain(|name, _| keep(name));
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

    fn store(self, cache: &mut Cache) -> bool {
        let (name, shadows) = (self.key(), &cache.world.shadows);
        if cache.is_ahead_of(&self, shadows.get(&name).and_then(|shadow| Some(&shadow.as_ref().ok()?.resource_version)))
        {
            return false;
        }
        let shadow = self.whole().and_then(Shadow::read);
        if let Some(error) = shadow.as_ref().err().filter(|_| shadows.get(&name) != Some(&shadow)) {
            tracing::warn!(
                "the shadow {name} cannot be read, so its node is left as it is; repair or delete it: {error}"
            );
        }
        cache.world.store_shadow(name, shadow)
    }

    fn retain(cache: &mut Cache, keep: impl Fn(&String) -> bool) {
        cache.world.shadows.retain(|name, _| keep(name));
    }
}

impl Cached for Checked<StoredPolicy> {
    const WHAT: &'static str = "UpdatePolicies";
    type Key = String;

    fn key(&self) -> String {
        self.name_any()
    }

    fn store(self, cache: &mut Cache) -> bool {
        let name = self.key();
        let known = cache.world.policies.get(&name);
        if cache.is_ahead_of(&self, known.map(|policy| &policy.resource_version)) {
            return false;
        }
        let ReadPolicy { mut policy, fault } = self.into();
        if let Some(fault) =
            fault.as_ref().filter(|fault| known.is_none_or(|known| known.rules.as_ref().err() != Some(fault)))
            && !policy.is_generated()
        {
            tracing::warn!("the policy {name} cannot be read, so its nodes are not updated: {fault}");
        }
        if name == names::DEFAULT_POLICY {
            cache.default_policy.0 = Some(policy.clone());
        }
        // The settings count from the start, not from when the stored copy has caught up with them.
        match &cache.default_policy.1 {
            _ if !policy.is_generated() => {}
            Some(wanted) => policy.spec = policy.regenerated(wanted),
            None => return cache.world.policies.remove(&name).is_some() || cache.is_synced(),
        }
        put(&mut cache.world.policies, name, Policy::from(policy).with_fault(fault))
    }

    fn retain(cache: &mut Cache, keep: impl Fn(&String) -> bool) {
        cache.world.policies.retain(|name, _| keep(name));
        cache.default_policy.0.take_if(|policy| !keep(&policy.name_any()));
    }
}

impl Cached for PodDisruptionBudget {
    const WHAT: &'static str = "PodDisruptionBudgets";
    type Key = (String, String);

    fn key(&self) -> Self::Key {
        (self.namespace().unwrap_or_default(), self.name_any())
    }

    fn store(self, cache: &mut Cache) -> bool {
        put(&mut cache.world.pdbs, self.key(), (&self).into())
    }

    fn retain(cache: &mut Cache, keep: impl Fn(&Self::Key) -> bool) {
        cache.world.pdbs.retain(|name, _| keep(name));
    }
}

impl Cached for core::ConfigMap {
    const WHAT: &'static str = "the ledger";
    type Key = ();

    fn key(&self) {}

    fn store(self, cache: &mut Cache) -> bool {
        if cache.is_ahead_of(&self, Some(&cache.world.ledger.resource_version)) {
            return false;
        }
        match StoredLedger::try_from(&self) {
            Ok(stored) => {
                let held = |id: &String| stored.ledger.slots.values().any(|slot| slot.id == *id);
                cache.world.released_slots.retain(held);
                (cache.world.ledger, cache.ledger_fault) = (stored, None);
            }
            Err(bad) => cache.ledger_fault = Some(LedgerFault::Unreadable(bad.to_string())),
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
        let drivers = Vec::from_iter(self.spec.drivers.iter().map(|driver| driver.name.clone()));
        if drivers.is_empty() {
            return cache.world.csi_drivers.remove(&node).is_some();
        }
        put(&mut cache.world.csi_drivers, node, drivers)
    }

    fn retain(cache: &mut Cache, keep: impl Fn(&String) -> bool) {
        cache.world.csi_drivers.retain(|node, _| keep(node));
    }
}

impl Cached for DaemonSet {
    const WHAT: &'static str = "DaemonSets";
    type Key = String;

    fn key(&self) -> String {
        format!("{}/DaemonSet/{}", self.namespace().unwrap_or_default(), self.name_any())
    }

    fn store(self, cache: &mut Cache) -> bool {
        // A pod on a node that has a NoSchedule taint keeps running, and counts as misscheduled.
        let counts =
            self.status.iter().flat_map(|status| [status.desired_number_scheduled, status.number_misscheduled]);
        let wanted = counts.map(i32::unsigned_abs).fold(0, u32::saturating_add);
        put(&mut cache.world.daemon_sets, self.key(), wanted)
    }

    fn retain(cache: &mut Cache, keep: impl Fn(&String) -> bool) {
        cache.world.daemon_sets.retain(|workload, _| keep(workload));
    }
}
