//! The oracle `true plan`. A fleet with nothing left to do goes in, and gets one more release. The rollout must go as
//! `kubectl brs plan --ignore-pause` said just before it began.

use std::{cell::RefCell, collections::BTreeSet, rc::Rc, time::Duration};

use kube::ResourceExt;
use models::{names, time::Span};
use planner::forecast::{Batch, Forecast, assume_resumed, forecast};
use semver::Version;
use serde_json::Value;

use super::{
    cluster::Cluster,
    machine::Machine,
    run::Run,
    script::{Cue, NewRelease},
};
use crate::oracle::History;

/// How long the hosts get to hear of the release.
const TIME_TO_CHECK: Span = Span::minutes(10);
/// The plugin's guess at one node's update.
const PER_NODE: Span = Span::minutes(5);
/// How much later than planned the first cordon may be. A forecast takes downloads, hooks and load balancers to need no time.
const START_TOLERANCE: Span = Span::minutes(10);
/// The longest wait for a first cordon: a release's age, a soak, a freeze and a weekly window.
const LONGEST_WAIT: Span = Span::minutes(30 * 24 * 60);

impl Run<'_> {
    pub fn check_forecast(&mut self, shared: &Rc<RefCell<Cluster>>) {
        // A power cut can outlast the script, and no plan knows when that node comes back.
        if shared.borrow().present().any(|(_, machine)| !machine.is_ready()) {
            return;
        }
        let Some(version) = self.publish_during_a_pause(&mut shared.borrow_mut()) else { return };
        self.run_for(shared, TIME_TO_CHECK, None);
        let Some(mut state) = self.controller.as_ref().map(|controller| controller.plugin_view()) else { return };
        assume_resumed(&mut state);
        let planned = forecast(state, shared.borrow().now, PER_NODE, Duration::MAX);

        shared.borrow_mut().edit_ledger(|ledger| {
            ledger.annotations_mut().remove(names::PAUSE_ANNOTATION);
        });
        shared.borrow_mut().needs_recording = true;
        if !planned.batches.is_empty() {
            self.run_for(shared, LONGEST_WAIT, Some(Cue::Cordon));
            let mut cluster = shared.borrow_mut();
            if let Err(message) = check_start(&planned, &cluster, &self.recorder.history) {
                cluster.report_violation("true plan", message);
            }
        }
        self.run_until_complete(shared);
        let mut cluster = shared.borrow_mut();
        if let Err(message) = check_nodes(&planned, &cluster, &version) {
            cluster.report_violation("true plan", message);
        }
    }

    fn publish_during_a_pause(&mut self, cluster: &mut Cluster) -> Option<Version> {
        cluster.log(|_| "> the fleet is paused until a plan is made".into());
        cluster.edit_ledger(|ledger| {
            ledger.annotations_mut().insert(names::PAUSE_ANNOTATION.into(), String::new());
        });
        self.publish_release(cluster, NewRelease { defect: None, in_waves: false });
        let version = cluster.newest_release()?;
        self.approve_everywhere(cluster, &version);
        cluster.finish_in_other_cluster(&version);
        Some(version)
    }
}

/// Checks that the first node is cordoned when the plan said, and in a policy that it had for that time. Which of the
/// policy's nodes goes first depends on whose download ends first, which no plan can know.
fn check_start(planned: &Forecast, cluster: &Cluster, history: &History) -> Result<(), String> {
    let now = cluster.now;
    let is_now = |batch: &&Batch| batch.starts <= now && now <= batch.starts + START_TOLERANCE;
    let planned_nodes = planned.batches.iter().take_while(is_now).flat_map(|batch| &batch.nodes);
    let policies: Vec<_> = planned_nodes.map(|node| history.policy_of(&node.name)).collect();
    let is_as_planned =
        |machine: &Machine| machine.is_cordoned() && policies.contains(&history.policy_of(&machine.name));
    // The downloads decide between policies too, if those compete for the fleet's slots or for room.
    let waits_for_room = |policy: &Value| {
        let availability = &policy["spec"]["availability"];
        availability["capacity"] == "Require" || availability["surge"].is_object()
    };
    let has_fleet_limit = !history.values.latest()["fleet"]["maxUnavailable"].is_null();
    let policies_compete = (has_fleet_limit || cluster.policies.values().any(waits_for_room)) && !policies.is_empty();
    if policies_compete || cluster.present().any(|(_, machine)| is_as_planned(machine)) {
        return Ok(());
    }
    Err(format!("the rollout did not begin as planned, with {:?}", planned.batches.first()))
}

/// Checks that the nodes which got the release are those that the plan had.
fn check_nodes(planned: &Forecast, cluster: &Cluster, version: &Version) -> Result<(), String> {
    let updates = planned.batches.iter().flat_map(|batch| &batch.nodes);
    let expected: BTreeSet<&String> = updates.filter(|node| node.version == *version).map(|node| &node.name).collect();
    let updated = cluster.present().filter(|(_, machine)| machine.host.version == *version);
    let actual: BTreeSet<&String> = updated.map(|(_, machine)| &machine.name).collect();
    if actual == expected {
        return Ok(());
    }
    Err(format!("{actual:?} got {version}; the plan had {expected:?}, and left out {:?}", planned.left_out))
}
