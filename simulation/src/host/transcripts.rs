//! Replays what Bottlerocket's own programs answered, from the folder `transcripts`, against the simulated host.

use std::{fs, path::Path};

use semver::Version;
use serde_json::{Value, json};

use super::{Command, Defect, Host, ImageFault, Release, Repository, Started, VARIANT};

const FETCH_ERROR: &str = "Metadata error: Failed to fetch";

struct Replay {
    host: Host,
    repository: Repository,
    downloads_stall: bool,
}

impl Replay {
    /// Sends a recorded request, ends the work that it starts, and returns the reply as a transcript would hold it.
    fn request(&mut self, request: &Value) -> Value {
        let body = match &request["body"] {
            Value::Null => String::new(),
            Value::String(text) => text.clone(),
            other => other.to_string(),
        };
        let method = request["method"].as_str().unwrap();
        let path = request["path"].as_str().unwrap();
        let reply = self.host.request_with(method, path, request["content_type"].as_str(), body.as_bytes());
        match reply.started {
            Some(Started::Command(Command::Prepare)) if self.downloads_stall => {}
            Some(Started::Command(_)) => self.host.finish(&self.repository),
            Some(Started::Apply) => self.host.apply_settings(),
            Some(Started::Reboot) | None => {}
        }
        let body = serde_json::from_str(&reply.body).unwrap_or(Value::String(reply.body));
        json!({"status": reply.code, "content_type": reply.content_type, "body": body})
    }

    /// Does what a step says happened outside the API.
    fn event(&mut self, step: &Value) {
        match step["event"].as_str().unwrap() {
            "the repository is published" => self.publish(step),
            "the host has booted" => {
                if step["disk"]["other"].is_null() {
                    self.host.disk.other = None;
                }
                self.host.boot(&self.repository);
            }
            "partition flags" | "the settings have been applied" => {}
            "the root image of 1.21.0 is removed" => self.set_image_fault(Some(ImageFault::Missing)),
            "one bit of the root image of 1.21.0 is flipped" => self.set_image_fault(Some(ImageFault::Damaged)),
            "the image is mended" => self.set_image_fault(None),
            "timestamp.json is removed" => self.repository.error = Some(format!("{FETCH_ERROR} timestamp.json\n")),
            "timestamp.json is back" => self.repository.error = None,
            "downloads stall" | "the download will stall" => self.downloads_stall = true,
            "the download goes on" => self.host.finish(&self.repository),
            "updog gets SIGKILL" => self.host.kill_downloader(&self.repository),
            "thar-be-updates gets SIGKILL; updog runs on" => {
                self.host.abandon_command(&self.repository);
            }
            "run in a root shell on the host" => self.shell(step["command"].as_str().unwrap()),
            other => panic!("the event {other:?} is not simulated"),
        }
    }

    /// Replaces the repository with the one that a step describes.
    fn publish(&mut self, step: &Value) {
        self.repository = Repository::default();
        for version in step["releases"].as_array().unwrap() {
            let is_listed_in = |key: &str| step[key].as_array().is_some_and(|list| list.contains(version));
            let mut release = Release::default();
            if is_listed_in("does_not_boot") {
                release.defect = Some(Defect::FallsBack);
            }
            if is_listed_in("held_by_waves") {
                release.held_from.insert(self.host.name.clone());
            }
            if is_listed_in("no_migration_to") {
                release.image = Some(ImageFault::NoMigration);
            }
            if let Some(max_version) = step.get("max_version") {
                release.recalled = parse_version(version) > parse_version(max_version);
            }
            self.repository.releases.insert(parse_version(version), release);
        }
        if step["expired"] == true {
            self.repository.error = Some("Metadata error: timestamp metadata is expired\n".into());
        }
    }

    fn set_image_fault(&mut self, fault: Option<ImageFault>) {
        self.repository.releases.get_mut(&Version::new(1, 21, 0)).unwrap().image = fault;
    }

    fn shell(&mut self, command: &str) {
        match command {
            "updog update" => {
                self.host.download(&self.repository).unwrap();
                self.host.disk.activate().unwrap();
            }
            "updog update-apply" => self.host.disk.activate().unwrap(),
            "signpost cancel-upgrade" => self.host.disk.deactivate(),
            "signpost rollback-to-inactive" => self.host.disk.prefer_other(),
            other => panic!("the command {other:?} is not simulated"),
        }
    }
}

/// A reply without what no two runs share: the time, the made-up build ID, and the rest of a fetch error's text.
fn comparable(mut reply: Value) -> Value {
    for pointer in ["/body/build_id", "/body/most_recent_command/timestamp"] {
        if let Some(field) = reply.pointer_mut(pointer) {
            *field = json!(field.is_string());
        }
    }
    if let Some(Value::String(stderr)) = reply.pointer_mut("/body/most_recent_command/stderr")
        && let Some(start) = stderr.find(FETCH_ERROR)
    {
        stderr.truncate(start + FETCH_ERROR.len());
    }
    reply
}

fn parse_version(version: &Value) -> Version {
    Version::parse(version.as_str().unwrap()).unwrap()
}

/// Replays one transcript against a new host, and returns how many replies were compared.
fn replay_file(file: &Path) -> usize {
    let text = fs::read_to_string(file).unwrap().replace("aws-k8s-1.31", VARIANT);
    let transcript: Value = serde_json::from_str(&text).unwrap();
    let mut host = Host::new("recorded", Version::new(1, 20, 0));
    host.seed = if file.ends_with("waves-seed-0.json") { 0 } else { 1500 };
    host.faults.refuses_reboot = file.ends_with("reboot-refused.json");
    let mut replay = Replay { host, repository: Repository::default(), downloads_stall: false };

    let mut replies = 0;
    for (number, step) in transcript["steps"].as_array().unwrap().iter().enumerate() {
        let place = format!("{}, step {number}", file.display());
        if let Some(request) = step.get("request") {
            let reply = replay.request(request);
            assert_eq!(comparable(reply), comparable(step["reply"].clone()), "{place}");
            replies += 1;
            continue;
        }
        replay.event(step);
        if let Some(disk) = step.get("disk") {
            assert_eq!(json!(replay.host.disk), *disk, "{place}");
        }
    }
    replies
}

#[test]
fn the_simulated_host_gives_every_reply_and_leaves_every_disk_as_the_real_programs_did() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("transcripts");
    let mut files = 0;
    let mut replies = 0;
    for entry in fs::read_dir(folder).unwrap() {
        let file = entry.unwrap().path();
        if file.extension().is_some_and(|extension| extension == "json") {
            files += 1;
            replies += replay_file(&file);
        }
    }
    assert_eq!(files, 16);
    assert_eq!(replies, 321);
}
