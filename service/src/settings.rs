//! The settings that every program has, and the parsers that the programs share. The text of a flag or a variable
//! goes in, and a value comes out, or an error that gives the text and an example.
//!
//! The doc comments on the fields of [`Common`] are the text of `--help`.

use std::{net::IpAddr, path::PathBuf};

use clap::ArgAction::Set;
use models::{
    policy::FreezeSpec,
    schedule::{self, Freeze, Tz},
    text::BadValue,
    time::Span,
};
use tracing_subscriber::EnvFilter;

/// Where Kubernetes looks for the reason why a container ended.
pub(crate) const TERMINATION_LOG: &str = "/dev/termination-log";
const MAX_FREEZES: usize = 200;

/// The settings that all of the programs have.
#[derive(Clone, Debug, clap::Args)]
pub struct Common {
    /// A kubeconfig file, to run outside a cluster. Without it: the in-cluster configuration
    #[arg(long, env = "KUBECONFIG")]
    pub kubeconfig: Option<PathBuf>,

    /// The operator's namespace
    #[arg(long, env = "POD_NAMESPACE", default_value = "brupop-bottlerocket-aws", value_parser = name)]
    pub namespace: String,

    /// The address to listen on. Without it: every address, of IPv4 and IPv6
    #[arg(long, env = "BIND_ADDRESS", value_parser = address)]
    pub bind_address: Option<IpAddr>,

    /// The form of log lines: full, compact, pretty or json
    #[arg(long, env = "LOGGING_FORMATTER", default_value = "full", value_parser = format)]
    pub log_format: Format,

    /// Whether log lines have colours
    #[arg(long, env = "LOGGING_ANSI_ENABLED", default_value = "false", value_parser = boolean, action = Set)]
    pub log_ansi: bool,

    /// Which log lines to write, as a tracing EnvFilter
    #[arg(long, env = "TRACING_FILTER_DIRECTIVE", default_value = "info", value_parser = filter)]
    pub log_filter: String,

    /// Where to write a fatal error as well
    #[arg(long, env = "TERMINATION_LOG", default_value = TERMINATION_LOG)]
    pub termination_log: PathBuf,
}

/// The form of log lines.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "these are the formats of tracing-subscriber")]
pub enum Format {
    Full,
    Compact,
    Pretty,
    Json,
}

fn format(text: &str) -> Result<Format, BadValue> {
    match text.trim().to_lowercase().as_str() {
        "full" => Ok(Format::Full),
        "compact" => Ok(Format::Compact),
        "pretty" => Ok(Format::Pretty),
        "json" => Ok(Format::Json),
        _ => Err(BadValue::new(text, "is not full, compact, pretty or json", "json")),
    }
}

/// Reads a log filter. An empty one means `info`.
fn filter(text: &str) -> Result<String, BadValue> {
    let filter = if text.trim().is_empty() { "info" } else { text };
    let directives: Vec<String> = filter.split(',').map(accept_warning_as_warn).collect();
    let filter = directives.join(",");
    if let Err(error) = EnvFilter::try_new(&filter) {
        return Err(BadValue::new(text, format!("is not a log filter ({error})"), "info,brupop_agent=debug"));
    }
    Ok(filter)
}

/// Rewrites the level `warning` in one directive of a log filter, since `tracing` knows it only as `warn`.
fn accept_warning_as_warn(directive: &str) -> String {
    let trimmed = directive.trim();
    match trimmed.rsplit_once('=') {
        Some((target, level)) if level.eq_ignore_ascii_case("warning") => format!("{target}=warn"),
        None if trimmed.eq_ignore_ascii_case("warning") => "warn".into(),
        _ => directive.into(),
    }
}

/// Reads `true` or `false`.
pub fn boolean(text: &str) -> Result<bool, BadValue> {
    text.trim().to_lowercase().parse().map_err(|_| BadValue::new(text, "is not true or false", "true"))
}

/// Reads a port number.
pub fn port(text: &str) -> Result<u16, BadValue> {
    match text.trim().parse::<u16>() {
        Ok(port) if port > 0 => Ok(port),
        _ => Err(BadValue::new(text, "is not a port number", "8443")),
    }
}

/// Reads an IP address.
pub fn address(text: &str) -> Result<IpAddr, BadValue> {
    text.trim().parse().map_err(|_| BadValue::new(text, "is not an IP address", "10.0.0.1 or fd00::1"))
}

/// Reads a duration that is longer than zero.
pub fn interval(text: &str) -> Result<Span, BadValue> {
    let span: Span = text.parse()?;
    if span == Span::ZERO {
        return Err(BadValue::new(text, "must be longer than zero", "2m"));
    }
    Ok(span)
}

/// Reads a duration, or `never` as `None`.
pub fn span_or_never(text: &str) -> Result<Option<Span>, BadValue> {
    if text.trim().eq_ignore_ascii_case("never") {
        return Ok(None);
    }
    text.parse().map(Some).map_err(|bad| BadValue { example: "24h, 0s or never", ..bad })
}

/// Reads the name of a Kubernetes object.
pub fn name(text: &str) -> Result<String, BadValue> {
    models::names::check(text)
}

/// A freeze of the whole fleet, which names its own time zone since it has no schedule to take one from.
#[derive(serde::Deserialize)]
#[serde(rename_all = "camelCase")]
struct FleetFreeze {
    #[serde(flatten)]
    spec: FreezeSpec,
    time_zone: Option<String>,
}

impl FleetFreeze {
    fn check(&self) -> Result<Freeze, BadValue> {
        let zone = match self.time_zone.as_deref() {
            None | Some("") => Tz::UTC,
            Some(name) => schedule::zone(name)?,
        };
        self.spec.check(zone)
    }
}

/// Reads the freezes of the whole fleet.
pub fn freezes(text: &str) -> Result<Vec<Freeze>, BadValue> {
    let bad = |problem: String| BadValue::new(text, problem, r#"[{"from": "2026-12-20", "until": "2027-01-04"}]"#);
    let freezes: Option<Vec<FleetFreeze>> =
        serde_json::from_str(text).map_err(|error| bad(format!("is not a list of freezes ({error})")))?;
    let freezes = freezes.unwrap_or_default();
    if freezes.len() > MAX_FREEZES {
        return Err(bad(format!("has more than {MAX_FREEZES} freezes")));
    }
    freezes.iter().map(FleetFreeze::check).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn warning_means_warn() {
        assert_eq!(filter("WARNING").unwrap(), "warn");
        assert_eq!(filter("info,kube=warning").unwrap(), "info,kube=warn");
    }

    #[test]
    fn a_freeze_of_the_fleet_may_name_its_time_zone() {
        let start = |zone_field: &str| {
            let text = format!(r#"[{{"from": "2026-12-20", "until": "2026-12-21"{zone_field}}}]"#);
            freezes(&text).map(|freezes| freezes[0].from.to_rfc3339())
        };
        assert_eq!(start("").unwrap(), "2026-12-20T00:00:00+00:00");
        assert_eq!(start(r#", "timeZone": "Asia/Tokyo""#).unwrap(), "2026-12-19T15:00:00+00:00");
        assert!(start(r#", "timeZone": "Tokyo""#).is_err());
    }
}
