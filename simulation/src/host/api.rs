//! The host's HTTP API.

use semver::Version;
use serde_json::{Value, json};

use super::{Command, Host, State, VARIANT};

pub(super) const JSON: &str = "application/json";

/// An answer, and what it sets going.
#[derive(Debug)]
pub struct Reply {
    /// The HTTP status.
    pub code: u16,
    /// The header `Content-Type`. Most errors have none.
    pub content_type: Option<&'static str>,
    /// JSON for a 200, and plain text for an error.
    pub body: String,
    /// What goes on in the background.
    pub started: Option<Started>,
}

/// Work that outlasts its request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Started {
    /// End it with [`Host::finish`].
    Command(Command),
    /// End it with [`Host::apply_settings`].
    Apply,
    /// End it with [`Host::boot`].
    Reboot,
}

impl Reply {
    pub(super) fn text(code: u16, body: &str) -> Self {
        Self { code, content_type: None, body: body.into(), started: None }
    }

    pub(super) fn json(body: &Value) -> Self {
        Self { content_type: Some(JSON), ..Self::text(200, &body.to_string()) }
    }

    fn starting(self, started: Started) -> Self {
        Self { started: Some(started), ..self }
    }
}

impl Host {
    /// Answers a request whose body, if it has one, is declared to be JSON.
    pub fn request(&mut self, method: &str, target: &str, body: &[u8]) -> Reply {
        self.request_with(method, target, Some(JSON), body)
    }

    /// Answers a request.
    pub fn request_with(&mut self, method: &str, target: &str, content_type: Option<&str>, body: &[u8]) -> Reply {
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let parameter = |name: &str| query.split('&').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='));
        let transaction = parameter("tx").unwrap_or("default");
        match (method, path) {
            _ if self.faults.junk => Reply::text(200, "\u{1b}[2J<html>\0 not what you asked for"),
            ("GET", "/os") => Reply::json(&json!({
                "pretty_name": self.os_image(), "variant_id": VARIANT, "version_id": self.version.to_string(),
                "build_id": "3f9c21ab", "arch": "x86_64",
            })),
            ("GET", "/updates/status") => self.update_status(),
            ("POST", "/actions/refresh-updates") => self.start(Command::Refresh),
            ("POST", "/actions/prepare-update") => self.start(Command::Prepare),
            ("POST", "/actions/activate-update") => self.start(Command::Activate),
            ("POST", "/actions/deactivate-update") => self.start(Command::Deactivate),
            ("POST", "/actions/reboot") => self.reboot(),
            ("GET", "/settings") => self.read_settings(parameter("keys"), parameter("prefix")),
            ("PATCH", "/settings") => self.patch_settings(transaction, content_type, body),
            ("GET", "/tx") => self.read_transaction(transaction),
            ("DELETE", "/tx") => self.delete_transaction(transaction),
            ("GET", "/tx/list") => Reply::json(&self.transactions.keys().cloned().collect()),
            ("POST", "/tx/commit") => self.commit(transaction, None),
            ("POST", "/tx/commit_and_apply") => self.commit(transaction, Some(Started::Apply)),
            ("POST", "/tx/apply") => {
                Reply { content_type: Some(JSON), ..Reply::text(204, "") }.starting(Started::Apply)
            }
            _ => Reply::text(404, ""),
        }
    }

    /// What the kubelet reports as `osImage`.
    pub fn os_image(&self) -> String {
        format!("Bottlerocket OS {} ({VARIANT})", self.version)
    }

    fn is_locked(&self) -> bool {
        self.running.is_some() || self.faults.locked
    }

    fn update_status(&self) -> Reply {
        if self.is_locked() {
            let cause = "Resource temporarily unavailable (os error 11)";
            return Reply::text(423, &format!("Unable to obtain shared lock for reading update status: {cause}"));
        }
        let Some(status) = &self.status else {
            return Reply::text(404, "Update status is uninitialized, refresh-updates to initialize it");
        };
        let image = |version: &Version| json!({"arch": "x86_64", "version": version.to_string(), "variant": VARIANT});
        let last = status.last.as_ref().map(|ended| {
            json!({
                "cmd_type": format!("{:?}", ended.command).to_lowercase(),
                "cmd_status": if ended.exit_status == 0 { "Success" } else { "Failed" },
                // A host's clock need not be right.
                "timestamp": format!("2020-01-01T00:00:00.{:09}Z", self.commands.len()),
                "exit_status": ended.exit_status,
                "stderr": ended.stderr,
            })
        });
        Reply::json(&json!({
            "update_state": format!("{:?}", status.state),
            "available_updates": status.available.iter().map(Version::to_string).collect::<Vec<_>>(),
            "chosen_update": status.chosen.as_ref().map(image),
            "active_partition": {"image": image(&self.version), "next_to_boot": status.running_boots_next},
            "staging_partition": status.staging.as_ref().map(|v| json!({"image": image(v), "next_to_boot": status.state == State::Ready})),
            "most_recent_command": last,
        }))
    }

    fn start(&mut self, command: Command) -> Reply {
        if self.is_locked() {
            return Reply::text(423, "Update lock held");
        }
        let status = self.status();
        match (command, status.state) {
            (Command::Prepare, State::Available | State::Staged) if status.chosen.is_none() => {
                Reply::text(404, "Previously chosen Update no longer exists")
            }
            (Command::Refresh, _)
            | (Command::Prepare, State::Available | State::Staged)
            | (Command::Activate, State::Staged)
            | (Command::Deactivate, State::Ready) => {
                self.running = Some(command);
                Reply::text(204, "").starting(Started::Command(command))
            }
            _ => Reply::text(409, "Update action not allowed according to update state"),
        }
    }

    fn reboot(&mut self) -> Reply {
        if self.faults.refuses_reboot {
            return Reply::text(500, "Failed to reboot, exit code: 1, stderr: stand-in: operation inhibited\n");
        }
        self.reboots.push(self.activated().unwrap_or(&self.version).clone());
        let first = !std::mem::replace(&mut self.rebooting, true);
        Reply { started: first.then_some(Started::Reboot), ..Reply::text(204, "") }
    }
}
