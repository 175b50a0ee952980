//! Checks the operator's promises during every scenario, from outside and with none of the operator's logic.
//!
//! Plain snapshots go in: a [`View`] of the objects, a [`HostSnapshot`] for each host, the update repository and the
//! audit log. Violations come out, in words. The observer makes no request itself. It also keeps a history, which the
//! simulation's oracles check at the end.

pub(crate) mod checks;
mod history;
mod review;
mod snapshot;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use chrono::TimeDelta;
use serde_json::Value;
use simulation::oracle::History;

pub(crate) use self::snapshot::HostSnapshot;
use crate::{View, constants::LOAD_BALANCER_LABEL, host::Repository, objects};

/// How far behind a busy computer can leave the operator, or the sandbox's own watches.
const MAX_LAG: TimeDelta = TimeDelta::seconds(20);

/// What the observer has been told to expect, and what it has seen.
#[derive(Default)]
pub struct Observer {
    /// How many nodes may be out of service.
    pub limit: usize,
    /// The nodes that the scenario has cordoned or marked itself. The scenario checks those marks.
    pub marked_by_others: BTreeSet<String>,
    /// Whether the scenario gives the operator cause to halt a good release.
    pub halt_expected: bool,
    /// Whether the scenario has a node reboot into one version twice.
    pub second_reboot_expected: bool,
    /// The most nodes that have been out of service at once.
    pub max_out_of_service: usize,
    /// The node of every cordon, in order.
    pub cordons: Vec<String>,
    /// How long each cordon that has ended lasted.
    pub outages: Vec<Duration>,
    /// The apps of the pods that have lost their last Ready pod, each time that it happened.
    pub downtimes: Vec<String>,
    /// When the first download began.
    pub first_download: Option<Instant>,
    /// When the last node was uncordoned.
    pub last_uncordon: Option<Instant>,
    /// The promises that have been broken so far. Any entry fails the scenario.
    pub(crate) violations: Vec<String>,
    history: History,
    out_of_service: BTreeSet<String>,
    cordoned_at: BTreeMap<String, Instant>,
}

impl Observer {
    /// Tells the oracles that the scenario has withdrawn its requests for rollbacks, so that they expect no halt.
    pub fn forget_rollback_requests(&mut self) {
        for release in self.history.releases.values_mut() {
            release.rollbacks.clear();
        }
    }

    pub(crate) fn new(limit: usize) -> Self {
        let mut observer = Self { limit, ..Self::default() };
        observer.history.lag = MAX_LAG;
        observer
    }

    pub(crate) fn download_began(&mut self) {
        if self.first_download.is_none() {
            self.first_download = Some(Instant::now());
        }
    }

    pub(crate) fn chart_values_changed(&mut self, values: Value) {
        self.history.values.set(service::now(), values);
    }

    /// Records a downtime if the pod, which was `old` before the change, was the last Ready one of its app.
    pub(crate) fn pod_changed(&mut self, view: &View, old: Option<&Value>) {
        if let Some(pod) = old
            && objects::is_ready(pod)
            && let Some(app) = pod["metadata"]["labels"]["app"].as_str()
            && view.ready_pods(app) == 0
        {
            self.downtimes.push(app.to_owned());
        }
    }

    pub(crate) fn policies_changed(&mut self, view: &View) {
        history::record_policies(&mut self.history, view);
    }

    pub(crate) fn repository_changed(&mut self, repository: &Repository) {
        history::record_repository(&mut self.history, repository);
    }

    /// Records the ledger, whose ConfigMap is already in `view`. A halt of a good release is a violation at once.
    pub(crate) fn ledger_changed(&mut self, view: &View, config_map: &Value) {
        let ledger = view.ledger();
        let has_new_halt = history::record_ledger(&mut self.history, config_map, &ledger, self.halt_expected);
        if !has_new_halt {
            return;
        }
        for violation in self.history.review() {
            if violation.oracle == "good release" {
                self.violations.push(format!("{violation}; the ledger is {ledger}"));
            }
        }
    }

    /// Notes that the cluster which `version.afterClusters` names may have finished with a version from now on.
    pub fn other_cluster_finishes(&mut self, version: &str) -> anyhow::Result<()> {
        let mut other = self.history.other_cluster.latest().clone();
        other.finished.insert(version.parse()?, service::now());
        self.history.other_cluster.set(service::now(), other);
        Ok(())
    }

    /// Adds the present state of a node to the history.
    pub(crate) fn record_node(&mut self, view: &View, node: &str, host: Option<&HostSnapshot>) {
        history::record_node(&mut self.history, view, node, host, self.halt_expected);
    }

    /// Takes in a change to a Node that is already in `view`. A new Node has no `old`, and a deleted one has no `new`.
    pub(crate) fn node_changed(
        &mut self,
        view: &View,
        host: Option<&HostSnapshot>,
        old: Option<&Value>,
        new: Option<&Value>,
    ) {
        let node = new.or(old).map(objects::name).unwrap_or_default();
        self.record_node(view, node, host);
        if self.marked_by_others.contains(node) {
            self.out_of_service.remove(node);
            return;
        }
        self.check_limit(view, node);

        let Some(new) = new else { return };
        let was_cordoned = old.is_some_and(objects::is_cordoned);
        let is_cordoned = objects::is_cordoned(new);
        if is_cordoned && !was_cordoned {
            self.cordons.push(node.into());
            self.cordoned_at.insert(node.into(), Instant::now());
        } else if was_cordoned && !is_cordoned {
            self.node_uncordoned(node, host);
        }
    }

    /// Promise 1, the limit. A watch shows Nodes in the order in which they were written, so the count is exact.
    fn check_limit(&mut self, view: &View, changed_node: &str) {
        self.out_of_service.insert(changed_node.into());
        self.out_of_service.retain(|node| is_out_of_service(view.node(node)));

        let nodes = &self.out_of_service;
        self.max_out_of_service = self.max_out_of_service.max(nodes.len());
        if nodes.len() > self.limit {
            self.violations.push(format!("limit: {nodes:?} are out of service, and {} may be", self.limit));
        }
    }

    fn node_uncordoned(&mut self, node: &str, host: Option<&HostSnapshot>) {
        if let Some(cordoned_at) = self.cordoned_at.remove(node) {
            self.outages.push(cordoned_at.elapsed());
        }
        self.last_uncordon = Some(Instant::now());
        if host.is_some_and(|host| host.is_rebooting) {
            self.violations.push(format!("drained first: {node} was uncordoned while it was rebooting"));
        }
    }

    /// Promise 2, "drained first". `action` is what the node has just done that needs a drain, such as "rebooted".
    pub(crate) fn check_drained(&mut self, node: &Value, pod_list: &Value, action: &str) {
        if let Err(problem) = checks::ensure_drained(node, pod_list) {
            self.violations.push(format!("drained first: {} {action} {problem}", objects::name(node)));
        }
    }

    /// Promises 3 and 5, which hold once the operator is idle: it has left no trace, and every node gives a reason.
    pub(crate) fn idle_violations(&self, view: &View, hosts: &[HostSnapshot]) -> Vec<String> {
        let mut violations = Vec::new();
        for host in hosts {
            let node = &host.name;
            if checks::is_silent(view, node) {
                violations.push(format!("never silent: {node} gives no reason"));
            }
            // An unhealthy node keeps its cordon and its slot on purpose.
            if view.status(node)["reason"] == "Unhealthy" {
                continue;
            }
            let leftovers = checks::leftovers(view, host, self.marked_by_others.contains(node));
            if !leftovers.is_empty() {
                violations.push(format!("no trace: {node} is left with {leftovers:?}"));
            }
        }
        violations
    }

    /// Checks what only the whole history shows: promises 2, 4, 6, 7 and 8, each policy's limit, and the canaries.
    pub(crate) fn review(&self, hosts: &[HostSnapshot], repository: &Repository, audit_log: &[Value]) -> Vec<String> {
        let mut violations: Vec<String> = self.history.review().iter().map(ToString::to_string).collect();
        if !self.second_reboot_expected {
            violations.extend(review::reboot_violations(hosts, repository, self.limit));
        }
        violations.extend(review::audit_violations(audit_log));
        violations
    }
}

fn is_out_of_service(node: &Value) -> bool {
    objects::is_cordoned(node) || node["metadata"]["labels"][LOAD_BALANCER_LABEL].is_string()
}
