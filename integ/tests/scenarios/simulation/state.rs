//! The whole state of one run of the simulation. A seed goes in, and the cluster at the start of the run comes out.

use fastrand::Rng;
use models::time::Time;

use super::{
    controller::Controller,
    node::Machine,
    request::Request,
    setup::{Setup, Unconditional},
    store::Store,
};

pub const NODES: usize = 3;
pub const CONTROLLERS: usize = 2;

pub struct Simulation {
    pub setup: Setup,
    pub rng: Rng,
    pub now: Time,
    pub store: Store,
    pub controllers: [Controller; CONTROLLERS],
    pub machines: Vec<Machine>,
    /// The requests that may land at the next step, oldest first.
    pub requests: Vec<Request>,
    pub delayed: Vec<DelayedRequest>,
}

/// A request that is stuck on its way to the API server.
pub struct DelayedRequest {
    pub steps_left: usize,
    pub request: Request,
}

impl Simulation {
    pub fn new(seed: u64, sabotage: Option<Unconditional>) -> Self {
        let mut rng = Rng::with_seed(seed);
        let setup = Setup::random(&mut rng, sabotage);
        let machines: Vec<Machine> = (0..NODES).map(|number| Machine::new(format!("node-{number}"), setup)).collect();
        let hosts = machines.iter().map(|machine| (machine.name.as_str(), &machine.host));
        let store = Store::new(setup, hosts);
        Self {
            setup,
            rng,
            now: "2026-01-01T00:00:00Z".parse().unwrap_or_default(),
            store,
            controllers: Default::default(),
            machines,
            requests: Vec::new(),
            delayed: Vec::new(),
        }
    }
}
