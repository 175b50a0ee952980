//! A policy as it is stored goes in, and what this release understands of it comes out, with its mistakes and warnings.

mod read;
mod warnings;

pub use read::{ReadPolicy, StoredPolicy};
pub use warnings::warnings;
