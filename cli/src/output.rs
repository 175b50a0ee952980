//! What a command prints. Lines, tables and a JSON value go in, and text for people, JSON or YAML comes out.

use std::io::{self, Write};

use anyhow::{Result, bail};
use models::text::one_line;
use serde_json::Value;
use tabwriter::TabWriter;
use textwrap::{WordSeparator, WordSplitter, WrapAlgorithm, core::Word};

use crate::terminal;

/// How many rows of a long table are shown without `-o wide`.
const SHORT_TABLE_ROWS: usize = 10;

/// The exit codes of the commands. They are released. clap exits with 2 for a mistake on the command line.
pub(crate) mod exit_code {
    pub(crate) const SUCCESS: u8 = 0;
    /// The command has found a problem, or has left work undone.
    pub(crate) const FAILURE: u8 = 1;
    pub(crate) const TIMED_OUT: u8 = 3;
    /// The version that `wait` waits for is halted.
    pub(crate) const HALTED: u8 = 4;
}

// The values of `--output`. The doc comment of a variant is its text in `--help`.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(crate) enum Format {
    Json,
    Yaml,
    /// Every row, and no line cut short
    Wide,
    /// For report only
    Csv,
}

/// The result of a command, in every format.
///
/// All text enters through [`Self::line`] or [`Self::table`]. Both remove control characters, so that text from a host
/// or a user cannot send escape sequences to the terminal.
#[derive(Default)]
pub(crate) struct Output {
    /// What `-o json` and `-o yaml` print.
    pub json: Value,
    pub exit_code: u8,
    lines: Vec<Line>,
}

struct Line {
    style: Style,
    text: String,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Style {
    Plain,
    /// Bold.
    Heading,
    /// Bold and red, for what needs a person.
    Alarm,
    /// A row of a table is cut at the edge of the terminal, where other lines are wrapped.
    TableRow,
}

impl Output {
    pub fn new(json: Value) -> Self {
        Self { json, ..Self::default() }
    }

    /// Adds a line, and keeps its indentation.
    pub fn line(&mut self, style: Style, text: impl AsRef<str>) {
        let text = text.as_ref();
        let text = format!("{}{}", indentation(text), one_line(text));
        self.lines.push(Line { style, text });
    }

    /// Adds rows with their columns aligned. A long table is cut short unless the format is `wide`.
    pub fn table(&mut self, indent: &str, rows: &[Vec<String>], format: Option<Format>) {
        // Hiding a single row would save nothing, because the note about it takes a line too.
        let show_all = format == Some(Format::Wide) || rows.len() <= SHORT_TABLE_ROWS + 1;
        let shown = if show_all { rows } else { &rows[..SHORT_TABLE_ROWS] };
        // Aligning writes only to memory, and so cannot fail.
        let aligned = align_columns(shown).unwrap_or_default();
        for row in aligned.lines() {
            self.lines.push(Line { style: Style::TableRow, text: format!("{indent}{}", row.trim_end()) });
        }
        let hidden = rows.len() - shown.len();
        if hidden > 0 {
            self.line(Style::Plain, format!("{indent}and {hidden} more; -o wide shows all"));
        }
    }

    pub fn render(&self, format: Option<Format>) -> Result<String> {
        let rendered = match format {
            Some(Format::Json) => escape_non_ascii(&format!("{:#}\n", self.json)),
            Some(Format::Yaml) => serde_saphyr::to_string(&self.json)?,
            Some(Format::Csv) => bail!("only report prints CSV"),
            Some(Format::Wide) => self.text(None, terminal::supports_colour()),
            None => {
                let width = terminal::size().map(|size| size.columns);
                self.text(width, terminal::supports_colour())
            }
        };
        Ok(rendered)
    }

    /// The lines as text, fitted to `width` columns if there is a width.
    pub fn text(&self, width: Option<usize>, use_colour: bool) -> String {
        let mut text = String::new();
        for line in &self.lines {
            for part in line.fit(width.unwrap_or(usize::MAX)) {
                let styled = match line.style {
                    Style::Heading if use_colour => format!("\x1b[1m{part}\x1b[0m"),
                    Style::Alarm if use_colour => format!("\x1b[1;31m{part}\x1b[0m"),
                    _ => part,
                };
                text.push_str(&styled);
                text.push('\n');
            }
        }
        text
    }
}

impl Line {
    /// The lines that this one takes in a terminal of `width` columns.
    fn fit(&self, width: usize) -> Vec<String> {
        if self.text.chars().count() <= width {
            vec![self.text.clone()]
        } else if self.style == Style::TableRow {
            vec![truncate(&self.text, width)]
        } else {
            wrap(&self.text, width)
        }
    }
}

fn truncate(text: &str, width: usize) -> String {
    const ELLIPSIS: &str = "...";
    let start: String = text.chars().take(width.saturating_sub(ELLIPSIS.len())).collect();
    format!("{start}{ELLIPSIS}")
}

/// Wraps only at spaces outside backticks, so that the name of a node or a command can be copied whole.
fn wrap(text: &str, width: usize) -> Vec<String> {
    let indent = indentation(text);
    let continuation_indent = format!("{indent}  ");
    let options = textwrap::Options::new(width)
        .initial_indent(indent)
        .subsequent_indent(&continuation_indent)
        .break_words(false)
        .word_separator(WordSeparator::Custom(words))
        .word_splitter(WordSplitter::NoHyphenation)
        .wrap_algorithm(WrapAlgorithm::FirstFit);
    let lines = textwrap::wrap(text.trim_start(), options);
    lines.into_iter().map(|line| line.into_owned()).collect()
}

/// Splits a line after each space. A command in backticks counts as one word.
fn words(line: &str) -> Box<dyn Iterator<Item = Word<'_>> + '_> {
    let mut is_in_command = false;
    let ends_word = move |c: char| {
        is_in_command ^= c == '`';
        c == ' ' && !is_in_command
    };
    Box::new(line.split_inclusive(ends_word).map(Word::from))
}

/// The spaces that a text begins with.
fn indentation(text: &str) -> &str {
    let spaces = text.len() - text.trim_start_matches(' ').len();
    &text[..spaces]
}

fn align_columns(rows: &[Vec<String>]) -> io::Result<String> {
    let mut writer = TabWriter::new(Vec::new()).minwidth(0);
    for row in rows {
        let cells: Vec<String> = row.iter().map(|cell| one_line(cell)).collect();
        writeln!(writer, "{}", cells.join("\t"))?;
    }
    let bytes = writer.into_inner().unwrap_or_default();
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// Rewrites JSON in ASCII, with the same meaning. JSON allows some raw characters that a terminal obeys, such as DEL
/// and the C1 controls.
fn escape_non_ascii(json: &str) -> String {
    const DEL: u8 = 0x7f;
    let mut escaped = String::new();
    for unit in json.encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte) if byte < DEL => escaped.push(char::from(byte)),
            _ => escaped.push_str(&format!("\\u{unit:04x}")),
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn json_holds_any_text_and_no_control_character() -> Result<()> {
        let json = json!({"message": "\u{9b}2J \u{7f} \u{1b} \u{202e} \"é\" 🚀"});
        let printed = Output::new(json.clone()).render(Some(Format::Json))?;
        assert!(printed.chars().all(|c| c == '\n' || (' '..='~').contains(&c)), "{printed}");
        assert_eq!(serde_json::from_str::<Value>(&printed)?, json);
        Ok(())
    }

    #[test]
    fn a_long_line_is_wrapped_between_words_and_never_at_a_hyphen() {
        let mut output = Output::default();
        output.line(Style::Plain, "  waiting for ip-10-0-0-1.eu-west-1.compute.internal to drain");
        let expected = "  waiting for\n    ip-10-0-0-1.eu-west-1.compute.internal\n    to drain\n";
        assert_eq!(output.text(Some(20), false), expected);
    }

    #[test]
    fn a_command_is_never_wrapped() {
        let mut output = Output::default();
        output.line(Style::Plain, "Run `kubectl brs resume --all`. Then wait.");
        assert_eq!(output.text(Some(20), false), "Run\n  `kubectl brs resume --all`.\n  Then wait.\n");
    }

    #[test]
    fn a_long_table_row_is_cut() {
        let mut output = Output::default();
        output.table("", &[vec!["a message that is too long".to_owned()]], None);
        assert_eq!(output.text(Some(12), false), "a message...\n");
    }
}
