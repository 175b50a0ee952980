//! The charts and the plain manifest.

use std::net::{Ipv4Addr, Ipv6Addr};

use tokio::net::{TcpListener, TcpStream};

use crate::prelude::*;

#[test]
fn the_plain_manifest_applies_cleanly_under_the_restricted_pod_standard() -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        let plane = brupop_integ::ControlPlane::start().await?;
        let manifest = brupop_integ::repository().join("deploy/bottlerocket-update-operator.yaml");
        let printed = plane.kubectl(&format!("apply --validate=strict -f {}", manifest.display())).await?;
        assert!(!printed.contains("Warning"), "{printed}");

        // Only the agent falls short, for the host's socket.
        plane.kubectl(&format!("label namespace {NAMESPACE} pod-security.kubernetes.io/warn=restricted")).await?;
        let printed = plane.kubectl("rollout restart deployment").await?;
        assert!(!printed.contains("Warning") && printed.matches("restarted").count() == 2, "{printed}");
        has(plane.kubectl("rollout restart daemonset").await?, "restricted volume type");
        Ok(())
    })
}

#[test]
fn each_account_can_do_little_more_than_it_must() -> Result<()> {
    scenario(1).run(async |s| {
        for (account, request) in [
            ("agent", "patch nodes"),
            ("agent", "patch brs --subresource=status"),
            ("agent", "get secrets"),
            ("agent", "list pods"),
            ("apiserver", "delete pods -A"),
            ("apiserver", "patch brs"),
            ("apiserver", "get secret/another"),
            ("apiserver", "create secrets"),
            ("apiserver", "patch configmap/brupop-ledger"),
            ("controller", "create pods --subresource=eviction -A"),
            ("controller", "get secrets"),
            ("controller", "patch csinodes"),
            ("controller", "patch daemonsets -A"),
            ("controller", "patch updatepolicy/another"),
        ] {
            let answer = s
                .kubectl(&format!(
                    "auth can-i {request} --as=system:serviceaccount:{NAMESPACE}:brupop-{account}-service-account"
                ))
                .await;
            assert!(answer.is_err_and(|error| error.to_string().contains("1: no")), "the {account} can {request}");
        }
        Ok(())
    })
}

#[test]
fn updates_run_while_the_control_plane_cannot_reach_the_apiserver() -> Result<()> {
    scenario(2).run(async |s| {
        let service = json!({"service": {"port": 1}});
        let crd = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/bottlerocketshadows.brupop.bottlerocket.aws";
        s.request("PATCH", crd, Some(json!({"spec": {"conversion": {"webhook": {"clientConfig": service}}}}))).await?;
        let webhook = json!({"webhooks": [{"name": "policies.brupop.bottlerocket.aws", "clientConfig": service}]});
        s.kubectl(&format!("patch validatingwebhookconfiguration brupop-update-policies -p {webhook}")).await?;
        s.poll("conversion fails", async || Ok(s.request("GET", &shadow_path("v1", "node-1"), None).await.is_err()))
            .await?;

        s.policy("all", "{rollout: {maxUnavailable: 1}}").await?;
        s.publish(NEW)?;
        s.all_run(NEW).await
    })
}

#[test]
fn no_budget_over_the_operators_own_pods_blocks_an_update() -> Result<()> {
    scenario(2).run(async |s| {
        // The apiserver is then under two budgets, and the controller under one that allows nothing.
        for component in ["apiserver", "brupop-controller"] {
            let selector = format!("--selector=brupop.bottlerocket.aws/component={component}");
            s.kubectl(&format!("create pdb own-{component} {selector} --min-available=2")).await?;
        }
        s.kubectl("wait pdb --all --for=jsonpath={.status.expectedPods}=2 --timeout=2m").await?;
        s.publish(NEW)?;
        s.all_run(NEW).await?;
        assert_eq!(s.observer().cordons.len(), 2);
        assert_eq!(s.evictions()?, [""; 0]);
        Ok(())
    })
}

#[test]
fn the_programs_listen_on_ipv6_too_and_an_agent_connects_over_it() -> Result<()> {
    let Ok(front) = std::net::TcpListener::bind((Ipv6Addr::LOCALHOST, 0)) else {
        eprintln!("NOT RUN: this machine has no IPv6 loopback address");
        return Ok(());
    };
    let everywhere = service::http::listen(None, 0)?;
    std::net::TcpStream::connect((Ipv6Addr::LOCALHOST, everywhere.local_addr()?.port()))?;
    std::net::TcpStream::connect((Ipv4Addr::LOCALHOST, everywhere.local_addr()?.port()))?;

    let port = front.local_addr()?.port().to_string();
    let env = json!([{"name": "APISERVER_ADDRESS", "value": "::1"}, {"name": "APISERVER_SERVICE_PORT", "value": port}]);
    scenario(1).set("agent.extraEnv", env).uninstalled().run(async |s| {
        s.install(CRD_CHART).await?;
        s.install(OPERATOR_CHART).await?;
        s.publish(NEW)?;
        let service =
            s.kubectl("get service brupop-apiserver -o jsonpath={.spec.clusterIP}:{.spec.ports[0].port}").await?;
        front.set_nonblocking(true)?;
        tokio::select! {
            failed = forward(TcpListener::from_std(front)?, service) => failed,
            done = s.run(&["node-1"], NEW) => done,
        }
    })
}

async fn forward(listener: TcpListener, to: String) -> Result<()> {
    loop {
        let (mut inbound, to) = (listener.accept().await?.0, to.clone());
        tokio::task::spawn_local(async move {
            tokio::io::copy_bidirectional(&mut inbound, &mut TcpStream::connect(to).await?).await
        });
    }
}

#[test]
fn an_agent_finds_a_service_that_has_moved_since_its_container_started() -> Result<()> {
    let stale = json!([{"name": "BRUPOP_APISERVER_SERVICE_HOST", "value": "127.0.0.9"}]);
    scenario(1).set("agent.extraEnv", stale).run(async |s| {
        s.publish(NEW)?;
        s.all_run(NEW).await
    })
}
