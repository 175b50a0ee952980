//! The host's API for settings and their transactions: a routed request goes in, and a [`Reply`] comes out.
//! Only the settings under `updates` are simulated.

use semver::Version;
use serde::{Deserialize, Deserializer, Serialize, de::Error};
use serde_json::{Map, Value, json};

use super::{
    reply::{JSON, Reply, Started},
    state::Host,
};

const PREFIX: &str = "settings.updates.";

/// The body of a `PATCH`. The struct has the same fields as Bottlerocket's, so that serde words each refusal as a
/// real host does.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Patch {
    #[serde(rename = "motd")]
    _motd: Option<String>,
    updates: Option<Updates>,
    #[serde(rename = "network")]
    _network: Option<Value>,
}

/// The settings under `updates`.
#[derive(Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
struct Updates {
    metadata_base_url: Option<String>,
    targets_base_url: Option<String>,
    seed: Option<u32>,
    #[serde(deserialize_with = "version_lock")]
    version_lock: Option<String>,
    ignore_waves: Option<bool>,
}

/// Reads a `version-lock`, which must be `latest` or a version.
fn version_lock<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    let Some(lock) = Option::<String>::deserialize(deserializer)? else { return Ok(None) };
    let version = lock.strip_prefix('v').unwrap_or(&lock);
    if lock != "latest" && Version::parse(version).is_err() {
        let message = format!("Unable to deserialize into FriendlyVersion: Invalid version string '{lock}'");
        return Err(Error::custom(message));
    }
    Ok(Some(lock))
}

impl Host {
    pub(super) fn read_settings(&self, keys: Option<&str>, prefix: Option<&str>) -> Reply {
        if keys == Some("") {
            return Reply::text(400, "Input 'keys' cannot be empty");
        }
        if prefix == Some("") {
            return Reply::text(400, "Input 'prefix' cannot be empty");
        }
        let mut updates = to_map(Updates {
            metadata_base_url: Some("file:///repo/metadata/".into()),
            targets_base_url: Some("file:///repo/targets/".into()),
            seed: Some(self.seed),
            version_lock: Some(self.settings.version_lock.clone()),
            ignore_waves: Some(self.settings.ignore_waves),
        });
        updates.retain(|name, _| match keys {
            Some(keys) => keys.split(',').any(|key| key.strip_prefix(PREFIX) == Some(name)),
            None => format!("updates.{name}").starts_with(prefix.unwrap_or_default()),
        });
        settings_reply(&updates)
    }

    pub(super) fn patch_settings(&mut self, transaction: &str, content_type: Option<&str>, body: &[u8]) -> Reply {
        let refusal = |text: &str| Reply::text(400, text).with_content_type("text/plain; charset=utf-8");
        if content_type != Some(JSON) {
            return refusal("Content type error");
        }
        let changes = match serde_json::from_slice::<Patch>(body) {
            Ok(patch) => to_map(patch.updates.unwrap_or_default()),
            Err(error) => return refusal(&format!("Json deserialize error: {error}")),
        };
        if !changes.is_empty() {
            self.transactions.entry(transaction.into()).or_default().extend(changes);
        }
        Reply::no_content()
    }

    pub(super) fn list_transactions(&self) -> Reply {
        let names: Value = self.transactions.keys().cloned().collect();
        Reply::json(&names)
    }

    pub(super) fn read_transaction(&self, transaction: &str) -> Reply {
        settings_reply(self.transactions.get(transaction).unwrap_or(&Map::new()))
    }

    pub(super) fn delete_transaction(&mut self, transaction: &str) -> Reply {
        let discarded = self.transactions.remove(transaction).unwrap_or_default();
        keys_reply(&discarded)
    }

    /// Commits the pending settings. `started` is the background work that follows a successful commit.
    pub(super) fn commit_transaction(&mut self, transaction: &str, started: Option<Started>) -> Reply {
        let Some(pending) = self.transactions.remove(transaction) else {
            return Reply::text(422, "Tried to commit with no pending changes");
        };
        if let Some(lock) = pending.get("version-lock").and_then(Value::as_str) {
            self.settings.version_lock = lock.into();
        }
        if let Some(ignore) = pending.get("ignore-waves").and_then(Value::as_bool) {
            self.settings.ignore_waves = ignore;
        }
        Reply { started, ..keys_reply(&pending) }
    }
}

/// The settings that have a value, by name.
fn to_map(updates: Updates) -> Map<String, Value> {
    let Value::Object(mut fields) = json!(updates) else { return Map::new() };
    fields.retain(|_, value| !value.is_null());
    fields
}

fn settings_reply(updates: &Map<String, Value>) -> Reply {
    let body = if updates.is_empty() { json!({}) } else { json!({"updates": updates}) };
    Reply::json(&body)
}

fn keys_reply(updates: &Map<String, Value>) -> Reply {
    let keys: Value = updates.keys().map(|name| format!("{PREFIX}{name}")).collect();
    Reply::json(&keys)
}
