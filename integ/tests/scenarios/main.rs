//! The scenarios, which run the real programs on a real control plane.
//!
//! A scenario sets up a sandbox (`s`), causes something, and waits for the effect. Meanwhile the sandbox's observer
//! checks the operator's promises, and fails the scenario if one is broken. A test whose name begins with `limit`,
//! `contained`, `never_stuck`, `no_trace` or `crash_only` is about the promise of that name.
//!
//! `prelude`, `caller` and `mid_update` hold shared helpers. `charts`, `settings` and `simulation` need no cluster.

mod advice;
mod alertmanager;
mod analysis;
mod api;
mod audit_trail;
mod bad_objects;
mod bad_values;
mod caller;
mod capacity;
mod chaos;
mod charts;
mod containment;
mod decommission;
mod drain;
mod estimate;
mod eviction_webhook;
mod first_rollout;
mod flood;
mod gates;
mod hosts;
mod hours;
mod imports;
mod install;
mod mid_update;
mod neighbours;
mod operations;
mod pdbs;
mod plugin;
mod policies;
mod prelude;
mod promotion;
mod proxies;
mod released;
mod rollout;
mod settings;
mod simulation;
mod steering;
mod stuck;
mod surge;
mod surroundings;
mod takeover;
mod telemetry;
mod tls;
mod traces;
mod versions;
mod webhook;
