//! The story `surge`. Two Services with one replica each are called through a whole rollout, and only one is surged.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::{cluster::SIMULATOR_IMAGE, suite::Suite};
use crate::{OPERATOR_CHART, View, objects};

const APPS: [&str; 2] = ["surged", "unsurged"];

pub(super) async fn a_lone_replica_fails_requests_unless_it_is_surged(suite: &Suite) -> Result<()> {
    suite.helm("upgrade --wait", OPERATOR_CHART, json!({"surge": {"enabled": true}})).await?;
    let policy = json!({
        "apiVersion": "brupop.bottlerocket.aws/v1",
        "kind": "UpdatePolicy",
        "metadata": {"name": "all"},
        "spec": {"availability": {"capacity": "Provision", "surge": {"matchLabels": {"app": "surged"}}}},
    });
    suite.apply(&policy.to_string()).await?;
    for app in APPS {
        suite.apply(&lone_replica(app).to_string()).await?;
    }
    for app in APPS {
        suite.until(&format!("{app} is Ready"), |view| view.ready_pods(app) == 1).await?;
    }
    let mut warm_up = Vec::new();
    for app in APPS {
        let client = format!("{app}-client");
        let address = suite.kubectl(&format!("get service {app} -n default -o jsonpath={{.spec.clusterIP}}")).await?;
        suite.run_pod(&client, &suite.control_plane, "client", &format!("http://{address}/")).await?;
        // kube-proxy may not know the new Service yet, so only what follows the first answer counts.
        suite.until_logged(&client, "ok").await?;
        warm_up.push(suite.logs(&client).await?.lines().count());
    }

    let version = suite.publish(None)?;
    suite.until("a placeholder pod runs the operator's image", has_ready_placeholder).await?;
    suite.wait_for_all_on(&version).await?;
    suite.until("the placeholders are gone", |view| !has_ready_placeholder(view)).await?;

    for (app, warm_up) in APPS.into_iter().zip(warm_up) {
        let client = format!("{app}-client");
        let log = suite.logs(&client).await?;
        let requests: Vec<&str> = log.lines().skip(warm_up).collect();
        let failed: Vec<&&str> = requests.iter().filter(|line| **line != "ok").collect();
        println!("kind: {app}: {} requests, {} failed", requests.len(), failed.len());
        ensure!(
            requests.len() > 100 && failed.is_empty() == (app == "surged"),
            "these requests to {app} failed: {failed:#?}"
        );
        suite.force_delete_pod(&client).await?;
        suite.kubectl(&format!("delete deployment,service {app} -n default")).await?;
    }
    suite.kubectl("delete updatepolicy all").await?;
    Ok(())
}

fn has_ready_placeholder(view: &View) -> bool {
    view.pods.iter().any(|(name, pod)| name.starts_with("brupop-placeholder") && objects::is_ready(pod))
}

/// A Deployment and its Service. The pod takes longer to become Ready than it goes on serving once it is told to stop.
fn lone_replica(app: &str) -> Value {
    let metadata = json!({"name": app, "namespace": "default"});
    let labels = json!({"app": app});
    let probe = json!({"httpGet": {"port": 8080}, "initialDelaySeconds": 10, "periodSeconds": 1, "timeoutSeconds": 5});
    let container = json!({"name": "main", "image": SIMULATOR_IMAGE, "args": ["web", "5"], "readinessProbe": probe});
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [container]}});
    let items = json!([
        {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": {"selector": {"matchLabels": labels}, "template": template}},
        {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": {"selector": labels, "ports": [{"port": 80, "targetPort": 8080}]}},
    ]);
    json!({"apiVersion": "v1", "kind": "List", "items": items})
}
