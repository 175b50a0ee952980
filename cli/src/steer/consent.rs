//! Asks before a risky change. The change goes in, and an error comes out if a person at a terminal says no.

use std::io::{self, IsTerminal};

use anyhow::{Result, ensure};

use super::{Consent, change::Change};

/// A script is not asked. It has been warned, and goes on.
pub(super) fn ask_if_risky(change: &Change, consent: Consent) -> Result<()> {
    let has_a_person = io::stdin().is_terminal() && io::stderr().is_terminal();
    if change.risks.is_empty() || consent.yes || !has_a_person {
        return Ok(());
    }
    eprint!("Go ahead? [y/N] ");
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    ensure!(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"), "nothing was changed");
    Ok(())
}
