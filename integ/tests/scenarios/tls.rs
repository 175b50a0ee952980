//! TLS with nothing else installed, and with certificates from outside.

use std::{collections::BTreeSet, time::Instant};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};

use crate::{api::Caller, prelude::*};

fn trusted(view: &View) -> String {
    view.config_maps["brupop-trust"]["data"]["ca.crt"].as_str().unwrap_or_default().into()
}

#[test]
fn the_authority_is_renewed_with_no_restart_and_no_failed_request() -> Result<()> {
    let began = Instant::now();
    scenario(1).uninstalled().run(async |s| {
        // Clients have an eighth of the lifetime to learn of a new authority, so a slow machine gets a longer one.
        let lifetime = (began.elapsed().as_secs() * 4).max(24);
        s.install(CRD_CHART).await?;
        s.upgrade("apiserver", json!({"certificateLifetime": format!("{lifetime}s")})).await?;
        s.operator_is_up().await?;
        let v1 = shadow_path("v1", "node-1");
        s.poll("shadows are converted", async || s.request("GET", &v1, None).await.map(|_| true)).await?;

        let first = trusted(&s.view());
        let pids = || BTreeSet::from_iter(s.processes("apiserver").iter().map(|process| process.pid()));
        let before = pids();
        // Each call opens a new connection. The first authority leaves the bundle only after it has expired.
        while trusted(&s.view()).contains(first.lines().nth(2).context("no authority")?) {
            let (http, url) = s.apiserver().await?;
            assert_eq!(http.get(format!("{url}/ping")).send().await?.status(), 200);
            s.request("GET", &v1, None).await?;
            tokio::time::sleep(std::time::Duration::from_millis(200)).await;
        }
        assert_eq!(pids(), before);

        // The agent has known only the first authority so far.
        let logged = s.logs("brupop-agent")?.len();
        s.publish(NEW)?;
        s.until("it has reported", |view| view.status("node-1")["target_version"] == NEW).await?;
        assert!(!s.logs("brupop-agent")?[logged..].contains("cannot"));
        s.all_run(NEW).await
    })
}

#[test]
fn trust_that_is_deleted_or_overwritten_is_put_back() -> Result<()> {
    scenario(1).run(async |s| {
        let before = trusted(&s.view());
        let crd = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/bottlerocketshadows.brupop.bottlerocket.aws";
        s.kubectl("delete secret/brupop-apiserver-authority configmap/brupop-trust --wait=false").await?;
        s.request(
            "PATCH",
            crd,
            Some(json!({"spec": {"conversion": {"webhook": {"clientConfig": {"caBundle": null}}}}})),
        )
        .await?;
        s.poll("all three are back", async || {
            let has_bundle =
                s.request("GET", crd, None).await?["spec"]["conversion"]["webhook"]["clientConfig"]["caBundle"]
                    .is_string();
            let has_secret = !s.kubectl("get secret brupop-apiserver-authority -o jsonpath={.data}").await?.is_empty();
            Ok(has_bundle
                && has_secret
                && s.kubectl("get configmap brupop-trust -o jsonpath={.data.ca\\.crt}").await? == before)
        })
        .await
    })
}

/// Does what cert-manager would for the chart's Certificate, under a new authority. Returns the authority.
async fn issue(s: &Sandbox) -> Result<String> {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(rcgen::DnType::CommonName, "outside");
    let (authority, key) = (CertifiedIssuer::self_signed(params, KeyPair::generate()?)?, KeyPair::generate()?);
    let certificate =
        CertificateParams::new([format!("brupop-apiserver.{NAMESPACE}.svc")])?.signed_by(&key, &authority)?;
    let data = json!({"ca.crt": authority.pem(), "tls.crt": certificate.pem(), "tls.key": key.serialize_pem()});
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "brupop-apiserver-certificate"}, "stringData": data});
    s.apply(&secret.to_string()).await.map(|_| authority.pem())
}

#[test]
fn a_certificate_from_cert_manager_is_served_and_followed() -> Result<()> {
    scenario(1).set("certManager.enabled", true).uninstalled().run(async |s| {
        for kind in ["Issuer", "Certificate"] {
            s.define("cert-manager.io", "v1", kind).await?;
        }
        s.install("bottlerocket-shadow").await?;
        s.install("bottlerocket-update-operator").await?;
        issue(s).await?;
        s.operator_is_up().await?;

        let second = issue(s).await?;
        s.until("the new authority is published", |view| trusted(view).contains(&second)).await?;
        s.poll("both replicas serve under it", async || {
            Ok(s.logs("brupop-apiserver")?.matches("new certificate").count() == 4)
        })
        .await?;
        s.request("GET", &shadow_path("v1", "node-1"), None).await?;
        assert_eq!(Caller::agent(s, "node-1").await?.post(s, "").await?, 200);
        s.agent("node-1")?.freeze(false);
        s.publish(NEW)?;
        s.all_run(NEW).await
    })
}
