//! What an import does not carry over. The flags that nothing has taken go in, and a note on each comes out.
//!
//! A note never has a flag's value, since some are the URLs of webhooks.

use models::{text::one_line, time::Span};
use serde::Serialize;

use super::flags::{self, Flags};

#[derive(Debug, Default)]
pub(super) struct Notes(pub Vec<Note>);

#[derive(Debug, Serialize)]
pub(super) struct Note {
    /// The name of kured's flag or value.
    pub setting: String,
    pub message: String,
}

impl Notes {
    pub fn add(&mut self, setting: &str, message: &str) {
        self.0.push(Note { setting: one_line(setting), message: message.into() });
    }

    pub fn add_for_remaining(&mut self, flags: &Flags) {
        for (flag, value) in flags.remaining() {
            if !value.is_some_and(|value| has_no_effect(flag, value))
                && let Some(message) = message(flag)
            {
                self.add(flag, message);
            }
        }
    }
}

/// Whether the flag is set to what kured does without it.
fn has_no_effect(flag: &str, value: &str) -> bool {
    match flag {
        _ if value.is_empty() => true,
        "annotate-nodes" | "force-reboot" => flags::boolean(value) == Ok(false),
        "lock-ttl" | "reboot-delay" => flags::duration(value) == Ok(Span::ZERO),
        "drain-grace-period" => value.starts_with('-'),
        "skip-wait-for-delete-timeout" => value == "0",
        "reboot-command" => value == "/bin/systemctl reboot",
        "reboot-method" => value == "command",
        "metrics-port" => value == "8080",
        "log-format" => value == "text",
        _ => false,
    }
}

/// Returns `None` for a flag by which kured only finds itself.
fn message(flag: &str) -> Option<&'static str> {
    Some(match flag {
        "ds-name" | "ds-namespace" | "node-id" => return None,
        "lock-annotation" => "there is no lock to set by hand. `kubectl brs pause` stops reboots",
        "lock-ttl" => "a node keeps its slot until it is healthy or is deleted, however long that takes",
        "force-reboot" => "a node is never rebooted after a failed drain",
        "drain-grace-period" => "each pod gets its own grace period",
        "skip-wait-for-delete-timeout" => "a pod that is stuck in Terminating fails the drain",
        "reboot-delay" => "the reboot follows the drain at once, when the node's volumes have detached",
        "reboot-command" | "reboot-method" | "reboot-signal" => "the agent always asks logind to reboot the host",
        "annotate-nodes" => "the Node gets the conditions MaintenancePlanned and MaintenanceInProgress instead",
        "notify-url" | "slack-hook-url" => {
            "put a webhook's HTTPS URL in a Secret, name that in notifications.secretName, and set notifications.nodeUpdated"
        }
        "slack-channel" | "slack-username" => "the webhook itself decides that",
        "message-template-drain" | "message-template-reboot" | "message-template-uncordon" => {
            "notifications have fixed words"
        }
        "metrics-host" | "metrics-port" => "the controller exports kured_reboot_required, on port 8080",
        "log-format" => "logging.formatter sets that, for all of the operator's programs",
        _ => "this is no flag of kured 1.23",
    })
}
