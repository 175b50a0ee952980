//! The flags of kured that say when and how a node is rebooted. They go in, and an UpdatePolicy comes out.

use anyhow::{Context, Result};
use models::{
    linux::{DRIVER, DRIVER_LABEL},
    policy::UpdatePolicySpec,
    text::BadValue,
    time::Span,
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    flags::{self, Flags},
    installation::Installation,
    notes::Notes,
    schedule, selector,
};

const LOAD_BALANCER_LABEL: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
/// The policy's priority. Without one, a policy that selects every node could take these too, with its own windows.
const PRIORITY: i32 = 10;

pub(super) fn from_flags(flags: &mut Flags, installation: &Installation, notes: &mut Notes) -> Result<Value> {
    let mut spec = json!({
        "nodeSelector": {"matchLabels": {DRIVER_LABEL: DRIVER}},
        "priority": PRIORITY,
        "schedule": schedule(flags, installation, notes)?,
        "rollout": rollout(flags, notes)?,
        "drain": drain(flags, notes)?,
        "gates": {"prometheus": prometheus_gate(flags)?.map(|gate| [gate]), "blockingPods": blocking_pods(flags)?},
    });
    remove_empty_fields(&mut spec);
    UpdatePolicySpec::deserialize(&spec)?.rules().context("the policy would be invalid")?;
    Ok(
        json!({"apiVersion": "brupop.bottlerocket.aws/v1", "kind": "UpdatePolicy", "metadata": {"name": DRIVER}, "spec": spec}),
    )
}

fn schedule(flags: &mut Flags, installation: &Installation, notes: &mut Notes) -> Result<Value> {
    let windows = schedule::windows(flags)?;
    let mut zone = flags.take("time-zone")?;
    if zone.as_deref() == Some("Local") {
        zone = flags::variables(&installation.container).get("TZ").copied().flatten().map(String::from);
        if zone.is_none() {
            notes.add(
                "time-zone",
                "Local is taken as UTC, the zone of kured's image. If the pod has another, set schedule.timeZone",
            );
        }
    }
    if !windows.is_empty() && zone.as_ref().is_some_and(|zone| zone != "UTC") {
        notes.add(
            "end-time",
            "a window lasts for its duration, so one in which the clocks change ends an hour off kured's",
        );
    }
    Ok(json!({"timeZone": zone, "windows": windows}))
}

fn rollout(flags: &mut Flags, notes: &mut Notes) -> Result<Value> {
    let count = |text: &str| text.parse::<u32>().map_err(|_| BadValue::new(text, "is not a number of nodes", "2"));
    // kured takes any concurrency below 2 for one lock.
    let concurrency = flags.take_parsed("concurrency", count)?.unwrap_or(1).max(1);
    if concurrency > 1 {
        notes.add("concurrency", "one node reboots first, and the others follow once it is healthy");
    }
    let steers_pods = flags.take("prefer-no-schedule-taint")?.is_some();
    if steers_pods {
        notes.add("prefer-no-schedule-taint", "the taint's key is always brupop.bottlerocket.aws/update-pending");
    }
    Ok(json!({
        "maxUnavailable": concurrency,
        "soak": flags.take_duration("lock-release-delay")?,
        "steerPods": steers_pods.then_some(true),
    }))
}

fn drain(flags: &mut Flags, notes: &mut Notes) -> Result<Value> {
    let timeout = flags.take_duration("drain-timeout")?;
    if timeout.is_none() {
        notes.add(
            "drain-timeout",
            "kured's drain has no end. Here it fails after drain.timeout, and is tried again later",
        );
    }
    let skipped = match flags.take_parsed("drain-pod-selector", selector::parse)?.as_deref() {
        None => None,
        Some([only]) => Some(json!({"matchExpressions": [selector::negated(only)]})),
        Some(_) => {
            notes.add(
                "drain-pod-selector",
                "no selector is the opposite of several terms, so every pod is evicted. See drain.skipPods",
            );
            None
        }
    };
    Ok(json!({"timeout": timeout, "skipPods": skipped, "loadBalancerWait": load_balancer_wait(flags, notes)?}))
}

/// kured's labels and its delay are mostly used to take a node out of load balancers.
fn load_balancer_wait(flags: &mut Flags, notes: &mut Notes) -> Result<Option<Span>> {
    let is_for_load_balancers = |label: &String| label.split('=').next() == Some(LOAD_BALANCER_LABEL);
    let before = flags.take_list("pre-reboot-node-labels")?;
    let after = flags.take_list("post-reboot-node-labels")?;
    for (flag, labels, hooks) in
        [("pre-reboot-node-labels", &before, "beforeDrain"), ("post-reboot-node-labels", &after, "afterReboot")]
    {
        if !labels.iter().all(is_for_load_balancers) {
            notes.add(flag, &format!("the operator sets no labels of yours. A Job in hooks.{hooks} can"));
        }
    }
    let leaves_load_balancers = before.iter().any(is_for_load_balancers);
    let delay = flags.take_duration("drain-delay")?;
    if delay.is_some() && !leaves_load_balancers {
        notes.add("drain-delay", "drain.loadBalancerWait also takes the node out of load balancers until it is back");
    }
    Ok(delay.or(leaves_load_balancers.then_some(Span::seconds(1))))
}

fn prometheus_gate(flags: &mut Flags) -> Result<Option<Value>> {
    let operator = if flags.take_switch("alert-filter-match-only")? { "=~" } else { "!~" };
    let mut matchers = Vec::new();
    if let Some(regexp) = flags.take("alert-filter-regexp")? {
        // kured's expression may match any part of a name, and Prometheus' must match all of it.
        matchers.push(format!("alertname{operator}{}", json!(format!(".*(?:{regexp}).*"))));
    }
    if flags.take_switch("alert-firing-only")? {
        matchers.push(r#"alertstate="firing""#.into());
    }
    let query = if matchers.is_empty() { "ALERTS".into() } else { format!("ALERTS{{{}}}", matchers.join(",")) };
    Ok(flags.take("prometheus-url")?.map(|url| json!({"name": "alerts", "url": url, "query": query})))
}

fn blocking_pods(flags: &mut Flags) -> Result<Vec<Value>> {
    let mut selectors = Vec::new();
    for text in flags.take_all("blocking-pod-selector")? {
        selectors.push(json!({"matchExpressions": selector::parse(&text).context("blocking-pod-selector")?}));
    }
    Ok(selectors)
}

/// Removes each field that is null, or is an empty list or map, at every depth.
pub(super) fn remove_empty_fields(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(remove_empty_fields),
        Value::Object(fields) => fields.retain(|_, field| {
            remove_empty_fields(field);
            ![json!(null), json!([]), json!({})].contains(field)
        }),
        _ => {}
    }
}
