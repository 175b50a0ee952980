//! Which pods are evicted, in what order, and what is waited for.

use chrono::{DateTime, TimeDelta, Utc};

use crate::prelude::*;

#[test]
fn daemon_mirror_and_finished_pods_stay_and_critical_ones_go_last() -> Result<()> {
    scenario(2).run(async |s| {
        s.deploy(Workload::daemon_set("logs")).await?;
        s.deploy(
            Workload::deployment("storage", 1).on("node-1").with("priorityClassName", json!("system-cluster-critical")),
        )
        .await?;
        s.deploy(Workload::deployment("guarded", 1).on("node-1").budget(1)).await?;
        s.deploy(anchor("node-1")).await?;
        s.deploy(
            Workload::pod("static")
                .with("nodeName", json!("node-1"))
                .annotated("kubernetes.io/config.mirror", "x")
                .with("automountServiceAccountToken", json!(false)),
        )
        .await?;
        s.apply(&Workload::job("report", 0).on("node-1").manifest()).await?;
        s.until("the Job is over", |view| view.pods_of("report").any(|pod| pod["status"]["phase"] == "Succeeded"))
            .await?;
        hold(s, "node-2").await?;
        s.publish(NEW)?;

        drain_is_held(s).await?;
        let evicted = || {
            Ok::<_, anyhow::Error>(Vec::from_iter(
                s.evictions()?
                    .iter()
                    .filter_map(|pod| pod.split('-').next())
                    .filter(|app| *app != "brupop")
                    .map(str::to_owned),
            ))
        };
        s.until("the guarded pod has moved", |view| {
            view.pods_of("guarded").all(|pod| pod["spec"]["nodeName"] == "node-2")
        })
        .await?;
        assert_eq!(evicted()?, ["guarded", "anchor"]);
        let_go(s).await?;
        s.run(&["node-1"], NEW).await?;
        assert_eq!(evicted()?, ["guarded", "anchor", "storage"]);
        Ok(())
    })
}

#[test]
fn pods_are_evicted_together_not_one_after_the_other() -> Result<()> {
    scenario(1).run(async |s| {
        s.deploy(Workload::deployment("web", 5).that("never-stops")).await?;
        s.publish(NEW)?;
        let stopping =
            |view: &View| view.pods_of("web").filter(|pod| pod["metadata"]["deletionTimestamp"].is_string()).count();
        s.until("all five are stopping at once", |view| stopping(view) == 5).await?;
        s.kubectl("annotate -n default pods --all sandbox/never-stops-").await?;
        s.all_run(NEW).await
    })
}

#[test]
fn a_stateful_pod_that_returns_elsewhere_under_its_name_is_not_evicted_again() -> Result<()> {
    scenario(2).run(async |s| {
        s.deploy(Workload::stateful_set("db", 1).on("node-1")).await?;
        s.deploy(anchor("node-1")).await?;
        hold(s, "node-2").await?;
        s.publish(NEW)?;
        s.until("it has moved", |view| view.pods_of("db").any(|pod| pod["spec"]["nodeName"] == "node-2")).await?;
        let_go(s).await?;
        s.run(&["node-1"], NEW).await?;
        assert_eq!(s.evictions()?.iter().filter(|pod| *pod == "db-0").count(), 1);
        Ok(())
    })
}

#[test]
fn an_eviction_names_the_uid_of_its_pod() -> Result<()> {
    scenario(1).run(async |s| {
        // The API server itself looks at what is on the wire, and refuses an eviction without the precondition.
        refuse_evictions(s, "has(object.deleteOptions) && has(object.deleteOptions.preconditions) && object.deleteOptions.preconditions.uid != ''").await?;
        s.deploy(Workload::deployment("web", 1)).await?;
        s.publish(NEW)?;
        s.all_run(NEW).await
    })
}

/// Has admission refuse every eviction for which `allowed` is false, and waits until it does.
pub async fn refuse_evictions(s: &Sandbox, allowed: &str) -> Result<()> {
    let rule =
        json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/eviction"]});
    let validations = json!([{"expression": allowed, "message": "the database says no"}]);
    for (kind, spec) in [
        (
            "ValidatingAdmissionPolicy",
            json!({"matchConstraints": {"resourceRules": [rule]}, "validations": validations}),
        ),
        ("ValidatingAdmissionPolicyBinding", json!({"policyName": "no", "validationActions": ["Deny"]})),
    ] {
        let object = json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": "no"}, "spec": spec});
        s.apply(&object.to_string()).await?;
    }
    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "db-0"}});
    s.poll("the policy is in force", async || {
        let answer =
            s.request("POST", "/api/v1/namespaces/default/pods/db-0/eviction?dryRun=All", Some(eviction.clone())).await;
        Ok(format!("{answer:?}").contains("the database says no"))
    })
    .await
}

#[test]
fn a_pod_that_comes_straight_back_is_evicted_once_and_then_left() -> Result<()> {
    scenario(1).run(async |s| {
        s.deploy(
            Workload::deployment("tolerant", 1).with("tolerations", json!([{"operator": "Exists"}])).that("may-stay"),
        )
        .await?;
        s.deploy(Workload::deployment("pinned", 1).with("nodeName", json!("node-1")).that("may-stay")).await?;
        s.publish(NEW)?;
        s.all_run(NEW).await?;
        assert_eq!(s.evictions()?.len(), 2);
        Ok(())
    })
}

#[test]
fn a_node_leaves_its_load_balancers_well_before_it_is_cordoned() -> Result<()> {
    scenario(1).set("exclude_from_lb_wait_time_in_sec", "3").run(async |s| {
        let nodes = s.record("v1", "Node", "node-1").await?;
        let shadows = s.record("brupop.bottlerocket.aws/v2", "BottlerocketShadow", "brs-node-1").await?;
        s.publish(NEW)?;
        let is_cordoned = |node: &Value| node["spec"]["unschedulable"] == true;
        s.until("it is cordoned", |_| nodes.borrow().iter().any(is_cordoned)).await?;
        let cordoned = Utc::now();
        s.all_run(NEW).await?;

        let is_labelled = |node: &Value| node["metadata"]["labels"][LOAD_BALANCER_LABEL] == "True";
        assert!(nodes.borrow().iter().take_while(|node| !is_cordoned(node)).any(is_labelled));
        // The wait is reckoned from the controller's timestamp, since a late watch would make it look shorter.
        let draining_since = |shadow: &Value| -> Option<DateTime<Utc>> {
            shadow["spec"]["admission"]["draining_since"].as_str()?.parse().ok()
        };
        let began = shadows.borrow().iter().find_map(draining_since).context("no drain began")?;
        assert!(cordoned - began >= TimeDelta::seconds(3), "{began} to {cordoned}");
        Ok(())
    })
}

#[test]
fn do_not_disrupt_on_a_pod_that_stays_holds_its_node_back() -> Result<()> {
    const KEY: &str = "karpenter.sh/do-not-disrupt";
    scenario(1).run(async |s| {
        s.deploy(Workload::daemon_set("backup").annotated(KEY, "true")).await?;
        s.deploy_static(Workload::pod("etcd").annotated(KEY, "true")).await?;
        s.publish(NEW)?;
        s.says("node-1", "Blocked", KEY).await?;
        s.kubectl(&format!("annotate -n default pods -l app=backup {KEY}-")).await?;
        s.says("node-1", "Blocked", "pod default/etcd-node-1").await?;
        s.kubectl(&format!("annotate -n default pods -l app=backup {KEY}=true")).await?;
        s.kubectl(&format!("annotate -n default pods -l app=etcd {KEY}-")).await?;
        s.says("node-1", "Blocked", "pod default/backup-").await?;
        assert_eq!(s.observer().cordons, [""; 0]);
        s.kubectl(&format!("annotate -n default pods -l app=backup {KEY}-")).await?;
        s.all_run(NEW).await
    })
}
