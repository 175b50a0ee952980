//! With no token, nobody takes an apiserver past 256 MiB, or holds up its probes or a conversion.

use crate::prelude::*;

#[test]
fn no_request_without_a_token_exhausts_an_apiserver_or_holds_it_up() -> Result<()> {
    scenario(1).set("apiserver.replicas", 1).run(async |s| {
        let apiserver = s.processes("apiserver").pop().context("no apiserver")?;
        brupop_integ::flood::send((apiserver.address(), 8443).into()).await?;
        let peak = apiserver.peak_memory().context("the apiserver has ended")?;
        println!("the apiserver's peak was {peak:.0} MiB");
        assert!(peak < 256.0, "{peak} MiB");
        assert!(s.view().pods.values().all(|pod| Sandbox::restart_count(pod) == 0));
        Ok(())
    })
}
