//! Checking the text of a manifest. YAML or JSON goes in, and out come its valid UpdatePolicies, and its mistakes and
//! warnings, each with its line.

use kube::{Resource, ResourceExt};
use models::{names, policy::UpdatePolicy};
use serde_json::Value;
use service::policy::ReadPolicy;

use super::{
    shape::{FieldError, check_shape, policy_schema},
    tree::Tree,
    values::{ValidPolicy, check_values},
};

/// The line of a mistake that has no place of its own.
const FIRST_LINE: u64 = 1;

#[derive(Debug, Default)]
pub(super) struct CheckedFile {
    pub policies: Vec<ReadPolicy>,
    pub mistakes: Vec<Diagnostic>,
    pub warnings: Vec<Diagnostic>,
}

#[derive(Debug, PartialEq)]
pub(super) struct Diagnostic {
    pub line: u64,
    pub message: String,
}

pub(super) fn check(text: &str) -> CheckedFile {
    // Files that were joined with `cat` each bring a byte order mark, which the YAML parser may refuse in mid-file.
    let text = text.replace('\u{feff}', "");
    let mut checked = CheckedFile::default();
    match serde_saphyr::from_multiple::<Tree>(&text) {
        Ok(documents) => {
            for document in &documents {
                check_document(document, &text, &mut checked);
            }
        }
        Err(error) => checked.mistakes.push(syntax_mistake(&error)),
    }
    if checked.policies.is_empty() && checked.mistakes.is_empty() {
        checked.mistakes.push(Diagnostic { line: FIRST_LINE, message: "there is no UpdatePolicy in it".into() });
    }
    checked
}

fn syntax_mistake(error: &serde_saphyr::Error) -> Diagnostic {
    let message = match error.without_snippet() {
        serde_saphyr::Error::DuplicateMappingKey { key, .. } => {
            format!("{} is given twice; keep one of them", key.as_deref().unwrap_or("this field"))
        }
        other => other.to_string(),
    };
    let line = error.location().map_or(FIRST_LINE, |location| location.line());
    Diagnostic { line, message }
}

/// Checks one YAML document, or one item of a `List`. `text` is the whole file.
fn check_document(document: &Tree, text: &str, checked: &mut CheckedFile) {
    let object = document.to_json();
    let kind = object["kind"].as_str().unwrap_or_default();
    let api_version = object["apiVersion"].as_str().unwrap_or_default();

    if kind.ends_with("List")
        && let Some(Tree::List(items)) = document.get("items")
    {
        for item in items {
            check_document(&item.value, text, checked);
        }
    } else if kind.is_empty() && !object.is_null() {
        let line = first_field_line(document, &object).unwrap_or(FIRST_LINE);
        checked.mistakes.push(Diagnostic { line, message: "this document has no kind".into() });
    } else if is_meant_as_policy(kind, api_version) {
        check_policy(document, &object, text, checked);
    }
}

fn first_field_line(document: &Tree, object: &Value) -> Option<u64> {
    object.as_object()?.keys().filter_map(|key| document.line(key)).min()
}

/// A file may hold other objects too, which are skipped. An object that is nearly an UpdatePolicy is not skipped,
/// because it is more likely to be a mistyped one.
fn is_meant_as_policy(kind: &str, api_version: &str) -> bool {
    let is_in_operators_group = api_version.starts_with(names::GROUP);
    kind.eq_ignore_ascii_case("UpdatePolicy") || (is_in_operators_group && kind != "BottlerocketShadow")
}

fn check_policy(document: &Tree, object: &Value, text: &str, checked: &mut CheckedFile) {
    let mut errors = identity_errors(object);
    check_shape(object, &policy_schema(), "", &mut errors);
    for error in &mut errors {
        // YAML reads 1.20 as the number 1.2, which the user would not find in the file, so the error quotes the file.
        if let Some(number) = document.number(&error.path, text) {
            error.problem = error.problem.replacen(&number.parsed, &number.written, 1);
        }
    }
    let is_duplicate = checked.policies.iter().any(|earlier| object["metadata"]["name"] == earlier.policy.name_any());
    if is_duplicate {
        errors.push(FieldError::new("metadata.name", "an earlier policy has this name, and would be replaced"));
    }

    if let Some(ValidPolicy { policy, rules }) = check_values(object, &mut errors) {
        for (path, message) in service::policy::warnings(&policy, &rules, service::now()) {
            let line = line_of(document, &format!("spec.{path}"));
            checked.warnings.push(Diagnostic { line, message });
        }
        checked.policies.push(policy);
    }
    errors.sort_by_key(|error| line_of(document, &error.path));
    for FieldError { path, problem } in errors {
        checked.mistakes.push(Diagnostic { line: line_of(document, &path), message: format!("{path}: {problem}") });
    }
}

/// The mistakes in `apiVersion`, `kind` and `metadata.name`.
fn identity_errors(object: &Value) -> Vec<FieldError> {
    let mut errors = Vec::new();
    for (field, expected) in [("apiVersion", UpdatePolicy::api_version(&())), ("kind", UpdatePolicy::kind(&()))] {
        if object[field] != *expected {
            errors.push(FieldError::new(field, format!("{} is not {expected}", object[field])));
        }
    }
    let name = object["metadata"]["name"].as_str().unwrap_or_default();
    if let Err(bad) = names::check(name) {
        errors.push(FieldError::new("metadata.name", bad.to_string()));
    }
    errors
}

/// The line of a field, or that of the document's `kind` if no part of the path is in the file.
fn line_of(document: &Tree, path: &str) -> u64 {
    document.line(path).or_else(|| document.line("kind")).unwrap_or(FIRST_LINE)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::manifest::file::decode;

    /// The first four lines of a policy named `a`.
    const HEAD: &str = "# A comment\napiVersion: brupop.bottlerocket.aws/v1\nkind: UpdatePolicy\nmetadata: {name: a}\n";

    fn assert_two_valid_policies(bytes: &[u8]) {
        let checked = check(&decode(bytes).unwrap());
        assert!(checked.mistakes.is_empty(), "{:?}", checked.mistakes);
        assert_eq!(checked.policies.len(), 2);
    }

    /// Asserts that a policy with this `spec`, which begins on line 6, has just one mistake.
    #[track_caller]
    fn assert_mistake(spec: &str, line: u64, message: &str) {
        let mistakes = check(&format!("{HEAD}spec:\n{spec}\n")).mistakes;
        assert_eq!(mistakes.len(), 1, "{mistakes:?}");
        assert_eq!(mistakes[0].line, line, "{mistakes:?}");
        assert!(mistakes[0].message.contains(message), "{mistakes:?}");
    }

    #[test]
    fn files_are_read_as_people_save_them() {
        let first = format!("{HEAD}spec: {{}}\n").replace("name: a", "name: b");
        let second = format!("{HEAD}spec:\n  schedule:\n    windows: [{{start: 22:00, duration: 6h}}]\n");
        let yaml = format!("\u{feff}---\n{first}---\n---\nkind: ConfigMap\n---\n{second}").replace('\n', "\r\n");
        let utf_16: Vec<u8> = yaml.encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_two_valid_policies(yaml.as_bytes());
        assert_two_valid_policies(&utf_16);

        let policy = |name: &str| {
            json!({
                "apiVersion": "brupop.bottlerocket.aws/v1",
                "kind": "UpdatePolicy",
                "metadata": {"name": name},
                "spec": {},
            })
        };
        let list = json!({"kind": "List", "items": [policy("b"), policy("a")]});
        let indented_with_tabs = format!("{list:#}").replace("  ", "\t");
        assert_two_valid_policies(indented_with_tabs.as_bytes());
    }

    #[test]
    fn joined_files_may_each_have_a_byte_order_mark() {
        let first = format!("\u{feff}---\n{HEAD}spec: {{}}\n");
        let second = first.replace("name: a", "name: b");
        assert_two_valid_policies(format!("{first}{second}").as_bytes());
    }

    #[test]
    fn a_mistake_is_named_with_its_line() {
        assert_mistake(
            "  rollout:\n    maxUnavaliable: 3",
            7,
            "spec.rollout.maxUnavaliable: unknown field; those here are canary,",
        );
        assert_mistake("  version:\n    allow: 1.20", 7, "spec.version.allow: 1.20 is not text; put it in quotes");
        assert_mistake(
            "  failure:\n    action: rollback",
            7,
            "spec.failure.action: \"rollback\" is not one of Halt, Rollback",
        );
        assert_mistake(
            "  rollout:\n    growth: 0",
            7,
            "spec.rollout.growth: \"0\" is not a whole number from 2 to 100",
        );
        assert_mistake("  expedite:\n    version: 1.2.3", 6, "spec.expedite.until: is missing");
        assert_mistake(
            "  schedule:\n    windows:\n    - cron: '@daily'\n    - duration: 1h\n      start: noon",
            10,
            "windows[1].start: \"noon\"",
        );
        assert_mistake("  paused: true\n---\nKind: UpdatePolicy", 8, "has no kind");
        assert_mistake("  paused: true\n  paused: false", 7, "paused is given twice; keep one of them");
    }

    #[test]
    fn every_mistake_of_a_policy_is_named() {
        let spec = "  version: {minAge: soon}\n  rolout: {}\n  schedule: {timeZone: Mars}\n  drain: {timeout: 0s}\n";
        let mistakes = check(&format!("{HEAD}spec:\n{spec}")).mistakes;
        let fields: Vec<_> = mistakes.iter().filter_map(|mistake| mistake.message.split(':').next()).collect();
        assert_eq!(fields, ["spec.version.minAge", "spec.rolout", "spec.schedule.timeZone", "spec.drain.timeout"]);
    }

    #[test]
    fn a_capital_m_is_valid_and_gets_a_warning_and_a_bare_zero_gets_none() {
        let checked = check(&format!("{HEAD}spec:\n  rollout: {{soak: 0}}\n  version:\n    minAge: 1M\n"));
        assert_eq!(checked.policies.len(), 1);
        assert_eq!(checked.warnings.len(), 1);
        assert_eq!(checked.warnings[0].line, 8);
    }

    #[test]
    fn a_truncated_file_has_either_a_policy_or_a_mistake() {
        let whole = format!("{HEAD}spec:\n  version: {{skip: [\"1.2.3\"], minAge: 7d}} # é\n");
        for (end, _) in whole.char_indices() {
            let checked = check(&whole[..end]);
            assert_ne!(checked.policies.is_empty(), checked.mistakes.is_empty(), "{checked:?}");
        }
    }
}
