//! A flood of requests with no token neither takes an apiserver past 256 MiB nor delays its probes or a conversion.

use std::net::{Ipv4Addr, SocketAddr};

use brupop_integ::flood;

use crate::prelude::*;

/// Runs `send` against a lone apiserver, which must stay under 256 MiB and must not restart.
fn apiserver_outlasts(send: impl AsyncFn(&Sandbox, SocketAddr) -> Result<()>) -> Result<()> {
    scenario(1).set("apiserver.replicas", 1).run(async |s| {
        let apiserver = s.processes("apiserver").pop().context("no apiserver")?;

        send(s, SocketAddr::from((apiserver.address(), 8443))).await?;

        let peak_mib = apiserver.peak_memory().context("the apiserver has ended")?;
        println!("the apiserver's peak was {peak_mib:.0} MiB");
        assert!(peak_mib < 256.0, "{peak_mib} MiB");
        assert!(s.view().pods.values().all(|pod| Sandbox::restart_count(pod) == 0));
        Ok(())
    })
}

#[test]
fn no_request_without_a_token_exhausts_an_apiserver_or_holds_it_up() -> Result<()> {
    apiserver_outlasts(async |_, address| flood::send(address).await)
}

#[test]
fn a_flood_pushes_out_only_its_own_requests() -> Result<()> {
    let flooder = Ipv4Addr::new(127, 0, 0, 2).into();
    let bystander = Ipv4Addr::new(127, 0, 0, 3).into();
    apiserver_outlasts(async |_, address| flood::send_beside_conversions(address, flooder, bystander).await)
}

#[test]
fn a_flood_from_many_addresses_and_through_its_proxy_leaves_the_control_plane_alone() -> Result<()> {
    let flooders: Vec<_> = (2..18).map(|host| Ipv4Addr::new(127, 0, 0, host).into()).collect();
    apiserver_outlasts(async |s, address| {
        let shadow = s.request("GET", &shadow_path("v2", "node-1"), None).await?;
        flood::send_beside_the_control_plane(address, &flooders, &shadow["metadata"]).await
    })
}

#[test]
fn the_control_plane_is_recognized_by_a_large_conversion() -> Result<()> {
    scenario(1).set("logging.apiserver.tracing_filter", "brupop_apiserver=debug").run(async |s| {
        let patch = json!({"metadata": {"annotations": {"note": "x".repeat(100 << 10)}}});
        s.request("PATCH", &shadow_path("v2", "node-1"), Some(patch)).await?;
        let list = format!("/apis/brupop.bottlerocket.aws/v1/namespaces/{NAMESPACE}/bottlerocketshadows");
        s.poll("the apiserver has recognized kube-apiserver", async || {
            s.request("GET", &list, None).await?;
            Ok(s.logs("brupop-apiserver")?.contains("is the control plane's"))
        })
        .await
    })
}
