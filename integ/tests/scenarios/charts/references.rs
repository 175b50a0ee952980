//! Every name, selector and port that a rendered object refers to exists among the rendered objects.

use anyhow::ensure;

use super::{
    helm::{all_features, render, render_chart},
    objects::{container, find, has_item_with, pod_template, selected_workload, selects, text},
};
use crate::prelude::{CRD_CHART, Context, Result, Value, items, json};

/// Fails if `object` refers to something that is not among `objects`.
fn check_references(objects: &[Value], object: &Value) -> Result<()> {
    let spec = &object["spec"];
    match text(&object["kind"]) {
        "DaemonSet" | "Deployment" | "Job" => check_workload(objects, object)?,
        "RoleBinding" | "ClusterRoleBinding" => check_binding(objects, object)?,
        "ValidatingWebhookConfiguration" => {
            for webhook in items(&object["webhooks"]) {
                check_webhook(objects, webhook)?;
            }
        }
        "CustomResourceDefinition" if spec["conversion"]["strategy"] == "Webhook" => {
            check_webhook(objects, &spec["conversion"]["webhook"])?;
        }
        "Service" => {
            for port in items(&spec["ports"]) {
                check_container_port(objects, &spec["selector"], &port["targetPort"])?;
            }
        }
        "PodDisruptionBudget" => {
            selected_workload(objects, &spec["selector"]["matchLabels"])?;
        }
        "NetworkPolicy" => check_network_policy(objects, spec)?,
        "ServiceMonitor" => check_service_monitor(objects, spec)?,
        "Certificate" => {
            let issuer = &spec["issuerRef"];
            find(objects, (text(&issuer["kind"]), text(&issuer["name"])))?;
        }
        "Issuer" if spec["ca"].is_object() => {
            let secret = &spec["ca"]["secretName"];
            ensure!(objects.iter().any(|other| other["spec"]["secretName"] == *secret), "nothing issues {secret}");
        }
        _ => {}
    }
    Ok(())
}

/// The object of `kind` that has the `name` and the `namespace` in `reference`.
fn resolve<'a>(objects: &'a [Value], kind: &str, reference: &Value) -> Result<&'a Value> {
    let found = find(objects, (kind, text(&reference["name"])))?;
    ensure!(found["metadata"]["namespace"] == reference["namespace"], "{reference} is in another namespace");
    Ok(found)
}

fn check_workload(objects: &[Value], workload: &Value) -> Result<()> {
    let pod_spec = &pod_template(workload)["spec"];
    let account = json!({"name": pod_spec["serviceAccountName"], "namespace": workload["metadata"]["namespace"]});
    resolve(objects, "ServiceAccount", &account)?;
    if let Some(class) = pod_spec["priorityClassName"].as_str() {
        find(objects, ("PriorityClass", class))?;
    }
    for mount in items(&container(workload)["volumeMounts"]) {
        ensure!(has_item_with(&pod_spec["volumes"], "name", &mount["name"]), "{mount} has no volume");
    }
    // Kubernetes generates the selector of a Job.
    if workload["kind"] != "Job" {
        let selected = selected_workload(objects, &workload["spec"]["selector"]["matchLabels"])?;
        ensure!(selected == workload, "it selects the pods of another workload");
    }
    Ok(())
}

fn check_binding(objects: &[Value], binding: &Value) -> Result<()> {
    let role_ref = &binding["roleRef"];
    let role = json!({"name": role_ref["name"], "namespace": binding["metadata"]["namespace"]});
    resolve(objects, text(&role_ref["kind"]), &role)?;
    for subject in items(&binding["subjects"]) {
        resolve(objects, text(&subject["kind"]), subject)?;
    }
    Ok(())
}

fn check_webhook(objects: &[Value], webhook: &Value) -> Result<()> {
    let reference = &webhook["clientConfig"]["service"];
    let service = resolve(objects, "Service", reference)?;
    ensure!(has_item_with(&service["spec"]["ports"], "port", &reference["port"]), "{reference} has the wrong port");
    Ok(())
}

/// Fails unless the pods that `selector` matches listen on `port`.
fn check_container_port(objects: &[Value], selector: &Value, port: &Value) -> Result<()> {
    let workload = selected_workload(objects, selector)?;
    ensure!(has_item_with(&container(workload)["ports"], "containerPort", port), "nothing listens on {port}");
    Ok(())
}

fn check_network_policy(objects: &[Value], spec: &Value) -> Result<()> {
    let selector = &spec["podSelector"]["matchLabels"];
    selected_workload(objects, selector)?;
    for rule in items(&spec["ingress"]) {
        for port in items(&rule["ports"]) {
            check_container_port(objects, selector, &port["port"])?;
        }
    }
    Ok(())
}

fn check_service_monitor(objects: &[Value], spec: &Value) -> Result<()> {
    let selector = &spec["selector"]["matchLabels"];
    let service = objects.iter().find(|other| other["kind"] == "Service" && selects(selector, other));
    let ports = &service.context("it selects no Service")?["spec"]["ports"];
    for endpoint in items(&spec["endpoints"]) {
        ensure!(has_item_with(ports, "name", &endpoint["port"]), "{endpoint} has the wrong port");
    }
    Ok(())
}

#[test]
fn every_name_that_the_charts_refer_to_exists() -> Result<()> {
    for values in [json!({}), all_features()] {
        let objects = [render_chart(CRD_CHART, &values)?, render(&values)?].concat();
        for object in &objects {
            check_references(&objects, object)
                .with_context(|| format!("{} {}, with {values}", object["kind"], object["metadata"]["name"]))?;
        }
    }
    Ok(())
}
