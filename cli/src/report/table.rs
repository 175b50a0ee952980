//! The rows of a report. Cells of text go in, and aligned text, JSON or CSV comes out, each with the same columns.

use std::borrow::Cow;

use anyhow::Result;
use serde_json::{Map, Value, json};

use crate::output::{Format, Output, Style};

/// A column's key in JSON and CSV, and its heading in text.
pub(super) type Column = (&'static str, &'static str);

pub(crate) struct Table {
    /// The key of the rows in JSON.
    pub(super) name: &'static str,
    pub(super) columns: &'static [Column],
    /// A cell is absent where there is nothing to say.
    pub(super) rows: Vec<Vec<Option<String>>>,
    /// What is printed in place of a table with no rows.
    pub(super) if_empty: &'static str,
    /// What the rows may lack, and why.
    pub warnings: Vec<String>,
}

impl Table {
    pub fn output(self, format: Option<Format>) -> Output {
        if matches!(format, Some(Format::Json | Format::Yaml)) {
            let keys = || self.columns.iter().map(|(key, _)| (*key).to_owned());
            let objects = self.rows.into_iter().map(|row| Map::from_iter(keys().zip(row.into_iter().map(Value::from))));
            return Output::new(json!({self.name: objects.collect::<Vec<_>>(), "warnings": self.warnings}));
        }
        let mut output = Output::default();
        if self.rows.is_empty() {
            output.line(Style::Plain, self.if_empty);
            return output;
        }
        let mut lines = vec![self.columns.iter().map(|(_, heading)| (*heading).to_owned()).collect()];
        for row in self.rows {
            lines.push(row.into_iter().map(|cell| cell.unwrap_or_else(|| "-".into())).collect());
        }
        output.table("", &lines, format);
        output
    }

    pub fn csv(&self) -> Result<String> {
        let mut writer = csv::Writer::from_writer(Vec::new());
        writer.write_record(self.columns.iter().map(|(key, _)| key))?;
        for row in &self.rows {
            for cell in row {
                writer.write_field(as_text(cell.as_deref().unwrap_or_default()).as_bytes())?;
            }
            writer.write_record(None::<&[u8]>)?;
        }
        Ok(String::from_utf8(writer.into_inner()?)?)
    }
}

/// Puts an apostrophe before a cell that a spreadsheet would take for a formula.
fn as_text(cell: &str) -> Cow<'_, str> {
    if cell.starts_with(['=', '+', '-', '@', '\t', '\r']) { format!("'{cell}").into() } else { cell.into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_cell_that_would_be_a_formula_is_escaped() {
        let cells = ["1.21.0", "a@example.com", "=cmd()", "@home", "-1", "+1", "Doe, \"J\"", "é"];
        let rows = cells.iter().map(|cell| vec![Some((*cell).to_owned()), None]).collect();
        let table = Table { name: "", columns: &[("a", "A"), ("b", "B")], rows, if_empty: "", warnings: Vec::new() };
        let expected = "a,b\n1.21.0,\na@example.com,\n'=cmd(),\n'@home,\n'-1,\n'+1,\n\"Doe, \"\"J\"\"\",\né,\n";
        assert_eq!(table.csv().unwrap(), expected);
    }
}
