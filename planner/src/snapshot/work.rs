//! The kinds of work for which a node leaves service. An attempt's ID or an operation's type goes in, and a [`Work`] comes out.

use models::{
    operation::OperationType,
    version::{self, Version},
};

/// What a slot or an admission stores for work that installs nothing. No release has this version, so every question about
/// its halt, its failures or its analysis finds nothing.
static NO_VERSION: Version = version::UNKNOWN;

/// What a node is taken out of service for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Work<'a> {
    Update(&'a Version),
    Reboot,
    Maintenance,
}

impl<'a> Work<'a> {
    /// The work of the slot or the attempt that has this ID and stores this version.
    pub fn of_attempt(id: &str, version: &'a Version) -> Self {
        OperationType::of_attempt(id).map_or(Self::Update(version), Self::of_operation)
    }

    pub fn of_operation(type_: OperationType) -> Self {
        if type_ == OperationType::Reboot { Self::Reboot } else { Self::Maintenance }
    }

    /// The type of the NodeOperation that asks for the work, unless it is an update.
    pub fn operation(self) -> Option<OperationType> {
        match self {
            Self::Update(_) => None,
            Self::Reboot => Some(OperationType::Reboot),
            Self::Maintenance => Some(OperationType::Maintenance),
        }
    }

    /// The version that the work installs, if it is an update.
    pub fn version(self) -> Option<&'a Version> {
        match self {
            Self::Update(version) => Some(version),
            Self::Reboot | Self::Maintenance => None,
        }
    }

    /// The version that the work's slot and admission store.
    pub fn stored_version(self) -> &'a Version {
        self.version().unwrap_or(&NO_VERSION)
    }

    pub fn is_update(self) -> bool {
        self.version().is_some()
    }

    /// The work as a word in a sentence.
    pub fn noun(self) -> &'static str {
        self.operation().map_or("update", OperationType::noun)
    }
}
