//! Prints the benchmark's table. A measurement goes in, with perhaps a target and Brupop 1.4's figure, and one line
//! comes out.

/// Prints the table's heading. `title` stands above the descriptions.
pub(super) fn print_heading(title: &str) {
    println!("{title:<62}{:>10}{:>10}{:>10}", "Brupop 1.4", "Target", "Measured");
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
