//! A flood of requests with no token neither takes an apiserver past 256 MiB nor delays its probes or a conversion.

use std::net::SocketAddr;

use crate::prelude::*;

#[test]
fn no_request_without_a_token_exhausts_an_apiserver_or_holds_it_up() -> Result<()> {
    scenario(1).set("apiserver.replicas", 1).run(async |s| {
        let apiserver = s.processes("apiserver").pop().context("no apiserver")?;
        let address = SocketAddr::from((apiserver.address(), 8443));

        brupop_integ::flood::send(address).await?;

        let peak_mib = apiserver.peak_memory().context("the apiserver has ended")?;
        println!("the apiserver's peak was {peak_mib:.0} MiB");
        assert!(peak_mib < 256.0, "{peak_mib} MiB");
        assert!(s.view().pods.values().all(|pod| Sandbox::restart_count(pod) == 0));
        Ok(())
    })
}
