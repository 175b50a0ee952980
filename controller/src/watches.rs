//! The watches that feed the cache: events from the API server go in, and [`Change`]s to the cache come out.
//!
//! Each watch is read by a task of its own, which queues its changes for the control loop. A watch that was read only
//! between two plans would yield one chunk of its connection for each plan, and in a busy cluster fall ever further
//! behind.

use futures::{Stream, StreamExt, stream};
use k8s_openapi::api::{
    apps::v1::DaemonSet,
    core::v1::{ConfigMap, Node, PersistentVolume, Pod},
    policy::v1::PodDisruptionBudget,
    storage::v1::CSINode,
};
use kube::{
    Api, Client,
    runtime::watcher::{Config, Event},
};
use models::{names, operation::NodeOperation, shadow::BottlerocketShadow};
use planner::Impact;
use service::{RetryBackoff, decommission, describe, policy::StoredPolicy};
use tokio::sync::mpsc;

use crate::cache::{self, Cache, Cached, Change, PODS, urgent_change};

/// The queue of changes is short, since each change holds a whole object until it is applied.
const QUEUE_LENGTH: usize = 128;
const SERVICE_ACCOUNT: &str = "the controller's ServiceAccount";

/// The queue through which all watches change the cache.
pub(crate) struct Watches {
    sender: mpsc::Sender<Change>,
    receiver: mpsc::Receiver<Change>,
}

impl Watches {
    /// Starts the watches that every installation needs.
    pub fn start(cache: &mut Cache, client: &Client, namespace: &str) -> Self {
        let (sender, receiver) = mpsc::channel(QUEUE_LENGTH);
        let mut watches = Self { sender, receiver };

        let only_the_ledger = Config::default().fields(&format!("metadata.name={}", names::LEDGER));
        watches.add::<ConfigMap>(cache, Api::namespaced(client.clone(), namespace), only_the_ledger);
        watches.add::<Node>(cache, Api::all(client.clone()), Config::default());

        // A shadow, a policy or an operation must not be acted on if a part of it is unreadable, so these watches say when one is.
        let shadows = Api::<BottlerocketShadow>::namespaced(client.clone(), namespace);
        watches.add_events(cache, service::watch_checked(shadows, Config::default(), "BottlerocketShadows"));
        let policies = Api::<StoredPolicy>::all(client.clone());
        watches.add_events(cache, service::watch_checked(policies, Config::default(), "UpdatePolicies"));

        let operations = Api::<NodeOperation>::all(client.clone());
        watches.add_events(cache, service::watch_optional(operations, Config::default(), "NodeOperations"));
        watches.add::<PodDisruptionBudget>(cache, Api::all(client.clone()), Config::default());
        watches.add::<CSINode>(cache, Api::all(client.clone()), Config::default());
        watches.add::<DaemonSet>(cache, Api::all(client.clone()), Config::default());
        watches.add::<PersistentVolume>(cache, Api::all(client.clone()), Config::default());
        watches.add_pods(cache, client, namespace);
        watches.add_installation(cache, client, namespace);
        watches
    }

    /// Adds a watch. Nothing is planned until its first list has ended.
    pub fn add<K: Cached>(&mut self, cache: &mut Cache, api: Api<K>, config: Config) {
        self.add_events(cache, service::watch(api, config, K::WHAT));
    }

    /// Queues a stream of changes from a task of its own. Plans do not wait for such a stream.
    pub fn forward(&mut self, changes: impl Stream<Item = Change> + 'static) {
        let sender = self.sender.clone();
        tokio::task::spawn_local(async move {
            let mut changes = std::pin::pin!(changes);
            while let Some(change) = changes.next().await {
                if sender.send(change).await.is_err() {
                    break;
                }
            }
        });
    }

    /// A way to change the cache from a task that is not a watch.
    pub fn sender(&self) -> mpsc::Sender<Change> {
        self.sender.clone()
    }

    /// Applies changes as they arrive, and returns after the first one that could change a plan.
    pub async fn wait_for_change(&mut self, cache: &mut Cache) -> Impact {
        while let Some(change) = self.receiver.recv().await {
            let impact = change(cache);
            if impact != Impact::None {
                return impact;
            }
        }
        std::future::pending().await
    }

    /// Applies the changes that have already arrived, and returns their greatest impact.
    pub fn apply_pending(&mut self, cache: &mut Cache) -> Impact {
        let mut greatest = Impact::None;
        while let Ok(change) = self.receiver.try_recv() {
            greatest = greatest.max(change(cache));
        }
        greatest
    }

    fn add_events<K: Cached>(&mut self, cache: &mut Cache, events: impl Stream<Item = Event<K>> + 'static) {
        cache.require_sync(K::WHAT);
        self.forward(cache::changes(events));
    }

    fn add_pods(&mut self, cache: &mut Cache, client: &Client, namespace: &str) {
        cache.require_sync(PODS);
        let unfinished = Config::default().fields("status.phase!=Succeeded,status.phase!=Failed");
        let events = service::watch_many(Api::<Pod>::all(client.clone()), unfinished, PODS);
        self.forward(cache::pod_changes(events, namespace.to_owned()));
    }

    /// The installation's ID is the UID of the controller's ServiceAccount. The account is read once and not watched,
    /// since the pod's token ends with it.
    fn add_installation(&mut self, cache: &mut Cache, client: &Client, namespace: &str) {
        cache.require_sync(SERVICE_ACCOUNT);
        self.forward(stream::once(read_installation(client.clone(), namespace.to_owned())));
    }
}

async fn read_installation(client: Client, namespace: String) -> Change {
    let mut backoff = RetryBackoff::new(format!("read {SERVICE_ACCOUNT}"));
    let installation = loop {
        match decommission::installation(&client, &namespace).await {
            Ok(installation) => break installation,
            Err(error) => backoff.pause(&describe(&error)).await,
        }
    };
    backoff.succeeded();
    urgent_change(move |cache: &mut Cache| {
        cache.cluster.installation = installation;
        cache.mark_synced(SERVICE_ACCOUNT);
        true
    })
}
