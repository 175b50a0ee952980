//! kured's flags. Its container's arguments and variables go in, and the value of each flag that is set comes out.
//!
//! A flag is taken out as it is carried over, so that what remains can be named.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use k8s_openapi::api::core::v1::Container;
use models::{text::BadValue, time::Span};

/// How a flag takes its value.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    /// The last value counts.
    Single,
    /// The flag needs no value.
    Switch,
    /// The flag may be repeated, and each value is a list with commas.
    CommaList,
    /// The flag may be repeated, and has no variable.
    Repeated,
}

const FLAGS: [(Kind, &str); 4] = [
    (
        Kind::Single,
        "alert-filter-regexp concurrency drain-delay drain-grace-period drain-pod-selector drain-timeout ds-name \
         ds-namespace end-time lock-annotation lock-release-delay lock-ttl log-format message-template-drain \
         message-template-reboot message-template-uncordon metrics-host metrics-port node-id notify-url period \
         prefer-no-schedule-taint prometheus-url reboot-command reboot-delay reboot-method reboot-sentinel \
         reboot-sentinel-command reboot-signal skip-wait-for-delete-timeout slack-channel slack-hook-url slack-username \
         start-time time-zone",
    ),
    (Kind::Switch, "alert-filter-match-only alert-firing-only annotate-nodes force-reboot"),
    (Kind::CommaList, "post-reboot-node-labels pre-reboot-node-labels reboot-days"),
    (Kind::Repeated, "blocking-pod-selector"),
];

fn all() -> impl Iterator<Item = (&'static str, Kind)> {
    FLAGS.into_iter().flat_map(|(kind, names)| names.split(' ').map(move |name| (name, kind)))
}

/// The flag for a key of the chart's `configuration`, such as `lockTtl`.
pub(super) fn named_in_chart(key: &str) -> Option<&'static str> {
    let in_kebab_case: String = key
        .chars()
        .map(|c| if c.is_ascii_uppercase() { format!("-{}", c.to_ascii_lowercase()) } else { c.into() })
        .collect();
    all().map(|(name, _)| name).find(|name| *name == in_kebab_case && !key.contains('-'))
}

/// A container's variables. One that comes from a Secret or the like has no value.
pub(super) fn variables(container: &Container) -> BTreeMap<&str, Option<&str>> {
    let variables = container.env.iter().flatten();
    let value = |is_literal: bool, value| is_literal.then_some(Option::unwrap_or_default(value));
    variables.map(|env| (env.name.as_str(), value(env.value_from.is_none(), env.value.as_deref()))).collect()
}

/// The values of each flag that is set. A value that comes from a Secret or the like is `None`.
pub(super) struct Flags(BTreeMap<String, Vec<Option<String>>>);

impl Flags {
    pub fn read(container: &Container) -> Result<Self> {
        let variables = variables(container);
        let mut words = container.command.iter().flatten().skip(1).chain(container.args.iter().flatten()).peekable();
        let mut flags = BTreeMap::<String, Vec<_>>::new();
        while let Some(word) = words.next() {
            let Some(flag) = word.strip_prefix("--") else {
                bail!("one of kured's arguments is no flag, and follows none that takes a value");
            };
            let (name, value) = flag.split_once('=').map_or((flag, None), |(name, value)| (name, Some(value)));
            let value = match (value, all().find(|(known, _)| *known == name)) {
                (Some(value), _) => value,
                (None, Some((_, Kind::Switch))) => "true",
                (None, Some(_)) => words.next().with_context(|| format!("--{name} has no value"))?,
                (None, None) => words.next_if(|next| !next.starts_with("--")).map_or("true", String::as_str),
            };
            flags.entry(name.into()).or_default().push(expand(value, &variables));
        }

        for (name, kind) in all() {
            let variable = format!("KURED_{}", name.to_uppercase().replace('-', "_"));
            if let Some(value) = variables.get(variable.as_str()).filter(|value| **value != Some(""))
                && kind != Kind::Repeated
            {
                flags.insert(name.into(), vec![value.map(String::from)]);
            }
        }
        Ok(Self(flags))
    }

    /// Takes out every value of a flag that may be repeated.
    pub fn take_all(&mut self, name: &str) -> Result<Vec<String>> {
        let values: Option<Vec<String>> = self.0.remove(name).unwrap_or_default().into_iter().collect();
        values.with_context(|| format!("{name} comes from a Secret or a ConfigMap; put its value in the file"))
    }

    /// Takes out the items of a list with commas.
    pub fn take_list(&mut self, name: &str) -> Result<Vec<String>> {
        let values = self.take_all(name)?;
        let items = values.iter().flat_map(|value| value.split(',')).map(|item| item.trim().trim_matches('"'));
        Ok(items.filter(|item| !item.is_empty()).map(String::from).collect())
    }

    /// Takes out a flag's value, unless that is empty.
    pub fn take(&mut self, name: &str) -> Result<Option<String>> {
        Ok(self.take_all(name)?.pop().filter(|value| !value.is_empty()))
    }

    pub fn take_parsed<T>(&mut self, name: &str, parse: impl Fn(&str) -> Result<T, BadValue>) -> Result<Option<T>> {
        self.take(name)?.map(|value| parse(&value).with_context(|| name.to_owned())).transpose()
    }

    pub fn take_switch(&mut self, name: &str) -> Result<bool> {
        Ok(self.take_parsed(name, boolean)?.unwrap_or_default())
    }

    /// Takes out a duration, unless it is zero.
    pub fn take_duration(&mut self, name: &str) -> Result<Option<Span>> {
        Ok(self.take_parsed(name, duration)?.filter(|span| *span > Span::ZERO))
    }

    /// The flags that have not been taken out, each with its last value if that can be read.
    pub fn remaining(&self) -> impl Iterator<Item = (&str, Option<&str>)> {
        self.0.iter().map(|(name, values)| (name.as_str(), values.last().and_then(Option::as_deref)))
    }
}

/// Replaces each `$(NAME)` as the kubelet does. Returns `None` if such a variable has no value here.
fn expand(text: &str, variables: &BTreeMap<&str, Option<&str>>) -> Option<String> {
    let mut expanded = text.to_owned();
    for (name, value) in variables {
        let reference = format!("$({name})");
        if expanded.contains(&reference) {
            expanded = expanded.replace(&reference, (*value)?);
        }
    }
    Some(expanded)
}

/// Reads a boolean as Go does.
pub(super) fn boolean(text: &str) -> Result<bool, BadValue> {
    match text {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => Ok(true),
        "0" | "f" | "F" | "false" | "False" | "FALSE" => Ok(false),
        _ => Err(BadValue::new(text, "is neither true nor false", "true")),
    }
}

/// Reads one of Go's durations. Those are ours too, except that they may begin with a sign or a point.
pub(super) fn duration(text: &str) -> Result<Span, BadValue> {
    let unsigned = text.strip_prefix('+').unwrap_or(text);
    if unsigned.starts_with('.') { format!("0{unsigned}").parse() } else { unsigned.parse() }
}
