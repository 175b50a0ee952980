//! Hosts and orders for unit tests. Each host runs 1.20.0, and the update is 1.21.0.

use models::{protocol::HostSettings, shadow::Order, time::Time, version::Version};
use serde_json::{Value, json};

use crate::host::Host;

pub fn order() -> Order {
    Order {
        attempt: "1".into(),
        version: Version::new(1, 21, 0),
        since: Time::default(),
        pin: false,
        ignore_waves: false,
    }
}

pub fn host_with_status(status: Value) -> Host {
    let os = json!({"version_id": "1.20.0", "a_later_field": 1});
    Host {
        os: serde_json::from_value(os).unwrap(),
        settings: HostSettings { version_lock: "latest".into(), ignore_waves: false },
        status: Some(serde_json::from_value(status).unwrap()),
    }
}

pub fn idle_host() -> Host {
    host_with_status(json!({"update_state": "Idle"}))
}

pub fn busy_host() -> Host {
    Host { status: None, ..idle_host() }
}

/// A host that chooses the update but lists no version, after `command` has succeeded at `timestamp`.
pub fn host_after(command: &str, timestamp: u32, update_state: &str, stderr: &str) -> Host {
    let image = json!({"version": "1.21.0"});
    host_with_status(json!({
        "update_state": update_state,
        "chosen_update": image,
        "staging_partition": {"image": image},
        "most_recent_command": {
            "cmd_type": command,
            "cmd_status": "Success",
            "timestamp": timestamp.to_string(),
            "stderr": stderr,
        },
    }))
}
