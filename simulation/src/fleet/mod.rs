//! The whole-fleet simulation: a [`Script`] goes in, and the promises that were broken come out.
//!
//! The planner, the agent's decisions and the drain's loop run as they ship, in virtual time. Around them is a model of
//! Kubernetes and of the hosts. Time jumps from one thing that is due to the next, so idle weeks cost nothing.
//!
//! | Part | Modules |
//! |---|---|
//! | What happens under a seed | `script` |
//! | The state of the model | `cluster`, `machine`, `workload`, `pod`, `placeholder` |
//! | What Kubernetes and the hosts do | `node`, `operation`, `kubelet`, `pod_object`, `reconcile`, `pdb`, `surge`, `autoscaler`, `power` |
//! | The operator's processes | `controller`, `agent`, `drain` |
//! | One run | `run`, `event_loop`, `events`, `ending` |
//! | Checking the promises | `checks`, `operation_checks`, `availability`, `facts`, `completion`, `reports`, `forecast` |
//! | Many runs, and the story of one | `report` |
//!
//! A seed's story depends on the order of every draw from a random number generator and of every iteration.

mod agent;
mod autoscaler;
mod availability;
mod bottlerocket;
mod checks;
mod cluster;
mod completion;
mod controller;
mod drain;
mod ending;
mod event_loop;
mod events;
mod facts;
mod forecast;
mod kubelet;
mod linux;
mod linux_state;
mod machine;
mod node;
mod operation;
mod operation_checks;
mod pdb;
mod placeholder;
mod pod;
mod pod_object;
mod power;
mod reconcile;
mod report;
mod reports;
mod run;
mod script;
mod surge;
mod workload;

#[cfg(test)]
mod tests;

pub use self::{
    bottlerocket::{act_on_host, observe},
    report::{Failure, search, story},
    script::Script,
};
