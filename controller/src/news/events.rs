//! Events on Nodes.

use k8s_openapi::{
    Resource,
    api::core::v1::{Event, EventSource, Node, ObjectReference},
};
use kube::{Api, Client, api::ObjectMeta};
use models::{names, time};
use service::{RetryBackoff, client, describe, now};
use tokio::sync::mpsc;

pub(super) struct Events(mpsc::Sender<Event>);

impl Events {
    pub fn start(client: Client) -> Self {
        let (sender, mut receiver) = mpsc::channel(super::BACKLOG);
        tokio::task::spawn_local(async move {
            // Kubernetes keeps the Events of objects that have no namespace there.
            let (events, mut trouble) = (Api::<Event>::namespaced(client, "default"), RetryBackoff::new("post Events"));
            while let Some(event) = receiver.recv().await {
                match client::with_timeout(events.create(&client::post_params(), &event)).await {
                    Ok(_) => trouble.succeeded(),
                    Err(error) => trouble.pause(&describe(&error)).await,
                }
            }
        });
        Self(sender)
    }

    pub fn post(&self, node: &str, uid: &str, severity: &str, reason: &str, message: &str) {
        let (text, at) = (|text: &str| Some(text.to_owned()), Some(time::to_kubernetes(now())));
        // As the kubelet names its own, so that a list is in order.
        let name = format!("{}.{:x}", names::shorten(node, 230), now().timestamp_nanos_opt().unwrap_or_default());
        let _ = self.0.try_send(Event {
            metadata: ObjectMeta { name: Some(name), ..ObjectMeta::default() },
            involved_object: ObjectReference {
                api_version: text(Node::API_VERSION),
                kind: text(Node::KIND),
                name: text(node),
                uid: text(uid),
                ..ObjectReference::default()
            },
            source: Some(EventSource { component: text("brupop-controller"), host: None }),
            type_: text(severity),
            reason: text(reason),
            message: text(message),
            count: Some(1),
            first_timestamp: at.clone(),
            last_timestamp: at,
            ..Event::default()
        });
    }
}
