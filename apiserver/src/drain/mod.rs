//! Drains one node. An agent's request goes in, and a `DrainProgress` comes out: waiting, committed, failed or not
//! admitted.
//!
//! The agent repeats its request until the drain is over. Each request runs [`advance`], which works in rounds:
//!
//! 1. `orders.rs` reads the admission, and `permit.rs` checks that it allows the drain ([`DrainPermit`]).
//! 2. `node_pods.rs` lists the pods that must leave ([`PodToEvict`]), with their PodDisruptionBudgets (PDBs).
//! 3. `decide/` turns what is known ([`DrainState`]) into one [`DrainAction`]. It does no I/O; see [`next_action`].
//! 4. `run.rs` carries the action out through a [`DrainApi`] and asks for the next. A wait ends the round.
//!
//! All the state of a drain is on the Node (`DrainRecord`, in the annotation of its marks) and on the shadow, so any
//! replica of the apiserver can continue it.
//!
//! # Why was this node not drained?
//!
//! **The drain never began.** The controller chooses which node to drain and when, in the crate `planner`, and the
//! shadow's status gives its reason for waiting. Until it admits the node, and once it cancels the attempt, the answer
//! here is `NotAdmitted`. [`DrainPermit::of`] has the conditions.
//!
//! **The drain is waiting.** The shadow's `status.agent.progress` has the step, and a detail that names the pod or
//! the volume.
//!
//! | Step | The drain waits for | File in `decide/` |
//! |---|---|---|
//! | `DetachingVolumes` | A volume that no pod on the node uses, before the cordon or at the end | `volumes.rs` |
//! | `LeavingLoadBalancers` | `drain.loadBalancerWait` to pass | `cordon.rs` |
//! | `WaitingForJobs` | The pods of Jobs, for `drain.waitForJobs` | `jobs.rs` |
//! | `Blocked` | A refused eviction to be allowed | `blocked_pods.rs`, `evictions.rs` |
//! | `Draining` | Evicted pods to stop | `evictions.rs` |
//!
//! **The drain failed.** The failure has a cause and a message. `message.rs` words every message.
//!
//! | Cause | What happened | File in `decide/` |
//! |---|---|---|
//! | `HandedBack` | The permit expired before the cordon | `cordon.rs` |
//! | `Deferred` | The policy, or anything but a PDB, refused an eviction before the cordon | `cordon.rs` |
//! | `Blocked` | A pod was stuck in Terminating before the cordon | `cordon.rs` |
//! | `Blocked` | An unused volume stayed attached before the cordon | `volumes.rs` |
//! | `Blocked` | Pods were refused for `drain.blockedTimeout`, and no other pod was evicted | `blocked_pods.rs` |
//! | `Interrupted` | Somebody uncordoned the node | `mod.rs` |
//! | `DrainTimedOut` | A pod was still refused, or had not stopped, after `drain.timeout` | `evictions.rs` |
//! | `DrainTimedOut` | A volume was still attached after `drain.volumeDetachTimeout` | `volumes.rs` |
//!
//! **The drain ended, but a pod stayed.** `node_pods.rs` says which pods are never evicted. The replacement of a pod
//! that ignores the cordon stays too; see `state.rs`.
//!
//! **The agent's request failed.** An error from Kubernetes, or a Node or shadow that cannot be read, is an
//! [`Error`](crate::Error) and does not end the drain. `kube_api.rs` makes the requests.

mod action;
mod api;
mod decide;
mod drained_in_vain;
mod eviction_limiter;
mod eviction_request;
mod kube_api;
mod message;
mod node_pods;
mod orders;
mod pdb;
mod permit;
mod pod_to_evict;
mod run;
mod state;

pub use action::DrainAction;
pub use api::{DrainApi, PodList, PvcRef};
pub use decide::next_action;
pub(crate) use eviction_limiter::EvictionLimiter;
pub(crate) use eviction_request::finish_evictions;
pub(crate) use kube_api::KubeDrainApi;
pub use permit::DrainPermit;
pub use pod_to_evict::{PdbAllowance, PodIndex, PodToEvict, Refusal, RefusedBy};
pub use run::{advance, advance_until_empty};
pub use state::DrainState;
