//! A third party's admission webhook delays an eviction, while the apiserver that asked for it is told to stop.

use std::{cell::Cell, rc::Rc, sync::Arc};

use http_body_util::BodyExt;
use hyper::{Request, Response, body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use k8s_openapi::ByteString;
use rustls::{ServerConfig, pki_types::PrivateKeyDer};
use tokio::{net::TcpListener, sync::Notify, task::spawn_local};
use tokio_rustls::TlsAcceptor;

use crate::{drain::dry_run_eviction, prelude::*};

/// A webhook that delays the first real eviction until it is told to allow it, and refuses all later ones.
#[derive(Default)]
struct Webhook {
    /// Whether the API server has called the webhook at all.
    is_in_force: Cell<bool>,
    has_first_eviction: Cell<bool>,
    allow_first_eviction: Notify,
}

impl Webhook {
    /// Starts the webhook, and registers it for the evictions of the namespace `default`.
    async fn start(s: &Sandbox) -> Result<Rc<Self>> {
        let address = s.address(3);
        let listener = TcpListener::bind((address, 0)).await?;
        let identity = rcgen::generate_simple_self_signed([address.to_string()])?;
        let key = PrivateKeyDer::Pkcs8(identity.signing_key.serialize_der().into());
        let tls_config = ServerConfig::builder_with_provider(service::crypto())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(vec![identity.cert.der().clone()], key)?;
        let acceptor = TlsAcceptor::from(Arc::new(tls_config));

        let rule =
            json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/eviction"]});
        let registration = json!({
            "name": "slow.example.com",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "timeoutSeconds": 30,
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "default"}},
            "rules": [rule],
            "clientConfig": {
                "url": format!("https://{}", listener.local_addr()?),
                "caBundle": ByteString(identity.cert.pem().into_bytes()),
            },
        });
        let path = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";
        s.request("POST", path, Some(json!({"metadata": {"name": "slow"}, "webhooks": [registration]}))).await?;

        let webhook = Rc::new(Self::default());
        spawn_local(webhook.clone().serve(listener, acceptor));
        Ok(webhook)
    }

    async fn serve(self: Rc<Self>, listener: TcpListener, acceptor: TlsAcceptor) {
        while let Ok((stream, _)) = listener.accept().await {
            let webhook = self.clone();
            let handshake = acceptor.accept(stream);
            spawn_local(async move {
                let stream = TokioIo::new(handshake.await?);
                let service = service_fn(|request| webhook.clone().answer(request));
                http1::Builder::new().serve_connection(stream, service).await?;
                anyhow::Ok(())
            });
        }
    }

    /// Answers one AdmissionReview. A dry run is always allowed.
    async fn answer(self: Rc<Self>, request: Request<Incoming>) -> Result<Response<String>> {
        let body = request.into_body().collect().await?.to_bytes();
        let mut review: Value = serde_json::from_slice(&body)?;
        let request = review["request"].take();
        self.is_in_force.set(true);

        let allowed = if request["dryRun"] == true {
            true
        } else if self.has_first_eviction.get() {
            false
        } else {
            self.has_first_eviction.set(true);
            self.allow_first_eviction.notified().await;
            true
        };
        review["response"] = json!({"uid": request["uid"], "allowed": allowed});
        Ok(Response::builder().header("Content-Type", "application/json").body(review.to_string())?)
    }
}

#[test]
fn an_apiserver_that_is_told_to_stop_finishes_the_eviction_that_it_has_begun() -> Result<()> {
    scenario(2).run(async |s| {
        s.deploy(Workload::stateful_set("db", 1).prefer_node("node-1").pdb(1)).await?;
        let webhook = Webhook::start(s).await?;
        s.poll("the webhook is in force", async || {
            dry_run_eviction(s, "db-0").await?;
            Ok(webhook.is_in_force.get())
        })
        .await?;
        hold(s, "node-2").await?;
        s.publish(NEW)?;
        s.poll("the eviction is delayed", async || Ok(webhook.has_first_eviction.get())).await?;

        let selector = "labelSelector=brupop.bottlerocket.aws/component%3Dapiserver";
        s.request("DELETE", &format!("/api/v1/namespaces/{NAMESPACE}/pods?{selector}"), None).await?;
        wait_for_log(s, "brupop-apiserver", "waiting for the evictions").await?;

        webhook.allow_first_eviction.notify_one();
        // The webhook refuses every other eviction, so only the delayed one can empty the node.
        s.wait_for_version(&["node-1"], NEW).await
    })
}
