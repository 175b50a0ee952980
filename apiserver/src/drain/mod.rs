//! The drain. [`Scene::next`] decides, with no I/O, and the rest carries its moves out.

mod api;
mod leave;
mod live;
mod observe;
mod run;
mod scene;
mod turns;

pub use api::DrainApi;
pub use leave::Leave;
pub(crate) use live::Live;
pub use run::advance;
pub use scene::{Move, Refusal, Resident, Scene};
pub(crate) use turns::Turns;
