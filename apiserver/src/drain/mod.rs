//! The drain. [`Scene::next`] decides, with no I/O, and the rest carries its moves out.

mod leave;
mod observe;
mod run;
mod scene;
mod turns;

pub use leave::Leave;
pub(crate) use run::advance;
pub use scene::{Move, Refusal, Resident, Scene};
pub(crate) use turns::Turns;
