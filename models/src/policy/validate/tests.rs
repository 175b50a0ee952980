//! Tests that a spec gives the right rules, and that a mistake is reported with its field.

use serde_json::{Value, json};

use crate::policy::{Invalid, Limit, Rules, UpdatePolicySpec};

fn rules(spec: Value) -> Result<Rules, Invalid> {
    serde_json::from_value::<UpdatePolicySpec>(spec).unwrap().rules()
}

fn error_message(spec: Value) -> String {
    rules(spec).unwrap_err().to_string()
}

fn with_window(window: Value) -> Value {
    json!({"schedule": {"windows": [window]}})
}

#[test]
fn an_empty_spec_means_the_defaults() {
    assert_eq!(rules(json!({})), Ok(Rules::default()));
}

#[test]
fn a_count_may_be_quoted_or_not() {
    for count in [json!(3), json!("3")] {
        let spec = json!({"rollout": {"maxUnavailable": count}});
        assert_eq!(rules(spec).unwrap().max_unavailable, Limit::Count(3));
    }
}

#[test]
fn a_mistake_names_the_field_the_value_and_an_example() {
    let message = error_message(with_window(json!({"start": "25:00", "duration": "1h"})));
    assert_eq!(message, r#"spec.schedule.windows[0].start: "25:00" is not a time of day; for example: 22:00:00"#);
}

#[test]
fn weekdays_and_zero_are_read_as_people_type_them() {
    let spec = |days: [&str; 2], min_age: Value| {
        json!({
            "version": {"minAge": min_age},
            "schedule": {"windows": [{"days": days, "start": "2:00", "duration": "1h"}]},
        })
    };
    let informal = rules(spec(["Tues", "Thurs"], json!(0))).unwrap();
    let canonical = rules(spec(["Tue", "Thu"], json!("0s"))).unwrap();
    assert_eq!(informal, canonical);

    let message = error_message(json!({"version": {"minAge": 7}}));
    assert!(message.contains("not a duration with a unit"));
}

#[test]
fn a_part_that_is_too_large_is_named_with_its_limit_in_a_short_message() {
    let window = json!({"cron": "@daily"});
    let freeze = json!({"from": "2026-01-01", "until": "2026-01-02"});
    let at_the_limits = json!({"schedule": {"windows": vec![&window; 100], "freezes": vec![&freeze; 200]}});
    assert!(rules(at_the_limits).is_ok());

    for (spec, expected) in [
        (
            json!({"schedule": {"windows": vec![&window; 300]}}),
            "spec.schedule.windows: \"300 entries\" are more than the limit of 100",
        ),
        (json!({"schedule": {"freezes": vec![&freeze; 300]}}), "limit of 200"),
        (json!({"version": {"allow": "é".repeat(300 * 1024)}}), "is longer than 4096 bytes"),
    ] {
        let message = error_message(spec);
        assert!(message.contains(expected), "{message}");
        assert!(message.len() < 400, "{message}");
    }
}

#[test]
fn every_kind_of_field_is_checked() {
    for (spec, field) in [
        (json!({"nodeSelector": {"matchExpressions": [{"key": "a", "operator": "Is"}]}}), "nodeSelector"),
        (json!({"version": {"allow": "new"}}), "version.allow"),
        (json!({"version": {"skip": ["1.2.3", "1.2"]}}), "version.skip[1]"),
        (json!({"expedite": {"version": "1.2.3", "until": "soon"}}), "expedite.until"),
        (json!({"rollout": {"maxUnavailable": -1}}), "rollout.maxUnavailable"),
        (json!({"failure": {"maxFailedNodes": 9_999_999_999_u64}}), "failure.maxFailedNodes"),
        (json!({"schedule": {"timeZone": "Paris"}}), "schedule.timeZone"),
        (with_window(json!({"start": "2:00"})), "schedule.windows[0]"),
        (with_window(json!({"cron": "0 2 * *"})), "schedule.windows[0].cron"),
        (with_window(json!({"cron": "0 2 * * *", "duration": "0s"})), "schedule.windows[0].duration"),
        (with_window(json!({"days": ["Caturday"], "start": "2:00", "duration": "1h"})), "schedule.windows[0].days"),
        (json!({"drain": {"timeout": "15"}}), "drain.timeout"),
        (json!({"gates": {"prometheus": [{"name": "a", "url": "prom:9090", "query": "up"}]}}), "gates.prometheus[0]"),
        (json!({"hooks": {"beforeDrain": ["../secrets"]}}), "hooks.beforeDrain[0]"),
        (json!({"failure": {"healthTimeout": "0s"}}), "failure.healthTimeout"),
    ] {
        assert_eq!(rules(spec).unwrap_err().field, field);
    }
}
