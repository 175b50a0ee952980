//! The chart refuses a malformed value or passes it on, and what it renders survives Kustomize and an upgrade.

use super::{
    helm::{helm, notes, refusal, render, set},
    objects::{
        AGENT, APISERVER, COMPONENT, CONTROLLER, WORKLOADS, container, env_var, find, hooks, pod_template,
        selected_workload, text,
    },
};
use crate::prelude::{Context, NAMESPACE, OPERATOR_CHART, Result, Value, assert_contains, items, json};
use Setting::{FreezeField, Path};

const FREEZES: &str = "fleet.freezes";

/// A place in the chart's values where somebody types a string.
#[derive(Clone, Copy)]
enum Setting {
    /// The value at a dotted path.
    Path(&'static str),
    /// A field of the only freeze, whose other fields are valid.
    FreezeField(&'static str),
}

impl Setting {
    /// Values that set only this setting.
    fn values(self, typed: &str) -> Value {
        match self {
            Path(path) => set(path, json!(typed)),
            FreezeField(field) => {
                let mut freeze = json!({"from": "2020-01-01", "until": "2040-01-01"});
                freeze[field] = json!(typed);
                set(FREEZES, json!([freeze]))
            }
        }
    }

    /// The JSON pointer by which Helm's errors name this setting.
    fn pointer(self) -> String {
        match self {
            Path(path) => format!("/{}", path.replace('.', "/")),
            FreezeField(field) => format!("/fleet/freezes/0/{field}"),
        }
    }
}

/// Whether a role lets its holder do `verb` to every object of `resource`.
fn grants(role: &Value, verb: &str, resource: &str) -> bool {
    items(&role["rules"]).iter().any(|rule| {
        let lists = |field: &str, wanted: &str| items(&rule[field]).iter().any(|item| text(item) == wanted);
        lists("verbs", verb) && lists("resources", resource) && rule["resourceNames"].is_null()
    })
}

fn cleanup_job(objects: &[Value]) -> Result<&Value> {
    hooks(objects).first().copied().context("there is no hook")
}

#[test]
fn a_malformed_date_cron_percentage_or_duration_is_refused_by_name() -> Result<()> {
    let cases: &[(Setting, &[&str])] = &[
        (FreezeField("from"), &["2026-13-01", "2026-12-32", "20.12.2026", "soon", ""]),
        (FreezeField("until"), &["2027-04-31", "2028-02-30", "2027-02-29", "2027-01-04 24:00", "2027-01-04T18:00Z"]),
        (FreezeField("timeZone"), &["+01:00", "New York"]),
        (Path("scheduler_cron_expression"), &["* * * *", "* * * * * * * *", "0 2 * * Sat;", "0 2 L * *", "@reboot"]),
        (Path("fleet.maxUnavailable"), &["150%", "101%", "ten%", "2.5%", "%"]),
        (Path("max_concurrent_updates"), &["150%"]),
        (Path("update_window_start"), &["24:00:00", "9:60:00", "9:00:60", "9"]),
        (Path("controller.retryBackoff"), &["5", "5 parsecs", "1..5h", "-1m", "0s"]),
        (Path("defaultPolicy.adoptAfter"), &["soon", "24"]),
    ];
    for (setting, malformed) in cases {
        for typed in *malformed {
            assert_contains(refusal(&setting.values(typed))?, &format!("at '{}'", setting.pointer()));
        }
    }

    let freeze = json!({"from": "2026-12-20", "until": "2027-01-04"});
    let freezes = |count: usize| set(FREEZES, json!(vec![freeze.clone(); count]));
    render(&freezes(200))?;
    assert_contains(refusal(&freezes(201))?, "at '/fleet/freezes'");
    Ok(())
}

/// Whether an environment variable of a workload has the value `expected`, as it is or encoded as JSON.
fn has_env_value(workload: &Value, expected: &Value) -> bool {
    items(&container(workload)["env"]).iter().any(|entry| {
        let decoded = serde_json::from_str::<Value>(text(&entry["value"]));
        entry["value"] == *expected || decoded.is_ok_and(|decoded| decoded == *expected)
    })
}

#[test]
fn what_the_programs_can_read_reaches_them() -> Result<()> {
    let cases: &[(Setting, &[&str])] = &[
        (FreezeField("from"), &[" 2026-1-2 ", "2028-02-29", "2026-12-20 18:00", "2026-12-20t18:00:00.5z"]),
        (FreezeField("until"), &["2026-12-31T23:59:60Z", "2026-12-20T8:00:00-05:00", "2026-12-20 18:00:00 +0100"]),
        (FreezeField("timeZone"), &["America/Argentina/Buenos_Aires", "Etc/GMT+5", "utc"]),
        (Path("scheduler_cron_expression"), &["", "@daily", " 0  2 * * Fri-Mon ", "0 */5 1,2 ? JAN-march Tues 2027"]),
        (Path("fleet.maxUnavailable"), &["100%", "0%", " 010 % ", "+3", " UNLIMITED "]),
        (Path("max_concurrent_updates"), &["10%"]),
        (Path("update_window_start"), &["", "9:5", " 23:59:59 "]),
        (Path("controller.retryBackoff"), &["1h30m", " 1.5 Hours ", "2 days 5M", "500ms"]),
        (Path("defaultPolicy.adoptAfter"), &["0", "0s", " Never "]),
        (Path("logging.formatter"), &["JSON"]),
        (Path("fleet.paused"), &["True"]),
    ];
    for (setting, accepted) in cases {
        for typed in *accepted {
            let values = setting.values(typed);
            let objects = render(&values)?;
            let expected = match setting {
                Path(_) => json!(typed),
                FreezeField(_) => values["fleet"]["freezes"].clone(),
            };
            assert!(has_env_value(find(&objects, CONTROLLER)?, &expected), "{values}");
        }
    }

    let objects = render(&set("networkPolicy.enabled", json!("True")))?;
    find(&objects, ("NetworkPolicy", "brupop-agent"))?;
    Ok(())
}

#[test]
fn labels_reach_only_their_service_monitor() -> Result<()> {
    let monitor = |release: Value| json!({"serviceMonitor": {"enabled": true, "labels": {"release": release}}});
    let values = json!({"prometheus": {"controller": monitor(json!("main")), "apiserver": monitor(json!(2))}});
    let objects = render(&values)?;
    for (name, release) in [("brupop-controller", "main"), ("brupop-apiserver", "2")] {
        assert_eq!(find(&objects, ("ServiceMonitor", name))?["metadata"]["labels"]["release"], release);
    }
    assert!(!notes(&values)?.contains("WARNING"));
    Ok(())
}

#[test]
fn only_the_controllers_pods_ask_to_be_scraped_unless_the_user_says_otherwise() -> Result<()> {
    let opt_out = set("controller.podAnnotations", json!({"prometheus.io/scrape": false}));
    for (values, scrape) in [(json!({}), "true"), (opt_out, "false")] {
        let objects = render(&values)?;
        let expected = json!({
            "prometheus.io/scrape": scrape,
            "prometheus.io/port": "8080",
            "prometheus.io/path": "/metrics/leader",
        });
        assert_eq!(pod_template(find(&objects, CONTROLLER)?)["metadata"]["annotations"], expected);
        for other in [find(&objects, AGENT)?, find(&objects, APISERVER)?, cleanup_job(&objects)?] {
            assert!(pod_template(other)["metadata"]["annotations"]["prometheus.io/port"].is_null(), "{other}");
        }
    }
    Ok(())
}

/// Kustomize's `namespace` moves every namespaced object, so none may need to be elsewhere.
#[test]
fn events_need_nothing_outside_the_operators_namespace() -> Result<()> {
    let objects = render(&json!({}))?;
    for object in &objects {
        let namespace = &object["metadata"]["namespace"];
        assert!(namespace.is_null() || *namespace == NAMESPACE, "{object}");
    }
    assert!(grants(find(&objects, ("ClusterRole", "brupop-controller"))?, "create", "events"));
    Ok(())
}

#[test]
fn an_upgrade_keeps_a_controller_and_no_pod_looks_like_brupops() -> Result<()> {
    let one_per_node =
        json!({"requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": "kubernetes.io/hostname"}]});
    for (values, max_unavailable) in [
        (json!({}), 1),
        (json!({"controller": {"replicas": "1", "leaseDuration": null}}), 0),
        (json!({"controller": {"replicas": 1}, "placement": {"controller": {"podAntiAffinity": one_per_node}}}), 1),
        (json!({"controller": {"podLabels": {COMPONENT: "brupop-controller"}}}), 1),
    ] {
        let objects = render(&values)?;
        let controller = selected_workload(&objects, &json!({COMPONENT: "brupop-controller"}))?;
        let rolling = json!({"maxSurge": 1, "maxUnavailable": max_unavailable});
        assert_eq!(controller["spec"]["strategy"], json!({"type": "RollingUpdate", "rollingUpdate": rolling}));
        assert_eq!(env_var(controller, "LEASE_DURATION"), Some("15s"), "{values}");
    }
    Ok(())
}

#[test]
fn the_apiserver_has_time_to_finish_and_may_look_for_hooks_and_nodes() -> Result<()> {
    for hooks_enabled in [true, false] {
        let objects = render(&set("hooks.enabled", json!(hooks_enabled)))?;
        let pod_spec = &pod_template(find(&objects, APISERVER)?)["spec"];
        assert!(pod_spec["terminationGracePeriodSeconds"].as_u64() >= Some(30));
        let role = find(&objects, ("Role", "brupop-apiserver"))?;
        assert_eq!(grants(role, "list", "cronjobs"), hooks_enabled);
        let cluster_role = find(&objects, ("ClusterRole", "brupop-apiserver"))?;
        assert!(grants(cluster_role, "list", "nodes"));
    }
    Ok(())
}

#[test]
fn the_cleanup_job_fails_at_once_with_no_controller_where_kubernetes_can_do_that() -> Result<()> {
    let job_on = |version: &str| -> Result<Value> {
        let arguments = ["template", "--show-only=templates/cleanup-job.yaml", "--kube-version", version];
        let manifest = helm(&arguments, OPERATOR_CHART, &json!({}))?;
        let objects = serde_saphyr::from_multiple::<Value>(&manifest)?;
        cleanup_job(&objects).cloned()
    };
    // Kubernetes has `podFailurePolicy` from 1.26 on.
    let old = job_on("1.25.16")?;
    let new = job_on("1.26.0-eks-1")?;
    let codes = json!({"containerName": container(&new)["name"], "operator": "In", "values": [3]});
    assert_eq!(new["spec"]["podFailurePolicy"], json!({"rules": [{"action": "FailJob", "onExitCodes": codes}]}));
    assert_eq!(pod_template(&new)["spec"]["restartPolicy"], "Never");
    assert!(old["spec"]["podFailurePolicy"].is_null());
    assert_ne!(old["metadata"]["name"], new["metadata"]["name"], "the policy is immutable");
    Ok(())
}

#[test]
fn a_filter_of_warning_reaches_each_program() -> Result<()> {
    for (component, workload) in WORKLOADS {
        let objects = render(&set(&format!("logging.{component}.tracing_filter"), json!("warning")))?;
        assert_eq!(env_var(find(&objects, workload)?, "TRACING_FILTER_DIRECTIVE"), Some("warning"));
    }
    Ok(())
}

#[test]
fn an_unknown_key_of_a_freeze_is_let_through_and_named() -> Result<()> {
    let freeze = json!({"from": "2026-12-20", "until": "2027-01-04", "timezone": "UTC"});
    assert_contains(notes(&set(FREEZES, json!([freeze])))?, "fleet.freezes[0].timezone");
    Ok(())
}
