//! What the planner would do from here, if every write landed and every node behaved. A copy of the cluster's state goes
//! in, and the batches of the rollout come out, with the time at which it finishes.

mod assumptions;
mod estimate;
mod first_stages;
mod left_out;
mod operation_outlook;
mod outlook;
mod play;
mod pods;
#[cfg(test)]
mod tests;
mod windows;

use std::time::{Duration, Instant};

pub use assumptions::{assume_answered, assume_hooks_exist, assume_last_readings, assume_offered, assume_resumed};
pub use estimate::time_left;
pub use left_out::LeftOut;
use models::{
    shadow::Reason,
    time::{Span, Time},
};
pub use operation_outlook::{OperationOutlook, OperationOutlooks, operation_outlooks};
pub use outlook::{Awaited, Next, Outlook, Outlooks, Wait, outlook};
pub use play::{PlannedNode, apply_write, finish_reboot};
pub use pods::{Downtime, pdbs_opened_by_surge};
pub use windows::{Window, next_windows};

use crate::{cluster::ClusterState, snapshot};

/// The forecast ends after this many deadlines in a row at which no drain starts.
const MOST_IDLE_DEADLINES: usize = 30;

/// The future of a rollout.
#[derive(Clone, Debug, Default)]
pub struct Forecast {
    /// The nodes that are updated together, in order.
    pub batches: Vec<Batch>,
    /// The nodes that are not up to date and get no update.
    pub left_out: Vec<LeftOut>,
    /// The pods that the batches take down.
    pub downtime: Downtime,
    /// How many nodes were still queued when the forecast reached its time limit.
    pub unplanned: usize,
    /// When the last node is done, those in `unplanned` included and those in `left_out` not. It is absent if there is no batch.
    pub finish: Option<Time>,
}

/// Nodes that are updated together.
#[derive(Clone, Debug)]
pub struct Batch {
    /// When their drains start.
    pub starts: Time,
    /// The nodes, in order of name.
    pub nodes: Vec<PlannedNode>,
}

/// Plays the rollout forward for at most `time_limit` of real time. One node's update is taken to last `per_node`, and
/// gates that are not closed now are taken to stay open.
pub fn forecast(mut cluster: ClusterState, mut now: Time, per_node: Span, time_limit: Duration) -> Forecast {
    let started = Instant::now();
    let blocked = left_out::hold_blocked_nodes(&mut cluster, now);
    let provisioned = pods::provisioned_nodes(&snapshot::take(&cluster, now));
    play::assume_success(&mut cluster);

    let mut forecast = Forecast::default();
    let mut idle_deadlines = 0;
    let mut is_cut_short = false;
    while idle_deadlines < MOST_IDLE_DEADLINES {
        let next_deadline = play::run_until_stable(&mut cluster, now);
        is_cut_short = started.elapsed() > time_limit;
        if is_cut_short {
            break;
        }
        let nodes = play::draining_nodes(&cluster, now);
        if nodes.is_empty() {
            let Some(next_deadline) = next_deadline else { break };
            now = next_deadline;
            idle_deadlines += 1;
            continue;
        }
        // A cordoned node finishes even if its window closes meanwhile, so the nodes reboot before the time moves on.
        let names: Vec<&str> = nodes.iter().map(|node| node.name.as_str()).collect();
        forecast.downtime.play(&mut cluster, &names, &provisioned, now);
        for node in names {
            play::come_back_healthy(&mut cluster, node, now);
        }
        forecast.batches.push(Batch { starts: now, nodes });
        now = now + per_node;
        forecast.finish = Some(now);
        idle_deadlines = 0;
    }

    let mut waiting = left_out::waiting_nodes(&cluster, &blocked, now);
    if is_cut_short {
        let is_queued =
            |node: &mut LeftOut| matches!(node.reason, Reason::Queued | Reason::Updating | Reason::Downloading);
        forecast.unplanned = waiting.extract_if(.., is_queued).count();
        if forecast.finish.is_some() && forecast.unplanned > 0 {
            forecast.finish = Some(now + estimate::fleet_time_left(&cluster, forecast.unplanned, per_node, now));
        }
    }
    forecast.left_out = blocked;
    forecast.left_out.extend(waiting);
    forecast
}
