//! Scenarios for `availability.surge`, with the real Deployment, ReplicaSet and disruption controllers.

use brupop_integ::objects;

use crate::prelude::*;

const ANNOTATION: &str = "brupop.bottlerocket.aws/detached-from";
const CONTROLLER: &str = "--as=system:serviceaccount:brupop-bottlerocket-aws:brupop-controller-service-account";

fn detached_pod<'v>(view: &'v View, app: &'v str) -> Option<&'v Value> {
    view.pods_of(app).find(|pod| pod["metadata"]["annotations"][ANNOTATION].is_string())
}

/// How many pods of an app the controller has detached.
fn surges(s: &Sandbox, app: &str) -> Result<usize> {
    Ok(s.logs("brupop-controller")?.matches(&format!("detached pod default/{app}-")).count())
}

/// Starts the surge of `web` on node-1, and returns its pod's name. No replacement can be scheduled.
async fn start_hopeless_surge(s: &Sandbox, timeout: &str) -> Result<String> {
    s.apply_policy("all", &format!("{{availability: {{surge: {{}}, timeout: {timeout}}}}}")).await?;
    s.publish(NEW)?;
    s.brs("retry --node node-1").await.ok();
    let is_waiting = |view: &View| detached_pod(view, "web").is_some() && view.pods_of("web").count() == 2;
    s.until("the pod is detached, and has a replacement", is_waiting).await?;
    Ok(objects::name(detached_pod(&s.view(), "web").context("no pod is detached")?).to_owned())
}

async fn wait_until_put_back(s: &Sandbox, pod: &str) -> Result<()> {
    s.until("the pod is put back", |view| {
        let pods: Vec<&Value> = view.pods_of("web").collect();
        let is_adopted = |only: &Value| objects::name(only) == pod && objects::owner_kind(only) == Some("ReplicaSet");
        matches!(pods[..], [only] if is_adopted(only))
            && detached_pod(view, "web").is_none()
            && !view.is_cordoned("node-1")
    })
    .await
}

#[test]
fn lone_replicas_stay_up_under_any_budget_and_move_once() -> Result<()> {
    scenario(3).set("surge.enabled", true).run(async |s| {
        let apps = ["free", "least", "never"];
        let lone = |app: &str| Workload::deployment(app, 1).starts_in(700);
        s.kubectl("taint node node-1 node-3 keep=off:NoSchedule").await?;
        s.deploy(lone("free")).await?;
        s.deploy(lone("least")).await?;
        s.kubectl("create pdb least -n default --selector=app=least --min-available=1").await?;
        s.deploy(lone("never").pdb(0)).await?;
        s.deploy(Workload::stateful_set("db", 1).starts_in(700)).await?;
        s.kubectl("taint node node-1 node-3 keep-").await?;
        let specs = async || s.kubectl("get deployments -n default -o jsonpath={.items[*].metadata.generation}").await;
        let specs_before = specs().await?;

        let policy = "availability: {surge: {}}, rollout: {steerPods: true}, drain: {unmanagedPods: Block}";
        s.apply_policy("all", &format!("{{{policy}}}")).await?;
        assert_contains(s.brs("doctor").await?, "ok: budgets");
        let plan = s.brs("plan --assume-version 1.21.0").await?;
        assert_contains(&plan, "default/db-0  it belongs to a StatefulSet");
        assert!(!plan.contains("Left out"), "{plan}");

        // The canary has none of the pods, so that there is an updated node to move to.
        hold(s, "node-2 node-3").await?;
        s.publish(NEW)?;
        s.wait_for_version(&["node-1"], NEW).await?;
        // The replacements must pass over node-3, which is empty too, but has yet to be updated.
        s.change_host("node-3", |host| host.faults.download_stalls = true)?;
        unhold(s).await?;
        s.wait_for_version(&["node-2"], NEW).await?;
        s.change_host("node-3", |host| host.faults.download_stalls = false)?;
        s.wait_for_all_on(NEW).await?;

        assert_eq!(s.observer().downtimes, ["db"]);
        assert_eq!(specs().await?, specs_before);
        for app in apps {
            assert_eq!(
                s.view().pods_of(app).map(|pod| pod["spec"]["nodeName"].clone()).collect::<Vec<_>>(),
                ["node-1"]
            );
            assert_eq!(surges(s, app)?, 1, "{app}");
        }
        Ok(())
    })
}

#[test]
fn a_surge_is_undone_after_a_timeout_a_crash_a_cleanup_and_the_loss_of_its_deployment() -> Result<()> {
    scenario(1).set("surge.enabled", true).set("controller.replicas", 1).run(async |s| {
        s.deploy(Workload::deployment("web", 1)).await?;
        let pod = start_hopeless_surge(s, "3s").await?;
        s.wait_for_reason("node-1", "Blocked", "no replacement for pod default/web-").await?;
        wait_until_put_back(s, &pod).await?;

        // A new controller knows of the surge only from the pod.
        start_hopeless_surge(s, "1h").await?;
        s.scale(CONTROLLER_DEPLOYMENT, 0).await?;
        hold(s, "node-1").await?;
        s.scale(CONTROLLER_DEPLOYMENT, 1).await?;
        wait_until_put_back(s, &pod).await?;

        unhold(s).await?;
        start_hopeless_surge(s, "1h").await?;
        s.scale(CONTROLLER_DEPLOYMENT, 0).await?;
        assert_contains(s.brs("cleanup").await?, "Nothing of the operator is left");
        wait_until_put_back(s, &pod).await?;
        assert_eq!(s.observer().downtimes, [""; 0]);

        s.scale(CONTROLLER_DEPLOYMENT, 1).await?;
        s.brs("resume --all").await?;
        start_hopeless_surge(s, "1h").await?;
        s.scale(CONTROLLER_DEPLOYMENT, 0).await?;
        s.kubectl("delete deployment web -n default --cascade=foreground").await?;
        hold(s, "node-1").await?;
        s.scale(CONTROLLER_DEPLOYMENT, 1).await?;
        s.until("the orphan is gone", |view| view.pods_of("web").count() == 0).await
    })
}

#[test]
fn helm_uninstall_puts_a_detached_pod_back() -> Result<()> {
    scenario(1).set("surge.enabled", true).uninstalled().run(async |s| {
        s.helm("install", CRD_CHART).await?;
        s.helm("install", OPERATOR_CHART).await?;
        s.wait_for_operator().await?;
        s.deploy(Workload::deployment("web", 1)).await?;
        let pod = start_hopeless_surge(s, "1h").await?;
        s.uninstall("").await?;
        wait_until_put_back(s, &pod).await
    })
}

#[test]
fn the_controller_may_patch_pods_only_with_surge_enabled_and_only_to_detach_them() -> Result<()> {
    scenario(1).run(async |s| {
        s.deploy(Workload::deployment("web", 1)).await?;
        let pod = s.view().pods_of("web").next().cloned().context("no pod")?;
        let replica_set = &pod["metadata"]["ownerReferences"][0]["name"];
        let patch = async |patch: Value| {
            let name = objects::name(&pod);
            s.kubectl(&format!("patch pod {name} -n default {CONTROLLER} --dry-run=server -p {patch}")).await
        };
        let detach = |name: &Value| json!({"metadata": {"labels": {"pod-template-hash": null}, "annotations": {ANNOTATION: name}}});
        assert_contains(format!("{:#}", patch(detach(replica_set)).await.unwrap_err()), "is forbidden");

        s.upgrade("surge", json!({"enabled": true})).await?;
        let other_set = json!(format!("other-{}", pod["metadata"]["labels"]["pod-template-hash"].as_str().context("no hash")?));
        for forbidden in [
            json!({"spec": {"containers": [{"name": "main", "image": "other"}]}}),
            json!({"metadata": {"labels": {"app": "other"}}}),
            json!({"metadata": {"labels": {"app": null}}}),
            json!({"metadata": {"labels": {"pod-template-hash": "other"}}}),
            json!({"metadata": {"labels": {"pod-template-hash": null}}}),
            json!({"metadata": {"annotations": {"other": "x"}}}),
            json!({"metadata": {"annotations": {ANNOTATION: replica_set}}}),
            json!({"metadata": {"finalizers": ["example.com/other"]}}),
            detach(&other_set),
        ] {
            let is_denied = async || Ok(patch(forbidden.clone()).await.is_err_and(|error| format!("{error:#}").contains("the controller may")));
            s.poll(&format!("the admission policy denies {forbidden}"), is_denied).await?;
        }
        patch(detach(replica_set)).await?;
        Ok(())
    })
}
