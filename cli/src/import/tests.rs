//! Imports kured's settings in each of their spellings, and compares the policy's schedule with kured's own rule.

use models::{
    policy::UpdatePolicySpec,
    schedule::Opening,
    time::{Span, Time},
};
use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Document, Imported, convert, selector};

fn daemon_set(container: Value, volumes: Value) -> String {
    let mut container = container;
    container["name"] = json!("main");
    container["image"] = json!("registry.example/kubereboot/kured:1.23.0");
    json!({"kind": "DaemonSet", "spec": {"template": {"spec": {"containers": [container], "volumes": volumes}}}})
        .to_string()
}

fn with_arguments(arguments: &[&str]) -> anyhow::Result<Imported> {
    convert(&daemon_set(json!({"args": arguments}), json!([])))
}

fn noted(imported: &Imported) -> Vec<&str> {
    imported.notes.0.iter().map(|note| note.setting.as_str()).collect()
}

#[test]
fn flags_variables_and_both_kinds_of_helm_values_give_the_same_policy() {
    let expected = json!({
        "priority": 10,
        "nodeSelector": {"matchLabels": {"brupop.bottlerocket.aws/driver": "linux"}},
        "schedule": {"timeZone": "Europe/Paris", "windows": [
            {"days": ["Sun", "Sat"], "start": "00:00", "duration": "4h"},
            {"days": ["Sun", "Sat"], "start": "22:00", "duration": "2h"},
        ]},
        "rollout": {"maxUnavailable": 2, "soak": Span::minutes(90)},
        "gates": {"prometheus": [
            {"name": "alerts", "url": "http://prom:9090", "query": r#"ALERTS{alertname!~".*(?:^A\\d$).*",alertstate="firing"}"#},
        ]},
    });
    let shared = ["--time-zone", "Europe/Paris", "--alert-filter-regexp=^A\\d$", "--prometheus-url=http://prom:9090"];
    let variable = |name: &str, value: &str| json!({"name": name, "value": value});
    let files = [
        daemon_set(
            json!({
                "command": ["/usr/bin/kured", "--reboot-days=SAT", "--reboot-days", "0", "--start-time=10pm", "--end-time=4"],
                "args": ([&shared[..], &["--alert-firing-only", "--concurrency", "2", "--lock-release-delay=1.5h"]].concat()),
            }),
            json!([]),
        ),
        daemon_set(
            json!({
                "args": ([&shared[..], &["--reboot-days=mo", "--concurrency=9", "--end-time=$(END)"]].concat()),
                "env": [
                    variable("KURED_REBOOT_DAYS", "saturday,su"),
                    variable("KURED_START_TIME", "22:00:00"),
                    variable("END", "04:00am"),
                    variable("KURED_CONCURRENCY", "2"),
                    variable("KURED_LOCK_RELEASE_DELAY", "90m"),
                    variable("KURED_ALERT_FIRING_ONLY", "1"),
                    {"name": "KURED_NODE_ID", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}},
                ],
            }),
            json!([]),
        ),
        r"USER-SUPPLIED VALUES:
configuration:
  rebootDays: [sa, sun]
  startTime: 22:00
  endTime: 4
  lockTtl: 0
  timeZone: Europe/Paris
  lockReleaseDelay: 1h30m
  alertFilterRegexp: ^A\d$
  prometheusUrl: http://prom:9090
extraArgs: {alert-firing-only: }
extraEnvVars: [{name: KURED_CONCURRENCY, value: 2}]"
            .into(),
    ];
    for file in files {
        assert_eq!(convert(&file).unwrap().policy["spec"], expected, "{file}");
    }
}

#[test]
fn the_sentinel_is_found_on_the_host() {
    let mounted = daemon_set(
        json!({"args": ["--reboot-sentinel=/sentinel/due"], "volumeMounts": [{"name": "s", "mountPath": "/sentinel"}]}),
        json!([{"name": "s", "hostPath": {"path": "/opt/patch"}}]),
    );
    for (file, expected) in [
        (mounted.as_str(), "/opt/patch/due"),
        ("{}", "/var/run/reboot-required"),
        ("kured: {configuration: {rebootSentinel: /run/reboot-needed}}", "/run/reboot-needed"),
        ("extraArgs: {reboot-sentinel: /sentinel/other}", "/var/run/other"),
    ] {
        assert_eq!(convert(file).unwrap().values["linux"]["sentinelFiles"], json!([expected]), "{file}");
    }
}

#[test]
fn a_command_is_carried_over_only_if_the_chart_passes_it_to_kured() {
    let values = r#"configuration: {rebootSentinelCommand: 'sh -c "! needs-restarting -r"'"#;
    let dropped = convert(&format!("{values}}}")).unwrap();
    assert_eq!(dropped.values["linux"]["checkCommand"], Value::Null);
    assert!(noted(&dropped).contains(&"configuration.rebootSentinelCommand"));

    let linux = &convert(&format!("{values}, useRebootSentinelHostPath: false}}")).unwrap().values["linux"];
    assert_eq!(linux["checkCommand"], json!(["sh", "-c", "! needs-restarting -r"]));
    assert_eq!((&linux["allowRootOnHost"], &linux["checkInterval"]), (&json!(true), &json!("1h")));
}

#[test]
fn the_drain_keeps_its_selectors_and_its_wait_for_load_balancers() {
    let imported = with_arguments(&[
        "--drain-pod-selector=tier notin (a, b)",
        "--blocking-pod-selector=app=db,!idle",
        "--blocking-pod-selector=job",
        "--pre-reboot-node-labels=node.kubernetes.io/exclude-from-external-load-balancers=true",
        "--drain-delay=30s",
        "--drain-timeout=1h",
    ])
    .unwrap();
    let skipped = json!({"matchExpressions": [{"key": "tier", "operator": "In", "values": ["a", "b"]}]});
    let spec = &imported.policy["spec"];
    assert_eq!(spec["drain"], json!({"skipPods": skipped, "loadBalancerWait": "30s", "timeout": "1h"}));
    assert_eq!(
        spec["gates"]["blockingPods"],
        json!([
            {"matchExpressions": [{"key": "app", "operator": "In", "values": ["db"]}, {"key": "idle", "operator": "DoesNotExist"}]},
            {"matchExpressions": [{"key": "job", "operator": "Exists"}]},
        ])
    );
    assert_eq!(noted(&imported), [""; 0]);
}

#[test]
fn each_setting_that_is_left_is_named_and_no_secret_is_shown() {
    let imported = with_arguments(&[
        "--force-reboot",
        "--annotate-nodes=false",
        "--drain-pod-selector=a=b,c=d",
        "--notify-url=slack://very/secret/token",
        "--ds-name=kured",
        "--reboot-delay=1m",
        "--new-flag",
        "1",
    ])
    .unwrap();
    assert_eq!(
        noted(&imported),
        ["drain-timeout", "drain-pod-selector", "force-reboot", "new-flag", "notify-url", "reboot-delay"]
    );
    assert!(!imported.yaml(None).unwrap().contains("very/secret"));
    let printed: Value = serde_saphyr::from_str(&imported.yaml(Some(Document::Policy)).unwrap()).unwrap();
    assert_eq!(printed, imported.policy);
    assert!(noted(&convert("configuration: {timezone: Asia/Tokyo}").unwrap()).contains(&"configuration.timezone"));
}

#[test]
fn what_cannot_be_read_is_refused_with_its_cause() {
    let from_secret =
        json!({"env": [{"name": "KURED_START_TIME", "valueFrom": {"secretKeyRef": {"name": "a", "key": "b"}}}]});
    let twice = format!("{0}\n---\n{0}", daemon_set(json!({}), json!([])));
    for (result, cause) in [
        (with_arguments(&["--reboot-days=mon-fri"]), r#"reboot-days: "mon-fri" is not a weekday"#),
        (with_arguments(&["--end-time=24:00"]), r#"end-time: "24:00" is not a time of day"#),
        (with_arguments(&["--end-time=0"]), "start-time and end-time are the same"),
        (with_arguments(&["--time-zone=Mars/Base"]), "spec.schedule.timeZone"),
        (with_arguments(&["--blocking-pod-selector=size>3"]), "is not a label selector"),
        (with_arguments(&["--period"]), "--period has no value"),
        (convert(&daemon_set(from_secret, json!([]))), "start-time comes from a Secret"),
        (convert(&twice), "it has 2 installations"),
        (convert(""), "it has neither"),
        (convert("replicas: 3"), "it has neither"),
    ] {
        let error = format!("{:#}", result.unwrap_err());
        assert!(error.contains(cause), "{error}");
    }
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(2026), failure_persistence: None, ..Config::default() })]

    #[test]
    fn the_policy_is_open_when_kured_is(
        days in prop::collection::btree_set(0..7u64, 1..=7),
        start in 0..48u64,
        end in 0..48u64,
        minutes in prop::collection::vec(0..7 * 24 * 60u64, 20),
    ) {
        prop_assume!(start != end);
        let clock = |half_hours: u64| format!("{}:{:02}", half_hours / 2, half_hours % 2 * 30);
        let listed: Vec<String> = days.iter().map(u64::to_string).collect();
        let arguments = ["--reboot-days", &listed.join(","), "--start-time", &clock(start), "--end-time", &clock(end)];
        let spec = UpdatePolicySpec::deserialize(&with_arguments(&arguments).unwrap().policy["spec"]).unwrap();
        let schedule = spec.rules().unwrap().schedule;

        let sunday: Time = "2026-06-07T00:00:30Z".parse().unwrap();
        for minute in minutes {
            let half_hour = minute / 30 % 48;
            let is_in_hours = if start < end { (start..end).contains(&half_hour) } else { !(end..start).contains(&half_hour) };
            let now = sunday + Span::minutes(minute);
            let is_open = matches!(schedule.opening(now, now), Opening::Open { .. });
            prop_assert_eq!(is_open, is_in_hours && days.contains(&(minute / (24 * 60))), "at {}", now);
        }
    }

    #[test]
    fn a_selector_reads_the_same_however_it_is_spaced(key in "[a-z][a-z./-]{0,8}", values in prop::collection::vec("[a-z0-9]{0,4}", 1..4), gap in " {0,2}") {
        let text = format!("{gap}{key} in{gap}({}),{gap}{key}{gap}!={gap}{}", values.join(&format!("{gap},")), values[0]);
        let expected = json!([{"key": key, "operator": "In", "values": values}, {"key": key, "operator": "NotIn", "values": [values[0]]}]);
        prop_assert_eq!(json!(selector::parse(&text).unwrap()), expected);
    }

    #[test]
    fn no_value_of_a_flag_makes_the_import_panic(flag in "--(reboot-days|start-time|period|drain-pod-selector|reboot-sentinel)", value in "\\PC{0,12}|[0-9:apm(), =!]{0,9}") {
        if let Ok(imported) = with_arguments(&[&flag, &value]) {
            prop_assert!(serde_saphyr::from_multiple::<Value>(&imported.yaml(None).unwrap()).is_ok());
        }
    }
}
