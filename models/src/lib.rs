//! The types and rules that the programs of the Bottlerocket update operator share. Nothing here does I/O.
//!
//! Kubernetes objects, stored JSON and text from users go in, and validated types come out. The custom resources
//! are in [`policy`], [`shadow`] and [`operation`].
//!
//! The public items of this crate are released, and so are their serialized forms. Add new items, but do not rename
//! one, or add a field or a variant to a type that is not `#[non_exhaustive]`.

pub mod attribution;
pub mod audit;
pub mod clock;
pub mod drain;
pub mod ledger;
pub mod ledger_extensions;
pub mod linux;
pub mod marks;
pub mod names;
pub mod node_conditions;
pub mod operation;
pub mod pause;
pub mod pdb;
pub mod policy;
pub mod promotion;
pub mod protocol;
pub mod rollback;
pub mod schedule;
pub mod selector;
pub mod shadow;
pub mod stored;
pub mod surge;
pub mod text;
pub mod time;
pub mod version;

/// The configuration of every property test. The seed is fixed, so that a failure is the same on every machine.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(2026),
        failure_persistence: None,
        ..Default::default()
    }
}
