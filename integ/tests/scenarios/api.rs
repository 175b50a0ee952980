//! The apiserver's routes, called as Brupop's agent and as Kubernetes call them.

use reqwest::Method;

use crate::prelude::*;

const ROOT: &str = "/bottlerocket-node-resource";

/// Who a request claims to be.
#[derive(Clone)]
pub struct Caller {
    node: String,
    uid: String,
    token: String,
}

impl Caller {
    /// The agent of `node`, which is frozen so that the scenario can speak for it.
    pub async fn agent(s: &Sandbox, node: &str) -> Result<Self> {
        let agent = s.agent(node)?;
        agent.freeze(true);
        Self::pod(s, node, &agent.pod()).await
    }

    /// Whatever runs in an agent's pod.
    pub async fn pod(s: &Sandbox, node: &str, pod: &str) -> Result<Self> {
        let uid = s.view().node(node)["metadata"]["uid"].as_str().context("no UID")?.into();
        let bound = format!("--audience=brupop-apiserver --bound-object-kind=Pod --bound-object-name={pod}");
        let token = s.kubectl(&format!("create token brupop-agent-service-account {bound}")).await?;
        Ok(Self { node: node.into(), uid, token: token.trim().into() })
    }

    pub async fn call(&self, s: &Sandbox, method: Method, route: &str, body: impl ToString) -> Result<(u16, String)> {
        let (http, url) = s.apiserver().await?;
        let mut request = http.request(method, format!("{url}{ROOT}{route}")).body(body.to_string());
        for (name, value) in
            [("BrupopNodeName", &self.node), ("BrupopNodeUid", &self.uid), ("BrupopK8sAuthToken", &self.token)]
        {
            request = if value.is_empty() { request } else { request.header(name, value) };
        }
        let response = request.send().await?;
        Ok((response.status().as_u16(), response.text().await?))
    }

    pub async fn post(&self, s: &Sandbox, route: &str) -> Result<u16> {
        Ok(self.call(s, Method::POST, route, "ignored").await?.0)
    }
}

pub fn old_status(state: &str, running: &str) -> Value {
    json!({
        "current_version": running, "target_version": NEW, "current_state": state,
        "crash_count": 2, "state_transition_failure_timestamp": null,
    })
}

/// A token of a pod that has an agent's name and account, but in another namespace.
async fn impostor(s: &Sandbox) -> Result<String> {
    let name = s.agent("node-1")?.pod();
    s.kubectl("create namespace other").await?;
    s.kubectl("create serviceaccount -n other brupop-agent-service-account").await?;
    let pod = Workload::pod(&name)
        .with("nodeName", json!("node-1"))
        .with("serviceAccountName", json!("brupop-agent-service-account"));
    s.apply(&pod.manifest().replace("default", "other")).await?;
    let bound = format!("--bound-object-kind=Pod --bound-object-name={name}");
    Ok(s.kubectl(&format!("create token -n other brupop-agent-service-account --audience=brupop-apiserver {bound}"))
        .await?
        .trim()
        .into())
}

#[test]
fn only_a_nodes_own_agent_gets_through_and_a_refusal_changes_nothing() -> Result<()> {
    scenario(2).run(async |s| {
        let (own, other) = (Caller::agent(s, "node-1").await?, Caller::agent(s, "node-2").await?);
        let with_token = |token: &str| Caller { token: token.trim().into(), ..own.clone() };
        let unbound = s.kubectl("create token brupop-agent-service-account --audience=brupop-apiserver").await?;
        let refused = [
            (401, with_token("")),
            (401, with_token("not-a-token")),
            (401, with_token(&s.token(&s.agent("node-1")?, "another-audience").await?)),
            (403, with_token(&other.token)),
            (403, with_token(&unbound)),
            (403, with_token(&s.token(&s.leader().await?, "brupop-apiserver").await?)),
            (403, with_token(&impostor(s).await?)),
            (403, Caller { uid: other.uid.clone(), ..own.clone() }),
            (400, Caller { node: String::new(), ..own.clone() }),
        ];
        let versions = async || s.kubectl("get nodes,brs -o jsonpath={..metadata.resourceVersion}").await;
        let before = versions().await?;

        for (case, (code, caller)) in refused.iter().enumerate() {
            for route in [
                "",
                "/cordon-and-drain",
                "/uncordon",
                "/exclude-from-lb",
                "/remove-exclusion-from-lb",
                "/advance-drain",
            ] {
                assert_eq!(caller.post(s, route).await?, *code, "case {case}, {route}");
            }
            for route in ["", "/host-settings"] {
                assert_eq!(
                    caller.call(s, Method::PUT, route, old_status("Idle", NEW)).await?.0,
                    *code,
                    "case {case}, {route}"
                );
            }
        }
        for body in [
            "{".into(),
            json!({"current_state": "Idle"}),
            old_status("Dancing", NEW),
            old_status("Idle", "1.99999999999999999999.0"),
        ] {
            assert_eq!(own.call(s, Method::PUT, "", &body).await?.0, 400, "{body}");
        }
        assert_eq!(own.call(s, Method::PUT, "", " ".repeat(65 << 10)).await?.0, 413);
        for route in ["/cordon-and-drain", "/exclude-from-lb"] {
            assert_eq!(own.post(s, route).await?, 403, "{route} without an admission");
        }
        let settings = json!({"version_lock": "latest", "ignore_waves": false});
        let saved = json!({"at": "2026-06-01T12:00:00Z", "theirs": settings, "ours": settings});
        assert_eq!(own.call(s, Method::PUT, "/host-settings", saved).await?.0, 409, "a pin without an order");
        assert_eq!(versions().await?, before);
        Ok(())
    })
}

#[test]
fn the_routes_of_brupop_work_as_they_did() -> Result<()> {
    scenario(2).run(async |s| {
        s.deploy(Workload::deployment("web", 1).on("node-1").budget(0)).await?;
        let agent = Caller::agent(s, "node-1").await?;
        s.scale("brupop-controller-deployment", 0).await?;
        s.kubectl("delete brs brs-node-1").await?;

        let (code, shadow) = agent.call(s, Method::POST, "", "").await?;
        let shadow: Value = serde_json::from_str(&shadow)?;
        assert_eq!((code, &shadow["spec"], &shadow["kind"]), (200, &json!({"state": "Idle"}), &json!("BottlerocketShadow")));
        assert_eq!(shadow["metadata"]["ownerReferences"], json!([{"apiVersion": "v1", "kind": "Node", "name": "node-1", "uid": agent.uid}]));
        assert_eq!(agent.post(s, "").await?, 200, "it is safe to repeat");
        let (code, status) = agent.call(s, Method::PUT, "", old_status("StagedAndPerformedUpdate", OLD)).await?;
        assert_eq!((code, &serde_json::from_str::<Value>(&status)?["crash_count"]), (200, &json!(2)));

        s.request("PATCH", &shadow_path("v2", "node-1"), Some(json!({"spec": {"state": "RebootedIntoUpdate", "version": NEW}}))).await?;
        assert_eq!(agent.post(s, "/exclude-from-lb").await?, 200);
        s.until("it is labelled", |view| view.node("node-1")["metadata"]["labels"][LOAD_BALANCER_LABEL] == "True").await?;
        let mut drain = std::pin::pin!(agent.post(s, "/cordon-and-drain"));
        tokio::select! {
            answer = &mut drain => panic!("answered {answer:?} while an eviction was refused"),
            refused = s.poll("it has been refused", async || Ok(s.audit()?.iter().filter(|e| e["responseStatus"]["code"] == 429 && e["verb"] == "create").count() > 6)) => refused?,
        }
        s.kubectl("delete pdb -n default web").await?;
        // The replica that serves the request may be one of the pods that it evicts.
        let mut answer = drain.await;
        while answer.is_err() {
            answer = agent.post(s, "/cordon-and-drain").await;
        }
        assert_eq!(answer?, 200);
        has(s.kubectl("get pods -n default --field-selector=spec.nodeName=node-1").await?, "No resources");

        s.request("PATCH", &shadow_path("v2", "node-1"), Some(json!({"spec": {"state": "MonitoringUpdate"}}))).await?;
        assert_eq!([agent.post(s, "/uncordon").await?, agent.post(s, "/remove-exclusion-from-lb").await?], [200, 200]);
        let node = s.request("GET", "/api/v1/nodes/node-1", None).await?;
        assert_eq!((&node["spec"]["unschedulable"], &node["metadata"]["labels"][LOAD_BALANCER_LABEL]), (&Value::Null, &Value::Null));
        s.request("PATCH", &shadow_path("v2", "node-1"), Some(json!({"spec": {"state": "Idle"}}))).await?;
        s.scale("brupop-controller-deployment", 1).await
    })
}

#[test]
fn a_v1_client_reads_and_edits_a_shadow_and_nothing_is_lost() -> Result<()> {
    scenario(1).run(async |s| {
        s.publish(NEW)?;
        s.all_run(NEW).await?;
        let (v1, v2) = (shadow_path("v1", "node-1"), shadow_path("v2", "node-1"));
        let before = s.request("GET", &v2, None).await?;
        let old = s.request("GET", &v1, None).await?;
        assert_eq!(old["status"], json!({"current_state": "Idle", "current_version": NEW, "target_version": NEW}));

        s.request("PATCH", &v1, Some(json!({"metadata": {"labels": {"team": "platform"}}}))).await?;
        s.request("PATCH", &format!("{v1}/status"), Some(json!({"status": {"current_state": "Idle"}}))).await?;
        let after = s.request("GET", &v2, None).await?;
        assert_eq!(
            (&after["metadata"]["labels"]["team"], &after["metadata"]["annotations"]),
            (&json!("platform"), &Value::Null)
        );
        assert_eq!(after["status"]["history"], before["status"]["history"]);

        let columns = |table: String| {
            table
                .lines()
                .next()
                .unwrap_or_default()
                .split("  ")
                .map(str::trim)
                .filter(|c| !c.is_empty())
                .collect::<Vec<_>>()
                .join(",")
        };
        has(columns(s.kubectl("get brs").await?), "NAME,STATE,VERSION,TARGET STATE,TARGET VERSION,CRASH COUNT,REASON");
        assert_eq!(
            columns(s.kubectl("get bottlerocketshadows.v1.brupop.bottlerocket.aws").await?),
            "NAME,STATE,VERSION,TARGET STATE,TARGET VERSION"
        );
        Ok(())
    })
}

#[test]
fn five_thousand_shadows_convert_at_once_and_one_bad_one_is_named() -> Result<()> {
    scenario(1).run(async |s| {
        s.publish(NEW)?;
        s.all_run(NEW).await?;
        let (http, url) = s.apiserver().await?;
        let convert = async |objects: &[Value]| -> Result<Value> {
            let request = json!({"uid": "u", "desiredAPIVersion": "brupop.bottlerocket.aws/v1", "objects": objects});
            let review =
                json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "ConversionReview", "request": request});
            Ok(http
                .post(format!("{url}/crdconvert"))
                .json(&review)
                .send()
                .await?
                .error_for_status()?
                .json::<Value>()
                .await?["response"]
                .take())
        };
        let mut objects = vec![s.request("GET", &shadow_path("v2", "node-1"), None).await?; 5000];
        objects.iter_mut().enumerate().for_each(|(n, object)| object["metadata"]["name"] = json!(format!("brs-{n}")));

        let response = convert(&objects).await?;
        assert_eq!((&response["uid"], &response["result"]["status"]), (&json!("u"), &json!("Success")));
        assert_eq!(response["convertedObjects"][4999]["metadata"]["name"], "brs-4999");
        objects[7]["spec"]["state"] = json!(42);
        let failure = json!({"status": "Failure", "message": "cannot convert brs-7: spec has the unknown state 42"});
        assert_eq!(convert(&objects[..10]).await?["result"], failure);
        assert_eq!(http.post(format!("{url}/crdconvert")).body("[]").send().await?.status(), 400);
        assert_eq!(http.get(format!("{url}/ping")).send().await?.status(), 200);
        Ok(())
    })
}
