//! Asks before a risky change. Its risks go in, and an error comes out if a person at a terminal says no.

use std::io::{self, IsTerminal};

use anyhow::{Result, ensure};

use super::Consent;

/// A script is not asked. It has been warned, and goes on.
pub(crate) fn ask_if_risky(risks: &[String], consent: Consent) -> Result<()> {
    let has_a_person = io::stdin().is_terminal() && io::stderr().is_terminal();
    if risks.is_empty() || consent.yes || !has_a_person {
        return Ok(());
    }
    eprint!("Go ahead? [y/N] ");
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    ensure!(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"), "nothing was changed");
    Ok(())
}
