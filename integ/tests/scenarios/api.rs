//! The apiserver's routes, called as Brupop 1.4's agent and as Kubernetes call them.

use std::pin::pin;

use reqwest::Method;

use crate::{
    caller::{Caller, brupop_1_4_status},
    prelude::*,
};

const POST_ROUTES: [&str; 6] =
    ["", "/cordon-and-drain", "/uncordon", "/exclude-from-lb", "/remove-exclusion-from-lb", "/advance-drain"];
const PUT_ROUTES: [&str; 2] = ["", "/host-settings"];

/// A token of a pod that has the name and the ServiceAccount name of node-1's agent, but is in another namespace.
async fn token_from_another_namespace(s: &Sandbox) -> Result<String> {
    let account = "brupop-agent-service-account";
    let name = s.agent("node-1")?.pod();
    s.kubectl("create namespace other").await?;
    s.kubectl(&format!("create serviceaccount -n other {account}")).await?;
    let pod = Workload::pod(&name)
        .with_pod_spec("nodeName", json!("node-1"))
        .with_pod_spec("serviceAccountName", json!(account));
    s.apply(&pod.manifest().replace("default", "other")).await?;

    let binding = format!("--bound-object-kind=Pod --bound-object-name={name}");
    let token = s.kubectl(&format!("create token -n other {account} --audience=brupop-apiserver {binding}")).await?;
    Ok(token.trim().into())
}

/// The resource versions of all Nodes and shadows, which change with any write to them.
async fn resource_versions(s: &Sandbox) -> Result<String> {
    s.kubectl("get nodes,brs -o jsonpath={..metadata.resourceVersion}").await
}

#[test]
fn only_a_nodes_own_agent_gets_through_and_a_refusal_changes_nothing() -> Result<()> {
    scenario(2).run(async |s| {
        let agent = Caller::agent(s, "node-1").await?;
        let other_agent = Caller::agent(s, "node-2").await?;
        let unbound_token = s.kubectl("create token brupop-agent-service-account --audience=brupop-apiserver").await?;
        let other_audience_token = s.token(&s.agent("node-1")?, "another-audience").await?;
        let controller_token = s.token(&s.leader().await?, "brupop-apiserver").await?;
        let other_namespace_token = token_from_another_namespace(s).await?;
        let with_token = |token: &str| Caller { token: token.trim().into(), ..agent.clone() };
        let refused_callers = [
            (401, with_token("")),
            (401, with_token("not-a-token")),
            (401, with_token(&other_audience_token)),
            (403, with_token(&other_agent.token)),
            (403, with_token(&unbound_token)),
            (403, with_token(&controller_token)),
            (403, with_token(&other_namespace_token)),
            (403, Caller { node_uid: other_agent.node_uid.clone(), ..agent.clone() }),
            (400, Caller { node: String::new(), ..agent.clone() }),
        ];
        let versions_before = resource_versions(s).await?;

        // Every route refuses a caller that is not the node's agent.
        for (case, (expected, caller)) in refused_callers.iter().enumerate() {
            for route in POST_ROUTES {
                assert_eq!(caller.post(s, route).await?, *expected, "case {case}, {route}");
            }
            for route in PUT_ROUTES {
                let response = caller.put(s, route, brupop_1_4_status("Idle", NEW)).await?;
                assert_eq!(response.status, *expected, "case {case}, {route}");
            }
        }

        // The node's agent is refused a report that is malformed or too large.
        let bad_reports = [
            json!("{"),
            json!({"current_state": "Idle"}),
            brupop_1_4_status("Dancing", NEW),
            brupop_1_4_status("Idle", "1.99999999999999999999.0"),
        ];
        for report in bad_reports {
            assert_eq!(agent.put(s, "", &report).await?.status, 400, "{report}");
        }
        assert_eq!(agent.put(s, "", " ".repeat(65 * 1024)).await?.status, 413);

        // The node's agent is also refused what the controller has not asked for.
        for route in ["/cordon-and-drain", "/exclude-from-lb"] {
            assert_eq!(agent.post(s, route).await?, 403, "{route} without an admission");
        }
        let settings = json!({"version_lock": "latest", "ignore_waves": false});
        let saved = json!({"at": "2026-06-01T12:00:00Z", "theirs": settings, "ours": settings});
        assert_eq!(agent.put(s, "/host-settings", saved).await?.status, 409, "a pin without an order");

        assert_eq!(resource_versions(s).await?, versions_before);
        Ok(())
    })
}

/// Patches the spec of node-1's shadow, in place of the controller.
async fn patch_spec(s: &Sandbox, spec: Value) -> Result<()> {
    s.request("PATCH", &shadow_path("v2", "node-1"), Some(json!({"spec": spec}))).await?;
    Ok(())
}

/// How many evictions the API server has refused with 429, as it does for a PDB.
fn refused_evictions(s: &Sandbox) -> Result<usize> {
    let audit = s.audit()?;
    let refused = audit.iter().filter(|event| event["responseStatus"]["code"] == 429 && event["verb"] == "create");
    Ok(refused.count())
}

#[test]
fn the_routes_of_brupop_work_as_they_did() -> Result<()> {
    scenario(2).run(async |s| {
        s.deploy(Workload::deployment("web", 1).prefer_node("node-1").pdb(0)).await?;
        let agent = Caller::agent(s, "node-1").await?;
        s.scale(CONTROLLER_DEPLOYMENT, 0).await?;
        s.kubectl("delete brs brs-node-1").await?;

        // The agent creates its shadow.
        let created = agent.call(s, Method::POST, "", "").await?;
        let shadow: Value = serde_json::from_str(&created.body)?;
        assert_eq!(created.status, 200);
        assert_eq!(shadow["spec"], json!({"state": "Idle"}));
        assert_eq!(shadow["kind"], "BottlerocketShadow");
        let owner = json!({"apiVersion": "v1", "kind": "Node", "name": "node-1", "uid": agent.node_uid});
        assert_eq!(shadow["metadata"]["ownerReferences"], json!([owner]));
        assert_eq!(agent.post(s, "").await?, 200, "creating the shadow is safe to repeat");

        // The agent reports its status.
        let reported = agent.put(s, "", brupop_1_4_status("StagedAndPerformedUpdate", OLD)).await?;
        let status: Value = serde_json::from_str(&reported.body)?;
        assert_eq!(reported.status, 200);
        assert_eq!(status["crash_count"], 2);

        // The agent, told to reboot, takes its node out of the load balancers.
        patch_spec(s, json!({"state": "RebootedIntoUpdate", "version": NEW})).await?;
        assert_eq!(agent.post(s, "/exclude-from-lb").await?, 200);
        s.until("node-1 is labelled", |view| view.node("node-1")["metadata"]["labels"][LOAD_BALANCER_LABEL] == "True")
            .await?;

        // The drain gets no answer for as long as the PDB refuses the eviction.
        let mut drain = pin!(agent.post(s, "/cordon-and-drain"));
        let refused_often = s.poll("the eviction has been refused", async || Ok(refused_evictions(s)? > 6));
        tokio::select! {
            answer = &mut drain => panic!("answered {answer:?} while an eviction was refused"),
            refused = refused_often => refused?,
        }
        s.kubectl("delete pdb -n default web").await?;
        // The replica that serves the request may be one of the pods that it evicts.
        let mut answer = drain.await;
        while answer.is_err() {
            answer = agent.post(s, "/cordon-and-drain").await;
        }
        assert_eq!(answer?, 200);
        assert_contains(s.kubectl("get pods -n default --field-selector=spec.nodeName=node-1").await?, "No resources");

        // The agent puts its node back into service.
        patch_spec(s, json!({"state": "MonitoringUpdate"})).await?;
        assert_eq!(agent.post(s, "/uncordon").await?, 200);
        assert_eq!(agent.post(s, "/remove-exclusion-from-lb").await?, 200);
        let node = s.request("GET", "/api/v1/nodes/node-1", None).await?;
        assert_eq!(node["spec"]["unschedulable"], Value::Null);
        assert_eq!(node["metadata"]["labels"][LOAD_BALANCER_LABEL], Value::Null);

        patch_spec(s, json!({"state": "Idle"})).await?;
        s.scale(CONTROLLER_DEPLOYMENT, 1).await
    })
}

/// The column headings of `kubectl get RESOURCE`, joined by commas.
async fn columns(s: &Sandbox, resource: &str) -> Result<String> {
    let table = s.kubectl(&format!("get {resource}")).await?;
    let header = table.lines().next().unwrap_or_default();
    let headings: Vec<&str> = header.split("  ").map(str::trim).filter(|heading| !heading.is_empty()).collect();
    Ok(headings.join(","))
}

#[test]
fn a_v1_client_reads_and_edits_a_shadow_and_nothing_is_lost() -> Result<()> {
    scenario(1).run(async |s| {
        s.publish(NEW)?;
        s.wait_for_all_on(NEW).await?;
        let v1 = shadow_path("v1", "node-1");
        let v2 = shadow_path("v2", "node-1");
        let before = s.request("GET", &v2, None).await?;
        let as_v1 = s.request("GET", &v1, None).await?;
        assert_eq!(as_v1["status"], json!({"current_state": "Idle", "current_version": NEW, "target_version": NEW}));

        s.request("PATCH", &v1, Some(json!({"metadata": {"labels": {"team": "platform"}}}))).await?;
        s.request("PATCH", &format!("{v1}/status"), Some(json!({"status": {"current_state": "Idle"}}))).await?;
        let after = s.request("GET", &v2, None).await?;
        assert_eq!(after["metadata"]["labels"]["team"], "platform");
        assert_eq!(after["metadata"]["annotations"], Value::Null);
        assert_eq!(after["status"]["history"], before["status"]["history"]);

        assert_contains(columns(s, "brs").await?, "NAME,STATE,VERSION,TARGET STATE,TARGET VERSION,CRASH COUNT,REASON");
        let v1_columns = columns(s, "bottlerocketshadows.v1.brupop.bottlerocket.aws").await?;
        assert_eq!(v1_columns, "NAME,STATE,VERSION,TARGET STATE,TARGET VERSION");
        Ok(())
    })
}

/// Asks the conversion webhook at `url` for `shadows` as v1, and returns the `response` of its ConversionReview.
async fn convert_to_v1(http: &reqwest::Client, url: &str, shadows: &[Value]) -> Result<Value> {
    let request = json!({"uid": "u", "desiredAPIVersion": "brupop.bottlerocket.aws/v1", "objects": shadows});
    let review = json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "ConversionReview", "request": request});
    let response = http.post(format!("{url}/crdconvert")).json(&review).send().await?;
    let mut answer: Value = response.error_for_status()?.json().await?;
    Ok(answer["response"].take())
}

#[test]
fn five_thousand_shadows_convert_at_once_and_one_bad_one_is_named() -> Result<()> {
    scenario(1).run(async |s| {
        s.publish(NEW)?;
        s.wait_for_all_on(NEW).await?;
        let (http, url) = s.apiserver().await?;
        let stored = s.request("GET", &shadow_path("v2", "node-1"), None).await?;
        let mut shadows = vec![stored; 5000];
        for (number, shadow) in shadows.iter_mut().enumerate() {
            shadow["metadata"]["name"] = json!(format!("brs-{number}"));
        }

        let response = convert_to_v1(&http, &url, &shadows).await?;
        assert_eq!(response["uid"], "u");
        assert_eq!(response["result"]["status"], "Success");
        assert_eq!(response["convertedObjects"][4999]["metadata"]["name"], "brs-4999");

        shadows[7]["spec"]["state"] = json!(42);
        let response = convert_to_v1(&http, &url, &shadows[..10]).await?;
        let failure = json!({"status": "Failure", "message": "cannot convert brs-7: spec has the unknown state 42"});
        assert_eq!(response["result"], failure);

        assert_eq!(http.post(format!("{url}/crdconvert")).body("[]").send().await?.status(), 400);
        assert_eq!(http.get(format!("{url}/ping")).send().await?.status(), 200);
        Ok(())
    })
}
