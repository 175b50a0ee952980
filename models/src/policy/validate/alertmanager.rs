//! Validation of the fields that name an Alertmanager. A gate or a silence goes in, and comes out unchanged unless it has a
//! mistake.

use super::is_http_url;
use crate::{
    names,
    policy::extensions::{AlertmanagerGate, SilenceSpec},
    text::BadValue,
};

/// The longer operators come first, since `=` is the start of `=~`.
const OPERATORS: [&str; 4] = ["=~", "!~", "!=", "="];

impl AlertmanagerGate {
    pub(super) fn check(&self) -> Result<Self, BadValue> {
        check_server(&self.url, self.secret_name.as_deref())?;
        for matcher in self.matchers.iter().flatten() {
            check_matcher(matcher)?;
        }
        Ok(self.clone())
    }
}

impl SilenceSpec {
    pub(super) fn check(&self) -> Result<Self, BadValue> {
        check_server(&self.url, self.secret_name.as_deref())?;
        if !is_label_name(self.node_label()) {
            return Err(BadValue::new(self.node_label(), "is not the name of a Prometheus label", "node"));
        }
        Ok(self.clone())
    }
}

fn check_server(url: &str, secret_name: Option<&str>) -> Result<(), BadValue> {
    if !is_http_url(url) {
        return Err(BadValue::new(url, "is not an http or https URL", "http://alertmanager.monitoring:9093"));
    }
    if let Some(secret_name) = secret_name {
        names::check(secret_name)?;
    }
    Ok(())
}

/// Alertmanager takes nearly any text after the operator for the value. A matcher with single quotes, or two matchers in
/// one, would match no alert and leave its gate open for ever, so those are refused.
fn check_matcher(matcher: &str) -> Result<(), BadValue> {
    let bad = |problem| BadValue::new(matcher, problem, r#"severity="page""#);
    let operator_start = matcher.find(['=', '!']).unwrap_or(matcher.len());
    let (name, rest) = matcher.split_at(operator_start);
    let value = OPERATORS.iter().find_map(|operator| rest.strip_prefix(operator));
    let Some(value) = value.filter(|_| is_label_name(name.trim())) else {
        return Err(bad("is not a label, one of = != =~ !~, and a value"));
    };
    if !is_one_value(value.trim()) {
        return Err(bad("must end with one value in double quotes; give each matcher an item of its own"));
    }
    Ok(())
}

fn is_one_value(value: &str) -> bool {
    let Some(quoted) = value.strip_prefix('"') else {
        return value.chars().all(|c| c.is_alphanumeric() || "-_.:/|*+".contains(c));
    };
    let without_escapes = quoted.replace(r"\\", "").replace(r#"\""#, "");
    without_escapes.strip_suffix('"').is_some_and(|inside| !inside.contains('"'))
}

fn is_label_name(name: &str) -> bool {
    let starts_well = name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_');
    starts_well && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_matcher_that_would_never_match_is_refused() {
        for good in [r#"severity="page""#, "severity=page", r#" team !~ "a|b" "#, "a=~x|y", r#"a!="""#, r#"a="\"x\\""#]
        {
            assert_eq!(check_matcher(good), Ok(()), "{good}");
        }
        let two = r#"a="x",b="y""#;
        for bad in ["", "page", "severity='page'", r#"severity=="page""#, two, r#"{a="x"}"#, "a=“x”", r#"a="x"#, "a:x"]
        {
            assert!(check_matcher(bad).is_err(), "{bad}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn any_value_can_be_quoted(name in "[a-z_][a-z0-9_]{0,8}", operator in 0..4_usize, value in ".{0,12}") {
            let escaped = value.replace('\\', r"\\").replace('"', r#"\""#);
            let matcher = format!(r#"{name}{}"{escaped}""#, OPERATORS[operator]);
            prop_assert_eq!(check_matcher(&matcher), Ok(()));
            let two = format!("{matcher},{matcher}");
            prop_assert!(check_matcher(&two).is_err());
        }
    }
}
