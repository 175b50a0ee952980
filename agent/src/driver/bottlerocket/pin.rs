//! Overrides the host's update settings, and restores those of its owner.
//!
//! The live settings and the wanted ones go in, and the next command comes out. The owner's values are saved on the
//! Node before the agent's are written to the host, and are forgotten only once they are restored.

use models::{
    protocol::{HostSettings, SavedSettings},
    time::Time,
};

use super::command::Command;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Pin {
    /// The record on the Node, as far as the agent knows.
    saved: Option<SavedSettings>,
    /// The record that this process has asked to save, and has not asked to forget. The agent overrides the settings
    /// only under this record: for any other, a request to forget it may still be on its way.
    requested: Option<SavedSettings>,
}

impl Pin {
    /// Takes in a record that a watch shows. A watch can lag, so a record that is already known stays.
    pub fn see_saved(&mut self, saved: SavedSettings) {
        if self.saved.is_none() {
            self.saved = Some(saved);
        }
    }

    /// Takes in the apiserver's answer to a request to save or to forget.
    pub fn set_saved(&mut self, saved: Option<SavedSettings>) {
        self.saved = saved;
    }

    pub fn will_execute(&mut self, command: &Command) {
        match command {
            Command::Save(saved) => self.requested = Some(saved.clone()),
            Command::Forget(_) => self.requested = None,
            Command::Run(_) | Command::Set(_) => {}
        }
    }

    /// The record on the Node. While there is one, the host's settings may be overridden.
    pub fn saved(&self) -> Option<&SavedSettings> {
        self.saved.as_ref()
    }

    /// The host's settings as its owner wants them.
    pub fn owner_settings(&self, live: &HostSettings) -> HostSettings {
        let mut settings = live.clone();
        let Some(saved) = &self.saved else { return settings };
        // A live value that differs from the agent's was set by the owner after the override, and stays.
        if live.version_lock == saved.ours.version_lock {
            settings.version_lock = saved.theirs.version_lock.clone();
        }
        if live.ignore_waves == saved.ours.ignore_waves {
            settings.ignore_waves = saved.theirs.ignore_waves;
        }
        settings
    }

    /// The owner's settings, but with Bottlerocket's waves ignored.
    pub fn ignoring_waves(&self, live: &HostSettings) -> HostSettings {
        HostSettings { ignore_waves: true, ..self.owner_settings(live) }
    }

    /// The next command towards the settings `wanted`, or towards the owner's if none are wanted.
    ///
    /// The driver calls this for one purpose at a time, so no two of its steps can reverse each other's change.
    pub fn next_command(&self, live: &HostSettings, wanted: Option<HostSettings>, now: Time) -> Option<Command> {
        let theirs = self.owner_settings(live);
        let wanted = wanted.filter(|ours| *ours != theirs);
        let Some(saved) = &self.saved else {
            let ours = wanted?;
            return Some(Command::Save(SavedSettings { theirs, ours, at: now }));
        };

        if let Some(ours) = wanted
            && self.saved == self.requested
            && saved.theirs == theirs
            && saved.ours == ours
        {
            return if *live == ours { None } else { Some(Command::Set(ours)) };
        }

        // The record does not cover what is wanted, so the owner's settings go back before the record is removed.
        if *live == theirs { Some(Command::Forget(saved.clone())) } else { Some(Command::Set(theirs)) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(version_lock: &str, ignore_waves: bool) -> HostSettings {
        HostSettings { version_lock: version_lock.into(), ignore_waves }
    }

    #[test]
    fn a_setting_that_the_owner_changed_during_our_pin_stays() {
        let now = Time::default();
        let saved = SavedSettings { theirs: settings("latest", false), ours: settings("v1.21.0", true), at: now };
        let mut pin = Pin::default();
        pin.see_saved(saved.clone());

        let locked_by_owner = settings("1.19.0", true);
        let restored = settings("1.19.0", false);
        assert_eq!(pin.next_command(&locked_by_owner, None, now), Some(Command::Set(restored.clone())));
        assert_eq!(pin.next_command(&restored, None, now), Some(Command::Forget(saved)));
    }
}
