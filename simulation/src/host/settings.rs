//! The host's API for settings and their transactions. Only the settings under `updates` are simulated.

use semver::Version;
use serde::{Deserialize, Deserializer, Serialize, de::Error};
use serde_json::{Map, Value, json};

use super::{
    Host,
    api::{JSON, Reply, Started},
};

const PREFIX: &str = "settings.updates.";

/// The body of a `PATCH`. It has the real one's fields, so that serde words each refusal as the real host does.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Patch {
    #[serde(rename = "motd")]
    _motd: Option<String>,
    updates: Option<Updates>,
    #[serde(rename = "network")]
    _network: Option<Value>,
}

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

fn version_lock<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    match Option::<String>::deserialize(deserializer)? {
        Some(lock) if lock != "latest" && Version::parse(lock.strip_prefix('v').unwrap_or(&lock)).is_err() => {
            Err(Error::custom(format!("Unable to deserialize into FriendlyVersion: Invalid version string '{lock}'")))
        }
        lock => Ok(lock),
    }
}

impl Host {
    pub(super) fn read_settings(&self, keys: Option<&str>, prefix: Option<&str>) -> Reply {
        for (name, value) in [("keys", keys), ("prefix", prefix)] {
            if value == Some("") {
                return Reply::text(400, &format!("Input '{name}' cannot be empty"));
            }
        }
        let mut updates = fields(Updates {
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
        let refusal = |text: &str| Reply { content_type: Some("text/plain; charset=utf-8"), ..Reply::text(400, text) };
        if content_type != Some(JSON) {
            return refusal("Content type error");
        }
        let changes = match serde_json::from_slice::<Patch>(body) {
            Ok(patch) => fields(patch.updates.unwrap_or_default()),
            Err(error) => return refusal(&format!("Json deserialize error: {error}")),
        };
        if !changes.is_empty() {
            self.transactions.entry(transaction.into()).or_default().extend(changes);
        }
        Reply::text(204, "")
    }

    pub(super) fn read_transaction(&self, transaction: &str) -> Reply {
        settings_reply(self.transactions.get(transaction).unwrap_or(&Map::new()))
    }

    pub(super) fn delete_transaction(&mut self, transaction: &str) -> Reply {
        keys_reply(&self.transactions.remove(transaction).unwrap_or_default())
    }

    pub(super) fn commit(&mut self, transaction: &str, then: Option<Started>) -> Reply {
        let Some(pending) = self.transactions.remove(transaction) else {
            return Reply::text(422, "Tried to commit with no pending changes");
        };
        if let Some(lock) = pending.get("version-lock").and_then(Value::as_str) {
            self.settings.version_lock = lock.into();
        }
        if let Some(ignore) = pending.get("ignore-waves").and_then(Value::as_bool) {
            self.settings.ignore_waves = ignore;
        }
        Reply { started: then, ..keys_reply(&pending) }
    }
}

/// The fields that are set.
fn fields(updates: Updates) -> Map<String, Value> {
    let Value::Object(mut fields) = json!(updates) else { return Map::new() };
    fields.retain(|_, value| !value.is_null());
    fields
}

fn settings_reply(updates: &Map<String, Value>) -> Reply {
    Reply::json(&if updates.is_empty() { json!({}) } else { json!({"updates": updates}) })
}

fn keys_reply(updates: &Map<String, Value>) -> Reply {
    Reply::json(&updates.keys().map(|name| format!("{PREFIX}{name}")).collect())
}
