//! Tests of the planner's input types. The folder `stored` holds samples of what released versions have stored.

mod nodes;
mod pods;
