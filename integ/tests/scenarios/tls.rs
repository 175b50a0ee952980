//! The apiserver's TLS, both under its own certificate authority and with certificates from cert-manager.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};

use crate::{caller::Caller, prelude::*};

/// The certificate authorities that agents trust, as PEM.
fn trust_bundle(view: &View) -> String {
    view.config_maps["brupop-trust"]["data"]["ca.crt"].as_str().unwrap_or_default().into()
}

fn apiserver_pids(s: &Sandbox) -> BTreeSet<Option<u32>> {
    s.processes("apiserver").iter().map(|process| process.pid()).collect()
}

#[test]
fn the_authority_is_renewed_with_no_restart_and_no_failed_request() -> Result<()> {
    let began = Instant::now();
    scenario(1).uninstalled().run(async |s| {
        // Clients have an eighth of the lifetime to learn of a new authority, so a slow machine gets a longer one.
        let lifetime = (began.elapsed().as_secs() * 4).max(24);
        s.install(CRD_CHART).await?;
        s.upgrade("apiserver", json!({"certificateLifetime": format!("{lifetime}s")})).await?;
        s.wait_for_operator().await?;
        let v1 = shadow_path("v1", "node-1");
        retry_until_ok(s, "shadows are converted", async || s.request("GET", &v1, None).await).await?;

        let first_bundle = trust_bundle(&s.view());
        let line_of_first_authority = first_bundle.lines().nth(2).context("no authority")?;
        let pids_before = apiserver_pids(s);
        // Each call opens a new connection. The first authority leaves the bundle only after it has expired.
        while trust_bundle(&s.view()).contains(line_of_first_authority) {
            let (http, url) = s.apiserver().await?;
            assert_eq!(http.get(format!("{url}/ping")).send().await?.status(), 200);
            s.request("GET", &v1, None).await?;
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        assert_eq!(apiserver_pids(s), pids_before);

        // The agent has known only the first authority so far.
        let bytes_logged = s.logs("brupop-agent")?.len();
        s.publish(NEW)?;
        s.until("the agent has reported", |view| view.status("node-1")["target_version"] == NEW).await?;
        assert!(!s.logs("brupop-agent")?[bytes_logged..].contains("cannot"));
        s.wait_for_all_on(NEW).await
    })
}

#[test]
fn trust_that_is_deleted_or_overwritten_is_put_back() -> Result<()> {
    scenario(1).run(async |s| {
        let original_bundle = trust_bundle(&s.view());
        s.kubectl("delete secret/brupop-apiserver-authority configmap/brupop-trust --wait=false").await?;
        let remove_ca_bundle = json!({"spec": {"conversion": {"webhook": {"clientConfig": {"caBundle": null}}}}});
        s.request("PATCH", SHADOW_CRD_PATH, Some(remove_ca_bundle)).await?;

        s.poll("all three are back", async || {
            let crd = s.request("GET", SHADOW_CRD_PATH, None).await?;
            let ca_bundle = &crd["spec"]["conversion"]["webhook"]["clientConfig"]["caBundle"];
            let secret_data = s.kubectl("get secret brupop-apiserver-authority -o jsonpath={.data}").await?;
            if !ca_bundle.is_string() || secret_data.is_empty() {
                return Ok(false);
            }
            let bundle = s.kubectl("get configmap brupop-trust -o jsonpath={.data.ca\\.crt}").await?;
            Ok(bundle == original_bundle)
        })
        .await
    })
}

/// Does what cert-manager would for the chart's Certificate, under a new authority. Returns the authority.
async fn issue_certificate(s: &Sandbox) -> Result<String> {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(rcgen::DnType::CommonName, "outside");
    let authority = CertifiedIssuer::self_signed(params, KeyPair::generate()?)?;
    let key = KeyPair::generate()?;
    let service_name = format!("brupop-apiserver.{NAMESPACE}.svc");
    let certificate = CertificateParams::new([service_name])?.signed_by(&key, &authority)?;
    let secret = json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": "brupop-apiserver-certificate"},
        "stringData": {"ca.crt": authority.pem(), "tls.crt": certificate.pem(), "tls.key": key.serialize_pem()},
    });
    s.apply(&secret.to_string()).await?;
    Ok(authority.pem())
}

#[test]
fn a_certificate_from_cert_manager_is_served_and_followed() -> Result<()> {
    scenario(1).set("certManager.enabled", true).uninstalled().run(async |s| {
        for kind in ["Issuer", "Certificate"] {
            s.create_crd("cert-manager.io", "v1", kind).await?;
        }
        s.install(CRD_CHART).await?;
        s.install(OPERATOR_CHART).await?;
        issue_certificate(s).await?;
        s.wait_for_operator().await?;

        let second_authority = issue_certificate(s).await?;
        s.until("the new authority is published", |view| trust_bundle(view).contains(&second_authority)).await?;
        // Each of the two replicas logs each of the two certificates.
        s.poll("both replicas serve the new certificate", async || {
            Ok(s.logs("brupop-apiserver")?.matches("new certificate").count() == 4)
        })
        .await?;

        // Both the control plane and an agent trust the new certificate.
        s.request("GET", &shadow_path("v1", "node-1"), None).await?;
        let agent = Caller::agent(s, "node-1").await?;
        assert_eq!(agent.post(s, "").await?, 200);
        s.agent("node-1")?.resume();
        s.publish(NEW)?;
        s.wait_for_all_on(NEW).await
    })
}
