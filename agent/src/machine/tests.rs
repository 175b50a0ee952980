//! Corners that neither the scenarios nor the simulation reach.

use models::version::Version;
use serde_json::{Value, json};

use super::*;

const TIMING: Timing = Timing { check_interval: Span::minutes(2), reboot_retry: Span::minutes(6) };

fn host(status: Value) -> Host {
    let os = serde_json::from_value(json!({"version_id": "1.20.0", "a_later_field": 1})).unwrap();
    let settings = HostSettings { version_lock: "latest".into(), ignore_waves: false };
    Host { os, settings, status: Some(serde_json::from_value(status).unwrap()) }
}

fn after(command: &str, number: u32, state: &str, stderr: &str) -> Host {
    let image = json!({"version": "1.21.0"});
    let last = json!({"cmd_type": command, "cmd_status": "Success", "timestamp": number.to_string(), "stderr": stderr});
    host(
        json!({"update_state": state, "chosen_update": image, "staging_partition": {"image": image}, "most_recent_command": last}),
    )
}

fn told_to_download() -> Orders {
    let order = Order {
        attempt: "1".into(),
        version: Version::new(1, 21, 0),
        since: Time::default(),
        pin: false,
        ignore_waves: false,
    };
    Orders { spec: Some(BottlerocketShadowSpec { download: Some(order), ..Default::default() }), ..Orders::default() }
}

/// Shows the agent one host after another, a minute apart.
fn show(agent: &mut Agent, orders: &Orders, hosts: &[Host]) {
    for (minute, host) in (1..).zip(hosts) {
        let now = Time::default() + Span::minutes(minute);
        let mut action = agent.next(orders, Ok(host), TIMING, now);
        if matches!(action, Action::Report(_)) {
            agent.learn(Outcome::Reported, now);
            action = agent.next(orders, Ok(host), TIMING, now);
        }
        if let Action::Run(command) = action {
            agent.learn(Outcome::Ran(command, Ok(())), now);
        }
    }
}

#[test]
fn a_prepare_that_wrote_another_version_or_nothing_is_followed_by_a_check_and_is_superseded() {
    for stderr in ["Starting update to 1.22.0\n", "No update required\n"] {
        let mut agent = Agent::default();
        let mut offered_another = after("refresh", 3, "Staged", "");
        offered_another.status.as_mut().unwrap().chosen_update = None;
        let hosts = [
            host(json!({"update_state": "Dreaming"})),
            after("refresh", 1, "Available", ""),
            after("prepare", 2, "Staged", stderr),
            offered_another,
        ];
        show(&mut agent, &told_to_download(), &hosts);
        assert_eq!(agent.facts.report.downloaded, None);
        assert_eq!(agent.progress().unwrap().failure.as_ref().unwrap().cause, Cause::Superseded);
    }
}

#[test]
fn reports_that_never_land_slow_to_one_in_two_seconds() {
    let (mut agent, orders) = (Agent::default(), Orders { spec: Some(Default::default()), ..Orders::default() });
    let busy = Host { status: None, ..host(json!({"update_state": "Idle"})) };
    let (mut reports, mut now) = (0, Time::default());
    while now < Time::default() + Span::minutes(10) {
        match agent.next(&orders, Ok(&busy), TIMING, now) {
            Action::Report(_) => reports += 1,
            Action::Wait(until) => now = until,
            other => panic!("{other:?}"),
        }
    }
    assert_eq!(reports, 30 + 299);
}

#[test]
fn a_command_that_leaves_no_result_is_not_taken_for_the_one_before_it() {
    let mut agent = Agent::default();
    let unchanged = after("refresh", 1, "Available", "");
    show(&mut agent, &Orders::default(), &[unchanged.clone(), unchanged]);
    assert_eq!(agent.facts.report.check_error.as_deref(), Some("the host's refresh ended without a result"));
    assert_eq!(agent.facts.report.checked_at, None);
}

#[test]
fn a_host_that_is_locked_for_two_minutes_is_asked_ever_less_often_and_then_used() {
    let (mut agent, mut now, mut looks) = (Agent::default(), Time::default(), 0);
    let free = host(json!({"update_state": "Idle"}));
    while now < Time::default() + Span::minutes(2) {
        match agent.next(&told_to_download(), Ok(&Host { status: None, ..free.clone() }), TIMING, now) {
            Action::Wait(until) => (now, looks) = (until, looks + 1),
            _ => agent.learn(Outcome::Reported, now),
        }
    }
    assert!(looks < 200, "{looks}");
    assert_eq!((&agent.progress().unwrap().failure, &agent.facts.report.check_error), (&None, &None));
    assert_eq!(agent.next(&told_to_download(), Ok(&free), TIMING, now), Action::Run(Command::Refresh));
}

#[test]
fn a_check_that_finds_nothing_new_is_reported_hourly() {
    let (mut agent, orders) = (Agent::default(), Orders { spec: Some(Default::default()), ..Orders::default() });
    let (mut reports, mut checks, mut now) = (0, 0, Time::default());
    while now < Time::default() + Span::minutes(24 * 60) {
        match agent.next(&orders, Ok(&after("refresh", checks, "Idle", "")), TIMING, now) {
            Action::Run(command) => {
                checks += 1;
                agent.learn(Outcome::Ran(command, Ok(())), now);
            }
            Action::Report(_) => {
                reports += 1;
                agent.learn(Outcome::Reported, now);
            }
            Action::Wait(until) => now = until,
            other => panic!("{other:?}"),
        }
    }
    assert_eq!((checks, reports), (720, 24));
}

#[test]
fn a_setting_that_the_owner_changed_during_our_pin_stays() {
    let settings = |lock: &str, ignore_waves| HostSettings { version_lock: lock.into(), ignore_waves };
    let mut pin = Pin::default();
    let saved =
        SavedSettings { theirs: settings("latest", false), ours: settings("v1.21.0", true), at: Time::default() };
    pin.hint(saved.clone());
    assert_eq!(pin.towards(&settings("1.19.0", true), None, saved.at), Some(Action::Set(settings("1.19.0", false))));
    assert_eq!(pin.towards(&settings("1.19.0", false), None, saved.at), Some(Action::Forget(saved.clone())));
}

#[test]
fn a_report_waits_for_a_quick_check_but_not_for_a_slow_one() {
    let (mut agent, orders) = (Agent::default(), Orders { spec: Some(Default::default()), ..Orders::default() });
    let (busy, now) = (Host { status: None, ..host(json!({"update_state": "Idle"})) }, Time::default());
    assert!(matches!(agent.next(&orders, Ok(&busy), TIMING, now), Action::Report(_)));
    agent.learn(Outcome::Reported, now);

    agent.learn(Outcome::Ran(Command::Refresh, Ok(())), now);
    agent.facts.report.check_error = Some("news".into());
    assert!(matches!(agent.next(&orders, Ok(&busy), TIMING, now), Action::Wait(_)));
    assert!(matches!(agent.next(&orders, Ok(&busy), TIMING, now + Span::seconds(2)), Action::Report(_)));
}
