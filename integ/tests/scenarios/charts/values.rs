//! What people type in values is refused or honoured, and what they run over the result leaves it working.

use super::*;

const FREEZES: &str = "fleet.freezes";

/// Values that set `path`. One that begins with a slash is a field of a freeze.
fn typed(path: &str, value: &str) -> Value {
    let Some(field) = path.strip_prefix('/') else { return set(path, json!(value)) };
    let mut freeze = json!({"from": "2020-01-01", "until": "2040-01-01"});
    freeze[field] = json!(value);
    set(FREEZES, json!([freeze]))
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
    let cases: &[(&str, &[&str])] = &[
        ("/from", &["2026-13-01", "2026-12-32", "20.12.2026", "soon", ""]),
        ("/until", &["2027-04-31", "2028-02-30", "2027-02-29", "2027-01-04 24:00", "2027-01-04T18:00Z"]),
        ("/timeZone", &["+01:00", "New York"]),
        ("scheduler_cron_expression", &["* * * *", "* * * * * * * *", "0 2 * * Sat;", "0 2 L * *", "@reboot"]),
        ("fleet.maxUnavailable", &["150%", "101%", "ten%", "2.5%", "%"]),
        ("max_concurrent_updates", &["150%"]),
        ("update_window_start", &["24:00:00", "9:60:00", "9:00:60", "9"]),
        ("controller.retryBackoff", &["5", "5 parsecs", "1..5h", "-1m", "0s"]),
        ("defaultPolicy.adoptAfter", &["soon", "24"]),
    ];
    for (path, values) in cases {
        let pointer = if path.starts_with('/') { format!("{FREEZES}/0{path}") } else { (*path).to_owned() };
        for value in *values {
            has(refusal(&typed(path, value))?, &format!("at '/{}'", pointer.replace('.', "/")));
        }
    }
    has(refusal(&typed("/timezone", "Europe/Paris"))?, "'timezone' not allowed");
    let freezes = |count: usize| set(FREEZES, json!(vec![json!({"from": "2026-12-20", "until": "2027-01-04"}); count]));
    render(&freezes(200))?;
    has(refusal(&freezes(201))?, "at '/fleet/freezes'");
    Ok(())
}

#[test]
fn what_the_programs_can_read_reaches_them() -> Result<()> {
    let cases: &[(&str, &[&str])] = &[
        ("/from", &[" 2026-1-2 ", "2028-02-29", "2026-12-20 18:00", "2026-12-20t18:00:00.5z"]),
        ("/until", &["2026-12-31T23:59:60Z", "2026-12-20T8:00:00-05:00", "2026-12-20 18:00:00 +0100"]),
        ("/timeZone", &["America/Argentina/Buenos_Aires", "Etc/GMT+5", "utc"]),
        ("scheduler_cron_expression", &["", "@daily", " 0  2 * * Fri-Mon ", "0 */5 1,2 ? JAN-march Tues 2027"]),
        ("fleet.maxUnavailable", &["100%", "0%", " 010 % ", "+3", " UNLIMITED "]),
        ("max_concurrent_updates", &["10%"]),
        ("update_window_start", &["", "9:5", " 23:59:59 "]),
        ("controller.retryBackoff", &["1h30m", " 1.5 Hours ", "2 days 5M", "500ms"]),
        ("defaultPolicy.adoptAfter", &["0", "0s", " Never "]),
        ("logging.formatter", &["JSON"]),
        ("fleet.paused", &["True"]),
    ];
    for (path, values) in cases {
        for value in *values {
            let given = typed(path, value);
            let objects = render(&given)?;
            let expected = if path.starts_with('/') { given["fleet"]["freezes"].clone() } else { Value::from(*value) };
            let reaches = |entry: &Value| {
                entry["value"] == expected
                    || serde_json::from_str::<Value>(text(&entry["value"])).is_ok_and(|parsed| parsed == expected)
            };
            assert!(items(&container(find(&objects, CONTROLLER)?)["env"]).iter().any(reaches), "{given}");
        }
    }
    find(&render(&set("networkPolicy.enabled", json!("True")))?, ("NetworkPolicy", "brupop-agent"))?;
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
    let off = set("controller.podAnnotations", json!({"prometheus.io/scrape": false}));
    for (values, scrape) in [(json!({}), "true"), (off, "false")] {
        let objects = render(&values)?;
        let expected = json!({
            "prometheus.io/scrape": scrape,
            "prometheus.io/port": "8080",
            "prometheus.io/path": "/metrics/leader",
        });
        assert_eq!(pod(find(&objects, CONTROLLER)?)["metadata"]["annotations"], expected);
        for other in [find(&objects, AGENT)?, find(&objects, APISERVER)?, cleanup_job(&objects)?] {
            assert!(pod(other)["metadata"]["annotations"]["prometheus.io/port"].is_null(), "{other}");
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
    let repel = json!({"requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": "kubernetes.io/hostname"}]});
    for (values, unavailable) in [
        (json!({}), 1),
        (json!({"controller": {"replicas": "1", "leaseDuration": null}}), 0),
        (json!({"controller": {"replicas": 1}, "placement": {"controller": {"podAntiAffinity": repel}}}), 1),
        (json!({"controller": {"podLabels": {COMPONENT: "brupop-controller"}}}), 1),
    ] {
        let objects = render(&values)?;
        let controller = selected(&objects, &json!({COMPONENT: "brupop-controller"}))?;
        let rolling = json!({"maxSurge": 1, "maxUnavailable": unavailable});
        assert_eq!(controller["spec"]["strategy"], json!({"type": "RollingUpdate", "rollingUpdate": rolling}));
        assert_eq!(variable(controller, "LEASE_DURATION"), Some("15s"), "{values}");
    }
    Ok(())
}

#[test]
fn the_apiserver_has_time_to_finish_and_may_look_for_hooks_and_nodes() -> Result<()> {
    for on in [true, false] {
        let objects = render(&set("hooks.enabled", json!(on)))?;
        assert!(pod(find(&objects, APISERVER)?)["spec"]["terminationGracePeriodSeconds"].as_u64() >= Some(30));
        assert_eq!(grants(find(&objects, ("Role", "brupop-apiserver"))?, "list", "cronjobs"), on);
        assert!(grants(find(&objects, ("ClusterRole", "brupop-apiserver"))?, "list", "nodes"));
    }
    Ok(())
}

#[test]
fn the_cleanup_job_fails_at_once_with_no_controller_where_kubernetes_can_do_that() -> Result<()> {
    let job_on = |version: &str| -> Result<Value> {
        let arguments = ["template", "--show-only=templates/cleanup-job.yaml", "--kube-version", version];
        let objects = serde_saphyr::from_multiple::<Value>(&helm(&arguments, OPERATOR_CHART, &json!({}))?)?;
        cleanup_job(&objects).cloned()
    };
    let (old, new) = (job_on("1.25.16")?, job_on("1.26.0-eks-1")?);
    let codes = json!({"containerName": container(&new)["name"], "operator": "In", "values": [3]});
    assert_eq!(new["spec"]["podFailurePolicy"], json!({"rules": [{"action": "FailJob", "onExitCodes": codes}]}));
    assert_eq!(pod(&new)["spec"]["restartPolicy"], "Never");
    assert!(old["spec"]["podFailurePolicy"].is_null());
    assert_ne!(old["metadata"]["name"], new["metadata"]["name"], "the policy is immutable");
    Ok(())
}

#[test]
fn a_filter_of_warning_reaches_each_program() -> Result<()> {
    for (component, workload) in WORKLOADS {
        let objects = render(&set(&format!("logging.{component}.tracing_filter"), json!("warning")))?;
        assert_eq!(variable(find(&objects, workload)?, "TRACING_FILTER_DIRECTIVE"), Some("warning"));
    }
    Ok(())
}

#[test]
fn an_unknown_key_of_a_freeze_is_let_through_and_named() -> Result<()> {
    has(
        notes(&set(FREEZES, json!([{"from": "2026-12-20", "until": "2027-01-04", "timezone": "UTC"}])))?,
        "fleet.freezes[0].timezone",
    );
    Ok(())
}
