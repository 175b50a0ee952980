//! Reports what a write means to people. A write that has succeeded goes in, and log lines, Kubernetes Events,
//! metrics, traces, notifications and records of the audit trail come out.
//!
//! The leader that made a write reports it afterwards, so it is reported once. A crash in between loses the report.

mod ledger;
mod ledger_extensions;
mod notifications;
mod outputs;
mod recorder;
mod status;

use kube::Client;
use planner::{ClusterState, Write};
use service::metrics::Metrics;

use self::{outputs::Outputs, status::StatusReporter};
use crate::{audit::AuditTrail, settings::Settings};

pub(crate) struct Reporter {
    outputs: Outputs,
    statuses: StatusReporter,
    audit_trail: AuditTrail,
}

impl Reporter {
    /// Starts the tasks that send Events and notifications.
    pub fn start(settings: &Settings, client: Client, metrics: &Metrics, audit_trail: AuditTrail) -> Self {
        let outputs = Outputs::start(client, settings, metrics);
        Self { outputs, statuses: StatusReporter::default(), audit_trail }
    }

    /// Reports a write that has been made. `cluster` must still be as it was before the write.
    pub fn publish(&mut self, cluster: &ClusterState, write: &Write) {
        match write {
            Write::Ledger(new, new_extensions) => {
                ledger::publish(&self.outputs, cluster, new);
                ledger_extensions::publish(&self.outputs, cluster, new_extensions);
                self.audit_trail.add(planner::audit::records_of_deleted_nodes(cluster, new, service::now()));
            }
            Write::Status(node, new) => {
                self.statuses.publish(&self.outputs, cluster, node, new);
                self.audit_trail.add(planner::audit::new_records(cluster, node, new));
            }
            _ => tracing::debug!(?write),
        }
    }
}
