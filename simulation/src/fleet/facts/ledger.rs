//! The oracles' own reading of the ledger: its ConfigMap goes in, and the few fields that they need come out.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::ConfigMap;
use semver::Version;
use serde::{Deserialize, de::IgnoredAny};

#[derive(Default, Deserialize)]
pub(crate) struct Ledger {
    /// The slots, by the name of their node.
    pub slots: BTreeMap<String, IgnoredAny>,
    pub releases: BTreeMap<Version, Release>,
}

#[derive(Deserialize)]
pub(crate) struct Release {
    pub halt: Option<Halt>,
    /// The failures, by the name of their node.
    #[serde(default)]
    pub failures: BTreeMap<String, IgnoredAny>,
    /// The rollouts, by the name of their policy.
    #[serde(default)]
    pub rollouts: BTreeMap<String, Rollout>,
}

#[derive(Deserialize)]
pub(crate) struct Halt {
    pub message: String,
}

#[derive(Deserialize)]
pub(crate) struct Rollout {
    pub finished: Option<IgnoredAny>,
}

impl Ledger {
    /// Reads the ledger. One that is missing or unreadable counts as empty.
    pub fn read(config_map: &ConfigMap) -> Self {
        let text = config_map.data.as_ref().and_then(|data| data.get("ledger.json"));
        text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }
}
