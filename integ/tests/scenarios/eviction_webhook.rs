//! A neighbour's admission webhook delays an eviction, and the apiserver that asked for it is told to stop.

use std::{cell::Cell, rc::Rc, sync::Arc};

use http_body_util::BodyExt;
use hyper::{Request, Response, body::Incoming, server::conn::http1, service::service_fn};
use k8s_openapi::ByteString;
use tokio::{net::TcpListener, sync::Notify, task::spawn_local};

use crate::prelude::*;

/// A webhook that holds the first real eviction until it is told to go on, and refuses the others.
#[derive(Default)]
struct Webhook {
    is_in_force: Cell<bool>,
    is_holding: Cell<bool>,
    go_on: Notify,
}

impl Webhook {
    async fn answer(self: Rc<Self>, request: Request<Incoming>) -> Result<Response<String>> {
        let mut review: Value = serde_json::from_slice(&request.into_body().collect().await?.to_bytes())?;
        let request = review["request"].take();
        self.is_in_force.set(true);
        let is_dry_run = request["dryRun"] == true;
        let is_first = !is_dry_run && !self.is_holding.replace(true);
        if is_first {
            self.go_on.notified().await;
        }
        review["response"] = json!({"uid": request["uid"], "allowed": is_dry_run || is_first});
        Ok(Response::builder().header("Content-Type", "application/json").body(review.to_string())?)
    }

    /// Serves the evictions of the namespace `default`.
    async fn start(s: &Sandbox) -> Result<Rc<Self>> {
        let listener = TcpListener::bind((s.address(3), 0)).await?;
        let identity = rcgen::generate_simple_self_signed([s.address(3).to_string()])?;
        let key = rustls::pki_types::PrivateKeyDer::Pkcs8(identity.signing_key.serialize_der().into());
        let tls =
            rustls::ServerConfig::builder_with_provider(service::crypto()).with_safe_default_protocol_versions()?;
        let tls = tls.with_no_client_auth();
        let tls =
            tokio_rustls::TlsAcceptor::from(Arc::new(tls.with_single_cert(vec![identity.cert.der().clone()], key)?));
        let webhook = json!({
            "name": "slow.example.com",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "timeoutSeconds": 30,
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "default"}},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/eviction"]}],
            "clientConfig": {
                "url": format!("https://{}", listener.local_addr()?),
                "caBundle": ByteString(identity.cert.pem().into_bytes()),
            },
        });
        let path = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";
        s.request("POST", path, Some(json!({"metadata": {"name": "slow"}, "webhooks": [webhook]}))).await?;

        let webhook = Rc::new(Self::default());
        let served = webhook.clone();
        spawn_local(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let (webhook, handshake) = (served.clone(), tls.accept(stream));
                spawn_local(async move {
                    let stream = hyper_util::rt::TokioIo::new(handshake.await?);
                    let service = service_fn(|request| webhook.clone().answer(request));
                    anyhow::Ok(http1::Builder::new().serve_connection(stream, service).await?)
                });
            }
        });
        Ok(webhook)
    }
}

#[test]
fn an_apiserver_that_is_told_to_stop_finishes_the_eviction_that_it_has_begun() -> Result<()> {
    scenario(2).run(async |s| {
        s.deploy(Workload::stateful_set("db", 1).on("node-1").budget(1)).await?;
        let webhook = Webhook::start(s).await?;
        let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "db-0"}});
        s.poll("the webhook is in force", async || {
            s.request("POST", "/api/v1/namespaces/default/pods/db-0/eviction?dryRun=All", Some(eviction.clone()))
                .await?;
            Ok(webhook.is_in_force.get())
        })
        .await?;
        hold(s, "node-2").await?;
        s.publish(NEW)?;
        s.poll("the eviction is held", async || Ok(webhook.is_holding.get())).await?;

        let apiservers = "/pods?labelSelector=brupop.bottlerocket.aws/component%3Dapiserver";
        s.request("DELETE", &format!("/api/v1/namespaces/{NAMESPACE}{apiservers}"), None).await?;
        s.poll("the apiserver waits", async || Ok(s.logs("brupop-apiserver")?.contains("waiting for the evictions")))
            .await?;
        webhook.go_on.notify_one();
        // The webhook refuses every other eviction, so only the one that was held can empty the node.
        s.run(&["node-1"], NEW).await
    })
}
