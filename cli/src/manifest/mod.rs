//! `validate`: policy files as people save them, checked as the API server and the webhook would.

mod tree;

use std::{
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use kube::{CustomResourceExt, Resource, ResourceExt};
use models::{names, policy::UpdatePolicy};
use serde_json::{Value, json};

use self::tree::Tree;
use crate::output::{Page, Tone, reference};

const LARGEST_FILE: u64 = 64 << 20;

#[derive(Debug, Default)]
struct Checked {
    policies: Vec<UpdatePolicy>,
    /// Each with its line.
    mistakes: Vec<(u64, String)>,
    /// Likewise.
    warnings: Vec<(u64, String)>,
}

pub(crate) fn page(files: &[PathBuf]) -> Result<Page> {
    let (mut page, mut valid, mut mistakes) = (Page::default(), Vec::new(), Vec::new());
    let mut warnings = Vec::new();
    for path in files {
        let (checked, file) = (check(&read(path)?), path.display().to_string());
        for policy in &checked.policies {
            page.line(Tone::Plain, format!("{file}: policy {} is valid", policy.name_any()));
            valid.push(reference::<UpdatePolicy>(&policy.name_any()));
        }
        for (line, message) in checked.warnings {
            page.line(Tone::Heading, format!("{file}:{line}: warning: {message}"));
            warnings.push(json!({"file": file, "line": line, "message": message}));
        }
        for (line, message) in checked.mistakes {
            page.line(Tone::Alarm, format!("{file}:{line}: {message}"));
            mistakes.push(json!({"file": file, "line": line, "message": message}));
        }
    }
    (page.code, page.facts) =
        (u8::from(!mistakes.is_empty()), json!({"valid": valid, "mistakes": mistakes, "warnings": warnings}));
    Ok(page)
}

pub(crate) fn valid_policies(path: &Path) -> Result<Vec<UpdatePolicy>> {
    let checked = check(&read(path)?);
    match checked.mistakes.first() {
        Some((line, message)) => bail!("{}:{line}: {message}", path.display()),
        None => Ok(checked.policies),
    }
}

fn read(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    let read = if path == "-" {
        std::io::stdin().take(LARGEST_FILE + 1).read_to_end(&mut bytes)
    } else {
        std::fs::File::open(path).and_then(|file| file.take(LARGEST_FILE + 1).read_to_end(&mut bytes))
    };
    read.with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(bytes.len() as u64 <= LARGEST_FILE, "{} is larger than {} MiB", path.display(), LARGEST_FILE >> 20);
    decode(&bytes).with_context(|| format!("{} is neither UTF-8 nor UTF-16 with a byte order mark", path.display()))
}

/// PowerShell's `>` writes UTF-16.
fn decode(bytes: &[u8]) -> Option<String> {
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        String::from_utf16(&Vec::from_iter(bytes.as_chunks().0.iter().copied().map(unit))).ok()
    };
    let text = match bytes {
        [0xff, 0xfe, ..] => utf16(u16::from_le_bytes)?,
        [0xfe, 0xff, ..] => utf16(u16::from_be_bytes)?,
        _ => String::from_utf8(bytes.into()).ok()?,
    };
    Some(text.replace('\u{feff}', ""))
}

fn check(text: &str) -> Checked {
    let mut checked = Checked::default();
    match serde_saphyr::from_multiple::<Tree>(text) {
        Ok(documents) => documents.iter().for_each(|document| check_document(document, text, &mut checked)),
        Err(error) => {
            let message = match error.without_snippet() {
                serde_saphyr::Error::DuplicateMappingKey { key, .. } => {
                    format!("{} is given twice; keep one of them", key.as_deref().unwrap_or("this field"))
                }
                other => other.to_string(),
            };
            checked.mistakes.push((error.location().map_or(1, |at| at.line()), message));
        }
    }
    if checked.policies.is_empty() && checked.mistakes.is_empty() {
        checked.mistakes.push((1, "there is no UpdatePolicy in it".into()));
    }
    checked
}

fn check_document(document: &Tree, text: &str, checked: &mut Checked) {
    let object = document.value();
    let (kind, api_version) =
        (object["kind"].as_str().unwrap_or_default(), object["apiVersion"].as_str().unwrap_or_default());
    if let Some((_, Tree::List(items))) = document.child("items").filter(|_| kind.ends_with("List")) {
        return items.iter().for_each(|item| check_document(&item.value, text, checked));
    }
    if kind.is_empty() && !object.is_null() {
        let first = object.as_object().and_then(|fields| fields.keys().filter_map(|key| document.line(key)).min());
        return checked.mistakes.push((first.unwrap_or(1), "this document has no kind".into()));
    }
    // A file may hold other objects too. One that is nearly ours is a mistake, not something else.
    let nearly = kind.eq_ignore_ascii_case("UpdatePolicy")
        || (api_version.starts_with(names::GROUP) && kind != "BottlerocketShadow");
    if !nearly {
        return;
    }
    let mut mistakes = Vec::new();
    for (field, wanted) in [("apiVersion", UpdatePolicy::api_version(&())), ("kind", UpdatePolicy::kind(&()))] {
        mistakes.extend(
            (object[field] != *wanted).then(|| (field.to_owned(), format!("{} is not {wanted}", object[field]))),
        );
    }
    mistakes.extend(
        names::check(object["metadata"]["name"].as_str().unwrap_or_default())
            .err()
            .map(|bad| ("metadata.name".into(), bad.to_string())),
    );
    let mut schema = json!(UpdatePolicy::crd())["spec"]["versions"][0]["schema"]["openAPIV3Schema"].take();
    ["apiVersion", "kind", "status"].iter().for_each(|unchecked| schema["properties"][unchecked] = json!({}));
    let known = [
        "name",
        "namespace",
        "labels",
        "annotations",
        "finalizers",
        "ownerReferences",
        "uid",
        "resourceVersion",
        "generation",
        "creationTimestamp",
        "managedFields",
    ];
    schema["properties"]["metadata"] =
        json!({"type": "object", "properties": Value::from_iter(known.map(|field| (field, json!({}))))});
    check_shape(&object, &schema, "", &mut mistakes);
    for (path, problem) in &mut mistakes {
        // YAML reads 1.20 as the number 1.2, which nobody would find in their file.
        if let Some((number, written)) = document.number_as_written(path, text) {
            *problem = problem.replacen(&number.to_string(), &written, 1);
        }
    }
    let line = |path: &str| document.line(path).or_else(|| document.line("kind")).unwrap_or(1);
    if checked.policies.iter().any(|earlier| object["metadata"]["name"] == earlier.name_any()) {
        mistakes.push(("metadata.name".into(), "an earlier policy has this name, and would be replaced".into()));
    }

    if mistakes.is_empty() {
        let policy = json!({"metadata": {"name": object["metadata"]["name"], "annotations": object["metadata"]["annotations"]}, "spec": object["spec"]});
        match serde_json::from_value::<UpdatePolicy>(policy).map(|policy| (policy.effective_spec().rules(), policy)) {
            Ok((Ok(rules), policy)) => {
                let warnings = service::policy::warnings(&policy.spec, &rules, service::now());
                checked.warnings.extend(warnings.into_iter().map(|(path, text)| (line(&format!("spec.{path}")), text)));
                checked.policies.push(policy);
            }
            Ok((Err(invalid), _)) => mistakes.push((format!("spec.{}", invalid.field), invalid.bad.to_string())),
            Err(error) => mistakes.push(("metadata".into(), error.to_string())),
        }
    }
    checked.mistakes.extend(mistakes.into_iter().map(|(path, problem)| (line(&path), format!("{path}: {problem}"))));
}

/// Notes each path that does not fit the CRD's schema.
fn check_shape(value: &Value, schema: &Value, path: &str, mistakes: &mut Vec<(String, String)>) {
    let below = |field: &str| format!("{path}.{field}").trim_start_matches('.').to_owned();
    let either = schema["x-kubernetes-int-or-string"] == true;
    let wanted = match (schema["type"].as_str(), value) {
        (_, Value::Null) => return,
        (None, _) if !either || value.is_string() || value.is_i64() => return,
        (Some("object"), Value::Object(fields)) => {
            let missing = schema["required"]
                .as_array()
                .into_iter()
                .flatten()
                .filter_map(Value::as_str)
                .filter(|name| value[name].is_null());
            mistakes.extend(missing.map(|name| (below(name), "is missing".into())));
            for (name, field) in fields {
                match schema["properties"].get(name).or(schema.get("additionalProperties")) {
                    Some(schema) => check_shape(field, schema, &below(name), mistakes),
                    None => {
                        let known = Vec::from_iter(
                            schema["properties"].as_object().into_iter().flat_map(|known| known.keys().cloned()),
                        );
                        mistakes.push((below(name), format!("unknown field; those here are {}", known.join(", "))));
                    }
                }
            }
            return;
        }
        (Some("array"), Value::Array(items)) => {
            return items
                .iter()
                .enumerate()
                .for_each(|(n, item)| check_shape(item, &schema["items"], &format!("{path}[{n}]"), mistakes));
        }
        (Some("string"), _) if schema["enum"].as_array().is_some_and(|choices| !choices.contains(value)) => {
            format!(
                "one of {}",
                Vec::from_iter(schema["enum"].as_array().into_iter().flatten().filter_map(Value::as_str)).join(", ")
            )
        }
        (Some("string"), Value::String(_)) | (Some("boolean"), Value::Bool(_)) => return,
        (Some("integer"), _) if value.is_i64() => return,
        (Some("string"), _) => "text; put it in quotes".into(),
        (Some("boolean"), _) => "true or false".into(),
        (Some("array"), _) => "a list".into(),
        (Some("object"), _) => "a section with fields".into(),
        (Some(_), _) => "a whole number".into(),
        (None, _) => "a whole number or text".into(),
    };
    mistakes.push((path.into(), format!("{value} is not {wanted}")));
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEAD: &str = "# A comment\napiVersion: brupop.bottlerocket.aws/v1\nkind: UpdatePolicy\nmetadata: {name: a}\n";

    #[test]
    fn files_are_read_as_people_save_them() {
        let yaml = format!("\u{feff}---\n{HEAD}spec: {{}}\n---\n---\nkind: ConfigMap\n---\n{HEAD}spec:\n  schedule:\n    windows: [{{start: 22:00, duration: 6h}}]\n").replacen("name: a", "name: b", 1).replace('\n', "\r\n");
        let policy = json!({"apiVersion": "brupop.bottlerocket.aws/v1", "kind": "UpdatePolicy", "metadata": {"name": "a"}, "spec": {}});
        let list = format!("{:#}", json!({"kind": "List", "items": [policy, policy]}))
            .replace("  ", "\t")
            .replacen("\"a\"", "\"b\"", 1);
        for bytes in [yaml.encode_utf16().flat_map(u16::to_le_bytes).collect(), yaml.into_bytes(), list.into_bytes()] {
            let checked = check(&decode(&bytes).unwrap());
            assert_eq!((checked.policies.len(), checked.mistakes), (2, vec![]));
        }
    }

    #[test]
    fn a_mistake_is_named_with_its_line() {
        for (spec, line, message) in [
            (
                "  rollout:\n    maxUnavaliable: 3",
                7,
                "spec.rollout.maxUnavaliable: unknown field; those here are canary,",
            ),
            ("  version:\n    allow: 1.20", 7, "spec.version.allow: 1.20 is not text; put it in quotes"),
            ("  failure:\n    action: rollback", 7, "spec.failure.action: \"rollback\" is not one of Halt, Rollback"),
            ("  expedite:\n    version: 1.2.3", 6, "spec.expedite.until: is missing"),
            (
                "  schedule:\n    windows:\n    - cron: '@daily'\n    - duration: 1h\n      start: noon",
                10,
                "windows[1].start: \"noon\"",
            ),
            ("  paused: true\n---\nKind: UpdatePolicy", 8, "has no kind"),
            ("  paused: true\n  paused: false", 7, "paused is given twice; keep one of them"),
        ] {
            let mistakes = check(&format!("{HEAD}spec:\n{spec}\n")).mistakes;
            assert!(mistakes.len() == 1 && mistakes[0].0 == line && mistakes[0].1.contains(message), "{mistakes:?}");
        }
    }

    #[test]
    fn a_capital_m_is_valid_and_gets_a_warning_and_a_bare_zero_gets_none() {
        let checked = check(&format!("{HEAD}spec:\n  rollout: {{soak: 0}}\n  version:\n    minAge: 1M\n"));
        assert_eq!((checked.policies.len(), checked.warnings.len(), checked.warnings[0].0), (1, 1, 8));
    }

    #[test]
    fn no_part_of_a_file_panics_or_passes_for_nothing() {
        let whole = format!("{HEAD}spec:\n  version: {{skip: [\"1.2.3\"], minAge: 7d}} # é\n");
        for (end, _) in whole.char_indices() {
            let checked = check(&whole[..end]);
            assert!(checked.policies.is_empty() != checked.mistakes.is_empty(), "{checked:?}");
        }
    }
}
