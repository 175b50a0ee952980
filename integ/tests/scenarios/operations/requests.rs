//! Scenarios for requests that cannot be carried out, and for who may make one.

use models::protocol::ANSWER_OPERATION;
use reqwest::Method;

use super::{apply_operation, reboot_spec, wait_for_phase, wait_for_request_reason};
use crate::{caller::Caller, prelude::*};

#[test]
fn a_bad_request_says_so_and_costs_no_slot() -> Result<()> {
    scenario(2).run(async |s| {
        s.kubectl(&format!("label node node-2 {MANAGED_LABEL}-")).await?;
        assert_contains(brs_error(s, "reboot nowhere").await?, "there is no node nowhere");
        assert_contains(brs_error(s, "maintenance start node-2").await?, "does not manage node-2");
        assert_contains(brs_error(s, "maintenance end node-1").await?, "nobody has asked");
        for (spec, cause) in [
            (json!({"type": "Reboot"}), "bootID"),
            (json!({"type": "Replace"}), "Unsupported value"),
            (json!({"type": "Maintenance", "reason": "x".repeat(201)}), "200"),
        ] {
            let refusal = apply_operation(s, "node-1", spec).await.err().context("a bad spec was stored")?;
            assert_contains(format!("{refusal:#}"), cause);
        }

        apply_operation(s, "nowhere", json!({"type": "Maintenance"})).await?;
        apply_operation(s, "node-2", reboot_spec(s, "node-2")).await?;
        wait_for_request_reason(s, "nowhere", "NodeNotFound").await?;
        wait_for_request_reason(s, "node-2", "NotManaged").await?;
        s.publish(NEW)?;
        s.wait_for_version(&["node-1"], NEW).await?;
        assert_eq!(s.observer().cordons, ["node-1"]);
        s.kubectl("delete nodeoperations --all --timeout=1m").await?;
        Ok(())
    })
}

#[test]
fn an_agent_can_neither_make_a_request_nor_answer_another_nodes() -> Result<()> {
    scenario(2).run(async |s| {
        let as_agent = format!("--as=system:serviceaccount:{NAMESPACE}:brupop-agent-service-account");
        for verb in ["create", "patch", "update", "delete"] {
            for subresource in ["", "--subresource=status"] {
                let answer = s.kubectl(&format!("auth can-i {verb} nodeoperations {subresource} {as_agent}")).await;
                assert!(answer.is_err(), "an agent may {verb} {subresource}");
            }
        }
        s.kubectl(&format!("auth can-i watch nodeoperations {as_agent}")).await?;

        let other = Caller::agent(s, "node-1").await?;
        let own = Caller::agent(s, "node-2").await?;
        s.brs("maintenance start node-2").await?;
        wait_for_phase(s, "node-2", "Pending", "agent").await?;
        let answer = json!({"uid": s.view().operation("node-2")["metadata"]["uid"]});
        let impostor = Caller { token: other.token.clone(), ..own.clone() };
        for (caller, status) in [(other, 404), (impostor, 403), (own, 200)] {
            let response = caller.call_path(s, Method::POST, ANSWER_OPERATION, &answer).await?;
            assert_eq!(response.status, status, "{}", response.body);
        }

        s.agent("node-1")?.resume();
        s.agent("node-2")?.resume();
        wait_for_phase(s, "node-2", "InMaintenance", "").await?;
        s.brs("maintenance end node-2 --wait").await?;
        Ok(())
    })
}

#[test]
fn updates_go_on_while_the_crd_is_missing_and_requests_work_once_it_is_there() -> Result<()> {
    scenario(2).run(async |s| {
        s.observer().second_reboot_expected = true;
        s.kubectl("delete crd nodeoperations.brupop.bottlerocket.aws").await?;
        restart_controllers(s).await?;
        s.publish(NEW)?;
        s.wait_for_all_on(NEW).await?;
        s.brs("status").await?;
        assert_contains(brs_error(s, "reboot node-1").await?, "upgrade the chart bottlerocket-shadow");

        s.install(CRD_CHART).await?;
        retry_until_ok(s, "the CRD is served", async || s.brs("reboot node-1").await).await?;
        wait_for_phase(s, "node-1", "Succeeded", "").await
    })
}
