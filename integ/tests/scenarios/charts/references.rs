//! Every name that a rendered object refers to exists.

use super::*;

/// Fails if `object` refers to something that is not among `objects`.
fn check_references(objects: &[Value], object: &Value) -> Result<()> {
    let resolve = |kind: &str, reference: &Value| -> Result<Value> {
        let found = find(objects, (kind, text(&reference["name"])))?;
        ensure!(found["metadata"]["namespace"] == reference["namespace"], "{reference} is in another namespace");
        Ok(found.clone())
    };
    let serves = |webhook: &Value| -> Result<()> {
        let reference = &webhook["clientConfig"]["service"];
        let service = resolve("Service", reference)?;
        ensure!(any_has(&service["spec"]["ports"], "port", &reference["port"]), "{reference} has the wrong port");
        Ok(())
    };
    let listens = |selector: &Value, port: &Value| -> Result<()> {
        let ports = &container(selected(objects, selector)?)["ports"];
        ensure!(any_has(ports, "containerPort", port), "nothing listens on {port}");
        Ok(())
    };
    let spec = &object["spec"];
    let namespace = &object["metadata"]["namespace"];
    match text(&object["kind"]) {
        "DaemonSet" | "Deployment" | "Job" => {
            let pod_spec = &pod(object)["spec"];
            resolve("ServiceAccount", &json!({"name": pod_spec["serviceAccountName"], "namespace": namespace}))?;
            if let Some(class) = pod_spec["priorityClassName"].as_str() {
                find(objects, ("PriorityClass", class))?;
            }
            for mount in items(&container(object)["volumeMounts"]) {
                ensure!(any_has(&pod_spec["volumes"], "name", &mount["name"]), "{mount} has no volume");
            }
            if object["kind"] != "Job" {
                ensure!(selected(objects, &spec["selector"]["matchLabels"])? == object, "it selects another's pods");
            }
        }
        "RoleBinding" | "ClusterRoleBinding" => {
            let role = &object["roleRef"];
            resolve(text(&role["kind"]), &json!({"name": role["name"], "namespace": namespace}))?;
            for subject in items(&object["subjects"]) {
                resolve(text(&subject["kind"]), subject)?;
            }
        }
        "ValidatingWebhookConfiguration" => items(&object["webhooks"]).iter().try_for_each(serves)?,
        "CustomResourceDefinition" if spec["conversion"]["strategy"] == "Webhook" => {
            serves(&spec["conversion"]["webhook"])?;
        }
        "Service" => {
            for port in items(&spec["ports"]) {
                listens(&spec["selector"], &port["targetPort"])?;
            }
        }
        "PodDisruptionBudget" => {
            selected(objects, &spec["selector"]["matchLabels"])?;
        }
        "NetworkPolicy" => {
            let selector = &spec["podSelector"]["matchLabels"];
            selected(objects, selector)?;
            for port in items(&spec["ingress"]).iter().flat_map(|rule| items(&rule["ports"])) {
                listens(selector, &port["port"])?;
            }
        }
        "ServiceMonitor" => {
            let selector = &spec["selector"]["matchLabels"];
            let service = objects.iter().find(|other| other["kind"] == "Service" && selects(selector, other));
            let ports = &service.context("it selects no Service")?["spec"]["ports"];
            for endpoint in items(&spec["endpoints"]) {
                ensure!(any_has(ports, "name", &endpoint["port"]), "{endpoint} has the wrong port");
            }
        }
        "Certificate" => {
            find(objects, (text(&spec["issuerRef"]["kind"]), text(&spec["issuerRef"]["name"])))?;
        }
        "Issuer" if spec["ca"].is_object() => {
            let secret = &spec["ca"]["secretName"];
            ensure!(objects.iter().any(|other| other["spec"]["secretName"] == *secret), "nothing issues {secret}");
        }
        _ => {}
    }
    Ok(())
}

#[test]
fn every_name_that_the_charts_refer_to_exists() -> Result<()> {
    for values in [json!({}), everything()] {
        let objects = [render_chart(CRD_CHART, &values)?, render(&values)?].concat();
        for object in &objects {
            check_references(&objects, object)
                .with_context(|| format!("{} {}, with {values}", object["kind"], object["metadata"]["name"]))?;
        }
    }
    Ok(())
}
