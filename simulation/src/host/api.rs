//! The host's HTTP API.

use semver::Version;
use serde_json::{Value, json};

use super::{Command, Host, State, VARIANT};

/// An answer, and what it sets going.
#[derive(Debug)]
pub struct Reply {
    /// The HTTP status.
    pub code: u16,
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
    fn text(code: u16, body: &str) -> Self {
        Self { code, body: body.into(), started: None }
    }

    fn json(body: &Value) -> Self {
        Self::text(200, &body.to_string())
    }

    fn starting(self, started: Started) -> Self {
        Self { started: Some(started), ..self }
    }
}

impl Host {
    /// Answers a request.
    pub fn request(&mut self, method: &str, target: &str, body: &[u8]) -> Reply {
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let transaction = query.split('&').find_map(|pair| pair.strip_prefix("tx=")).unwrap_or("default");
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
            ("GET", "/settings") if query.ends_with('=') => Reply::text(400, "Input cannot be empty"),
            ("GET", "/settings") => Reply::json(&json!({
                "updates": {"version-lock": self.settings.version_lock, "ignore-waves": self.settings.ignore_waves},
            })),
            ("PATCH", "/settings") => self.patch_settings(transaction, body),
            ("POST", "/tx/commit_and_apply") => self.commit(transaction),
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
            return Reply::text(423, "Unable to obtain shared lock for reading update status");
        }
        let Some(status) = &self.status else { return Reply::text(404, "Update status is uninitialized") };
        let image = |version: &Version| json!({"arch": "x86_64", "version": version.to_string(), "variant": VARIANT});
        let last = status.last.as_ref().map(|(command, result)| {
            json!({
                "cmd_type": format!("{command:?}").to_lowercase(),
                "cmd_status": if result.is_ok() { "Success" } else { "Failed" },
                // A host's clock need not be right.
                "timestamp": format!("2020-01-01T00:00:00.{:09}Z", self.commands.len()),
                "exit_status": i32::from(result.is_err()),
                "stderr": result.as_ref().unwrap_or_else(|error| error),
            })
        });
        Reply::json(&json!({
            "update_state": format!("{:?}", status.state),
            "available_updates": status.available.iter().map(Version::to_string).collect::<Vec<_>>(),
            "chosen_update": status.chosen.as_ref().map(image),
            "active_partition": {"image": image(&self.version), "next_to_boot": !self.spare_boots_next},
            "staging_partition": status.staging.as_ref().map(|v| json!({"image": image(v), "next_to_boot": self.spare_boots_next})),
            "most_recent_command": last,
        }))
    }

    fn start(&mut self, command: Command) -> Reply {
        if self.is_locked() {
            return Reply::text(423, "Update lock held");
        }
        // Even a command that is refused creates the status.
        let status = self.status.get_or_insert_default();
        match (command, status.state) {
            (Command::Prepare, State::Available | State::Staged) if status.chosen.is_none() => {
                Reply::text(404, "No update available")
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
            return Reply::text(500, "Failed to reboot, exit code: 1, stderr: Operation inhibited by \"backup\"");
        }
        self.reboots.push(self.spare.clone().filter(|_| self.spare_boots_next).unwrap_or_else(|| self.version.clone()));
        let first = !std::mem::replace(&mut self.rebooting, true);
        Reply { started: first.then_some(Started::Reboot), ..Reply::text(204, "") }
    }

    fn patch_settings(&mut self, transaction: &str, body: &[u8]) -> Reply {
        let body: Value = serde_json::from_slice(body).unwrap_or_default();
        let valid = |(key, value): (&String, &Value)| match (key.as_str(), value) {
            ("version-lock", Value::String(lock)) => {
                lock == "latest" || Version::parse(lock.strip_prefix('v').unwrap_or(lock)).is_ok()
            }
            ("ignore-waves", Value::Bool(_)) | ("version-lock" | "ignore-waves", Value::Null) => true,
            _ => false,
        };
        let Some(updates) = body["updates"].as_object().filter(|updates| updates.iter().all(valid)) else {
            return Reply::text(400, "Json deserialize error");
        };
        let pending = self.transactions.entry(transaction.into()).or_default();
        updates.iter().filter(|(_, value)| !value.is_null()).for_each(|(key, value)| pending[key] = value.clone());
        Reply::text(204, "")
    }

    fn commit(&mut self, transaction: &str) -> Reply {
        let Some(Value::Object(pending)) = self.transactions.remove(transaction) else {
            return Reply::text(422, "Tried to commit with no pending changes");
        };
        if let Some(lock) = pending.get("version-lock").and_then(Value::as_str) {
            self.settings.version_lock = lock.into();
        }
        if let Some(ignore) = pending.get("ignore-waves").and_then(Value::as_bool) {
            self.settings.ignore_waves = ignore;
        }
        Reply::json(&pending.keys().map(|key| format!("settings.updates.{key}")).collect()).starting(Started::Apply)
    }
}
