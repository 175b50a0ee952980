//! Borrowing the host's update settings, and giving them back.
//!
//! The owner's values are saved off the host before ours are written, and forgotten only once they are back.

use models::protocol::{HostSettings, SavedSettings};

use super::Action;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Pin {
    saved: Option<SavedSettings>,
    /// The apiserver has said so. What a watch shows may be out of date: good for cleaning up, not for pinning.
    confirmed: bool,
}

impl Pin {
    pub fn hint(&mut self, saved: SavedSettings) {
        self.saved.get_or_insert(saved);
    }

    pub fn saved(&mut self, saved: Option<SavedSettings>) {
        (self.confirmed, self.saved) = (saved.is_some(), saved);
    }

    /// The settings that we have borrowed the host's for, if any.
    pub fn borrowed(&self) -> Option<&SavedSettings> {
        self.saved.as_ref()
    }

    /// The host's settings as its owner wants them.
    pub fn owners(&self, live: &HostSettings) -> HostSettings {
        let Some(SavedSettings { theirs, ours }) = &self.saved else { return live.clone() };
        // A value that is no longer ours was set by the owner since, and stays.
        HostSettings {
            version_lock: if live.version_lock == ours.version_lock { theirs } else { live }.version_lock.clone(),
            ignore_waves: if live.ignore_waves == ours.ignore_waves { theirs } else { live }.ignore_waves,
        }
    }

    /// The next step towards having the settings `wanted`, or with none, the owner's.
    pub fn towards(&self, live: &HostSettings, wanted: Option<HostSettings>) -> Option<Action> {
        let theirs = self.owners(live);
        let wanted = wanted.filter(|ours| *ours != theirs).map(|ours| SavedSettings { theirs: theirs.clone(), ours });
        match (&self.saved, wanted) {
            (None, wanted) => wanted.map(Action::Save),
            (Some(saved), Some(wanted)) if *saved == wanted && !self.confirmed => Some(Action::Save(wanted)),
            (Some(saved), Some(wanted)) if *saved == wanted => {
                (*live != wanted.ours).then_some(Action::Set(wanted.ours))
            }
            (Some(_), _) if *live != theirs => Some(Action::Set(theirs)),
            (Some(_), _) => Some(Action::Forget),
        }
    }
}
