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
    fn request(&mut self, request: &Value) -> Value {
        let body = match &request["body"] {
            Value::Null => String::new(),
            Value::String(text) => text.clone(),
            other => other.to_string(),
        };
        let (method, path) = (request["method"].as_str().unwrap(), request["path"].as_str().unwrap());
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

    fn event(&mut self, step: &Value) {
        match step["event"].as_str().unwrap() {
            "the repository is published" => self.publish(step),
            "the host has booted" => {
                self.host.disk.other.take_if(|_| step["disk"]["other"].is_null());
                self.host.boot(&self.repository);
            }
            "partition flags" | "the settings have been applied" => {}
            "the root image of 1.21.0 is removed" => self.set_image(Some(ImageFault::Missing)),
            "one bit of the root image of 1.21.0 is flipped" => self.set_image(Some(ImageFault::Damaged)),
            "the image is mended" => self.set_image(None),
            "timestamp.json is removed" => self.repository.error = Some(format!("{FETCH_ERROR} timestamp.json\n")),
            "timestamp.json is back" => self.repository.error = None,
            "downloads stall" | "the download will stall" => self.downloads_stall = true,
            "the download goes on" => self.host.finish(&self.repository),
            "updog gets SIGKILL" => self.host.kill_downloader(&self.repository),
            "thar-be-updates gets SIGKILL; updog runs on" => _ = self.host.abandon_command(&self.repository),
            "run in a root shell on the host" => self.shell(step["command"].as_str().unwrap()),
            other => panic!("the event {other:?} is not simulated"),
        }
    }

    fn publish(&mut self, step: &Value) {
        let parse = |version: &Value| Version::parse(version.as_str().unwrap()).unwrap();
        let release = |version: &Value| {
            let is_in = |list: &str| step[list].as_array().is_some_and(|list| list.contains(version));
            Release {
                defect: is_in("does_not_boot").then_some(Defect::FallsBack),
                held_from: is_in("held_by_waves").then(|| self.host.name.clone()).into_iter().collect(),
                recalled: step.get("max_version").is_some_and(|most| parse(version) > parse(most)),
                image: is_in("no_migration_to").then_some(ImageFault::NoMigration),
            }
        };
        let releases = step["releases"].as_array().unwrap().iter().map(|version| (parse(version), release(version)));
        let error = (step["expired"] == true).then(|| "Metadata error: timestamp metadata is expired\n".into());
        self.repository = Repository { releases: releases.collect(), error };
    }

    fn set_image(&mut self, fault: Option<ImageFault>) {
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

#[test]
fn the_simulated_host_gives_every_reply_and_leaves_every_disk_as_the_real_programs_did() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("transcripts");
    let mut files = Vec::from_iter(fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()));
    files.retain(|file| file.extension().is_some_and(|extension| extension == "json"));
    let mut replies = 0;
    for file in &files {
        let text = fs::read_to_string(file).unwrap().replace("aws-k8s-1.31", VARIANT);
        let transcript: Value = serde_json::from_str(&text).unwrap();
        let mut host = Host::new("recorded", Version::new(1, 20, 0));
        host.seed = if file.ends_with("waves-seed-0.json") { 0 } else { 1500 };
        host.faults.refuses_reboot = file.ends_with("reboot-refused.json");
        let mut replay = Replay { host, repository: Repository::default(), downloads_stall: false };
        for (number, step) in transcript["steps"].as_array().unwrap().iter().enumerate() {
            let place = format!("{}, step {number}", file.display());
            if let Some(request) = step.get("request") {
                assert_eq!(comparable(replay.request(request)), comparable(step["reply"].clone()), "{place}");
                replies += 1;
                continue;
            }
            replay.event(step);
            if let Some(disk) = step.get("disk") {
                assert_eq!(json!(replay.host.disk), *disk, "{place}");
            }
        }
    }
    assert_eq!((files.len(), replies), (16, 321));
}
