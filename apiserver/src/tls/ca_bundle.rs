//! Publishes the certificate authorities that clients must trust. The authorities go in, and are written to the
//! agents' ConfigMap, the shadow's CRD and the validating webhook's configuration.
//!
//! Each of those objects is watched, and is repaired as soon as anything overwrites its CA bundle.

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

const WEBHOOK_CONFIGURATION: &str = "brupop-update-policies";

/// A kind of object that holds a CA bundle.
trait HasCaBundle: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static {
    /// Whether the apiserver creates the object if it is missing. Otherwise a chart installs it.
    const CREATE_IF_MISSING: bool = false;
    /// The JSON pointer of the field that is written.
    const POINTER: &'static str;

    /// The bundle that the object holds, or `None` if the apiserver must not write one.
    fn ca_bundle(&self) -> Option<Vec<u8>>;

    /// The value of the field at [`Self::POINTER`] that holds `bundle`.
    fn field_value(bundle: String) -> Value {
        json!(ByteString(bundle.into()))
    }
}

impl HasCaBundle for ConfigMap {
    const CREATE_IF_MISSING: bool = true;
    const POINTER: &'static str = "/data";

    fn ca_bundle(&self) -> Option<Vec<u8>> {
        let bundle = self.data.as_ref().and_then(|data| data.get(names::TRUST_KEY));
        Some(bundle.cloned().unwrap_or_default().into_bytes())
    }

    fn field_value(bundle: String) -> Value {
        json!({names::TRUST_KEY: bundle})
    }
}

impl HasCaBundle for CustomResourceDefinition {
    const POINTER: &'static str = "/spec/conversion/webhook/clientConfig/caBundle";

    fn ca_bundle(&self) -> Option<Vec<u8>> {
        // cert-manager fills in Brupop 1.4's CRD. It and the apiserver would overwrite each other without end.
        if self.annotations().contains_key("cert-manager.io/inject-ca-from") {
            return None;
        }
        let webhook = self.spec.conversion.as_ref()?.webhook.as_ref()?;
        let ByteString(bundle) = webhook.client_config.as_ref()?.ca_bundle.clone().unwrap_or_default();
        Some(bundle)
    }
}

impl HasCaBundle for ValidatingWebhookConfiguration {
    const POINTER: &'static str = "/webhooks/0/clientConfig/caBundle";

    fn ca_bundle(&self) -> Option<Vec<u8>> {
        let webhook = self.webhooks.as_ref()?.first()?;
        let ByteString(bundle) = webhook.client_config.ca_bundle.clone().unwrap_or_default();
        Some(bundle)
    }
}

/// Keeps `authorities` published, in the background. They are in PEM, with the newest last.
pub(super) fn publish(client: &Client, namespace: &str, authorities: &Receiver<Vec<String>>) {
    let config_maps = Api::<ConfigMap>::namespaced(client.clone(), namespace);
    spawn_local(keep_published(config_maps, names::TRUST, authorities.clone()));

    let crds = Api::<CustomResourceDefinition>::all(client.clone());
    spawn_local(keep_published(crds, BottlerocketShadow::crd_name(), authorities.clone()));

    let webhook_configurations = Api::<ValidatingWebhookConfiguration>::all(client.clone());
    spawn_local(keep_published(webhook_configurations, WEBHOOK_CONFIGURATION, authorities.clone()));
}

/// Reconciles one object whenever it or the authorities change, or a failure is to be retried.
async fn keep_published<K: HasCaBundle>(api: Api<K>, name: &'static str, mut authorities: Receiver<Vec<String>>) {
    let description = format!("the {} {name}", K::kind(&()));
    let mut changes = service::watch_one(api.clone(), name, &description).boxed_local();
    let mut backoff = RetryBackoff::new(format!("publish the authority in {description}"));
    let Some(mut object) = changes.next().await else { return };
    loop {
        let wanted = authorities.borrow_and_update().clone();
        let retry_at = match reconcile(&api, name, object.as_ref(), &wanted).await {
            Ok(()) => {
                backoff.succeeded();
                None
            }
            Err(error) => {
                let delay = backoff.failed(&describe(&error));
                Some(now() + delay)
            }
        };
        tokio::select! {
            Some(changed) = changes.next() => object = changed,
            Ok(()) = authorities.changed() => {}
            () = service::sleep_until(retry_at) => {}
        }
    }
}

async fn reconcile<K: HasCaBundle>(
    api: &Api<K>,
    name: &str,
    object: Option<&K>,
    authorities: &[String],
) -> kube::Result<()> {
    let Some(object) = object else {
        if K::CREATE_IF_MISSING {
            client::ensure(api, name).await?;
        }
        return Ok(());
    };
    let Some(newest) = authorities.last() else { return Ok(()) };
    let Some(published) = object.ca_bundle() else { return Ok(()) };
    // The bundle is written only if it lacks the newest authority, so that replicas which are a step apart do not keep
    // overwriting each other.
    if String::from_utf8_lossy(&published).contains(newest.trim()) {
        return Ok(());
    }

    let bundle: String = authorities.iter().map(|pem| format!("{}\n", pem.trim())).collect();
    let version = object.resource_version().unwrap_or_default();
    client::replace(api, name, &version, K::POINTER, &K::field_value(bundle)).await?;
    Ok(())
}
