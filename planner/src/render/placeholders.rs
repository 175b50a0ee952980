//! Encodes placeholder pods. Their shape goes in, and the part of a pod's spec that the scheduler reads comes out.

use serde_json::{Value, json};

use crate::{
    cluster::{
        NodeSelector,
        resources::{CPU, PODS, STANDARD},
    },
    lifecycle::Placeholders,
    plan::PlaceholderSpec,
};

pub(super) fn spec(node: &str, placeholders: &Placeholders) -> PlaceholderSpec {
    let Placeholders { job, shape, count, expires_after } = placeholders;
    let mut resources = json!({});
    for (name, amount) in shape.requests.iter().filter(|(name, _)| *name != PODS) {
        let quantity = json!(if name == CPU { format!("{amount}m") } else { amount.to_string() });
        // Kubernetes wants a limit for every resource that cannot be overcommitted.
        if !STANDARD.contains(&name) {
            resources["limits"][name] = quantity.clone();
        }
        resources["requests"][name] = quantity;
    }
    let ports = shape.host_ports.iter();
    let ports: Value = ports
        .map(|host| json!({"containerPort": host.port, "hostPort": host.port, "protocol": host.protocol}))
        .collect();
    let tolerations: Value = shape.placement.tolerations.iter().map(|toleration| toleration.to_json()).collect();

    let mut pod = json!({"containers": [{"resources": resources, "ports": ports}], "tolerations": tolerations});
    if !shape.placement.selectors.is_empty() {
        let required = json!({"nodeSelectorTerms": NodeSelector::terms_of_all(&shape.placement.selectors)});
        pod["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"] = required;
    }
    PlaceholderSpec { job: job.clone(), node: node.into(), count: *count, expires_after: *expires_after, pod }
}
