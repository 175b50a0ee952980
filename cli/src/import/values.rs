//! The flags of kured that say how it finds out that a reboot is due, and where it runs. They go in, and this chart's values
//! come out.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use models::{
    linux::{DRIVER, DRIVER_LABEL},
    names::INTERFACE_LABEL,
    text::{BadValue, one_line},
    time::Span,
};
use serde_json::{Value, json};

use super::{
    flags::Flags,
    installation::{DEFAULT_SENTINEL, Installation},
    notes::Notes,
    policy::remove_empty_fields,
};

const DEFAULT_PERIOD: Span = Span::minutes(60);

pub(super) fn from_flags(flags: &mut Flags, installation: &Installation, notes: &mut Notes) -> Result<Value> {
    let mut linux = json!({"enabled": true, "tolerations": installation.pod.tolerations});
    let sentinel = flags.take("reboot-sentinel")?.unwrap_or(DEFAULT_SENTINEL.into());
    let mut period = flags.take_duration("period")?;
    if let Some(command) = flags.take_parsed("reboot-sentinel-command", words)? {
        linux["checkCommand"] = json!(command);
        linux["allowRootOnHost"] = json!(true);
        // A command may be costly, so it runs no more often than it did.
        period = period.or(Some(DEFAULT_PERIOD));
    } else {
        let on_host = installation.path_on_host(Path::new(&sentinel)).context("reboot-sentinel")?;
        ensure!(on_host.has_root(), "reboot-sentinel: {sentinel:?} is not an absolute path");
        ensure!(
            on_host.parent().and_then(Path::parent).is_some(),
            "reboot-sentinel: {sentinel:?} is in no folder, and the agent does not mount all of the host; move it to /run"
        );
        linux["sentinelFiles"] = json!([on_host]);
    }
    linux["checkInterval"] = json!(period);

    if installation.pod.affinity.as_ref().is_some_and(|affinity| affinity.node_affinity.is_some()) {
        notes.add(
            "affinity",
            "the command that labels the nodes follows only kured's nodeSelector. Leave out those that this excludes",
        );
    }
    let mut values = json!({"linux": linux});
    remove_empty_fields(&mut values);
    Ok(values)
}

fn words(text: &str) -> Result<Vec<String>, BadValue> {
    let words = shlex::split(text).filter(|words| !words.is_empty());
    words.ok_or_else(|| BadValue::new(text, "is not a command whose quotes are closed", "needs-restarting -r"))
}

/// The command that labels the nodes on which kured runs, apart from those of Bottlerocket.
pub(super) fn label_command(installation: &Installation) -> String {
    let mut labels = installation.pod.node_selector.clone().unwrap_or_default();
    labels.entry("kubernetes.io/os".into()).or_insert("linux".into());
    let selector: String = labels.iter().map(|(key, value)| format!("{key}={value},")).collect();
    one_line(&format!("kubectl label nodes -l '{selector}!{INTERFACE_LABEL}' {DRIVER_LABEL}={DRIVER}"))
}
