//! An object that cannot be read, or that holds extreme values, affects only itself and the nodes that it is about.

use crate::{
    caller::{Caller, brupop_1_4_status},
    prelude::*,
    webhook::webhook_is_in_force,
};

/// The latest time that Kubernetes can store.
const LAST_SECOND: &str = "9999-12-31T23:59:59Z";
const ON_NODE_1: &str = "nodeSelector: {matchLabels: {kubernetes.io/hostname: node-1}}";

/// Sets what is at the JSON `pointer` in one version's schema of one of our CRDs, as a later release's CRD would.
async fn extend_schema(s: &Sandbox, plural: &str, version: &str, pointer: &str, value: Value) -> Result<()> {
    let path = format!("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{plural}.brupop.bottlerocket.aws");
    let mut crd = s.request("GET", &path, None).await?;
    let versions = crd["spec"]["versions"].as_array_mut().context("no versions")?;
    let entry = versions.iter_mut().find(|entry| entry["name"] == version).context("no such version")?;
    let (parent_pointer, field) = pointer.rsplit_once('/').context("no parent")?;
    let parent = entry["schema"]["openAPIV3Schema"].pointer_mut(parent_pointer).context("no such field")?;
    parent[field] = value;
    s.request("PUT", &path, Some(crd)).await?;
    Ok(())
}

/// Removes the admission webhook, so that an invalid policy can be stored.
async fn remove_webhook(s: &Sandbox) -> Result<()> {
    s.kubectl("delete validatingwebhookconfiguration brupop-update-policies").await?;
    Ok(())
}

#[test]
fn a_pod_and_a_pdb_with_the_last_time_there_is_stop_nothing() -> Result<()> {
    scenario(2).run(async |s| {
        s.deploy(Workload::stateful_set("db", 1).prefer_node("node-1").pdb(1)).await?;
        let started = json!({"status": {"startTime": LAST_SECOND}});
        s.request("PATCH", "/api/v1/namespaces/default/pods/db-0/status", Some(started)).await?;
        let condition =
            json!({"type": "Odd", "status": "True", "reason": "Odd", "message": "", "lastTransitionTime": LAST_SECOND});
        let pdb_status = "/apis/policy/v1/namespaces/default/poddisruptionbudgets/db/status";
        s.request("PATCH", pdb_status, Some(json!({"status": {"conditions": [condition]}}))).await?;

        restart_controllers(s).await?;
        for object in ["Pod default/db-0", "PodDisruptionBudget default/db"] {
            assert_contains(s.logs("brupop-controller")?, &format!("{object} has a field that cannot be read"));
        }
        for command in ["status", "plan", "why node-1"] {
            s.brs(command).await?;
        }
        s.publish(NEW)?;
        s.wait_for_all_on(NEW).await
    })
}

#[test]
fn a_policy_of_a_later_release_keeps_its_nodes_and_updates_none() -> Result<()> {
    scenario(2).run(async |s| {
        remove_webhook(s).await?;
        let actions = json!(["Halt", "Rollback", "Quarantine"]);
        let pointer = "/properties/spec/properties/failure/properties/action/enum";
        extend_schema(s, "updatepolicies", "v1", pointer, actions).await?;
        s.apply_policy("db", &format!("{{{ON_NODE_1}}}")).await?;
        let later_spec = format!("{{{ON_NODE_1}, paused: true, failure: {{action: Quarantine}}}}");
        retry_until_ok(s, "the policy is stored", async || s.apply_policy("db", &later_spec).await).await?;

        restart_controllers(s).await?;
        s.publish(NEW)?;
        s.wait_for_version(&["node-2"], NEW).await?;
        s.wait_for_reason("node-1", "InvalidPolicy", "spec.failure.action: unknown variant `Quarantine`").await?;
        assert_contains(s.brs("status").await?, "Quarantine");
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
            let refusal = s.apply_policy("all", spec).await.err().context("the policy was accepted")?;
            assert_contains(refusal, message);
        }

        remove_webhook(s).await?;
        for (spec, message) in mistakes {
            retry_until_ok(s, "the policy is stored", async || s.apply_policy("all", spec).await).await?;
            s.publish(NEW)?;
            s.wait_for_reason("node-1", "InvalidPolicy", message).await?;
        }
        assert_eq!(s.reboots(), [0]);
        Ok(())
    })
}

#[test]
fn a_policy_at_the_edge_of_its_values_gets_a_short_status() -> Result<()> {
    scenario(1).run(async |s| {
        s.apply_policy("all", "{schedule: {freezes: [{from: '2020-01-01', until: '9999-12-31'}]}}").await?;
        s.publish(NEW)?;
        s.until("the policy is frozen", |view| view.policy_status("all")["reason"] == "Frozen").await?;

        remove_webhook(s).await?;
        let path = "/apis/brupop.bottlerocket.aws/v1/updatepolicies/all";
        let huge_patch = json!({"spec": {"version": {"allow": "?".repeat(600 * 1024)}}});
        retry_until_ok(s, "the policy is stored", async || s.request("PATCH", path, Some(huge_patch.clone())).await)
            .await?;
        s.until("the policy is invalid", |view| view.policy_status("all")["reason"] == "InvalidPolicy").await?;
        assert!(s.view().policy_status("all").to_string().len() < 4 * 1024);

        let windows = vec![json!({"cron": "0 0 30 2 *"}); 300];
        s.request("PATCH", path, Some(json!({"spec": {"version": null, "schedule": {"windows": windows}}}))).await?;
        s.wait_for_reason("node-1", "InvalidPolicy", "spec.schedule.windows").await?;
        assert_contains(&s.view().status("node-1")["message"], "100");
        Ok(())
    })
}

#[test]
fn a_report_with_an_overlong_version_is_refused() -> Result<()> {
    scenario(1).run(async |s| {
        let agent = Caller::agent(s, "node-1").await?;
        let long_version = format!("1.21.0-{}", "a".repeat(30_000));
        let runs_long_version = brupop_1_4_status("Idle", &long_version);
        let mut offers_long_version = brupop_1_4_status("Idle", OLD);
        offers_long_version["agent"] = s.view().status("node-1")["agent"].clone();
        offers_long_version["agent"]["available"] = json!([long_version]);

        for report in [runs_long_version, offers_long_version] {
            let response = agent.put(s, "", report).await?;
            assert_eq!(response.status, 400);
            assert_contains(response.body, "is longer than 64 bytes");
        }
        Ok(())
    })
}

const MARKS_ANNOTATION: &str = "brupop.bottlerocket.aws/marks";

/// Overwrites the annotation in which the operator records its marks on node-1.
async fn set_marks(s: &Sandbox, marks: &Value) -> Result<()> {
    let patch = json!({"metadata": {"annotations": {MARKS_ANNOTATION: marks}}});
    s.request("PATCH", "/api/v1/nodes/node-1", Some(patch)).await?;
    Ok(())
}

/// Overwrites `spec.state` in node-1's shadow.
async fn set_state(s: &Sandbox, state: &Value) -> Result<()> {
    s.request("PATCH", &shadow_path("v2", "node-1"), Some(json!({"spec": {"state": state}}))).await?;
    Ok(())
}

#[test]
fn an_agent_that_cannot_read_its_orders_leaves_its_host_as_it_is() -> Result<()> {
    scenario(1).run(async |s| {
        s.apply_policy("all", &format!("{{version: {{allow: '{NEW}'}}}}")).await?;
        s.change_host("node-1", |host| host.faults.download_stalls = true)?;
        s.publish(NEWER)?;
        s.publish(NEW)?;
        s.until("node-1 downloads", |_| is_downloading(s, "node-1")).await?;

        // The Node's marks become unreadable for a while.
        let node = s.request("GET", "/api/v1/nodes/node-1", None).await?;
        set_marks(s, &json!("{")).await?;
        wait_for_log(s, "brupop-agent", "leaves its host as it is, since the Node's annotation").await?;
        set_marks(s, &node["metadata"]["annotations"][MARKS_ANNOTATION]).await?;

        // The shadow gets a state that this release does not know, and the host stays pinned.
        let pointer = "/properties/spec/properties/state";
        extend_schema(s, "bottlerocketshadows", "v2", pointer, json!({"type": "string"})).await?;
        let known_state = s.view().shadow("node-1")["spec"]["state"].clone();
        let unknown_state = json!("Dreaming");
        retry_until_ok(s, "the state is stored", async || set_state(s, &unknown_state).await).await?;
        wait_for_log(s, "brupop-agent", "leaves its host as it is, since its shadow cannot be read").await?;
        assert_eq!(s.host("node-1", |host| host.settings.version_lock.clone())?, "v1.21.0");

        set_state(s, &known_state).await?;
        s.change_host("node-1", |host| host.faults.download_stalls = false)?;
        s.wait_for_all_on(NEW).await?;
        assert_eq!(s.host("node-1", |host| host.downloads())?, 1);
        Ok(())
    })
}

#[test]
fn what_a_later_release_has_stored_outlasts_a_rollout() -> Result<()> {
    scenario(1).run(async |s| {
        // The shadow's spec, its status and the ledger each get a field that this release does not know.
        for part in ["spec", "status"] {
            let pointer = format!("/properties/{part}/properties/later");
            extend_schema(s, "bottlerocketshadows", "v2", &pointer, json!({"type": "string"})).await?;
        }
        let shadow = shadow_path("v2", "node-1");
        for (path, part) in [(shadow.clone(), "spec"), (format!("{shadow}/status"), "status")] {
            let patch = json!({part: {"later": "kept"}});
            s.poll("the field is stored", async || {
                let stored = s.request("PATCH", &path, Some(patch.clone())).await?;
                Ok(stored[part]["later"] == "kept")
            })
            .await?;
        }
        let report = "/properties/status/properties/agent/properties";
        for pointer in [format!("{report}/later"), format!("{report}/progress/properties/later")] {
            extend_schema(s, "bottlerocketshadows", "v2", &pointer, json!({"type": "string"})).await?;
        }
        let store_in_report = async |fields: Value, pointer: &str| {
            let patch = json!({"status": {"agent": fields}});
            s.poll("the field is stored", async || {
                let stored = s.request("PATCH", &format!("{shadow}/status"), Some(patch.clone())).await?;
                Ok(stored["status"]["agent"].pointer(pointer).is_some())
            })
            .await
        };
        store_in_report(json!({"later": "kept"}), "/later").await?;
        let mut ledger = s.view().ledger();
        ledger["later"] = json!("kept");
        let patch = json!({"data": {"ledger.json": ledger.to_string()}});
        s.request("PATCH", &ledger_path(), Some(patch)).await?;

        // The progress of an attempt gets its field while the host shuts down, and keeps it for as long as it lasts.
        s.change_host("node-1", |host| host.faults.shutdown_stalls = true)?;
        s.apply_policy("soaking", "{rollout: {soak: 1h}}").await?;
        s.publish(NEW)?;
        let progress = |view: &View| view.status("node-1")["agent"]["progress"].clone();
        s.until("the node reboots", |view| progress(view)["step"] == "Rebooting").await?;
        store_in_report(json!({"progress": {"later": "kept"}}), "/progress/later").await?;
        s.change_host("node-1", |host| host.faults.shutdown_stalls = false)?;
        s.until("the node has rebooted", |view| progress(view)["step"] == "Rebooted").await?;
        assert_eq!(progress(&s.view())["later"], "kept");

        s.apply_policy("soaking", "{rollout: {soak: 0s}}").await?;
        s.wait_for_all_on(NEW).await?;
        let stored_shadow = s.request("GET", &shadow, None).await?;
        let stored_ledger = s.view().ledger();
        let status = &stored_shadow["status"];
        for stored in [&stored_shadow["spec"], status, &status["agent"], &stored_ledger] {
            assert_eq!(stored["later"], "kept", "{stored}");
        }

        // An entry of the history gets such a field, and then the next update adds an entry to that list.
        let pointer = "/properties/status/properties/history/items/properties/later";
        extend_schema(s, "bottlerocketshadows", "v2", pointer, json!({"type": "string"})).await?;
        s.until("the update is in the history", |view| view.status("node-1")["history"][0]["to"] == NEW).await?;
        let mut history = s.view().status("node-1")["history"].clone();
        history[0]["later"] = json!("kept");
        let patch = json!({"status": {"history": history}});
        s.poll("the field is stored", async || {
            let stored = s.request("PATCH", &format!("{shadow}/status"), Some(patch.clone())).await?;
            Ok(stored["status"]["history"] == history)
        })
        .await?;
        s.publish("1.22.0")?;
        s.until("both updates are in the history", |view| view.status("node-1")["history"][1].is_object()).await?;
        assert_eq!(s.view().status("node-1")["history"][0], history[0]);
        Ok(())
    })
}

/// Waits until the status message of the policy `default` contains `text`.
async fn default_policy_says(s: &Sandbox, text: &str) -> Result<()> {
    s.until(text, |view| string_contains(&view.policy_status("default")["message"], text)).await
}

#[test]
fn every_policy_says_so_while_the_ledger_cannot_be_written_or_read() -> Result<()> {
    scenario(1).run(async |s| {
        let path = ledger_path();
        let valid_data = s.request("GET", &path, None).await?["data"].take();

        // The ledger cannot be read.
        s.request("PATCH", &path, Some(json!({"data": {"ledger.json": "{"}}))).await?;
        default_policy_says(s, "no update can start or end; see the ConfigMap brupop-ledger").await?;

        // The ledger cannot be written.
        s.request("PATCH", &path, Some(json!({"data": valid_data, "immutable": true}))).await?;
        s.publish(NEW)?;
        default_policy_says(s, "the ledger cannot be written").await?;
        assert_contains(s.brs("status").await?, "the ledger cannot be written");
        assert_eq!(s.reboots(), [0]);

        // The ledger is gone, and a quota forbids a new one.
        s.kubectl("create quota none --hard=configmaps=0").await?;
        let used_up = json!({"status": {"hard": {"configmaps": "0"}, "used": {"configmaps": "0"}}});
        let quota_status = format!("/api/v1/namespaces/{NAMESPACE}/resourcequotas/none/status");
        s.request("PATCH", &quota_status, Some(used_up)).await?;
        s.poll("the quota is in force", async || {
            Ok(s.kubectl("create configmap probe --dry-run=server").await.is_err())
        })
        .await?;
        s.request("DELETE", &path, None).await?;
        default_policy_says(s, "it cannot be created").await?;

        s.kubectl("delete quota none").await?;
        s.wait_for_all_on(NEW).await
    })
}

#[test]
fn a_node_that_is_created_anew_under_a_running_agent_is_updated() -> Result<()> {
    scenario(1).run(async |s| {
        let agent_pid = s.agent("node-1")?.pid();
        let old_node = s.request("GET", "/api/v1/nodes/node-1", None).await?;
        // With no DaemonSet, Kubernetes cannot replace the agent's pod in the moment that its Node is gone.
        s.kubectl("delete daemonset brupop-agent --cascade=orphan").await?;

        s.request("DELETE", "/api/v1/nodes/node-1", None).await?;
        let metadata = json!({"name": "node-1", "labels": old_node["metadata"]["labels"]});
        let copy = json!({"metadata": metadata, "status": old_node["status"]});
        let new_node = s.request("POST", "/api/v1/nodes", Some(copy)).await?;
        s.until("the agent has reported for the new Node", |view| {
            let owner = &view.shadow("node-1")["metadata"]["ownerReferences"][0];
            owner["uid"] == new_node["metadata"]["uid"] && view.has_reason("node-1", "UpToDate", "")
        })
        .await?;
        assert_eq!(s.agent("node-1")?.pid(), agent_pid);

        s.install(OPERATOR_CHART).await?;
        s.publish(NEW)?;
        s.wait_for_all_on(NEW).await
    })
}

async fn pause_default_policy(s: &Sandbox, reason: &str) -> Result<()> {
    let patch = json!({"metadata": {"annotations": {"brupop.bottlerocket.aws/paused": reason}}});
    s.request("PATCH", "/apis/brupop.bottlerocket.aws/v1/updatepolicies/default", Some(patch)).await?;
    Ok(())
}

/// Polls node-1's shadow until its message contains `text`. The sandbox's watches do not survive a restore of etcd.
async fn poll_for_message(s: &Sandbox, text: &str) -> Result<()> {
    s.poll(text, async || {
        let shadow = s.request("GET", &shadow_path("v2", "node-1"), None).await?;
        Ok(string_contains(&shadow["status"]["message"], text))
    })
    .await
}

#[test]
fn after_etcd_is_restored_the_controller_follows_the_older_objects() -> Result<()> {
    // A leader that lost its Lease would start afresh, and so have nothing to forget.
    scenario(1).set("controller.leaseDuration", "10m").set("controller.replicas", 1).run(async |s| {
        pause_default_policy(s, "first").await?;
        s.publish(NEW)?;
        poll_for_message(s, "first").await?;
        let leader_pid = s.leader().await?.pid();
        s.back_up_etcd().await?;

        // These writes take the resource versions that the controller has seen far past those of the backup.
        for number in 0..300 {
            pause_default_policy(s, &number.to_string()).await?;
        }
        pause_default_policy(s, "lost").await?;
        poll_for_message(s, "lost").await?;

        s.restore_etcd().await?;
        pause_default_policy(s, "after the restore").await?;
        poll_for_message(s, "after the restore").await?;
        assert_eq!(s.leader().await?.pid(), leader_pid);
        Ok(())
    })
}
