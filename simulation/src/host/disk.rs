//! A host's two partition sets, with the flags by which its boot loader chooses between them.

use semver::Version;
use serde::{Deserialize, Serialize};

/// One partition set.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct PartitionSet {
    /// The version that was last written to it, whole or not.
    pub holds: Option<Version>,
    pub priority: u8,
    pub tries_left: u8,
    pub successful: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Disk {
    pub running: PartitionSet,
    /// Some images have no spare set.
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
        other.holds.as_ref().filter(|_| can_boot && other.priority > self.running.priority)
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

    pub fn prefer_other(&mut self) {
        if let Some(other) = &mut self.other {
            other.priority = 2;
            self.running.priority = 1;
        }
    }

    pub fn deactivate(&mut self) {
        if let Some(other) = &mut self.other {
            other.priority = 0;
            self.running.priority = 2;
        }
    }

    /// Runs the boot loader, and returns the version of the other set if that has started. A new image gets one try.
    pub fn boot(&mut self, starts: impl Fn(&Version) -> bool) -> Option<Version> {
        let version = self.activated()?.clone();
        let other = self.other.as_mut()?;
        other.tries_left = other.tries_left.saturating_sub(1);
        if !starts(&version) {
            other.successful = false;
            return None;
        }
        other.successful = true;
        std::mem::swap(&mut self.running, other);
        Some(version)
    }
}
