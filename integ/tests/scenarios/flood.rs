//! A flood of requests with no token neither takes an apiserver past 256 MiB nor delays its probes or a conversion.

use std::net::{Ipv4Addr, SocketAddr};

use brupop_integ::flood;

use crate::prelude::*;

/// Runs `send` against a lone apiserver, which must stay under 256 MiB and must not restart.
fn apiserver_outlasts(send: impl AsyncFn(SocketAddr) -> Result<()>) -> Result<()> {
    scenario(1).set("apiserver.replicas", 1).run(async |s| {
        let apiserver = s.processes("apiserver").pop().context("no apiserver")?;

        send(SocketAddr::from((apiserver.address(), 8443))).await?;

        let peak_mib = apiserver.peak_memory().context("the apiserver has ended")?;
        println!("the apiserver's peak was {peak_mib:.0} MiB");
        assert!(peak_mib < 256.0, "{peak_mib} MiB");
        assert!(s.view().pods.values().all(|pod| Sandbox::restart_count(pod) == 0));
        Ok(())
    })
}

#[test]
fn no_request_without_a_token_exhausts_an_apiserver_or_holds_it_up() -> Result<()> {
    apiserver_outlasts(flood::send)
}

#[test]
fn a_flood_pushes_out_only_its_own_requests() -> Result<()> {
    let flooder = Ipv4Addr::new(127, 0, 0, 2).into();
    let bystander = Ipv4Addr::new(127, 0, 0, 3).into();
    apiserver_outlasts(async |address| flood::send_beside_conversions(address, flooder, bystander).await)
}
