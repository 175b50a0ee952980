//! What a request to a simulated host returns: an HTTP reply, and the background work that the request has started.

use serde_json::Value;

use super::update_status::Command;

pub(super) const JSON: &str = "application/json";

/// The host's reply to a request.
#[derive(Debug)]
pub struct Reply {
    /// The HTTP status.
    pub code: u16,
    /// The header `Content-Type`. Most errors have none.
    pub content_type: Option<&'static str>,
    /// JSON for a 200, and plain text for an error.
    pub body: String,
    /// The work that goes on in the background.
    pub started: Option<Started>,
}

/// Work that outlasts its request. The host has no clock, so the caller ends the work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Started {
    /// An update command runs until [`Host::finish`](super::Host::finish).
    Command(Command),
    /// The committed settings take effect at [`Host::apply_settings`](super::Host::apply_settings).
    Apply,
    /// The host reboots until [`Host::boot`](super::Host::boot).
    Reboot,
}

impl Reply {
    pub(super) fn text(code: u16, body: &str) -> Self {
        Self { code, content_type: None, body: body.into(), started: None }
    }

    pub(super) fn json(body: &Value) -> Self {
        Self::text(200, &body.to_string()).with_content_type(JSON)
    }

    pub(super) fn no_content() -> Self {
        Self::text(204, "")
    }

    pub(super) fn with_content_type(self, content_type: &'static str) -> Self {
        Self { content_type: Some(content_type), ..self }
    }

    pub(super) fn starting(self, started: Started) -> Self {
        Self { started: Some(started), ..self }
    }
}
