//! The ID of an operation's attempt, such as `reboot-1a2b3c4d-1`. Its parts go in and the text comes out, or the reverse.
//!
//! A slot, a Node's claim and an entry of a shadow's history are released types with no field for the kind of work. They all
//! have an ID, so the ID says it. That of an update never reads as an operation's, since it has only two parts.

use std::fmt;

use super::operation_type::OperationType;

/// How much of the operation's UID an ID holds.
const UID_LENGTH: usize = 8;

/// The parts of an ID.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct AttemptId<'a> {
    /// The kind of work.
    pub type_: OperationType,
    /// The start of the operation's UID.
    uid: &'a str,
    /// The number of the attempt among those of its operation, from 1.
    pub number: u32,
}

impl<'a> AttemptId<'a> {
    /// The ID of an attempt of the operation with this UID.
    pub fn new(type_: OperationType, uid: &'a str, number: u32) -> Self {
        Self { type_, uid: start_of(uid), number }
    }

    /// Reads an ID. That of an update gives `None`.
    pub fn parse(text: &'a str) -> Option<Self> {
        let (noun, rest) = text.split_once('-')?;
        let type_ = *OperationType::ALL.iter().find(|type_| type_.noun() == noun)?;
        let (uid, number) = rest.rsplit_once('-')?;
        Some(Self { type_, uid, number: number.parse().ok()? })
    }

    /// Whether this is an attempt of the operation with this UID.
    pub fn belongs_to(&self, uid: &str) -> bool {
        self.uid == start_of(uid)
    }
}

impl fmt::Display for AttemptId<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}-{}", self.type_.noun(), self.uid, self.number)
    }
}

impl OperationType {
    /// The kind of work of the attempt with this ID. An update gives `None`.
    pub fn of_attempt(id: &str) -> Option<Self> {
        Some(AttemptId::parse(id)?.type_)
    }
}

fn start_of(uid: &str) -> &str {
    &uid[..uid.floor_char_boundary(UID_LENGTH)]
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn an_id_reads_back_whatever_the_uid(type_ in prop::sample::select(OperationType::ALL), uid in ".{0,40}", number: u32) {
            let id = AttemptId::new(type_, &uid, number);
            let text = id.to_string();
            prop_assert_eq!(AttemptId::parse(&text), Some(id));
            prop_assert!(id.belongs_to(&uid));
        }

        #[test]
        fn the_id_of_an_update_is_not_that_of_an_operation(id in "[0-9a-f]{8}-[0-9]{1,9}") {
            prop_assert_eq!(OperationType::of_attempt(&id), None);
        }
    }
}
