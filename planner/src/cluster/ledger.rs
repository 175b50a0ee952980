//! The ledger's ConfigMap. Reading it gives a [`StoredLedger`], which also builds the `data` that replaces it.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use models::{
    attribution,
    ledger::{self, BadLedger, Ledger},
    ledger_extensions::{self, LedgerExtensions},
    names,
    pause::Pause,
    rollback::RollbackRequests,
    stored::UnknownFields,
};
use serde_json::{Value, json};

/// The ledger, with the requests that people make through its annotations.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct StoredLedger {
    /// The content of `ledger.json`.
    pub ledger: Ledger,
    /// The content of `extensions.json`.
    pub extensions: LedgerExtensions,
    /// The fields that a later release has added to `ledger.json`.
    pub unknown_in_ledger: UnknownFields,
    /// The fields that a later release has added to `extensions.json`.
    pub unknown_in_extensions: UnknownFields,
    /// The size of both keys, as they are stored.
    pub bytes: usize,
    /// The version of the ConfigMap that was read.
    pub resource_version: String,
    /// The pause of the whole fleet, which may have lapsed.
    pub paused: Option<Pause>,
    /// The version whose halt somebody has asked to lift.
    pub retry: Option<String>,
    /// The rollbacks that somebody has asked for, or why their annotation cannot be read.
    pub rollback: Option<Result<RollbackRequests, String>>,
    /// Who has asked for those rollbacks.
    pub rollback_by: String,
    /// The keys of the annotations that say so.
    pub attributions: Vec<String>,
    /// The installation that somebody has asked to decommission.
    pub decommission: Option<String>,
}

impl TryFrom<&ConfigMap> for StoredLedger {
    type Error = BadLedger;

    fn try_from(stored: &ConfigMap) -> Result<Self, BadLedger> {
        let text_of = |key| stored.data.as_ref()?.get(key).map(String::as_str);
        let ledger_text = text_of(ledger::KEY);
        let extensions_text = text_of(ledger_extensions::KEY);
        let ledger = ledger_text.map(Ledger::parse).transpose()?.unwrap_or_default();
        let extensions = extensions_text.map(LedgerExtensions::parse).transpose()?.unwrap_or_default();
        let annotations = stored.annotations();
        Ok(Self {
            unknown_in_ledger: unknown_fields(ledger_text, &ledger.to_json()),
            unknown_in_extensions: unknown_fields(extensions_text, &extensions.to_json().unwrap_or_default()),
            ledger,
            extensions,
            bytes: stored.data.iter().flatten().map(|(_, text)| text.len()).sum(),
            resource_version: stored.resource_version().unwrap_or_default(),
            paused: annotations.get(names::PAUSE_ANNOTATION).map(|text| Pause::parse(text)),
            retry: annotations.get(names::RETRY_ANNOTATION).cloned(),
            rollback: annotations.get(names::ROLLBACK_ANNOTATION).map(|text| RollbackRequests::parse(text)),
            rollback_by: attribution::author(&stored.metadata, names::ROLLBACK_ANNOTATION),
            attributions: annotations.keys().filter(|key| key.starts_with(attribution::PREFIX)).cloned().collect(),
            decommission: annotations.get(names::DECOMMISSION_ANNOTATION).cloned(),
        })
    }
}

impl StoredLedger {
    /// The ConfigMap's `data` that replaces this ledger, as a merge patch. It keeps what a later release has added.
    pub fn data(&self, ledger: &Ledger, extensions: &LedgerExtensions) -> Value {
        let ledger_text = with_unknown_fields(ledger.to_json(), &self.unknown_in_ledger);
        let known_extensions = extensions.to_json().unwrap_or("{}".into());
        let extensions_text = with_unknown_fields(known_extensions, &self.unknown_in_extensions);
        json!({
            ledger::KEY: ledger_text,
            // A null removes the key.
            ledger_extensions::KEY: Some(extensions_text).filter(|text| text != "{}"),
        })
    }
}

/// The fields of the `stored` JSON that are missing from `known`, which is what this release would write for it.
fn unknown_fields(stored: Option<&str>, known: &str) -> UnknownFields {
    match stored {
        Some(stored) if stored != known => UnknownFields::of(&parse(stored), &parse(known)),
        _ => UnknownFields::default(),
    }
}

fn with_unknown_fields(known: String, unknown: &UnknownFields) -> String {
    if *unknown == UnknownFields::default() {
        return known;
    }
    unknown.restore(parse(&known)).to_string()
}

fn parse(json: &str) -> Value {
    serde_json::from_str(json).unwrap_or_default()
}
