//! A host's two partition sets, with the flags by which its boot loader chooses between them.
//!
//! Downloads, activations and boots change the flags, and the flags decide which version boots next. The fields have
//! the names that the transcripts use for the disk.

use semver::Version;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct PartitionSet {
    /// The version that was last written to the set, completely or not.
    pub holds: Option<Version>,
    /// Of the sets that can boot, the boot loader starts the one with the highest priority.
    pub priority: u8,
    /// How often the boot loader will still try a set that has never booted.
    pub tries_left: u8,
    /// Whether the set has booted.
    pub successful: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Disk {
    pub running: PartitionSet,
    /// The spare set, which updates are written to. Some images have none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub other: Option<PartitionSet>,
}

impl Disk {
    pub fn new(version: Version) -> Self {
        let running = PartitionSet { holds: Some(version), priority: 1, tries_left: 0, successful: true };
        Self { running, other: Some(PartitionSet::default()) }
    }

    /// The version in the spare set, if the boot loader would start that one.
    pub fn activated(&self) -> Option<&Version> {
        let other = self.other.as_ref()?;
        let can_boot = other.tries_left > 0 || other.successful;
        let is_preferred = other.priority > self.running.priority;
        if can_boot && is_preferred { other.holds.as_ref() } else { None }
    }

    /// Clears the spare set's flags, as a download does before it writes.
    pub fn begin_writing(&mut self) -> Result<&mut PartitionSet, String> {
        let other = self.other.as_mut().ok_or("Could not find inactive partition set\n")?;
        *other = PartitionSet { holds: other.holds.take(), ..PartitionSet::default() };
        Ok(other)
    }

    /// Makes a freshly written spare set the next to boot, or says what is wrong with it.
    pub fn activate(&mut self) -> Result<(), &'static str> {
        match &self.other {
            Some(other) if other.priority > 0 => Err("is already marked for upgrade"),
            Some(other) if other.tries_left > 0 => {
                self.prefer_other();
                Ok(())
            }
            _ => Err("has not been marked valid for upgrade"),
        }
    }

    /// Gives the spare set the higher priority.
    pub fn prefer_other(&mut self) {
        if let Some(other) = &mut self.other {
            other.priority = 2;
            self.running.priority = 1;
        }
    }

    /// Makes the running set the next to boot.
    pub fn deactivate(&mut self) {
        if let Some(other) = &mut self.other {
            other.priority = 0;
            self.running.priority = 2;
        }
    }

    /// Runs the boot loader, and returns the version of the spare set if that has started. A new image gets one try.
    pub fn boot(&mut self, can_start: impl Fn(&Version) -> bool) -> Option<Version> {
        let version = self.activated()?.clone();
        let other = self.other.as_mut()?;
        other.tries_left = other.tries_left.saturating_sub(1);
        if !can_start(&version) {
            other.successful = false;
            return None;
        }
        other.successful = true;
        std::mem::swap(&mut self.running, other);
        Some(version)
    }
}
