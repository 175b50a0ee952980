//! The host's HTTP API: a request goes in, and a [`Reply`] comes out. This file routes every request, and answers
//! those about updates and reboots. `settings.rs` answers those about settings.

use semver::Version;
use serde_json::{Value, json};

use super::{
    reply::{JSON, Reply, Started},
    state::{Host, VARIANT},
    update_status::{Command, CommandResult, UpdateState},
};

impl Host {
    /// Answers a request whose body, if it has one, is declared to be JSON.
    pub fn request(&mut self, method: &str, target: &str, body: &[u8]) -> Reply {
        self.request_with(method, target, Some(JSON), body)
    }

    /// Answers a request that has the given `Content-Type`.
    pub fn request_with(&mut self, method: &str, target: &str, content_type: Option<&str>, body: &[u8]) -> Reply {
        if self.faults.junk {
            return Reply::text(200, "\u{1b}[2J<html>\0 not what you asked for");
        }
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let transaction = parameter(query, "tx").unwrap_or("default");
        match (method, path) {
            ("GET", "/os") => self.read_os(),
            ("GET", "/updates/status") => self.read_update_status(),
            ("POST", "/actions/refresh-updates") => self.start_command(Command::Refresh),
            ("POST", "/actions/prepare-update") => self.start_command(Command::Prepare),
            ("POST", "/actions/activate-update") => self.start_command(Command::Activate),
            ("POST", "/actions/deactivate-update") => self.start_command(Command::Deactivate),
            ("POST", "/actions/reboot") => self.start_reboot(),
            ("GET", "/settings") => self.read_settings(parameter(query, "keys"), parameter(query, "prefix")),
            ("PATCH", "/settings") => self.patch_settings(transaction, content_type, body),
            ("GET", "/tx") => self.read_transaction(transaction),
            ("DELETE", "/tx") => self.delete_transaction(transaction),
            ("GET", "/tx/list") => self.list_transactions(),
            ("POST", "/tx/commit") => self.commit_transaction(transaction, None),
            ("POST", "/tx/commit_and_apply") => self.commit_transaction(transaction, Some(Started::Apply)),
            ("POST", "/tx/apply") => Reply::no_content().with_content_type(JSON).starting(Started::Apply),
            _ => Reply::text(404, ""),
        }
    }

    fn is_locked(&self) -> bool {
        self.running.is_some() || self.faults.locked
    }

    fn read_os(&self) -> Reply {
        Reply::json(&json!({
            "pretty_name": self.os_image(),
            "variant_id": VARIANT,
            "version_id": self.version.to_string(),
            "build_id": "3f9c21ab",
            "arch": "x86_64",
        }))
    }

    fn read_update_status(&self) -> Reply {
        if self.is_locked() {
            let cause = "Resource temporarily unavailable (os error 11)";
            return Reply::text(423, &format!("Unable to obtain shared lock for reading update status: {cause}"));
        }
        let Some(status) = &self.status else {
            return Reply::text(404, "Update status is uninitialized, refresh-updates to initialize it");
        };
        let available: Vec<String> = status.available.iter().map(Version::to_string).collect();
        let staging_boots_next = status.state == UpdateState::Ready;
        let staging_partition = status.staging.as_ref().map(|version| partition_json(version, staging_boots_next));
        let most_recent_command = status.last.as_ref().map(|result| self.command_json(result));
        Reply::json(&json!({
            "update_state": format!("{:?}", status.state),
            "available_updates": available,
            "chosen_update": status.chosen.as_ref().map(image_json),
            "active_partition": partition_json(&self.version, status.running_boots_next),
            "staging_partition": staging_partition,
            "most_recent_command": most_recent_command,
        }))
    }

    fn command_json(&self, result: &CommandResult) -> Value {
        let outcome = if result.exit_status == 0 { "Success" } else { "Failed" };
        // The timestamp is far off on purpose, because a host's clock need not be right.
        let timestamp = format!("2020-01-01T00:00:00.{:09}Z", self.commands.len());
        json!({
            "cmd_type": format!("{:?}", result.command).to_lowercase(),
            "cmd_status": outcome,
            "timestamp": timestamp,
            "exit_status": result.exit_status,
            "stderr": result.stderr,
        })
    }

    fn start_command(&mut self, command: Command) -> Reply {
        if self.is_locked() {
            return Reply::text(423, "Update lock held");
        }
        let status = self.ensure_status();
        let is_allowed = match command {
            Command::Refresh => true,
            Command::Prepare => matches!(status.state, UpdateState::Available | UpdateState::Staged),
            Command::Activate => status.state == UpdateState::Staged,
            Command::Deactivate => status.state == UpdateState::Ready,
        };
        if !is_allowed {
            return Reply::text(409, "Update action not allowed according to update state");
        }
        if command == Command::Prepare && status.chosen.is_none() {
            return Reply::text(404, "Previously chosen Update no longer exists");
        }
        self.running = Some(command);
        Reply::no_content().starting(Started::Command(command))
    }

    fn start_reboot(&mut self) -> Reply {
        if self.faults.refuses_reboot {
            return Reply::text(500, "Failed to reboot, exit code: 1, stderr: stand-in: operation inhibited\n");
        }
        let next_version = self.activated().unwrap_or(&self.version).clone();
        self.reboots.push(next_version);
        if self.rebooting {
            return Reply::no_content();
        }
        self.rebooting = true;
        Reply::no_content().starting(Started::Reboot)
    }
}

/// The value of a parameter in a query string.
fn parameter<'q>(query: &'q str, name: &str) -> Option<&'q str> {
    query.split('&').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
}

fn image_json(version: &Version) -> Value {
    json!({"arch": "x86_64", "version": version.to_string(), "variant": VARIANT})
}

fn partition_json(version: &Version, next_to_boot: bool) -> Value {
    json!({"image": image_json(version), "next_to_boot": next_to_boot})
}
