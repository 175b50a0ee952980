//! The operator's chart keeps Brupop 1.4's values, object names and selectors, and refuses Brupop 1.4's image.

use super::{
    helm::{refusal, render, set},
    objects::{
        AGENT, API_SERVICE, APISERVER, COMPONENT, CONTROLLER, METRICS_SERVICE, WORKLOADS, container, env_var, find,
        pod_template,
    },
};
use crate::prelude::{NAMESPACE, OPERATOR_CHART, Result, Value, assert_contains, items, json};

#[test]
fn every_old_setting_reaches_its_variable_quoted_or_not() -> Result<()> {
    let settings = [
        ("max_concurrent_updates", json!(0), CONTROLLER, "MAX_CONCURRENT_UPDATE"),
        ("max_concurrent_updates", json!(1000000), CONTROLLER, "MAX_CONCURRENT_UPDATE"),
        ("max_concurrent_updates", json!("Unlimited"), CONTROLLER, "MAX_CONCURRENT_UPDATE"),
        ("scheduler_cron_expression", json!("* * 10-12 * * Mon *"), CONTROLLER, "SCHEDULER_CRON_EXPRESSION"),
        ("update_window_start", json!("9:00:00"), CONTROLLER, "UPDATE_WINDOW_START"),
        ("update_window_stop", json!("21:30:00"), CONTROLLER, "UPDATE_WINDOW_STOP"),
        ("exclude_from_lb_wait_time_in_sec", json!(30), CONTROLLER, "EXCLUDE_FROM_LB_WAIT_TIME_IN_SEC"),
        ("apiserver_internal_port", json!(9443), APISERVER, "APISERVER_INTERNAL_PORT"),
        ("apiserver_service_port", json!(444), AGENT, "APISERVER_SERVICE_PORT"),
        ("logging.formatter", json!("json"), AGENT, "LOGGING_FORMATTER"),
        ("logging.ansi_enabled", json!(false), APISERVER, "LOGGING_ANSI_ENABLED"),
        ("logging.agent.tracing_filter", json!("debug"), AGENT, "TRACING_FILTER_DIRECTIVE"),
        ("logging.apiserver.tracing_filter", json!("warn"), APISERVER, "TRACING_FILTER_DIRECTIVE"),
        ("logging.controller.tracing_filter", json!("info,kube=debug"), CONTROLLER, "TRACING_FILTER_DIRECTIVE"),
    ];
    for (path, value, workload, variable) in settings {
        let quoted = match value.as_str() {
            Some(text) => text.to_owned(),
            None => value.to_string(),
        };
        let objects = render(&set(path, json!(quoted)))?;
        assert_eq!(env_var(find(&objects, workload)?, variable), Some(quoted.as_str()), "{path}");
        if !value.is_string() {
            let unquoted_objects = render(&set(path, value))?;
            assert!(unquoted_objects == objects, "quotes matter to {path}");
        }
    }
    Ok(())
}

#[test]
fn a_switch_renders_its_object_quoted_or_not() -> Result<()> {
    for (path, kind) in [
        ("prometheus.controller.serviceMonitor.enabled", "ServiceMonitor"),
        ("apiserver.podDisruptionBudget.enabled", "PodDisruptionBudget"),
        ("networkPolicy.enabled", "NetworkPolicy"),
        ("cleanupOnUninstall", "Job"),
    ] {
        let spellings = [(json!(true), true), (json!("true"), true), (json!(false), false), (json!("false"), false)];
        for (value, enabled) in spellings {
            let values = set(path, value);
            let is_rendered = render(&values)?.iter().any(|object| object["kind"] == kind);
            assert_eq!(is_rendered, enabled, "{values}");
        }
    }
    Ok(())
}

#[test]
fn the_old_values_for_all_pods_reach_each() -> Result<()> {
    for secrets in [json!([{"name": "registry"}]), json!("- name: \"registry\"\n")] {
        let objects = render(&json!({
            "namespace": "kube-system",
            "image": "mirror/brupop:2",
            "image_pull_secrets": secrets,
            "podLabels": {"team": 7},
        }))?;
        let workloads: Vec<&Value> = objects.iter().filter(|object| pod_template(object).is_object()).collect();
        assert_eq!(workloads.len(), 4, "the three components and the cleanup Job");
        for workload in workloads {
            assert_eq!(workload["metadata"]["namespace"], "kube-system");
            assert_eq!(container(workload)["image"], "mirror/brupop:2");
            assert_eq!(pod_template(workload)["spec"]["imagePullSecrets"], json!([{"name": "registry"}]));
            assert_eq!(pod_template(workload)["metadata"]["labels"]["team"], "7");
        }
    }
    Ok(())
}

#[test]
fn the_old_placement_and_resources_reach_only_their_component() -> Result<()> {
    let toleration = json!({"key": "dedicated", "operator": "Exists"});
    let affinity = json!({"requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": "zone"}]});
    let spread = json!([{"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule"}]);
    let resources = json!({"requests": {"cpu": "1", "memory": "1Gi"}, "limits": {"memory": "2Gi"}});
    for (component, configured_workload) in WORKLOADS {
        let mut placement = json!({"tolerations": [toleration], "priorityClassName": "mine"});
        let mut expected = vec![("/priorityClassName", json!("mine")), ("/containers/0/resources", resources.clone())];
        if component == "agent" {
            expected.push(("/tolerations/0", toleration.clone()));
        } else {
            placement["nodeSelector"] = json!({"system": true});
            placement["podAffinity"] = affinity.clone();
            placement["podAntiAffinity"] = affinity.clone();
            placement["topologySpreadConstraints"] = spread.clone();
            expected.extend([
                ("/tolerations/1", toleration.clone()),
                ("/nodeSelector/system", json!("true")),
                ("/affinity/podAffinity", affinity.clone()),
                ("/affinity/podAntiAffinity", affinity.clone()),
                ("/topologySpreadConstraints", spread.clone()),
            ]);
        }

        let values = json!({"placement": {component: placement}, "resources": {component: {"resources": resources}}});
        let objects = render(&values)?;
        for (_, workload) in WORKLOADS {
            let spec = &pod_template(find(&objects, workload)?)["spec"];
            for (pointer, value) in &expected {
                let has_value = spec.pointer(pointer) == Some(value);
                assert_eq!(has_value, workload == configured_workload, "{component}: {pointer} in {spec}");
            }
        }
    }
    Ok(())
}

#[test]
fn an_earlier_brupops_image_is_refused() -> Result<()> {
    let digest = format!("@sha256:{}", "0".repeat(64));
    for image in [
        format!("registry.example/bottlerocket/{OPERATOR_CHART}:v1.4.0"),
        format!("registry.example:5000/mirror/{OPERATOR_CHART}:v0.2.2"),
        format!("{OPERATOR_CHART}:1.4.0"),
        format!("registry.example/{OPERATOR_CHART}:v1.4.0{digest}"),
        format!("registry.example/bottlerocket/{OPERATOR_CHART}{digest}"),
    ] {
        let message = refusal(&json!({"image": image}))?;
        for part in [image.as_str(), "an earlier Brupop's", "Set `image`"] {
            assert_contains(&message, part);
        }
    }
    for image in [
        format!("registry.example/bottlerocket/{OPERATOR_CHART}:v2.0.0{digest}"),
        format!("registry.example/{OPERATOR_CHART}:10.1.0"),
        format!("registry.example/mine/{OPERATOR_CHART}{digest}"),
    ] {
        render(&json!({"image": image}))?;
    }
    Ok(())
}

#[test]
fn the_names_and_immutable_fields_of_brupop_1_are_kept() -> Result<()> {
    let objects = render(&json!({"podLabels": {COMPONENT: "mine"}}))?;
    for (component, id) in WORKLOADS {
        let label = if id == CONTROLLER { "brupop-controller" } else { component };
        let workload = find(&objects, id)?;
        assert_eq!(workload["metadata"]["namespace"], NAMESPACE);
        assert_eq!(workload["spec"]["selector"], json!({"matchLabels": {COMPONENT: label}}));
        assert_eq!(pod_template(workload)["metadata"]["labels"][COMPONENT], label);
        assert_eq!(pod_template(workload)["spec"]["serviceAccountName"], format!("brupop-{component}-service-account"));
        assert_eq!(items(&pod_template(workload)["spec"]["containers"]).len(), 1);
        assert_eq!(container(workload)["name"], "brupop");
        assert_eq!(container(workload)["command"][0], format!("/usr/bin/brupop-{component}"));
    }

    let priority_class = ("PriorityClass", "brupop-controller-high-priority");
    for (id, pointer, value) in [
        (AGENT, "/spec/template/spec/volumes/0/hostPath/path", json!("/run/api.sock")),
        (API_SERVICE, "/spec/selector", json!({COMPONENT: "apiserver"})),
        (API_SERVICE, "/spec/ports", json!([{"name": "https", "port": 443, "targetPort": 8443}])),
        (METRICS_SERVICE, "/spec/ports", json!([{"name": "main", "port": 80, "targetPort": 8080}])),
        (priority_class, "/value", json!(1000000)),
        (priority_class, "/preemptionPolicy", json!("Never")),
    ] {
        assert_eq!(find(&objects, id)?.pointer(pointer), Some(&value), "{id:?}");
    }
    assert!(objects.iter().all(|object| object["spec"]["clusterIP"].is_null()));
    Ok(())
}
