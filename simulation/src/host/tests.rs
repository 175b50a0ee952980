//! The awkward parts of the real API, which the scenarios rely on the simulator to have.

use serde_json::Value;

use super::{Command::*, *};

fn version(minor: u64) -> Version {
    Version::new(1, minor, 0)
}

fn setup() -> (Host, Repository) {
    let releases = [19, 20, 21].map(|minor| (version(minor), Release::default())).into();
    (Host::new("a", version(20)), Repository { releases, error: None })
}

fn code(host: &mut Host, method: &str, target: &str) -> u16 {
    host.request(method, target, b"").code
}

fn status(host: &mut Host) -> Value {
    serde_json::from_str(&host.request("GET", "/updates/status", b"").body).unwrap()
}

#[test]
fn the_status_is_missing_after_a_boot_and_locked_during_a_command() {
    let (mut host, repository) = setup();
    assert_eq!(code(&mut host, "GET", "/updates/status"), 404);
    assert_eq!(code(&mut host, "POST", "/actions/activate-update"), 409);
    assert_eq!(status(&mut host)["most_recent_command"], Value::Null);
    assert_eq!(code(&mut host, "POST", "/actions/refresh-updates"), 204);
    assert_eq!([code(&mut host, "GET", "/updates/status"), code(&mut host, "GET", "/os")], [423, 200]);
    host.finish(&repository);
    assert_eq!(status(&mut host)["available_updates"], serde_json::json!(["1.21.0", "1.20.0", "1.19.0"]));
    host.boot(&repository);
    assert_eq!(code(&mut host, "GET", "/updates/status"), 404);
}

#[test]
fn prepare_chooses_afresh_but_the_status_names_the_old_choice() {
    let (mut host, mut repository) = setup();
    host.run(&repository, &[Refresh]);
    repository.releases.insert(version(22), Release::default());
    host.run(&repository, &[Prepare]);
    assert_eq!(status(&mut host)["staging_partition"]["image"]["version"], "1.21.0");
    host.run(&repository, &[Activate]);
    host.boot(&repository);
    assert_eq!(host.version, version(22));
}

#[test]
fn only_an_activated_image_boots_and_a_bad_one_falls_back() {
    let (mut host, mut repository) = setup();
    host.run(&repository, &[Refresh, Prepare, Activate, Deactivate]);
    host.boot(&repository);
    repository.releases.insert(version(21), Release { defect: Some(Defect::FallsBack), ..Release::default() });
    host.run(&repository, &[Refresh, Prepare, Activate]);
    host.boot(&repository);
    assert_eq!(host.version, version(20));
}

#[test]
fn a_pin_takes_effect_only_once_it_is_applied() {
    let (mut host, repository) = setup();
    assert_eq!(host.request("PATCH", "/settings?tx=a", br#"{"updates":{"version-lock":"1.19"}}"#).code, 400);
    assert_eq!(host.request("PATCH", "/settings?tx=a", br#"{"updates":{"version-lock":"v1.19.0"}}"#).code, 204);
    assert_eq!([0, 1].map(|_| code(&mut host, "POST", "/tx/commit_and_apply?tx=a")), [200, 422]);
    let chosen = |host: &mut Host| {
        code(host, "POST", "/actions/refresh-updates");
        host.finish(&repository);
        status(host)["chosen_update"]["version"].clone()
    };
    assert_eq!(chosen(&mut host), "1.21.0");
    host.apply_settings();
    assert_eq!(chosen(&mut host), "1.19.0");
}
