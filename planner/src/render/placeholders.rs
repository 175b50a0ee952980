//! Encodes placeholder pods. Their shape goes in, and the part of a pod's spec that the scheduler reads comes out.

use serde_json::{Value, json};

use crate::{
    cluster::{
        NodeSelector,
        resources::{CPU, PODS, Requests},
    },
    lifecycle::Placeholders,
    plan::PlaceholderSpec,
};

/// The lowest limits under which a placeholder's program starts.
const LEAST_LIMITS: [(&str, u64); 2] = [(CPU, 10), ("memory", 32 << 20)];

pub(super) fn spec(node: &str, placeholders: &Placeholders) -> PlaceholderSpec {
    let Placeholders { job, shape, count, expires_after } = placeholders;
    let ports = shape.host_ports.iter();
    let ports: Value = ports
        .map(|host| json!({"containerPort": host.port, "hostPort": host.port, "protocol": host.protocol}))
        .collect();
    let tolerations: Value = shape.placement.tolerations.iter().map(|toleration| toleration.to_json()).collect();

    let mut pod =
        json!({"containers": [{"resources": resources(shape.requests), "ports": ports}], "tolerations": tolerations});
    if !shape.placement.selectors.is_empty() {
        let required = json!({"nodeSelectorTerms": NodeSelector::terms_of_all(&shape.placement.selectors)});
        pod["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"] = required;
    }
    PlaceholderSpec { job: job.clone(), node: node.into(), count: *count, expires_after: *expires_after, pod }
}

/// Every resource has a limit, and CPU and memory are always named. A ResourceQuota refuses a pod that omits what it counts.
fn resources(requests: &Requests) -> Value {
    let quantity = |name, amount: u64| json!(if name == CPU { format!("{amount}m") } else { amount.to_string() });
    let mut resources = json!({});
    for (name, amount) in requests.iter().filter(|(name, _)| *name != PODS) {
        resources["requests"][name] = quantity(name, amount);
        resources["limits"][name] = quantity(name, amount);
    }
    for (name, least) in LEAST_LIMITS {
        resources["requests"][name] = quantity(name, requests.get(name));
        resources["limits"][name] = quantity(name, requests.get(name).max(least));
    }
    resources
}
