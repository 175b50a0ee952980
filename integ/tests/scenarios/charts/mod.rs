//! What the charts render. These need only helm.

mod compatibility;
mod references;
mod values;

use std::{
    io::Write,
    process::{Command, Stdio},
};

use anyhow::ensure;

use crate::prelude::{CRD_CHART, Context, NAMESPACE, OPERATOR_CHART, Result, Value, has, json};

const COMPONENT: &str = "brupop.bottlerocket.aws/component";

/// An object's kind and name.
type Id<'a> = (&'a str, &'a str);

const AGENT: Id<'static> = ("DaemonSet", "brupop-agent");
const APISERVER: Id<'static> = ("Deployment", "brupop-apiserver");
const CONTROLLER: Id<'static> = ("Deployment", "brupop-controller-deployment");
const API_SERVICE: Id<'static> = ("Service", "brupop-apiserver");
const METRICS_SERVICE: Id<'static> = ("Service", "brupop-controller-server");
const WORKLOADS: [(&str, Id<'static>); 3] = [("agent", AGENT), ("apiserver", APISERVER), ("controller", CONTROLLER)];

/// What helm prints. If it fails, its complaint is the error.
fn helm(arguments: &[&str], chart: &str, values: &Value) -> Result<String> {
    let mut child = Command::new(brupop_integ::tool("helm")?)
        .args(arguments)
        .args(["--kubeconfig=/dev/null", "--values=-", "brupop"])
        .arg(brupop_integ::repository().join("deploy/charts").join(chart))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()?;
    child.stdin.take().context("no stdin")?.write_all(values.to_string().as_bytes())?;
    let output = child.wait_with_output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

pub fn render_chart(chart: &str, values: &Value) -> Result<Vec<Value>> {
    let text = helm(&["template"], chart, values)?;
    Ok(serde_saphyr::from_multiple::<Value>(&text)?.into_iter().filter(|object| !object.is_null()).collect())
}

fn render(values: &Value) -> Result<Vec<Value>> {
    render_chart(OPERATOR_CHART, values)
}

fn refusal(values: &Value) -> Result<String> {
    let error = helm(&["template"], OPERATOR_CHART, values).err().with_context(|| format!("{values} is accepted"))?;
    Ok(error.to_string())
}

fn notes(values: &Value) -> Result<String> {
    let printed = helm(&["install", "--dry-run=client"], OPERATOR_CHART, values)?;
    Ok(printed.split_once("\nNOTES:\n").context("no notes")?.1.to_owned())
}

/// Values that set only the one at a dotted `path`.
fn set(path: &str, value: Value) -> Value {
    path.rsplit('.').fold(value, |inner, key| json!({key: inner}))
}

/// Values that turn on all that is optional, and move what both charts must agree on.
fn everything() -> Value {
    let on = json!({"enabled": true});
    json!({
        "namespace": "kube-system",
        "createNamespace": true,
        "apiserver_internal_port": 9443,
        "apiserver_service_port": 444,
        "apiserver": {"hostNetwork": true},
        "certManager": on,
        "clusterApi": {"enabled": true, "kubeconfigSecret": "management"},
        "decommission": true,
        "gates": {"secrets": ["prometheus"]},
        "grafana": {"dashboard": on},
        "networkPolicy": {"enabled": true, "metricsFrom": [{"namespaceSelector": {}}]},
        "notifications": {"secretName": "chat"},
        "prometheus": {"controller": {"serviceMonitor": on}, "apiserver": {"serviceMonitor": on}, "rules": on},
        "tracing": {"endpoint": "http://collector.monitoring:4318"},
    })
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map(Vec::as_slice).unwrap_or_default()
}

fn find<'a>(objects: &'a [Value], (kind, name): Id<'_>) -> Result<&'a Value> {
    let found = objects.iter().find(|object| object["kind"] == kind && object["metadata"]["name"] == name);
    found.with_context(|| format!("there is no {kind} {name:?}"))
}

fn hooks(objects: &[Value]) -> Vec<&Value> {
    objects.iter().filter(|object| object["metadata"]["annotations"]["helm.sh/hook"].is_string()).collect()
}

fn pod(workload: &Value) -> &Value {
    &workload["spec"]["template"]
}

fn container(workload: &Value) -> &Value {
    &pod(workload)["spec"]["containers"][0]
}

fn variable<'a>(workload: &'a Value, name: &str) -> Option<&'a str> {
    items(&container(workload)["env"]).iter().find(|entry| entry["name"] == name)?["value"].as_str()
}

fn selects(selector: &Value, object: &Value) -> bool {
    let labels = &object["metadata"]["labels"];
    selector.as_object().is_some_and(|wanted| wanted.iter().all(|(key, value)| labels[key] == *value))
}

/// The one workload whose pods `selector` matches.
fn selected<'a>(objects: &'a [Value], selector: &Value) -> Result<&'a Value> {
    let found: Vec<&Value> = objects.iter().filter(|object| selects(selector, pod(object))).collect();
    ensure!(found.len() == 1, "{selector} matches {} workloads", found.len());
    Ok(found[0])
}

fn any_has(list: &Value, field: &str, value: &Value) -> bool {
    items(list).iter().any(|item| item[field] == *value)
}

#[test]
fn a_value_of_the_wrong_type_is_refused_by_name() -> Result<()> {
    for (path, value) in [
        ("namespace", json!("Not_A_Name")),
        ("image", json!({"repository": "brupop"})),
        ("image_pull_secrets", json!(true)),
        ("max_concurrent_updates", json!(-1)),
        ("max_concurrent_updates", json!("many")),
        ("scheduler_cron_expression", json!(5)),
        ("update_window_start", json!("9am")),
        ("exclude_from_lb_wait_time_in_sec", json!(1.5)),
        ("apiserver_internal_port", json!("65536")),
        ("apiserver_service_port", json!(0)),
        ("logging.formatter", json!("fancy")),
        ("logging.ansi_enabled", json!("yes")),
        ("logging.agent.tracing_filter", json!(["info"])),
        ("podLabels", json!(["team"])),
        ("prometheus.controller.serviceMonitor.enabled", json!(1)),
        ("placement.agent.tolerations", json!({"operator": "Exists"})),
        ("placement.controller.nodeSelector", json!("system")),
        ("resources.apiserver.resources", json!("small")),
        ("decommission", json!("soon")),
        ("cleanupOnUninstall", json!(0)),
        ("apiserver.podDisruptionBudget", json!(false)),
        ("networkPolicy.metricsFrom", json!(["monitoring"])),
    ] {
        has(refusal(&set(path, value))?, &format!("at '/{}", path.replace('.', "/")));
    }
    has(refusal(&json!({"image_pull_secrets": "name: registry"}))?, "image_pull_secrets must be a list");
    has(refusal(&json!({"placement": {"agent": null}}))?, "placement.agent is null");
    Ok(())
}

#[test]
fn labels_and_annotations_reach_each_components_objects() -> Result<()> {
    for (component, workload, service) in [
        ("agent", AGENT, None),
        ("apiserver", APISERVER, Some(API_SERVICE)),
        ("controller", CONTROLLER, Some(METRICS_SERVICE)),
    ] {
        let mut own = json!({
            "labels": {"mine": 1},
            "annotations": {"mine": 2},
            "podLabels": {"mine": 3},
            "podAnnotations": {"mine": 4},
        });
        let mut expected = vec![(workload, "/metadata", "1", "2"), (workload, "/spec/template/metadata", "3", "4")];
        if let Some(service) = service {
            own["service"] = json!({"labels": {"mine": true}, "annotations": {"mine": "a: b"}});
            expected.push((service, "/metadata", "true", "a: b"));
        }
        let objects = render(&set(component, own))?;
        for (id, pointer, label, annotation) in expected {
            let metadata = find(&objects, id)?.pointer(pointer).context("no metadata")?;
            assert_eq!(metadata["labels"]["mine"], label, "{id:?}");
            assert_eq!(metadata["annotations"]["mine"], annotation, "{id:?}");
        }
    }
    Ok(())
}

#[test]
fn nothing_depends_on_the_clusters_dns_domain() -> Result<()> {
    for chart in [CRD_CHART, OPERATOR_CHART] {
        for values in [json!({}), everything()] {
            assert!(!helm(&["template"], chart, &values)?.contains("cluster.local"), "{chart} with {values}");
        }
    }
    Ok(())
}

#[test]
fn only_the_apiserver_joins_the_hosts_network_and_only_if_asked() -> Result<()> {
    for (value, on) in [(json!(true), true), (json!("true"), true), (json!(false), false), (json!("false"), false)] {
        let objects = render(&set("apiserver.hostNetwork", value))?;
        for (component, workload) in WORKLOADS {
            let spec = &pod(find(&objects, workload)?)["spec"];
            let joins = on && workload == APISERVER;
            assert_eq!(spec["hostNetwork"].as_bool(), joins.then_some(true), "{component}");
            assert_eq!(spec["dnsPolicy"].as_str(), joins.then_some("ClusterFirstWithHostNet"), "{component}");
        }
    }
    Ok(())
}

#[test]
fn network_policies_admit_only_metrics_and_https() -> Result<()> {
    let objects = render(&everything())?;
    for (name, ingress) in [
        ("brupop-agent", Value::Null),
        ("brupop-apiserver", json!([{"ports": [{"protocol": "TCP", "port": 9443}]}])),
        (
            "brupop-controller",
            json!([{"ports": [{"protocol": "TCP", "port": 8080}], "from": [{"namespaceSelector": {}}]}]),
        ),
    ] {
        let spec = &find(&objects, ("NetworkPolicy", name))?["spec"];
        assert_eq!(spec["policyTypes"], json!(["Ingress"]), "{name}");
        assert_eq!(spec["ingress"], ingress, "{name}");
    }
    Ok(())
}

#[test]
fn the_notes_report_unknown_values_and_no_others() -> Result<()> {
    let printed = notes(&json!({"podAnnotations": {"a": "b"}, "placement": {"agent": {"nodeSelector": {"a": "b"}}}}))?;
    has(printed, "ignored them:\n  placement.agent.nodeSelector\n  podAnnotations");
    for values in [json!({}), everything()] {
        let printed = notes(&values)?;
        assert!(!printed.contains("WARNING"), "{printed}");
    }
    Ok(())
}

#[test]
fn decommissioning_reaches_the_controller_and_the_notes_say_how_to_wait() -> Result<()> {
    let wait = "kubectl wait updatepolicies --all --for=condition=Decommissioned --timeout=15m";
    for (value, expected) in [(json!(true), "true"), (json!("true"), "true"), (json!("false"), "false")] {
        let values = set("decommission", value);
        let objects = render(&values)?;
        assert_eq!(variable(find(&objects, CONTROLLER)?, "DECOMMISSION"), Some(expected));
        assert_eq!(notes(&values)?.contains(wait), expected == "true", "{values}");
    }
    Ok(())
}

#[test]
fn the_wait_before_the_default_policy_adopts_a_node_reaches_the_controller() -> Result<()> {
    for (values, expected) in [(json!({}), "24h"), (set("defaultPolicy.adoptAfter", json!("never")), "never")] {
        let objects = render(&values)?;
        assert_eq!(variable(find(&objects, CONTROLLER)?, "DEFAULT_POLICY_ADOPT_AFTER"), Some(expected));
        assert!(!notes(&values)?.contains("WARNING"), "{values}");
    }
    Ok(())
}

#[test]
fn the_only_hook_is_a_cleanup_job_whose_name_changes_with_its_pod() -> Result<()> {
    let name_with = |values: Value| -> Result<String> {
        let objects = render(&values)?;
        let found = hooks(&objects);
        assert_eq!(found.len(), 1, "{found:?}");
        let job = found[0];
        let name = text(&job["metadata"]["name"]);
        assert_eq!(job["metadata"]["annotations"]["helm.sh/hook"], "pre-delete");
        assert_eq!(variable(job, "PRE_DELETE_JOB"), Some(name));
        Ok(name.to_owned())
    };
    let usual = name_with(json!({}))?;
    assert_eq!(name_with(json!({"max_concurrent_updates": 2}))?, usual);
    assert_ne!(name_with(json!({"image": "mirror/brupop:2"}))?, usual);
    assert_ne!(name_with(json!({"podLabels": {"team": "a"}}))?, usual);
    assert!(hooks(&render(&json!({"cleanupOnUninstall": false}))?).is_empty());
    Ok(())
}

#[test]
fn both_charts_take_the_same_ports() {
    for (port, valid) in [(json!(65535), true), (json!("65535"), true), (json!("65536"), false), (json!(0), false)] {
        for chart in [CRD_CHART, OPERATOR_CHART] {
            assert_eq!(render_chart(chart, &json!({"apiserver_service_port": port})).is_ok(), valid, "{chart}: {port}");
        }
    }
}
