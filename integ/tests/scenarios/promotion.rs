//! Scenarios for approval, and for promotion from a second real control plane.

use brupop_integ::scenario_beside;

use crate::{
    prelude::*,
    telemetry::{install_with, receiver, wait_for_notification},
};

#[test]
fn a_version_is_notified_and_waits_until_somebody_approves_it() -> Result<()> {
    scenario(1).set("controller.replicas", 1).set("clusterName", "prod-eu").uninstalled().run(async |s| {
        let (url, bodies) = receiver(s).await?;
        s.kubectl(&format!("create namespace {NAMESPACE}")).await?;
        s.kubectl(&format!("create secret generic hook --from-literal=url={url}")).await?;
        install_with(s, "notifications", json!({"secretName": "hook", "nodeUpdated": true})).await?;
        s.apply_policy("web", "{version: {approval: Required}}").await?;
        s.publish(NEW)?;

        let command = "kubectl brs approve 1.21.0 --policy web";
        wait_for_notification(s, &bodies, "ApprovalNeeded", "[prod-eu] Bottlerocket 1.21.0 waits for approval.")
            .await?;
        s.wait_for_reason("node-1", "AwaitingPolicy", "1.21.0 waits for approval in policy web").await?;
        assert_contains(s.brs("why node-1").await?, command);
        assert_contains(s.brs("status").await?, command);
        assert_contains(format!("{:#}", s.brs("doctor").await.err().context("doctor found nothing")?), command);

        let typo = s.brs("approve 1.12.0").await?;
        assert_contains(&typo, "This changes nothing for any node now.");
        assert_contains(&typo, "No host is offered 1.12.0.");
        assert_contains(s.brs("approve 1.21.0 --dry-run").await?, "1 node (node-1): 1.20.0 to 1.21.0, from now on");

        // A revocation cancels the drain, and the version waits anew.
        s.deploy(anchor("node-1")).await?;
        assert_contains(s.brs("approve 1.21.0").await?, "1.21.0 is approved in policy web.");
        wait_until_anchor_is_evicted(s).await?;
        assert_contains(s.brs("approve 1.21.0 --revoke").await?, "the update to 1.21.0 is cancelled");
        s.wait_for_reason("node-1", "AwaitingPolicy", "waits for approval").await?;
        assert_eq!(s.reboots(), [0]);

        release_anchor(s).await?;
        s.apply_policy("web", "{version: {approval: Required, approved: [1.21.0]}}").await?;
        wait_for_notification(s, &bodies, "NodeUpdated", "[prod-eu] node-1 now runs Bottlerocket 1.21.0").await?;
        let notifications: Vec<Value> = bodies.borrow().iter().flat_map(|body| serde_json::from_slice(body)).collect();
        assert!(notifications.iter().all(|notification| notification["clusterName"] == "prod-eu"));
        assert_eq!(notifications.iter().filter(|notification| notification["event"] == "ApprovalNeeded").count(), 2);
        Ok(())
    })
}

/// Gives `production` the Secret `staging`, with a kubeconfig that may only read the policy `default` of `staging`.
async fn share_policy(staging: &Sandbox, production: &Sandbox) -> Result<()> {
    staging.kubectl("create serviceaccount production").await?;
    staging
        .kubectl("create clusterrole promotion --verb=get --resource=updatepolicies --resource-name=default")
        .await?;
    let account = format!("--serviceaccount={NAMESPACE}:production");
    staging.kubectl(&format!("create clusterrolebinding promotion --clusterrole=promotion {account}")).await?;
    let token = staging.kubectl("create token production").await?;

    let mut kubeconfig: Value =
        serde_json::from_str(&staging.kubectl("config view --flatten --minify -o json").await?)?;
    kubeconfig["users"][0]["user"] = json!({"token": token.trim()});
    std::fs::create_dir(production.path("advice"))?;
    std::fs::write(production.path("advice/kubeconfig"), kubeconfig.to_string())?;
    let why: Value = serde_json::from_str(&production.brs("why node-1 -o json").await?)?;
    let store_it = why["remedy"].as_str().and_then(|advice| advice.split('`').nth(1)).context("no command")?;
    production.shell(&format!("cd advice; {store_it}")).await?;
    Ok(())
}

#[test]
fn a_version_is_promoted_from_another_cluster_unless_that_halts_it_or_cannot_be_read() -> Result<()> {
    scenario(1).set("gates.secrets", json!(["staging"])).run(async |production| {
        let after_staging = |soak: &str| {
            format!("{{version: {{afterSoak: {soak}, afterClusters: [{{name: staging, secretName: staging, policy: default}}]}}}}")
        };
        production.apply_policy("all", &after_staging("1h")).await?;
        production.publish(NEW)?;
        let waits = async |reason: &str, text: &str| production.wait_for_reason("node-1", reason, text).await;
        waits("AwaitingPolicy", "1.21.0 waits for cluster staging, which cannot be read").await?;
        assert_contains(production.brs("why node-1").await?, "Check the kubeconfig in Secret staging.");

        scenario_beside(1, async |staging| {
            share_policy(staging, production).await?;
            waits("AwaitingPolicy", "policy default in cluster staging has not finished with 1.21.0").await?;
            staging.publish(NEW)?;
            staging.wait_for_version(&["node-1"], NEW).await?;
            production.observer().other_cluster_finishes(NEW)?;
            waits("AwaitingPolicy", "1.21.0 soaks in cluster staging until").await?;
            production.poll("the plan has the soak", async || Ok(production.brs("plan").await?.contains("BATCH"))).await?;
            production.apply_policy("all", &after_staging("0s")).await?;
            production.wait_for_all_on(NEW).await?;

            production.publish(NEWER)?;
            staging.publish_bad(NEWER, Defect::FallsBack)?;
            waits("Halted", "1.22.0 is halted in cluster staging").await?;
            let wait = production.plugin()?.args(["wait", "--version", NEWER]).output().await?;
            assert_eq!(wait.status.code(), Some(4));
            assert_contains(String::from_utf8(wait.stdout)?, "it is halted in cluster staging");
            assert_contains(production.brs("expedite 1.22.0 --policy all --dry-run").await?, "halted in cluster staging, and");
            Ok(())
        })
        .await?;

        waits("AwaitingPolicy", "1.22.0 waits for cluster staging, which cannot be read").await?;
        assert_eq!(production.reboots(), [1]);
        Ok(())
    })
}
