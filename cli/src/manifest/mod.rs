//! Policy files, for the commands `validate` and `plan -f`. Paths go in, and out come the UpdatePolicies in them, or
//! the mistakes that the API server and the webhook would find. No cluster is needed.

mod check;
pub(crate) mod file;
mod shape;
mod tree;
mod values;

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use kube::ResourceExt;
use models::policy::UpdatePolicy;
use serde_json::json;
use service::policy::ReadPolicy;

use self::check::{Diagnostic, check};
use crate::{
    display::object_reference,
    output::{Output, Style, exit_code},
};

/// The command `validate`.
pub(crate) fn validate(paths: &[PathBuf]) -> Result<Output> {
    let mut output = Output::default();
    let mut valid = Vec::new();
    let mut warnings = Vec::new();
    let mut mistakes = Vec::new();
    for path in paths {
        let checked = check(&file::read(path)?);
        let file = path.display().to_string();
        for read in checked.policies {
            let name = read.policy.name_any();
            output.line(Style::Plain, format!("{file}: policy {name} is valid"));
            valid.push(object_reference::<UpdatePolicy>(&name));
        }
        for Diagnostic { line, message } in checked.warnings {
            output.line(Style::Heading, format!("{file}:{line}: warning: {message}"));
            warnings.push(json!({"file": file, "line": line, "message": message}));
        }
        for Diagnostic { line, message } in checked.mistakes {
            output.line(Style::Alarm, format!("{file}:{line}: {message}"));
            mistakes.push(json!({"file": file, "line": line, "message": message}));
        }
    }
    if !mistakes.is_empty() {
        output.exit_code = exit_code::FAILURE;
    }
    output.json = json!({"valid": valid, "mistakes": mistakes, "warnings": warnings});
    Ok(output)
}

/// The policies in a file, or its first mistake as an error.
pub(crate) fn valid_policies(path: &Path) -> Result<Vec<ReadPolicy>> {
    let checked = check(&file::read(path)?);
    if let Some(Diagnostic { line, message }) = checked.mistakes.first() {
        bail!("{}:{line}: {message}", path.display());
    }
    Ok(checked.policies)
}
