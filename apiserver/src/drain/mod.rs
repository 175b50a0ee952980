//! The drain. [`Scene::next`] decides, with no I/O, and the rest carries its moves out.

mod api;
mod evictions;
mod leave;
mod live;
mod observe;
mod obstacles;
mod resident;
mod run;
mod scene;
#[cfg(test)]
mod tests;
mod turns;

pub use api::DrainApi;
pub use leave::Leave;
pub(crate) use live::{Live, finish_evictions};
pub use resident::{Allowance, Refusal, Refuser, Resident};
pub use run::advance;
pub use scene::{Move, Scene};
pub(crate) use turns::Turns;
