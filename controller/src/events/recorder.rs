//! Kubernetes Events on Nodes: a reason and a message go in, and a task of its own creates the Event.

use k8s_openapi::{
    Resource,
    api::core::v1::{Event, EventSource, Node, ObjectReference},
};
use kube::{Api, Client, api::ObjectMeta};
use models::{names, time};
use planner::ClusterState;
use service::{RetryBackoff, client, describe, now};
use tokio::sync::mpsc;

/// How many Events may wait to be sent. Further ones are dropped, so that the control loop never waits.
const QUEUE_LENGTH: usize = 1000;
/// How much of a node's name fits into the name of an Event, beside the timestamp.
const MAX_NODE_NAME_LENGTH: usize = 230;

/// The Node that an Event is about.
#[derive(Clone, Copy)]
pub(super) struct NodeRef<'a> {
    pub name: &'a str,
    /// Empty if the Node is not in the cache.
    pub uid: &'a str,
}

impl<'a> NodeRef<'a> {
    pub fn find(cluster: &'a ClusterState, name: &'a str) -> Self {
        let uid = cluster.nodes.get(name).map_or("", |node| node.uid.as_str());
        Self { name, uid }
    }
}

pub(super) struct EventRecorder {
    queue: mpsc::Sender<Event>,
}

impl EventRecorder {
    pub fn start(client: Client) -> Self {
        let (queue, receiver) = mpsc::channel(QUEUE_LENGTH);
        tokio::task::spawn_local(create_events(client, receiver));
        Self { queue }
    }

    pub fn normal(&self, node: NodeRef, reason: &str, message: &str) {
        self.record(node, "Normal", reason, message);
    }

    pub fn warning(&self, node: NodeRef, reason: &str, message: &str) {
        self.record(node, "Warning", reason, message);
    }

    fn record(&self, node: NodeRef, event_type: &str, reason: &str, message: &str) {
        let now = now();
        // The Event is named as the kubelet names its own, so that a list of Events is in order.
        let nanos = now.timestamp_nanos_opt().unwrap_or_default();
        let name = format!("{}.{nanos:x}", names::shorten(node.name, MAX_NODE_NAME_LENGTH));
        let event = Event {
            metadata: ObjectMeta { name: Some(name), ..ObjectMeta::default() },
            involved_object: ObjectReference {
                api_version: Some(Node::API_VERSION.into()),
                kind: Some(Node::KIND.into()),
                name: Some(node.name.into()),
                uid: Some(node.uid.into()),
                ..ObjectReference::default()
            },
            source: Some(EventSource { component: Some("brupop-controller".into()), host: None }),
            type_: Some(event_type.into()),
            reason: Some(reason.into()),
            message: Some(message.into()),
            count: Some(1),
            first_timestamp: Some(time::to_kubernetes(now)),
            last_timestamp: Some(time::to_kubernetes(now)),
            ..Event::default()
        };
        // A full queue drops the Event.
        let _ = self.queue.try_send(event);
    }
}

/// Tries each Event once, and backs off before the next if that fails.
async fn create_events(client: Client, mut queue: mpsc::Receiver<Event>) {
    // Kubernetes keeps the Events of cluster-scoped objects in the namespace `default`.
    let events = Api::<Event>::namespaced(client, "default");
    let mut backoff = RetryBackoff::new("post Events");
    while let Some(event) = queue.recv().await {
        match client::with_timeout(events.create(&client::post_params(), &event)).await {
            Ok(_) => backoff.succeeded(),
            Err(error) => backoff.pause(&describe(&error)).await,
        }
    }
}
