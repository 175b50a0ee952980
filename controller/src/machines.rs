//! Cluster API's Machines. A MachineHealthCheck would replace a node that is slow to reboot, so the controller marks
//! the node's Machine with the annotation `skip-remediation` during an update.
//!
//! The planner's request to set or remove that mark goes in, and a patch comes out. A watch caches the Machines.

use std::{
    cell::{OnceCell, RefCell},
    path::Path,
    rc::Rc,
};

use anyhow::Context;
use futures::{StreamExt, stream};
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind},
    runtime::watcher::Config,
};
use models::{names, time::Span};
use planner::cluster::{Machine, MachineName, Machines};
use serde_json::json;
use service::{
    RetryBackoff,
    client::{self, with_timeout},
    describe,
};
use tokio::sync::mpsc;

use crate::{
    cache::{self, Cache, Cached, Change, urgent_change},
    settings::Settings,
    watches::Watches,
};

const GROUP: &str = "cluster.x-k8s.io";
const SKIP_REMEDIATION: &str = "cluster.x-k8s.io/skip-remediation";
/// After a conflict, the watch is about to bring the Machine's current version.
const RETRY_AFTER_CONFLICT: Span = Span::seconds(1);

/// The cluster that holds the Machines, which may be another than the one whose nodes are updated.
#[derive(Clone)]
pub(crate) struct ManagementCluster {
    client: Client,
    /// The API version in which the cluster serves Machines, once that is known.
    resource: Rc<OnceCell<ApiResource>>,
    changes: mpsc::Sender<Change>,
    backoff: Rc<RefCell<RetryBackoff>>,
}

/// The kubeconfig of the management cluster, or `None` for the in-cluster configuration.
fn kubeconfig(settings: &Settings) -> Option<&Path> {
    if let Some(cloud_config) = &settings.cloud_config {
        return Some(cloud_config.as_path());
    }
    if settings.clusterapi_cloud_config_authoritative {
        return None;
    }
    settings.common.kubeconfig.as_deref()
}

impl ManagementCluster {
    /// Connects to the management cluster, and starts the watch of its Machines.
    pub async fn start(settings: &Settings, watches: &mut Watches, cache: &mut Cache) -> anyhow::Result<Self> {
        let client = client::connect(kubeconfig(settings))
            .await
            .context("cannot reach Cluster API's management cluster; see --cloud-config (CLOUD_CONFIG)")?;
        let backoff = Rc::new(RefCell::new(RetryBackoff::new("write to a Machine")));
        let management = Self { client, resource: Rc::default(), changes: watches.sender(), backoff };

        // Plans do not wait for this watch. Until it has listed, only the nodes with a Machine wait, and say so.
        cache.cluster.machines = Some(Machines::default());
        let discovered = stream::once(management.clone().discover());
        let events = discovered.flat_map(|api| service::watch(api, Config::default(), "Machines"));
        watches.forward(cache::changes(events));
        Ok(management)
    }

    /// Sets or removes the mark in a task of its own, so that a management cluster which hangs holds up no other write.
    /// Until that task has ended, the cache says that the Machine is being written to.
    pub fn start_marking(&self, cache: &mut Cache, name: MachineName, skip: bool) {
        let machines = cache.cluster.machines.get_or_insert_default();
        let version = machines.known.get(&name).map(|machine| machine.resource_version.clone()).unwrap_or_default();
        machines.writing.insert(name.clone());
        tokio::task::spawn_local(self.clone().mark(name, version, skip));
    }

    async fn mark(self, name: MachineName, version: String, skip: bool) {
        let written = self.patch_annotation(&name, &version, skip).await;
        let delay = self.delay_after(&name, &written);
        tokio::time::sleep(delay.duration()).await;

        let change = urgent_change(move |cache| {
            if let Ok(machine) = written {
                machine.store_if_newer(cache);
            }
            cache.cluster.machines.get_or_insert_default().writing.remove(&name)
        });
        // Sending fails only when the controller is stopping.
        let _ = self.changes.send(change).await;
    }

    async fn patch_annotation(&self, machine: &MachineName, version: &str, skip: bool) -> kube::Result<DynamicObject> {
        let (namespace, name) = machine;
        let Some(resource) = self.resource.get() else {
            return Err(kube::Error::Service("Machines have not been found yet".into()));
        };
        // In a merge patch, null removes the annotation.
        let value = if skip { Some(names::FIELD_MANAGER) } else { None };
        let patch = json!({"metadata": {"resourceVersion": version, "annotations": {SKIP_REMEDIATION: value}}});
        let machines = Api::<DynamicObject>::namespaced_with(self.client.clone(), namespace, resource);
        client::merge(&machines, name, &patch).await
    }

    /// Logs a write that has failed, and returns how long the next write to the Machine must wait.
    fn delay_after(&self, machine: &MachineName, written: &kube::Result<DynamicObject>) -> Span {
        let (_namespace, name) = machine;
        let mut backoff = self.backoff.borrow_mut();
        match written {
            Ok(_) => {
                backoff.succeeded();
                Span::ZERO
            }
            Err(error) if client::has_code(error, 409) || client::has_code(error, 404) => RETRY_AFTER_CONFLICT,
            Err(error) => backoff.failed(&format!("{name}: {}", describe(error))),
        }
    }

    /// Waits until the management cluster serves Machines, and returns their API.
    async fn discover(self) -> Api<DynamicObject> {
        let mut backoff = RetryBackoff::new("find Cluster API's Machines");
        let version = loop {
            match self.preferred_version().await {
                Ok(version) => break version,
                Err(cause) => backoff.pause(&cause).await,
            }
        };
        backoff.succeeded();
        let kind = GroupVersionKind::gvk(GROUP, &version, "Machine");
        let resource = self.resource.get_or_init(|| ApiResource::from_gvk(&kind));
        Api::all_with(self.client.clone(), resource)
    }

    /// The version of Cluster API's group that the management cluster prefers, or why that is not known.
    async fn preferred_version(&self) -> Result<String, String> {
        let list = with_timeout(self.client.list_api_groups()).await.map_err(|error| describe(&error))?;
        let group = list.groups.into_iter().find(|group| group.name == GROUP);
        match group.and_then(|group| group.preferred_version) {
            Some(preferred) => Ok(preferred.version),
            None => Err(format!("the management cluster does not serve {GROUP}")),
        }
    }
}

/// Machines are the only objects that the controller watches with no Rust type of their own.
impl Cached for DynamicObject {
    const WHAT: &'static str = "Machines";
    type Key = MachineName;

    fn key(&self) -> MachineName {
        (self.namespace().unwrap_or_default(), self.name_any())
    }

    fn cached_version<'c>(&self, cache: &'c Cache) -> Option<&'c str> {
        let machines = cache.cluster.machines.as_ref()?;
        let cached = machines.known.get(&self.key())?;
        Some(cached.resource_version.as_str())
    }

    fn store(self, cache: &mut Cache) -> bool {
        let skip = self.annotations().get(SKIP_REMEDIATION);
        let machine = Machine {
            resource_version: self.resource_version().unwrap_or_default(),
            deleting: self.metadata.deletion_timestamp.is_some(),
            skips_remediation: skip.is_some(),
            // Cluster API ignores the value, so the value can say whose the annotation is.
            marked: skip.is_some_and(|value| value == names::FIELD_MANAGER),
        };
        cache.cluster.machines.get_or_insert_default().known.put(self.key(), machine)
    }

    fn list_ended(cache: &mut Cache) {
        cache.cluster.machines.get_or_insert_default().listed = true;
    }

    fn retain(cache: &mut Cache, keep: impl Fn(&MachineName) -> bool) {
        cache.cluster.machines.get_or_insert_default().known.retain(keep);
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[test]
    fn machines_are_looked_for_where_cluster_autoscaler_would() {
        let cloud = "--cloud-config=cloud";
        let workload = "--kubeconfig=workload";
        let authoritative = "--clusterapi-cloud-config-authoritative";
        let in_cluster = None;
        for (flags, expected) in [
            (vec![], in_cluster),
            (vec![workload], Some("workload")),
            (vec![cloud], Some("cloud")),
            (vec![cloud, workload], Some("cloud")),
            (vec![authoritative], in_cluster),
            (vec![authoritative, workload], in_cluster),
            (vec![authoritative, cloud], Some("cloud")),
            (vec![authoritative, cloud, workload], Some("cloud")),
        ] {
            let mut settings = Settings::parse_from(["brupop-controller"].iter().chain(&flags));
            // The variable KUBECONFIG of whoever runs the tests is not part of the case.
            if !flags.contains(&workload) {
                settings.common.kubeconfig = None;
            }
            assert_eq!(kubeconfig(&settings), expected.map(Path::new), "{flags:?}");
        }
    }
}
