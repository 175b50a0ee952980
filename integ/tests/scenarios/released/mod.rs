//! Compatibility with the last release: what was written against it still works, and a cluster can be upgraded from
//! it and downgraded to it.

mod baseline;
mod interfaces;
mod models;
mod upgrade;
