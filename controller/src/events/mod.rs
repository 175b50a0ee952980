//! Reports what a write means to people. A write that has succeeded goes in, and log lines, Kubernetes Events,
//! metrics, traces and notifications come out.
//!
//! The leader that made a write reports it afterwards, so it is reported once. A crash in between loses the report.

mod ledger;
mod notifications;
mod outputs;
mod recorder;
mod status;

use kube::Client;
use planner::{ClusterState, Write};
use service::metrics::Metrics;

use self::{outputs::Outputs, status::StatusReporter};
use crate::settings::Settings;

pub(crate) struct Reporter {
    outputs: Outputs,
    statuses: StatusReporter,
}

impl Reporter {
    /// Starts the tasks that send Events and notifications.
    pub fn start(settings: &Settings, client: Client, metrics: &Metrics) -> Self {
        let outputs = Outputs::start(client, settings.notification_url_file.clone(), metrics);
        Self { outputs, statuses: StatusReporter::default() }
    }

    /// Reports a write that has been made. `cluster` must still be as it was before the write.
    pub fn publish(&mut self, cluster: &ClusterState, write: &Write) {
        match write {
            Write::Ledger(new, _) => ledger::publish(&self.outputs, cluster, new),
            Write::Status(node, new) => self.statuses.publish(&self.outputs, cluster, node, new),
            _ => tracing::debug!(?write),
        }
    }
}
