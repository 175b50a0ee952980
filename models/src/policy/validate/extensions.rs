//! Validation of a policy's newer fields. [`PolicyExtensions`] go in, and their [`ExtensionRules`] or their first mistake
//! comes out.

use super::field;
use crate::{
    policy::{bounds, extensions::PolicyExtensions, invalid::Invalid, rules::ExtensionRules},
    text::BadValue,
    time::Span,
};

const GROWTH: std::ops::RangeInclusive<usize> = 2..=100;

impl PolicyExtensions {
    /// Validates the fields. Returns their rules with the defaults filled in, or their first mistake.
    pub fn rules(&self) -> Result<ExtensionRules, Invalid> {
        bounds::check(self)?;
        let version = self.version.clone().unwrap_or_default();
        let rollout = self.rollout.clone().unwrap_or_default();
        Ok(ExtensionRules {
            after_soak: field::parse("version.afterSoak", &version.after_soak, Span::ZERO)?,
            growth: rollout.growth.map(check_growth).transpose().map_err(field::invalid_at("rollout.growth"))?,
        })
    }
}

fn check_growth(growth: i64) -> Result<usize, BadValue> {
    let in_range = usize::try_from(growth).ok().filter(|growth| GROWTH.contains(growth));
    in_range.ok_or_else(|| BadValue::new(&growth.to_string(), "is not a whole number from 2 to 100", "2"))
}
