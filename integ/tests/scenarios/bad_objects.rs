//! One bad object hurts only itself.

use reqwest::Method;

use crate::{
    api::{Caller, old_status},
    prelude::*,
    webhook::webhook_is_in_force,
};

const LAST_SECOND: &str = "9999-12-31T23:59:59Z";
const ON_NODE_1: &str = "nodeSelector: {matchLabels: {kubernetes.io/hostname: node-1}}";

/// Sets a part of one version's schema in one of our CRDs, as the CRD of a later release would.
async fn extend_schema(s: &Sandbox, plural: &str, version: &str, pointer: &str, value: Value) -> Result<()> {
    let path = format!("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{plural}.brupop.bottlerocket.aws");
    let mut crd = s.request("GET", &path, None).await?;
    let versions = crd["spec"]["versions"].as_array_mut().context("no versions")?;
    let version = versions.iter_mut().find(|own| own["name"] == version).context("no such version")?;
    let (parent, name) = pointer.rsplit_once('/').context("no parent")?;
    version["schema"]["openAPIV3Schema"].pointer_mut(parent).context("no such field")?[name] = value;
    s.request("PUT", &path, Some(crd)).await.map(drop)
}

async fn remove_webhook(s: &Sandbox) -> Result<()> {
    s.kubectl("delete validatingwebhookconfiguration brupop-update-policies").await.map(drop)
}

#[test]
fn a_pod_and_a_budget_with_the_last_time_there_is_stop_nothing() -> Result<()> {
    scenario(2).run(async |s| {
        s.deploy(Workload::stateful_set("db", 1).on("node-1").budget(1)).await?;
        let started = json!({"status": {"startTime": LAST_SECOND}});
        s.request("PATCH", "/api/v1/namespaces/default/pods/db-0/status", Some(started)).await?;
        let odd =
            json!({"type": "Odd", "status": "True", "reason": "Odd", "message": "", "lastTransitionTime": LAST_SECOND});
        let budget = "/apis/policy/v1/namespaces/default/poddisruptionbudgets/db/status";
        s.request("PATCH", budget, Some(json!({"status": {"conditions": [odd]}}))).await?;

        restart_controllers(s).await?;
        for object in ["Pod default/db-0", "PodDisruptionBudget default/db"] {
            has(s.logs("brupop-controller")?, &format!("{object} has a field that cannot be read"));
        }
        for command in ["status", "plan", "why node-1"] {
            s.brs(command).await?;
        }
        s.publish(NEW)?;
        s.all_run(NEW).await
    })
}

#[test]
fn a_policy_of_a_later_release_keeps_its_nodes_and_updates_none() -> Result<()> {
    scenario(2).run(async |s| {
        remove_webhook(s).await?;
        let actions = json!(["Halt", "Rollback", "Quarantine"]);
        extend_schema(s, "updatepolicies", "v1", "/properties/spec/properties/failure/properties/action/enum", actions)
            .await?;
        s.policy("db", &format!("{{{ON_NODE_1}}}")).await?;
        let later = format!("{{{ON_NODE_1}, paused: true, failure: {{action: Quarantine}}}}");
        s.poll("the policy is stored", async || s.policy("db", &later).await.map(|_| true)).await?;

        restart_controllers(s).await?;
        s.publish(NEW)?;
        s.run(&["node-2"], NEW).await?;
        s.says("node-1", "InvalidPolicy", "spec.failure.action: unknown variant `Quarantine`").await?;
        has(s.brs("status").await?, "Quarantine");
        s.brs("pause db").await?;
        assert_eq!(s.reboots(), [0, 1]);
        Ok(())
    })
}

#[test]
fn a_misspelt_field_is_refused_and_with_no_webhook_updates_nothing() -> Result<()> {
    let mistakes = [
        ("{nodeSelector: {pool: web}}", "spec.nodeSelector.pool: unknown field"),
        ("{schedule: {window: [{cron: '0 2 * * Sat'}]}}", "spec.schedule.window: unknown field"),
    ];
    scenario(1).run(async |s| {
        webhook_is_in_force(s).await?;
        for (spec, message) in mistakes {
            has(s.policy("all", spec).await.err().context("it was let through")?, message);
        }
        remove_webhook(s).await?;
        for (spec, message) in mistakes {
            s.poll("the policy is stored", async || s.policy("all", spec).await.map(|_| true)).await?;
            s.publish(NEW)?;
            s.says("node-1", "InvalidPolicy", message).await?;
        }
        assert_eq!(s.reboots(), [0]);
        Ok(())
    })
}

#[test]
fn a_policy_at_the_edge_of_its_values_gets_a_short_status() -> Result<()> {
    scenario(1).run(async |s| {
        s.policy("all", "{schedule: {freezes: [{from: '2020-01-01', until: '9999-12-31'}]}}").await?;
        s.publish(NEW)?;
        s.until("it is frozen", |view| view.policy("all")["reason"] == "Frozen").await?;

        remove_webhook(s).await?;
        let path = "/apis/brupop.bottlerocket.aws/v1/updatepolicies/all";
        let long = json!({"spec": {"version": {"allow": "?".repeat(600 << 10)}}});
        s.poll("it is stored", async || s.request("PATCH", path, Some(long.clone())).await.map(|_| true)).await?;
        s.until("it is invalid", |view| view.policy("all")["reason"] == "InvalidPolicy").await?;
        assert!(s.view().policy("all").to_string().len() < 4 << 10);

        let windows = vec![json!({"cron": "0 0 30 2 *"}); 300];
        s.request("PATCH", path, Some(json!({"spec": {"version": null, "schedule": {"windows": windows}}}))).await?;
        s.says("node-1", "InvalidPolicy", "spec.schedule.windows").await?;
        has(&s.view().status("node-1")["message"], "100");
        Ok(())
    })
}

#[test]
fn a_report_with_an_overlong_version_is_refused() -> Result<()> {
    scenario(1).run(async |s| {
        let agent = Caller::agent(s, "node-1").await?;
        let long = format!("1.21.0-{}", "a".repeat(30_000));
        let mut offered = old_status("Idle", OLD);
        offered["agent"] = s.view().status("node-1")["agent"].clone();
        offered["agent"]["available"] = json!([long]);
        for report in [old_status("Idle", &long), offered] {
            let (code, answer) = agent.call(s, Method::PUT, "", report).await?;
            assert_eq!(code, 400);
            has(answer, "is longer than 64 bytes");
        }
        Ok(())
    })
}

#[test]
fn an_agent_that_cannot_read_its_orders_leaves_its_host_as_it_is() -> Result<()> {
    scenario(1).run(async |s| {
        s.policy("all", &format!("{{version: {{allow: '{NEW}'}}}}")).await?;
        s.change_host("node-1", |host| host.faults.download_stalls = true)?;
        s.publish(NEWER).and(s.publish(NEW))?;
        s.until("it downloads", |_| s.host("node-1", |host| host.running() == Some(Command::Prepare)).unwrap()).await?;
        let waits = async |why: &str| s.poll(why, async || Ok(s.logs("brupop-agent")?.contains(why))).await;

        let key = "brupop.bottlerocket.aws/marks";
        let annotate = async |marks: &Value| {
            s.request("PATCH", "/api/v1/nodes/node-1", Some(json!({"metadata": {"annotations": {key: marks}}}))).await
        };
        let marks = s.request("GET", "/api/v1/nodes/node-1", None).await?["metadata"]["annotations"][key].take();
        annotate(&json!("{")).await?;
        waits("leaves its host as it is, since the Node's annotation").await?;
        annotate(&marks).await?;

        let state = "/properties/spec/properties/state";
        extend_schema(s, "bottlerocketshadows", "v2", state, json!({"type": "string"})).await?;
        let set_state = async |state: &Value| {
            s.request("PATCH", &shadow_path("v2", "node-1"), Some(json!({"spec": {"state": state}}))).await
        };
        let before = s.view().shadow("node-1")["spec"]["state"].clone();
        s.poll("it is stored", async || set_state(&json!("Dreaming")).await.map(|_| true)).await?;
        waits("leaves its host as it is, since its shadow cannot be read").await?;
        assert_eq!(s.host("node-1", |host| host.settings.version_lock.clone())?, "v1.21.0");

        set_state(&before).await?;
        s.change_host("node-1", |host| host.faults.download_stalls = false)?;
        s.all_run(NEW).await?;
        assert_eq!(s.host("node-1", |host| host.downloads())?, 1);
        Ok(())
    })
}

#[test]
fn what_a_later_release_has_stored_outlasts_a_rollout() -> Result<()> {
    scenario(1).run(async |s| {
        let field = json!({"type": "string"});
        for part in ["spec", "status"] {
            extend_schema(
                s,
                "bottlerocketshadows",
                "v2",
                &format!("/properties/{part}/properties/later"),
                field.clone(),
            )
            .await?;
        }
        let shadow = shadow_path("v2", "node-1");
        for (path, part) in [(shadow.clone(), "spec"), (format!("{shadow}/status"), "status")] {
            let patch = json!({part: {"later": "kept"}});
            s.poll("it is stored", async || {
                Ok(s.request("PATCH", &path, Some(patch.clone())).await?[part]["later"] == "kept")
            })
            .await?;
        }
        let mut ledger = s.view().ledger();
        ledger["later"] = json!("kept");
        let patch = json!({"data": {"ledger.json": ledger.to_string()}});
        s.request("PATCH", &format!("/api/v1/namespaces/{NAMESPACE}/configmaps/brupop-ledger"), Some(patch)).await?;

        s.publish(NEW)?;
        s.all_run(NEW).await?;
        let view = s.view();
        for stored in [&view.shadow("node-1")["spec"], view.status("node-1"), &view.ledger()] {
            assert_eq!(stored["later"], "kept", "{stored}");
        }
        Ok(())
    })
}

#[test]
fn every_policy_says_so_while_the_ledger_cannot_be_written_or_read() -> Result<()> {
    scenario(1).run(async |s| {
        let says = async |text: &str| {
            s.until(text, |view| view.policy("default")["message"].as_str().is_some_and(|own| own.contains(text))).await
        };
        let path = format!("/api/v1/namespaces/{NAMESPACE}/configmaps/brupop-ledger");
        let stored = s.request("GET", &path, None).await?["data"].take();
        s.request("PATCH", &path, Some(json!({"data": {"ledger.json": "{"}}))).await?;
        says("no update can start or end; see the ConfigMap brupop-ledger").await?;

        s.request("PATCH", &path, Some(json!({"data": stored, "immutable": true}))).await?;
        s.publish(NEW)?;
        says("the ledger cannot be written").await?;
        has(s.brs("status").await?, "the ledger cannot be written");
        assert_eq!(s.reboots(), [0]);

        s.kubectl("create quota none --hard=configmaps=0").await?;
        let spent = json!({"status": {"hard": {"configmaps": "0"}, "used": {"configmaps": "0"}}});
        s.request("PATCH", &format!("/api/v1/namespaces/{NAMESPACE}/resourcequotas/none/status"), Some(spent)).await?;
        s.poll("the quota is in force", async || {
            Ok(s.kubectl("create configmap probe --dry-run=server").await.is_err())
        })
        .await?;
        s.request("DELETE", &path, None).await?;
        says("it cannot be created").await?;
        s.kubectl("delete quota none").await?;
        s.all_run(NEW).await
    })
}

#[test]
fn a_node_that_is_created_anew_under_a_running_agent_is_updated() -> Result<()> {
    scenario(1).run(async |s| {
        let agent = s.agent("node-1")?.pid();
        let old = s.request("GET", "/api/v1/nodes/node-1", None).await?;
        // With no DaemonSet, Kubernetes cannot replace the agent's pod in the moment that its Node is gone.
        s.kubectl("delete daemonset brupop-agent --cascade=orphan").await?;
        s.request("DELETE", "/api/v1/nodes/node-1", None).await?;
        let metadata = json!({"name": "node-1", "labels": old["metadata"]["labels"]});
        let new =
            s.request("POST", "/api/v1/nodes", Some(json!({"metadata": metadata, "status": old["status"]}))).await?;
        s.until("the agent has reported for the new Node", |view| {
            view.shadow("node-1")["metadata"]["ownerReferences"][0]["uid"] == new["metadata"]["uid"]
                && view.says("node-1", "UpToDate", "")
        })
        .await?;
        assert_eq!(s.agent("node-1")?.pid(), agent);

        s.install(OPERATOR_CHART).await?;
        s.publish(NEW)?;
        s.all_run(NEW).await
    })
}

#[test]
fn after_etcd_is_restored_the_controller_follows_the_older_objects() -> Result<()> {
    // A leader that lost its Lease would start afresh, and so have nothing to forget.
    scenario(1).set("controller.leaseDuration", "10m").set("controller.replicas", 1).run(async |s| {
        let pause = async |reason: &str| {
            let patch = json!({"metadata": {"annotations": {"brupop.bottlerocket.aws/paused": reason}}});
            s.request("PATCH", "/apis/brupop.bottlerocket.aws/v1/updatepolicies/default", Some(patch)).await
        };
        // The sandbox's own watches do not survive a restore.
        let says = async |text: &str| {
            s.poll(text, async || {
                Ok(s.request("GET", &shadow_path("v2", "node-1"), None).await?["status"]["message"]
                    .to_string()
                    .contains(text))
            })
            .await
        };
        pause("first").await?;
        s.publish(NEW)?;
        says("first").await?;
        let controller = s.leader().await?.pid();
        s.back_up_etcd().await?;
        for number in 0..300 {
            pause(&number.to_string()).await?;
        }
        pause("lost").await?;
        says("lost").await?;

        s.restore_etcd().await?;
        pause("after the restore").await?;
        says("after the restore").await?;
        assert_eq!(s.leader().await?.pid(), controller);
        Ok(())
    })
}
