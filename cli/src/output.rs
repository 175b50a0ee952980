//! What a command prints: text for people, or the same facts as JSON or YAML.

use std::io::{IsTerminal, Write};

use anyhow::Result;
use kube::Resource;
use models::{text::one_line, time::Span};
use serde_json::{Value, json};

/// How many rows of a long list are shown without `-o wide`.
const FEW: usize = 10;
/// The exit code of a wait that ran out.
pub(crate) const TIMED_OUT: u8 = 3;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(crate) enum Format {
    Json,
    Yaml,
    /// Every row, and no line cut short
    Wide,
}

#[derive(Default)]
pub(crate) struct Page {
    pub facts: Value,
    pub code: u8,
    lines: Vec<(Tone, String)>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Tone {
    Plain,
    Heading,
    Alarm,
    /// A row of a table. It is cut at the edge of the screen, where other lines are wrapped.
    Row,
}

impl Page {
    pub fn new(facts: Value) -> Self {
        Self { facts, ..Self::default() }
    }

    /// All text goes through here or through [`Self::table`], so nothing from a host or a user can steer the terminal.
    pub fn line(&mut self, tone: Tone, text: impl AsRef<str>) {
        let text = text.as_ref();
        self.lines.push((tone, " ".repeat(text.len() - text.trim_start_matches(' ').len()) + &one_line(text)));
    }

    pub fn table(&mut self, indent: &str, rows: Vec<Vec<String>>, format: Option<Format>) {
        let shown = if format == Some(Format::Wide) || rows.len() <= FEW + 1 { rows.len() } else { FEW };
        let mut table = tabwriter::TabWriter::new(Vec::new()).minwidth(0);
        for row in &rows[..shown] {
            let _ = writeln!(table, "{}", row.iter().map(|cell| one_line(cell)).collect::<Vec<_>>().join("\t"));
        }
        let table = table.into_inner().unwrap_or_default();
        self.lines.extend(
            String::from_utf8_lossy(&table).lines().map(|row| (Tone::Row, format!("{indent}{}", row.trim_end()))),
        );
        if shown < rows.len() {
            self.line(Tone::Plain, format!("{indent}and {} more; -o wide shows all", rows.len() - shown));
        }
    }

    pub fn render(&self, format: Option<Format>) -> Result<String> {
        Ok(match format {
            Some(Format::Json) => in_ascii(&format!("{:#}\n", self.facts)),
            Some(Format::Yaml) => serde_saphyr::to_string(&self.facts)?,
            Some(Format::Wide) => self.text(None, colours()),
            None => self.text(screen().map(|(columns, _)| columns), colours()),
        })
    }

    /// The text, fitted to so many columns.
    pub fn text(&self, width: Option<usize>, colours: bool) -> String {
        let mut text = String::new();
        for (tone, line) in &self.lines {
            for part in fit(line, width.unwrap_or(usize::MAX), *tone == Tone::Row) {
                text += &match tone {
                    Tone::Heading if colours => format!("\x1b[1m{part}\x1b[0m\n"),
                    Tone::Alarm if colours => format!("\x1b[1;31m{part}\x1b[0m\n"),
                    _ => part + "\n",
                };
            }
        }
        text
    }
}

fn fit(line: &str, width: usize, cut: bool) -> Vec<String> {
    if line.chars().count() <= width {
        return vec![line.into()];
    }
    if cut {
        return vec![line.chars().take(width.saturating_sub(3)).chain("...".chars()).collect()];
    }
    let indent = &line[..line.len() - line.trim_start().len()];
    let (mut parts, mut part) = (Vec::new(), indent.to_owned());
    for word in line.split_whitespace() {
        if !part.trim().is_empty() && part.chars().count() + word.chars().count() > width {
            parts.push(std::mem::replace(&mut part, format!("{indent}  ")).trim_end().to_owned());
        }
        part = format!("{part}{word} ");
    }
    parts.into_iter().chain([part.trim_end().to_owned()]).collect()
}

/// The columns and rows of the terminal, if output goes to one.
pub(crate) fn screen() -> Option<(usize, usize)> {
    let size = rustix::termios::tcgetwinsize(std::io::stdout()).ok().filter(|size| size.ws_col > 0)?;
    Some((size.ws_col.into(), size.ws_row.into()))
}

fn colours() -> bool {
    std::io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

/// Prints, and returns whether anybody still reads. `| head` closes the pipe, which is no error.
pub(crate) fn print(text: &str) -> Result<bool> {
    let mut out = std::io::stdout().lock();
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => Ok(false),
        written => Ok(written.map(|()| true)?),
    }
}

/// JSON leaves some characters raw that a terminal obeys. In ASCII it means the same, and none is left.
fn in_ascii(json: &str) -> String {
    let unit = |unit: u16| {
        u8::try_from(unit)
            .ok()
            .filter(|byte| *byte < 0x7f)
            .map_or_else(|| format!("\\u{unit:04x}"), |byte| char::from(byte).into())
    };
    json.encode_utf16().map(unit).collect()
}

/// A reference to an object. The kind comes from the type, since the items of a list do not say it.
pub(crate) fn reference<K: Resource<DynamicType = ()>>(name: &str) -> Value {
    json!({"apiVersion": K::api_version(&()), "kind": K::kind(&()), "name": name})
}

/// A span to the second, or above an hour to the minute.
pub(crate) fn roughly(span: Span) -> String {
    match span.duration().as_secs_f64().round() as u64 {
        seconds @ ..3600 => Span::seconds(seconds),
        seconds => Span::minutes(seconds / 60),
    }
    .to_string()
}

#[test]
fn json_holds_any_text_and_no_control_character() -> Result<()> {
    let facts = json!({"message": "\u{9b}2J \u{7f} \u{1b} \u{202e} \"é\" 🚀"});
    let printed = Page::new(facts.clone()).render(Some(Format::Json))?;
    assert!(printed.chars().all(|c| c == '\n' || (' '..='~').contains(&c)), "{printed}");
    assert_eq!(serde_json::from_str::<Value>(&printed)?, facts);
    Ok(())
}
