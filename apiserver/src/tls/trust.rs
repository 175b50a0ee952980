//! The places where clients look up whom to trust. Each is watched, and mended as soon as anything overwrites it.

use std::fmt::Debug;

use futures::StreamExt;
use k8s_openapi::{
    ByteString,
    api::{admissionregistration::v1::ValidatingWebhookConfiguration, core::v1::ConfigMap},
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{Api, Client, CustomResourceExt, Resource, ResourceExt};
use models::{names, shadow::BottlerocketShadow};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use service::{RetryBackoff, client, describe, now};
use tokio::{sync::watch::Receiver, task::spawn_local};

/// An object that holds a bundle of authorities.
trait Holder: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static {
    /// Whether it is ours to make, rather than a chart's.
    const OURS: bool = false;

    /// What it holds, or `None` if it is not ours to fill.
    fn bundle(&self) -> Option<Vec<u8>>;

    /// The JSON pointer and the value that put `bundle` there.
    fn holding(bundle: String) -> (&'static str, Value);
}

impl Holder for ConfigMap {
    const OURS: bool = true;

    fn bundle(&self) -> Option<Vec<u8>> {
        Some(self.data.as_ref().and_then(|data| data.get(names::TRUST_KEY)).cloned().unwrap_or_default().into())
    }

    fn holding(bundle: String) -> (&'static str, Value) {
        ("/data", json!({names::TRUST_KEY: bundle}))
    }
}

impl Holder for CustomResourceDefinition {
    fn bundle(&self) -> Option<Vec<u8>> {
        // Brupop's CRD has cert-manager fill it. The two of us would overwrite each other without end.
        let config = self.spec.conversion.as_ref()?.webhook.as_ref()?.client_config.as_ref()?;
        (!self.annotations().contains_key("cert-manager.io/inject-ca-from"))
            .then(|| config.ca_bundle.clone().unwrap_or_default().0)
    }

    fn holding(bundle: String) -> (&'static str, Value) {
        ("/spec/conversion/webhook/clientConfig/caBundle", json!(ByteString(bundle.into())))
    }
}

impl Holder for ValidatingWebhookConfiguration {
    fn bundle(&self) -> Option<Vec<u8>> {
        Some(self.webhooks.as_ref()?.first()?.client_config.ca_bundle.clone().unwrap_or_default().0)
    }

    fn holding(bundle: String) -> (&'static str, Value) {
        ("/webhooks/0/clientConfig/caBundle", json!(ByteString(bundle.into())))
    }
}

/// Keeps `authorities` published, in the background.
pub(super) fn publish(client: &Client, namespace: &str, authorities: &Receiver<Vec<String>>) {
    spawn_local(keep::<ConfigMap>(Api::namespaced(client.clone(), namespace), names::TRUST, authorities.clone()));
    spawn_local(keep::<CustomResourceDefinition>(
        Api::all(client.clone()),
        BottlerocketShadow::crd_name(),
        authorities.clone(),
    ));
    spawn_local(keep::<ValidatingWebhookConfiguration>(
        Api::all(client.clone()),
        "brupop-update-policies",
        authorities.clone(),
    ));
}

async fn keep<K: Holder>(api: Api<K>, name: &'static str, mut authorities: Receiver<Vec<String>>) {
    let what = format!("the {} {name}", K::kind(&()));
    let mut holders = service::watch_one(api.clone(), name, &what).boxed_local();
    let mut trouble = RetryBackoff::new(format!("publish the authority in {what}"));
    let Some(mut holder) = holders.next().await else { return };
    loop {
        let wanted = authorities.borrow_and_update().clone();
        let retry_at = match mend(&api, name, holder.as_ref(), &wanted).await {
            Ok(()) => {
                trouble.succeeded();
                None
            }
            Err(error) => Some(now() + trouble.failed(&describe(&error))),
        };
        tokio::select! {
            Some(changed) = holders.next() => holder = changed,
            Ok(()) = authorities.changed() => {}
            () = service::sleep_until(retry_at) => {}
        }
    }
}

async fn mend<K: Holder>(api: &Api<K>, name: &str, holder: Option<&K>, wanted: &[String]) -> kube::Result<()> {
    let Some(holder) = holder else { return if K::OURS { client::ensure(api, name).await.map(drop) } else { Ok(()) } };
    // Only a lack of the newest is mended, so replicas that are a step apart do not take turns at writing.
    let lacks =
        |newest: &String| holder.bundle().is_some_and(|held| !String::from_utf8_lossy(&held).contains(newest.trim()));
    if wanted.last().is_some_and(lacks) {
        let (pointer, value) = K::holding(wanted.iter().map(|pem| format!("{}\n", pem.trim())).collect());
        client::replace(api, name, &holder.resource_version().unwrap_or_default(), pointer, &value).await?;
    }
    Ok(())
}
