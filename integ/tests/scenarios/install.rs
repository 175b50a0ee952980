//! What the charts and the plain manifest install works: pod security, RBAC, PDBs and the network.

use std::net::{Ipv4Addr, Ipv6Addr};

use tokio::net::{TcpListener, TcpStream};

use crate::prelude::*;

#[test]
fn the_plain_manifest_applies_cleanly_under_the_restricted_pod_standard() -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        let plane = brupop_integ::ControlPlane::start().await?;
        let manifest = brupop_integ::checkout_root().join("deploy/bottlerocket-update-operator.yaml");
        let printed = plane.kubectl(&format!("apply --validate=strict -f {}", manifest.display())).await?;
        assert!(!printed.contains("Warning"), "{printed}");

        // Only the agent falls short of the standard, because it mounts the host's socket.
        plane.kubectl(&format!("label namespace {NAMESPACE} pod-security.kubernetes.io/warn=restricted")).await?;
        let printed = plane.kubectl("rollout restart deployment").await?;
        assert!(!printed.contains("Warning"), "{printed}");
        assert_eq!(printed.matches("restarted").count(), 2, "{printed}");
        assert_contains(plane.kubectl("rollout restart daemonset").await?, "restricted volume type");
        Ok(())
    })
}

#[test]
fn each_account_can_do_little_more_than_it_must() -> Result<()> {
    scenario(1).run(async |s| {
        let forbidden = [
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
        ];
        for (account, request) in forbidden {
            let user = format!("system:serviceaccount:{NAMESPACE}:brupop-{account}-service-account");
            let answer = s.kubectl(&format!("auth can-i {request} --as={user}")).await;
            // kubectl exits with 1 and prints "no".
            let is_denied = answer.is_err_and(|error| error.to_string().contains("1: no"));
            assert!(is_denied, "the {account} can {request}");
        }
        Ok(())
    })
}

#[test]
fn updates_run_while_the_control_plane_cannot_reach_the_apiserver() -> Result<()> {
    scenario(2).run(async |s| {
        // Both the conversion webhook and the admission webhook are sent to a port that the Service does not have.
        let wrong_port = json!({"service": {"port": 1}});
        let conversion = json!({"spec": {"conversion": {"webhook": {"clientConfig": wrong_port}}}});
        s.request("PATCH", SHADOW_CRD_PATH, Some(conversion)).await?;
        let webhook = json!({"webhooks": [{"name": "policies.brupop.bottlerocket.aws", "clientConfig": wrong_port}]});
        s.kubectl(&format!("patch validatingwebhookconfiguration brupop-update-policies -p {webhook}")).await?;
        s.poll("conversion fails", async || Ok(s.request("GET", &shadow_path("v1", "node-1"), None).await.is_err()))
            .await?;

        s.apply_policy("all", "{rollout: {maxUnavailable: 1}}").await?;
        s.publish(NEW)?;
        s.wait_for_all_on(NEW).await
    })
}

#[test]
fn no_pdb_over_the_operators_own_pods_blocks_an_update() -> Result<()> {
    scenario(2).run(async |s| {
        // The apiserver ends up under two PDBs, and the controller under one that allows no eviction.
        for component in ["apiserver", "brupop-controller"] {
            let selector = format!("--selector=brupop.bottlerocket.aws/component={component}");
            s.kubectl(&format!("create pdb own-{component} {selector} --min-available=2")).await?;
        }
        s.kubectl("wait pdb --all --for=jsonpath={.status.expectedPods}=2 --timeout=2m").await?;

        s.publish(NEW)?;
        s.wait_for_all_on(NEW).await?;
        assert_eq!(s.observer().cordons.len(), 2);
        assert_eq!(s.evictions()?, Vec::<String>::new());
        Ok(())
    })
}

#[test]
fn the_programs_listen_on_ipv6_too_and_an_agent_connects_over_it() -> Result<()> {
    let Ok(ipv6_listener) = std::net::TcpListener::bind((Ipv6Addr::LOCALHOST, 0)) else {
        eprintln!("NOT RUN: this machine has no IPv6 loopback address");
        return Ok(());
    };

    // A listener with no bind address accepts both address families.
    let dual_stack = service::http::listen(None, 0)?;
    let dual_stack_port = dual_stack.local_addr()?.port();
    std::net::TcpStream::connect((Ipv6Addr::LOCALHOST, dual_stack_port))?;
    std::net::TcpStream::connect((Ipv4Addr::LOCALHOST, dual_stack_port))?;

    // The agent is given an IPv6 address, from which the scenario forwards to the apiserver's Service.
    let port = ipv6_listener.local_addr()?.port().to_string();
    let env = json!([{"name": "APISERVER_ADDRESS", "value": "::1"}, {"name": "APISERVER_SERVICE_PORT", "value": port}]);
    scenario(1).set("agent.extraEnv", env).uninstalled().run(async |s| {
        s.install(CRD_CHART).await?;
        s.install(OPERATOR_CHART).await?;
        s.publish(NEW)?;
        let service_address =
            s.kubectl("get service brupop-apiserver -o jsonpath={.spec.clusterIP}:{.spec.ports[0].port}").await?;
        ipv6_listener.set_nonblocking(true)?;
        tokio::select! {
            failed = forward(TcpListener::from_std(ipv6_listener)?, service_address) => failed,
            done = s.wait_for_version(&["node-1"], NEW) => done,
        }
    })
}

/// Forwards each connection to the address `target`. Returns only if the listener fails.
async fn forward(listener: TcpListener, target: String) -> Result<()> {
    loop {
        let (mut inbound, _) = listener.accept().await?;
        let target = target.clone();
        tokio::task::spawn_local(async move {
            let mut outbound = TcpStream::connect(target).await?;
            tokio::io::copy_bidirectional(&mut inbound, &mut outbound).await
        });
    }
}

#[test]
fn an_agent_finds_a_service_that_has_moved_since_its_container_started() -> Result<()> {
    let stale_env = json!([{"name": "BRUPOP_APISERVER_SERVICE_HOST", "value": "127.0.0.9"}]);
    scenario(1).set("agent.extraEnv", stale_env).run(async |s| {
        s.publish(NEW)?;
        s.wait_for_all_on(NEW).await
    })
}
