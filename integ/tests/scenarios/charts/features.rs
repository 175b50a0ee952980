//! Each feature of the charts renders what it should, and a value of the wrong type is refused.

use super::{
    helm::{all_features, helm, notes, refusal, render, render_chart, set},
    objects::{
        AGENT, API_SERVICE, APISERVER, CONTROLLER, Id, METRICS_SERVICE, WORKLOADS, env_var, find, hooks, pod_template,
        text,
    },
};
use crate::prelude::{CRD_CHART, OPERATOR_CHART, Result, Value, assert_contains, json};

#[test]
fn a_value_of_the_wrong_type_is_refused_by_name() -> Result<()> {
    let wrong_values = [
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
    ];
    for (path, value) in wrong_values {
        let pointer = path.replace('.', "/");
        assert_contains(refusal(&set(path, value))?, &format!("at '/{pointer}"));
    }
    assert_contains(refusal(&json!({"image_pull_secrets": "name: registry"}))?, "image_pull_secrets must be a list");
    assert_contains(refusal(&json!({"placement": {"agent": null}}))?, "placement.agent is null");
    Ok(())
}

/// Asserts the values of the label `mine` and the annotation `mine` in some object's `metadata`.
#[track_caller]
fn assert_metadata(id: Id<'_>, metadata: &Value, label: &str, annotation: &str) {
    assert_eq!(metadata["labels"]["mine"], label, "{id:?}");
    assert_eq!(metadata["annotations"]["mine"], annotation, "{id:?}");
}

#[test]
fn labels_and_annotations_reach_each_components_objects() -> Result<()> {
    for (component, workload, service) in [
        ("agent", AGENT, None),
        ("apiserver", APISERVER, Some(API_SERVICE)),
        ("controller", CONTROLLER, Some(METRICS_SERVICE)),
    ] {
        let mut values = json!({
            "labels": {"mine": 1},
            "annotations": {"mine": 2},
            "podLabels": {"mine": 3},
            "podAnnotations": {"mine": 4},
        });
        if service.is_some() {
            values["service"] = json!({"labels": {"mine": true}, "annotations": {"mine": "a: b"}});
        }
        let objects = render(&set(component, values))?;

        let rendered = find(&objects, workload)?;
        assert_metadata(workload, &rendered["metadata"], "1", "2");
        assert_metadata(workload, &pod_template(rendered)["metadata"], "3", "4");
        if let Some(service) = service {
            assert_metadata(service, &find(&objects, service)?["metadata"], "true", "a: b");
        }
    }
    Ok(())
}

#[test]
fn nothing_depends_on_the_clusters_dns_domain() -> Result<()> {
    for chart in [CRD_CHART, OPERATOR_CHART] {
        for values in [json!({}), all_features()] {
            assert!(!helm(&["template"], chart, &values)?.contains("cluster.local"), "{chart} with {values}");
        }
    }
    Ok(())
}

#[test]
fn only_the_apiserver_joins_the_hosts_network_and_only_if_asked() -> Result<()> {
    for (value, enabled) in [(json!(true), true), (json!("true"), true), (json!(false), false), (json!("false"), false)]
    {
        let objects = render(&set("apiserver.hostNetwork", value))?;
        for (component, workload) in WORKLOADS {
            let spec = &pod_template(find(&objects, workload)?)["spec"];
            let joins = enabled && workload == APISERVER;
            assert_eq!(spec["hostNetwork"].as_bool(), joins.then_some(true), "{component}");
            assert_eq!(spec["dnsPolicy"].as_str(), joins.then_some("ClusterFirstWithHostNet"), "{component}");
        }
    }
    Ok(())
}

#[test]
fn network_policies_admit_only_metrics_and_https() -> Result<()> {
    let objects = render(&all_features())?;
    let https = json!([{"ports": [{"protocol": "TCP", "port": 9443}]}]);
    let metrics = json!([{"ports": [{"protocol": "TCP", "port": 8080}], "from": [{"namespaceSelector": {}}]}]);
    for (name, ingress) in [("brupop-agent", Value::Null), ("brupop-apiserver", https), ("brupop-controller", metrics)]
    {
        let spec = &find(&objects, ("NetworkPolicy", name))?["spec"];
        assert_eq!(spec["policyTypes"], json!(["Ingress"]), "{name}");
        assert_eq!(spec["ingress"], ingress, "{name}");
    }
    Ok(())
}

#[test]
fn the_notes_report_unknown_values_and_no_others() -> Result<()> {
    let unknown = json!({"podAnnotations": {"a": "b"}, "placement": {"agent": {"nodeSelector": {"a": "b"}}}});
    assert_contains(notes(&unknown)?, "ignored them:\n  placement.agent.nodeSelector\n  podAnnotations");

    for values in [json!({}), all_features()] {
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
        assert_eq!(env_var(find(&objects, CONTROLLER)?, "DECOMMISSION"), Some(expected));
        assert_eq!(notes(&values)?.contains(wait), expected == "true", "{values}");
    }
    Ok(())
}

#[test]
fn the_wait_before_the_default_policy_adopts_a_node_reaches_the_controller() -> Result<()> {
    for (values, expected) in [(json!({}), "24h"), (set("defaultPolicy.adoptAfter", json!("never")), "never")] {
        let objects = render(&values)?;
        assert_eq!(env_var(find(&objects, CONTROLLER)?, "DEFAULT_POLICY_ADOPT_AFTER"), Some(expected));
        assert!(!notes(&values)?.contains("WARNING"), "{values}");
    }
    Ok(())
}

#[test]
fn the_only_hook_is_a_cleanup_job_whose_name_changes_with_its_pod() -> Result<()> {
    let job_name_with = |values: Value| -> Result<String> {
        let objects = render(&values)?;
        let found = hooks(&objects);
        assert_eq!(found.len(), 1, "{found:?}");
        let job = found[0];
        let name = text(&job["metadata"]["name"]);
        assert_eq!(job["metadata"]["annotations"]["helm.sh/hook"], "pre-delete");
        assert_eq!(env_var(job, "PRE_DELETE_JOB"), Some(name));
        Ok(name.to_owned())
    };
    let default_name = job_name_with(json!({}))?;
    assert_eq!(job_name_with(json!({"max_concurrent_updates": 2}))?, default_name);
    assert_ne!(job_name_with(json!({"image": "mirror/brupop:2"}))?, default_name);
    assert_ne!(job_name_with(json!({"podLabels": {"team": "a"}}))?, default_name);
    assert!(hooks(&render(&json!({"cleanupOnUninstall": false}))?).is_empty());
    Ok(())
}

#[test]
fn both_charts_take_the_same_ports() {
    let ports = [(json!(65535), true), (json!("65535"), true), (json!("65536"), false), (json!(0), false)];
    for (port, is_valid) in ports {
        for chart in [CRD_CHART, OPERATOR_CHART] {
            let rendered = render_chart(chart, &json!({"apiserver_service_port": port}));
            assert_eq!(rendered.is_ok(), is_valid, "{chart}: {port}");
        }
    }
}
