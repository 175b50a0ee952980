//! The charts and the plain manifest.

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
