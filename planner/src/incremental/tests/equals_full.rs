//! The property that an incremental plan equals a full one, whatever has happened since the last.

use super::random_fleet::RandomFleet;
use crate::Planner;

const SEEDS: u64 = 300;
const STEPS: usize = 300;

#[test]
fn an_incremental_plan_equals_a_full_pass() {
    let mut plans_that_left_out_half = 0;
    let mut updated_nodes = 0;
    for seed in 0..SEEDS {
        let mut fleet = RandomFleet::new(seed);
        for step in 0..STEPS {
            let events = fleet.change();
            let cluster = &mut fleet.cluster;
            let context = format!("seed {seed}, step {step}, after {events:?}; the incremental plan is on the left");
            if fleet.rng.bool() {
                let full = Planner::default().plan_slots(&mut cluster.state.clone(), cluster.now);
                assert_eq!(cluster.planner.plan_slots(&mut cluster.state, cluster.now), full, "{context}");
                // Several passes for the slots may come between two whole plans.
                if fleet.rng.u8(..4) == 0 {
                    continue;
                }
            }
            let plan = cluster.plan();
            assert_eq!(cluster.planner.plan(&mut cluster.state, cluster.now), plan, "{context}");
            plans_that_left_out_half += usize::from(cluster.planner.visited() * 2 < cluster.state.nodes.len());
            fleet.carry_out(plan);
        }
        updated_nodes += fleet.cluster.state.statuses().filter(|status| !status.history.is_empty()).count();
    }
    // Without these, the test could pass by never leaving a node out, or by never getting a rollout going.
    let seeds = SEEDS as usize;
    assert!(plans_that_left_out_half > seeds * STEPS / 5, "{plans_that_left_out_half}");
    assert!(updated_nodes > seeds * 5, "{updated_nodes}");
}
