//! The kubectl plugin, `kubectl brs`: what its commands print, their exit codes, and what they do to a rollout.

use std::fs;

use chrono::{DateTime, Utc};

use crate::prelude::*;

/// Runs the plugin with `-ojson`, and returns what it printed, whatever its exit code.
pub async fn json_output(s: &Sandbox, arguments: &str) -> Result<Value> {
    let output = s.plugin()?.args(arguments.split(' ')).arg("-ojson").output().await?;
    Ok(serde_json::from_slice(&output.stdout)?)
}

pub async fn exit_code(s: &Sandbox, arguments: &str) -> Result<Option<i32>> {
    let output = s.plugin()?.args(arguments.split(' ')).output().await?;
    Ok(output.status.code())
}

/// How the plugin's JSON refers to a Node.
fn node_reference(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Node", "name": name})
}

#[test]
fn a_rollout_is_planned_steered_waited_for_and_looked_back_on() -> Result<()> {
    scenario(4).limit(2).run(async |s| {
        s.deploy(Workload::stateful_set("db", 1).prefer_node("node-4").pdb(0)).await?;

        // While the fleet is paused, nothing is planned and a wait times out.
        assert_contains(s.brs("pause --all --reason=incident").await?, "The whole fleet is paused: incident.");
        s.publish(NEW)?;
        s.until("all are paused", |view| view.nodes.keys().all(|node| view.has_reason(node, "Paused", "incident")))
            .await?;
        assert_contains(s.brs("why node-1").await?, "kubectl brs resume --all");
        assert_contains(s.brs("plan").await?, "No node would be updated");
        let assumed = json_output(s, "plan --ignore-pause --assume-version 1.30.0").await?;
        assert_eq!(assumed["waves"][0]["nodes"][0]["version"], "1.30.0");
        s.kubectl("wait --for=condition=Ready updatepolicy/default brs/brs-node-1 --timeout=2m").await?;
        assert_eq!(exit_code(s, &format!("wait --version {NEW} --timeout 0s")).await?, Some(3));

        // With a window far ahead, the plan has a canary and then a batch. The JSON calls the batches `waves`.
        let spec = "{rollout: {maxUnavailable: 2}, schedule: {windows: [{cron: '0 0 0 1 1 * 2099', duration: 1d}]}}";
        s.apply_policy("all", spec).await?;
        s.brs("resume --all").await?;
        s.wait_for_reason("node-1", "OutsideWindow", "2099").await?;
        let plan = json_output(s, "plan").await?;
        let batches = &plan["waves"];
        let canary = node_reference(batches[0]["nodes"][0]["node"]["name"].as_str().context("no canary")?);
        let planned = json!({"node": canary, "version": NEW, "work": "Update"});
        assert_eq!(batches[0], json!({"starts": "2099-01-01T00:00:00Z", "nodes": [planned]}));
        assert_eq!(items(&batches[1]["nodes"]).len(), 2);
        assert_eq!(plan["finish"], "2099-01-01T00:10:00Z");
        assert_eq!(plan["canFinish"], false);
        assert_eq!(plan["nextWindows"][0]["closes"], "2099-01-02T00:00:00Z");
        assert_contains(s.brs("plan").await?, "No finish is in sight");
        assert_contains(&plan["notPlanned"][0]["message"], "PodDisruptionBudget db allows no eviction");

        // A plan for a policy in a file changes nothing in the cluster.
        let draft = s.path("try.yaml");
        let manifest = "apiVersion: brupop.bottlerocket.aws/v1\nkind: UpdatePolicy\nmetadata: {name: all}\nspec: {}";
        fs::write(&draft, manifest)?;
        let draft_plan = json_output(s, &format!("plan -f {}", draft.display())).await?;
        assert_eq!(items(&draft_plan["waves"]).len(), 3);
        assert_eq!(s.reboots(), [0; 4]);
        assert_eq!(s.view().policies["all"]["metadata"]["generation"], 1);

        // An expedited release ignores the window, but not a hold.
        s.brs("hold node-4 --reason=primary").await?;
        assert_eq!(exit_code(s, &format!("expedite {NEW}")).await?, Some(1), "there are two policies");
        s.brs(&format!("expedite {NEW} --policy all")).await?;
        s.wait_for_version(&["node-1", "node-2", "node-3"], NEW).await?;
        s.until("the policy has counted them", |view| view.policy_status("all")["upToDate"] == 3).await?;
        let status = s.brs("status").await?;
        for part in ["3/4", "1 on 1.20.0, 3 on 1.21.0", "Held: node-4: the node is held: primary"] {
            assert_contains(&status, part);
        }
        assert!(!status.contains('\x1b'));
        let status = json_output(s, "status").await?;
        let policy = &status["policies"][0];
        assert_eq!(policy["policy"]["kind"], "UpdatePolicy");
        assert_eq!(policy["waiting"][0]["node"], node_reference("node-4"));

        // The last node follows once its PDB and its hold are gone.
        s.kubectl("delete pdb -n default db").await?;
        s.brs("unhold node-4").await?;
        assert_contains(s.brs(&format!("wait --version v{NEW} --timeout 2m")).await?, "4 of 4 nodes run 1.21.0");
        s.kubectl("wait --for=condition=UpToDate updatepolicy/all --timeout=2m").await?;
        assert_contains(s.brs("history node-4").await?, "Succeeded");
        assert_contains(s.brs("history -o yaml").await?, "kind: Node");
        assert_contains(s.kubectl("get brs -o wide").await?, "STEP AGE");
        let row = s.kubectl("get brs brs-node-4 --no-headers").await?;
        assert_eq!(row.split_whitespace().nth(2), Some(NEW), "{row}");
        Ok(())
    })
}

#[test]
fn a_halt_fails_a_pipeline_and_is_lifted_by_a_retry() -> Result<()> {
    scenario(2).set("controller.retryBackoff", "100ms").run(async |s| {
        s.observer().second_reboot_expected = true;
        assert_eq!(exit_code(s, "retry").await?, Some(1), "nothing is halted yet");

        s.publish_bad(NEW, Defect::FallsBack)?;
        assert_eq!(exit_code(s, &format!("wait --version {NEW} --timeout 2m")).await?, Some(4));
        s.kubectl("wait --for=condition=Ready=false updatepolicy/default --timeout=2m").await?;
        assert_contains(s.brs("status").await?, "1.21.0 is halted since");
        s.until("both say so", |view| view.nodes.keys().all(|node| view.has_reason(node, "Halted", NEW))).await?;
        assert_contains(s.brs("why node-2").await?, "kubectl brs retry 1.21.0");

        s.brs("pause").await?;
        s.edit_release(NEW, |release| release.defect = None)?;
        s.brs("retry").await?;
        s.wait_for_reason("node-1", "Paused", "policy default").await?;
        s.brs("resume").await?;
        s.wait_for_all_on(NEW).await
    })
}

#[test]
fn the_status_shows_a_split_between_hosts_and_its_cause() -> Result<()> {
    scenario(2).run(async |s| {
        s.edit_release(NEW, |release| release.held_from = ["node-2".into()].into())?;
        s.wait_for_version(&["node-1"], NEW).await?;
        s.until("the policy says so", |view| view.policy_status("default")["reason"] == "NotOffered").await?;
        let status = s.brs("status").await?;
        for part in ["1 on 1.20.0, 1 on 1.21.0", "NotOffered: node-2", "its release wave has not come", " UTC)"] {
            assert_contains(&status, part);
        }
        Ok(())
    })
}

/// When the default policy finished its rollout of [`NEW`], if it has.
fn finished_at(view: &View) -> Option<DateTime<Utc>> {
    let ledger = view.ledger();
    let finished = ledger["releases"][NEW]["rollouts"]["default"]["finished"].as_str()?;
    finished.parse().ok()
}

#[test]
fn the_doctor_finds_nothing_in_a_sound_cluster_and_each_fault_with_its_fix() -> Result<()> {
    scenario(2).run(async |s| {
        retry_until_ok(s, "doctor finds nothing", async || s.brs("doctor").await).await?;

        // A node joins on the old version after a rollout has finished. Creation times have whole seconds.
        s.publish(NEW)?;
        s.until("the rollout is finished", |view| finished_at(view).is_some()).await?;
        s.poll("a new second has begun", async || {
            Ok(finished_at(&s.view()).is_some_and(|finished| finished.timestamp() < Utc::now().timestamp()))
        })
        .await?;
        s.brs("pause").await?;
        s.add_node("late").await?;
        s.wait_for_reason("late", "Paused", "").await?;

        // Each of these steps causes one or more of the other findings.
        s.kubectl(&format!("label node node-2 {MANAGED_LABEL}-")).await?;
        s.deploy(Workload::deployment("db", 1).pdb(0)).await?;
        let node_without_agent = json!({"metadata": {"name": "gpu", "labels": {MANAGED_LABEL: "2.0.0"}}});
        s.request("POST", "/api/v1/nodes", Some(node_without_agent)).await?;
        s.scale("brupop-apiserver", 0).await?;
        s.kubectl("delete clusterrolebinding/brupop-apiserver configmap/brupop-trust").await?;

        let expected = [
            "brupop-apiserver has no Ready pod",
            "shadows cannot be read as v1",
            "holds no authority",
            "the apiserver may not create pods/eviction",
            "have no agent: gpu",
            "not labelled for updates: node-2",
            "launch on an old or halted version: late",
            "default/db can never allow an eviction",
        ];
        s.poll("all are found", async || {
            let found = json_output(s, "doctor").await?.to_string();
            anyhow::ensure!(expected.iter().all(|problem| found.contains(problem)), "{found}");
            Ok(true)
        })
        .await?;

        s.kubectl("delete crd updatepolicies.brupop.bottlerocket.aws").await?;
        assert_contains(json_output(s, "doctor").await?, "updatepolicies.brupop.bottlerocket.aws is missing");
        assert_eq!(exit_code(s, "doctor").await?, Some(1));
        Ok(())
    })
}

#[test]
fn validation_and_completion_need_no_cluster() -> Result<()> {
    let program = brupop_integ::program("kubectl-brs")?;
    let plugin = || std::process::Command::new(&program);

    for example in fs::read_dir(brupop_integ::checkout_root().join("deploy/examples"))? {
        let output = plugin().env_clear().args(["validate", "-f"]).arg(example?.path()).output()?;
        assert!(output.status.success(), "{output:?}");
    }

    let bash_completion = plugin().env_clear().args(["completion", "bash"]).output()?;
    assert_contains(String::from_utf8(bash_completion.stdout)?, "unhold");

    // kubectl completes a plugin's arguments by running it under the name `kubectl_complete-brs`.
    let folder = tempfile::tempdir()?;
    let completer = folder.path().join("kubectl_complete-brs");
    std::os::unix::fs::symlink(&program, &completer)?;
    let complete = |words: &[&str]| std::process::Command::new(&completer).args(words).output();
    assert_eq!(complete(&["re"])?.stdout, b"report\nresume\nretry\nreboot\n:4\n");
    assert_eq!(complete(&["wait", "--ti"])?.stdout, b"--timeout\n:4\n");

    // Output that cannot be written is a failure.
    let full_disk = fs::File::create("/dev/full")?;
    let output = plugin().args(["validate", "-f", "/dev/null"]).stdout(full_disk).output()?;
    assert!(!output.status.success());
    Ok(())
}
