//! A [`Fleet`] that stays current, for `wait` and `status --watch`. The events of three watches go into kube's
//! reflector stores, and a fleet comes out after each burst of changes.

use std::{hash::Hash, time::Duration};

use anyhow::Result;
use futures::{
    FutureExt, Stream, StreamExt,
    stream::{LocalBoxStream, SelectAll},
};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Resource, ResourceExt,
    runtime::{
        reflector::{Store, reflector, store},
        watcher::{self, Event},
    },
};
use models::{names, shadow::BottlerocketShadow};
use service::{
    Checked,
    policy::{ReadPolicy, StoredPolicy},
};
use tokio::time::{Instant, timeout, timeout_at};

use crate::{
    cluster::{Cluster, ledger_selector},
    fleet::Fleet,
};

/// The longest wait for a change. The ages that `status --watch` shows move on even when nothing changes.
const REFRESH_INTERVAL: Duration = Duration::from_secs(1);
/// How long further changes are collected. Changes come in bursts, and one refresh serves a whole burst.
const DEBOUNCE: Duration = Duration::from_millis(100);
const CONTROLLER_INTERVAL: Duration = Duration::from_secs(5);
/// What the log calls the watched objects when a watch fails.
const WATCHED: &str = "the operator's objects";

/// Yields once for each event of any watch. The stores are updated only while this stream is polled.
type Changes = SelectAll<LocalBoxStream<'static, ()>>;

pub(crate) struct FleetWatch {
    fleet: Fleet,
    controller_read_at: Instant,
    changes: Changes,
    policies: Store<Checked<StoredPolicy>>,
    shadows: Store<Checked<BottlerocketShadow>>,
    config_maps: Store<ConfigMap>,
}

impl FleetWatch {
    pub async fn start(cluster: &Cluster) -> Result<Self> {
        // A watch retries for ever, so a plain read comes first: it turns missing permissions into an error.
        let fleet = Fleet::read(cluster).await?;

        let everything = watcher::Config::default();
        let only_ledger = watcher::Config::default().fields(&ledger_selector());
        let policy_events = service::watch_checked(cluster.all::<StoredPolicy>(), everything.clone(), WATCHED);
        let shadow_events = service::watch_checked(cluster.namespaced::<BottlerocketShadow>(), everything, WATCHED);
        let ledger_events = service::watch(cluster.namespaced::<ConfigMap>(), only_ledger, WATCHED);

        let mut changes = Changes::new();
        let policies = reflect(policy_events, &mut changes);
        let shadows = reflect(shadow_events, &mut changes);
        let config_maps = reflect(ledger_events, &mut changes);
        Ok(Self { fleet, controller_read_at: Instant::now(), changes, policies, shadows, config_maps })
    }

    pub fn fleet(&self) -> &Fleet {
        &self.fleet
    }

    /// Reads the controller's Deployment and the operations again, if that is due. A user may have no right to watch them.
    pub async fn poll_controller(&mut self, cluster: &Cluster) {
        if self.controller_read_at.elapsed() >= CONTROLLER_INTERVAL {
            self.fleet.read_controller(cluster).await;
            // After a failure the last reading stays, as it does for a watch.
            self.fleet.read_operations(cluster).await.ok();
            self.controller_read_at = Instant::now();
        }
    }

    /// Waits for a change, or for [`REFRESH_INTERVAL`] if there is none, and brings the fleet up to date.
    pub async fn refresh(&mut self) {
        let _change_or_timeout = timeout(REFRESH_INTERVAL, self.changes.next()).await;
        let burst_ends = Instant::now() + DEBOUNCE;
        while let Ok(Some(())) = timeout_at(burst_ends, self.changes.next()).await {}
        self.copy_from_stores();
    }

    /// A store is empty until its watch has listed every object. Until then, the fleet keeps what the plain read found.
    fn copy_from_stores(&mut self) {
        if is_ready(&self.policies) {
            let policies = self.policies.state();
            let read = |stored: &Checked<StoredPolicy>| ReadPolicy::from(stored.clone());
            self.fleet.policies = policies.iter().map(|stored| (stored.name_any(), read(stored))).collect();
        }
        if is_ready(&self.shadows) {
            let shadows = self.shadows.state();
            self.fleet.shadows = shadows.into_iter().map(|shadow| (shadow.name_any(), shadow)).collect();
        }
        if is_ready(&self.config_maps) {
            self.fleet.ledger_config_map = self.config_maps.find(|config_map| config_map.name_any() == names::LEDGER);
        }
    }
}

/// Returns a store that `events` keep current, and adds those events to `changes`.
fn reflect<K>(events: impl Stream<Item = Event<K>> + 'static, changes: &mut Changes) -> Store<K>
where
    K: Resource + Clone + 'static,
    <K as Resource>::DynamicType: Clone + Default + Eq + Hash,
{
    let (reader, writer) = store::<K>();
    let applied = reflector(writer, events.map(Ok::<Event<K>, watcher::Error>));
    changes.push(applied.map(|_event| ()).boxed_local());
    reader
}

fn is_ready<K>(reader: &Store<K>) -> bool
where
    K: Resource + Clone + 'static,
    <K as Resource>::DynamicType: Clone + Eq + Hash,
{
    matches!(reader.wait_until_ready().now_or_never(), Some(Ok(())))
}
