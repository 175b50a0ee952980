//! Cluster API's Machines. A MachineHealthCheck would replace a node that is slow to reboot.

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
use planner::cluster::{Machine, MachineName, put};
use serde_json::json;
use service::{
    RetryBackoff,
    client::{self, with_timeout},
    describe,
};
use tokio::sync::mpsc;

use crate::{
    Settings,
    cache::{self, Cache, Cached, Change, Watches},
};

const GROUP: &str = "cluster.x-k8s.io";
const SKIP_REMEDIATION: &str = "cluster.x-k8s.io/skip-remediation";

/// The cluster that holds the Machines.
#[derive(Clone)]
pub(crate) struct Management {
    client: Client,
    /// The version that it serves, once that is known.
    resource: Rc<OnceCell<ApiResource>>,
    changes: mpsc::Sender<Change>,
    trouble: Rc<RefCell<RetryBackoff>>,
}

/// The kubeconfig of the management cluster, or none for the in-cluster configuration.
fn kubeconfig(settings: &Settings) -> Option<&Path> {
    let fallback = settings.common.kubeconfig.as_deref().filter(|_| !settings.clusterapi_cloud_config_authoritative);
    settings.cloud_config.as_deref().or(fallback)
}

impl Management {
    pub async fn start(settings: &Settings, watches: &mut Watches, cache: &mut Cache) -> anyhow::Result<Self> {
        let client = client::connect(kubeconfig(settings)).await;
        let client =
            client.context("cannot reach Cluster API's management cluster; see --cloud-config (CLOUD_CONFIG)")?;
        let trouble = Rc::new(RefCell::new(RetryBackoff::new("write to a Machine")));
        let management = Self { client, resource: Rc::default(), changes: watches.sender(), trouble };
        // The plan does not wait for this watch: while it has nothing, only the nodes with a Machine wait, and say so.
        cache.world.machines = Some(Default::default());
        let events = stream::once(management.clone().discover())
            .flat_map(|api| service::watch(api, Config::default(), "Machines"));
        watches.push(cache::changes(events));
        Ok(management)
    }

    async fn discover(self) -> Api<DynamicObject> {
        let mut trouble = RetryBackoff::new("find Cluster API's Machines");
        loop {
            let groups = with_timeout(self.client.list_api_groups()).await.map_err(|error| describe(&error));
            let served = groups.and_then(|list| {
                let group = list.groups.into_iter().find(|group| group.name == GROUP);
                group
                    .and_then(|group| group.preferred_version)
                    .ok_or(format!("the management cluster does not serve {GROUP}"))
            });
            match served {
                Ok(served) => {
                    trouble.succeeded();
                    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(GROUP, &served.version, "Machine"));
                    return Api::all_with(self.client.clone(), self.resource.get_or_init(|| resource));
                }
                Err(cause) => trouble.pause(&cause).await,
            }
        }
    }

    /// Sets or removes the mark in a task of its own, so that a management cluster which hangs holds up no other write.
    /// Until that task has ended, the cache says that the Machine is being written to.
    pub fn start_marking(&self, cache: &mut Cache, name: MachineName, wanted: bool) {
        let machines = cache.world.machines.get_or_insert_default();
        let version = machines.known.get(&name).map(|machine| machine.resource_version.clone()).unwrap_or_default();
        machines.writing.insert(name.clone());
        let management = self.clone();
        tokio::task::spawn_local(async move {
            let written = management.mark(&name, &version, wanted).await;
            let pause = management.pause_after(&name, &written);
            tokio::time::sleep(pause.duration()).await;
            let change = move |cache: &mut Cache| {
                if let Ok(machine) = written {
                    machine.store(cache);
                }
                cache.world.machines.get_or_insert_default().writing.remove(&name)
            };
            let _ = management.changes.send(Box::new(change)).await;
        });
    }

    /// Logs a write that has failed, and returns how long the next one is to wait.
    fn pause_after(&self, (_, name): &MachineName, written: &kube::Result<DynamicObject>) -> Span {
        let mut trouble = self.trouble.borrow_mut();
        match written {
            Ok(_) => {
                trouble.succeeded();
                Span::ZERO
            }
            // The watch is about to bring the Machine as it is now.
            Err(error) if client::has_code(error, 409) || client::has_code(error, 404) => Span::seconds(1),
            Err(error) => trouble.failed(&format!("{name}: {}", describe(error))),
        }
    }

    async fn mark(&self, (namespace, name): &MachineName, version: &str, wanted: bool) -> kube::Result<DynamicObject> {
        let resource =
            self.resource.get().ok_or_else(|| kube::Error::Service("Machines have not been found yet".into()))?;
        let annotations = json!({SKIP_REMEDIATION: wanted.then_some(names::FIELD_MANAGER)});
        let patch = json!({"metadata": {"resourceVersion": version, "annotations": annotations}});
        client::merge(&Api::namespaced_with(self.client.clone(), namespace, resource), name, &patch).await
    }
}

impl Cached for DynamicObject {
    const WHAT: &'static str = "Machines";
    type Key = MachineName;

    fn key(&self) -> MachineName {
        (self.namespace().unwrap_or_default(), self.name_any())
    }

    fn store(self, cache: &mut Cache) -> bool {
        let known = cache.world.machines.as_ref().and_then(|machines| machines.known.get(&self.key()));
        if cache.is_ahead_of(&self, known.map(|known| &known.resource_version)) {
            return false;
        }
        let skip = self.annotations().get(SKIP_REMEDIATION);
        let machine = Machine {
            resource_version: self.resource_version().unwrap_or_default(),
            deleting: self.metadata.deletion_timestamp.is_some(),
            skips_remediation: skip.is_some(),
            // Cluster API ignores the value, so it can say whose the annotation is.
            marked: skip.is_some_and(|value| value == names::FIELD_MANAGER),
        };
        put(&mut cache.world.machines.get_or_insert_default().known, self.key(), machine)
    }

    fn listed(cache: &mut Cache) {
        cache.world.machines.get_or_insert_default().listed = true;
    }

    fn retain(cache: &mut Cache, keep: impl Fn(&MachineName) -> bool) {
        cache.world.machines.get_or_insert_default().known.retain(|name, _| keep(name));
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[test]
    fn machines_are_looked_for_where_cluster_autoscaler_would() {
        let (cloud, own, authoritative) =
            ("--cloud-config=cloud", "--kubeconfig=own", "--clusterapi-cloud-config-authoritative");
        let in_cluster = None;
        for (flags, expected) in [
            (vec![], in_cluster),
            (vec![own], Some("own")),
            (vec![cloud], Some("cloud")),
            (vec![cloud, own], Some("cloud")),
            (vec![authoritative], in_cluster),
            (vec![authoritative, own], in_cluster),
            (vec![authoritative, cloud], Some("cloud")),
            (vec![authoritative, cloud, own], Some("cloud")),
        ] {
            let mut settings = Settings::parse_from(["brupop-controller"].iter().chain(&flags));
            // The variable KUBECONFIG of whoever runs the tests is not part of the case.
            settings.common.kubeconfig.take_if(|_| !flags.contains(&own));
            assert_eq!(kubeconfig(&settings), expected.map(Path::new), "{flags:?}");
        }
    }
}
