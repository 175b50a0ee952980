//! Which pods a drain evicts, in what order, and what it waits for.

use crate::prelude::*;

/// The workloads whose pods were evicted, in order, without the operator's own.
fn evicted_workloads(s: &Sandbox) -> Result<Vec<String>> {
    let mut workloads = Vec::new();
    for pod in s.evictions()? {
        let workload = pod.split('-').next().unwrap_or_default();
        if workload != "brupop" {
            workloads.push(workload.to_owned());
        }
    }
    Ok(workloads)
}

#[test]
fn daemon_mirror_and_finished_pods_stay_and_critical_ones_go_last() -> Result<()> {
    scenario(2).run(async |s| {
        s.deploy(Workload::daemon_set("logs")).await?;
        let critical = Workload::deployment("storage", 1)
            .prefer_node("node-1")
            .with_pod_spec("priorityClassName", json!("system-cluster-critical"));
        s.deploy(critical).await?;
        s.deploy(Workload::deployment("guarded", 1).prefer_node("node-1").pdb(1)).await?;
        s.deploy(anchor("node-1")).await?;
        let mirror_pod = Workload::pod("static")
            .with_pod_spec("nodeName", json!("node-1"))
            .annotated("kubernetes.io/config.mirror", "x")
            .with_pod_spec("automountServiceAccountToken", json!(false));
        s.deploy(mirror_pod).await?;
        s.apply(&Workload::job("report", 0).prefer_node("node-1").manifest()).await?;
        s.until("the Job is over", |view| view.pods_of("report").any(|pod| pod["status"]["phase"] == "Succeeded"))
            .await?;
        hold(s, "node-2").await?;
        s.publish(NEW)?;

        wait_until_anchor_is_evicted(s).await?;
        s.until("the guarded pod has moved", |view| {
            view.pods_of("guarded").all(|pod| pod["spec"]["nodeName"] == "node-2")
        })
        .await?;
        assert_eq!(evicted_workloads(s)?, ["guarded", "anchor"]);

        // The critical pod is evicted only when all the others have terminated.
        release_anchor(s).await?;
        s.wait_for_version(&["node-1"], NEW).await?;
        assert_eq!(evicted_workloads(s)?, ["guarded", "anchor", "storage"]);
        Ok(())
    })
}

#[test]
fn a_stateful_pod_that_returns_elsewhere_under_its_name_is_not_evicted_again() -> Result<()> {
    scenario(2).run(async |s| {
        s.deploy(Workload::stateful_set("db", 1).prefer_node("node-1")).await?;
        s.deploy(anchor("node-1")).await?;
        hold(s, "node-2").await?;
        s.publish(NEW)?;
        s.until("db-0 has moved", |view| view.pods_of("db").any(|pod| pod["spec"]["nodeName"] == "node-2")).await?;
        release_anchor(s).await?;
        s.wait_for_version(&["node-1"], NEW).await?;
        assert_eq!(s.evictions()?.iter().filter(|pod| *pod == "db-0").count(), 1);
        Ok(())
    })
}

#[test]
fn an_eviction_names_the_uid_of_its_pod() -> Result<()> {
    scenario(1).run(async |s| {
        // The API server itself looks at what is on the wire, and refuses an eviction without the precondition.
        let names_a_uid = "has(object.deleteOptions) && has(object.deleteOptions.preconditions) \
            && object.deleteOptions.preconditions.uid != ''";
        refuse_evictions(s, names_a_uid).await?;
        s.deploy(Workload::deployment("web", 1)).await?;
        s.publish(NEW)?;
        s.wait_for_all_on(NEW).await
    })
}

/// Installs the ValidatingAdmissionPolicy `no`, which refuses each eviction for which the CEL expression `allowed` is
/// false. Waits until the policy refuses a bare eviction of the pod `db-0`.
pub async fn refuse_evictions(s: &Sandbox, allowed: &str) -> Result<()> {
    let rule =
        json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/eviction"]});
    let policy = json!({
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingAdmissionPolicy",
        "metadata": {"name": "no"},
        "spec": {
            "matchConstraints": {"resourceRules": [rule]},
            "validations": [{"expression": allowed, "message": "the database says no"}],
        },
    });
    s.apply(&policy.to_string()).await?;
    let binding = json!({
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingAdmissionPolicyBinding",
        "metadata": {"name": "no"},
        "spec": {"policyName": "no", "validationActions": ["Deny"]},
    });
    s.apply(&binding.to_string()).await?;

    s.poll("the policy is in force", async || {
        let answer = dry_run_eviction(s, "db-0").await;
        Ok(format!("{answer:?}").contains("the database says no"))
    })
    .await
}

/// Asks the API server whether it would evict a pod of the namespace `default`.
pub async fn dry_run_eviction(s: &Sandbox, pod: &str) -> Result<Value> {
    let path = format!("/api/v1/namespaces/default/pods/{pod}/eviction?dryRun=All");
    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}});
    s.request("POST", &path, Some(eviction)).await
}

#[test]
fn a_pod_that_comes_straight_back_is_evicted_once_and_then_left() -> Result<()> {
    scenario(1).run(async |s| {
        let tolerant =
            Workload::deployment("tolerant", 1).with_pod_spec("tolerations", json!([{"operator": "Exists"}]));
        s.deploy(tolerant.with_behavior("may-stay")).await?;
        let pinned = Workload::deployment("pinned", 1).with_pod_spec("nodeName", json!("node-1"));
        s.deploy(pinned.with_behavior("may-stay")).await?;

        s.publish(NEW)?;
        s.wait_for_all_on(NEW).await?;
        assert_eq!(s.evictions()?.len(), 2);
        Ok(())
    })
}
