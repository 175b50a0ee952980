//! Borrowing the host's update settings, and giving them back.
//!
//! The owner's values are saved off the host before ours are written, and forgotten only once they are back.

use models::{
    protocol::{HostSettings, SavedSettings},
    time::Time,
};

use super::Action;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Pin {
    saved: Option<SavedSettings>,
    /// What this process has asked to save, and has not asked to forget. Only that is pinned under: for any other
    /// record, a request to forget it may still be on its way.
    own: Option<SavedSettings>,
}

impl Pin {
    pub fn hint(&mut self, saved: SavedSettings) {
        self.saved.get_or_insert(saved);
    }

    pub fn saved(&mut self, saved: Option<SavedSettings>) {
        self.saved = saved;
    }

    pub fn about_to(&mut self, action: &Action) {
        match action {
            Action::Save(saved) => self.own = Some(saved.clone()),
            Action::Forget(_) => self.own = None,
            _ => {}
        }
    }

    /// The settings that we have borrowed the host's for, if any.
    pub fn borrowed(&self) -> Option<&SavedSettings> {
        self.saved.as_ref()
    }

    /// The host's settings as its owner wants them.
    pub fn owners(&self, live: &HostSettings) -> HostSettings {
        let Some(SavedSettings { theirs, ours, .. }) = &self.saved else { return live.clone() };
        // A value that is no longer ours was set by the owner since, and stays.
        HostSettings {
            version_lock: if live.version_lock == ours.version_lock { theirs } else { live }.version_lock.clone(),
            ignore_waves: if live.ignore_waves == ours.ignore_waves { theirs } else { live }.ignore_waves,
        }
    }

    /// The next step towards having the settings `wanted`, or with none, the owner's.
    pub fn towards(&self, live: &HostSettings, wanted: Option<HostSettings>, now: Time) -> Option<Action> {
        let theirs = self.owners(live);
        match (&self.saved, wanted.filter(|ours| *ours != theirs)) {
            (None, wanted) => wanted.map(|ours| Action::Save(SavedSettings { theirs, ours, at: now })),
            (Some(saved), Some(ours)) if self.saved == self.own && (&saved.theirs, &saved.ours) == (&theirs, &ours) => {
                (*live != ours).then_some(Action::Set(ours))
            }
            (Some(_), _) if *live != theirs => Some(Action::Set(theirs)),
            (Some(saved), _) => Some(Action::Forget(saved.clone())),
        }
    }
}
