//! Prints the benchmark's table. A measurement goes in, with perhaps a target and Brupop 1.4's figure, and one line
//! comes out.

/// Prints the table's heading. `title` stands above the descriptions.
pub(super) fn print_heading(title: &str) {
    println!("{title:<62}{:>10}{:>10}{:>10}", "Brupop 1.4", "Target", "Measured");
}

/// The median of each row over several runs of one part. A row that a run lacks counts as zero in that run.
pub(super) fn medians(runs: Vec<Vec<Row>>) -> Vec<Row> {
    let count = runs.len();
    let mut rows: Vec<(Row, Vec<f64>)> = Vec::new();
    for run in runs {
        // Rows under different headings may have the same description, so a row is looked for after the last one found.
        let mut next = 0;
        for row in run {
            let measured = row.measured;
            match rows[next..].iter().position(|(known, _)| known.description == row.description) {
                Some(offset) => next += offset,
                None => rows.insert(next, (row, Vec::new())),
            }
            rows[next].1.push(measured);
            next += 1;
        }
    }
    let median = |(row, mut figures): (Row, Vec<f64>)| {
        figures.resize(count, 0.0);
        figures.sort_by(f64::total_cmp);
        Row { measured: figures[count / 2], ..row }
    };
    rows.into_iter().map(median).collect()
}

/// A line of the table. Less is better in every line.
pub(super) struct Row {
    description: String,
    measured: f64,
    unit: &'static str,
    brupop_1_4: Option<f64>,
    target: Option<f64>,
}

impl Row {
    pub fn new(description: &str, measured: f64, unit: &'static str) -> Self {
        Self { description: description.into(), measured, unit, brupop_1_4: None, target: None }
    }

    /// Adds what Brupop 1.4 was measured at, once, on the same work.
    pub fn brupop_1_4(self, figure: f64) -> Self {
        Self { brupop_1_4: Some(figure), ..self }
    }

    pub fn target(self, figure: f64) -> Self {
        Self { target: Some(figure), ..self }
    }

    pub fn print(self) {
        let brupop_1_4 = self.cell(self.brupop_1_4);
        let target = self.cell(self.target);
        let decimals = if self.measured < 10.0 { 2 } else { 1 };
        let measured = format!("{:.decimals$}{}", self.measured, self.unit);
        let is_missed = self.target.is_some_and(|target| self.measured > target);
        let remark = if is_missed { "  missed" } else { "" };
        println!("{:<62}{brupop_1_4:>10}{target:>10}{measured:>10}{remark}", self.description);
    }

    fn cell(&self, figure: Option<f64>) -> String {
        match figure {
            Some(figure) => format!("{figure}{}", self.unit),
            None => String::new(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_row_has_its_own_median_even_if_it_is_missing_or_shares_its_description() {
        let run = |rows: &[(&str, f64)]| rows.iter().map(|(name, figure)| Row::new(name, *figure, "")).collect();
        let runs = vec![
            run(&[("time", 3.0), ("time", 10.0)]),
            run(&[("time", 1.0), ("lost race", 1.0), ("time", 30.0)]),
            run(&[("time", 2.0), ("time", 20.0)]),
        ];
        let figures: Vec<f64> = medians(runs).iter().map(|row| row.measured).collect();
        assert_eq!(figures, [2.0, 0.0, 20.0]);
    }
}
