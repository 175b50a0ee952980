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
        s.kubectl("wait pdb --all --for=jsonpath={.status.expectedPods}=2").await?;
        s.publish(NEW)?;
        s.all_run(NEW).await?;
        assert_eq!(s.observer().cordons.len(), 2);
        assert_eq!(s.evictions()?, [""; 0]);
        Ok(())
    })
}
