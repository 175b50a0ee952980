//! The command `import kured`. kured's Helm values or DaemonSet go in. An UpdatePolicy and this chart's values come out, with
//! a note on each setting that they do not carry over.
//!
//! | File | Job |
//! |---|---|
//! | `installation` | Finds kured's arguments, variables and mounts in the file |
//! | `flags` | Reads those as kured does |
//! | `policy`, `values` | Carry the flags over, with the help of `schedule` and `selector` |
//! | `notes` | Says what is left |

mod flags;
mod installation;
mod notes;
mod policy;
mod schedule;
mod selector;
#[cfg(test)]
mod tests;
mod values;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
pub(crate) use installation::is_kured;
use serde_json::{Value, json};

use self::{flags::Flags, installation::Installation, notes::Notes};
use crate::{manifest, output::Output};

/// The width of the comments in the output.
const WIDTH: usize = 120;

#[derive(clap::Subcommand)]
pub(crate) enum Source {
    /// Read kured's Helm values or DaemonSet
    Kured(Options),
}

#[derive(clap::Args)]
pub(crate) struct Options {
    /// A file of YAML or JSON; - is standard input
    #[arg(short, long)]
    pub filename: PathBuf,
    /// Print only this document, so that it can be saved and applied
    #[arg(long)]
    pub only: Option<Document>,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Document {
    Policy,
    Values,
}

#[derive(Debug)]
pub(crate) struct Imported {
    policy: Value,
    values: Value,
    /// The command that labels the nodes on which kured runs.
    label_command: String,
    notes: Notes,
}

pub(crate) fn kured(path: &Path) -> Result<Imported> {
    convert(&manifest::file::read(path)?).with_context(|| format!("cannot import {}", path.display()))
}

fn convert(text: &str) -> Result<Imported> {
    let mut notes = Notes::default();
    let installation = Installation::read(text, &mut notes)?;
    let mut flags = Flags::read(&installation.container)?;
    let policy = policy::from_flags(&mut flags, &installation, &mut notes)?;
    let values = values::from_flags(&mut flags, &installation, &mut notes)?;
    notes.add_for_remaining(&flags);
    Ok(Imported { policy, values, label_command: values::label_command(&installation), notes })
}

impl Imported {
    pub fn output(&self) -> Output {
        Output::new(json!({
            "policy": self.policy,
            "values": self.values,
            "labelCommand": self.label_command,
            "notes": self.notes.0,
        }))
    }

    /// The documents, with the notes as comments so that they stay with a saved file.
    pub fn yaml(&self, only: Option<Document>) -> Result<String> {
        let mut text = String::new();
        if !self.notes.0.is_empty() {
            text += "# These settings of kured are not carried over, or not exactly:\n";
        }
        let comment = textwrap::Options::new(WIDTH).initial_indent("# - ").subsequent_indent("#   ");
        for note in &self.notes.0 {
            text += &textwrap::fill(&format!("{}: {}", note.setting, note.message), &comment);
            text += "\n";
        }
        if only != Some(Document::Values) {
            text += "---\n# Apply this policy, and then label the nodes:\n";
            text += &format!("#   {}\n{}", self.label_command, serde_saphyr::to_string(&self.policy)?);
        }
        if only != Some(Document::Policy) {
            text += "---\n# Add these to the values of the chart bottlerocket-update-operator.\n";
            text += &serde_saphyr::to_string(&self.values)?;
        }
        Ok(text)
    }
}
