//! Makes a plan's writes. The writes go in; requests, changes to the cache and reports come out.
//!
//! `queue` decides which writes go out now, and `requests` sends them. Each write is conditional on the version that
//! the plan was made from.

mod queue;
mod requests;
mod target;

use std::collections::HashMap;

use futures::future::join_all;
use kube::Client;
use models::time::Time;
use planner::{Impact, Write};
use service::{RetryBackoff, client, describe, now};

use self::{
    queue::{BATCH_SIZE, DueWrite, RetryReason, WriteQueue},
    requests::Requests,
};
use crate::{
    cache::{Cache, Change},
    events::Reporter,
    machines::ManagementCluster,
    pacer::Pass,
    settings::Settings,
};

/// How many failures of a write to the ledger are tolerated before the policies' statuses show the error.
const TOLERATED_LEDGER_FAILURES: u32 = 2;

/// How much a batch has held. Any batch that is not empty calls for another pass.
pub(crate) enum Batch {
    Empty,
    Partial,
    Full,
}

pub(crate) struct Writer {
    queue: WriteQueue,
    requests: Requests,
    reporter: Reporter,
    /// For each kind of object, what limits the log lines about failed writes. The delays come from `queue`.
    failure_logs: HashMap<&'static str, RetryBackoff>,
    /// Whether a write to a shadow's status has failed that may have landed all the same, and so was never reported.
    pub has_unreported_status: bool,
}

impl Writer {
    pub fn new(client: Client, settings: &Settings, management: Option<ManagementCluster>, reporter: Reporter) -> Self {
        Self {
            queue: WriteQueue::default(),
            requests: Requests {
                client,
                namespace: settings.common.namespace.clone(),
                own_pod: settings.pod_name.clone().unwrap_or_default(),
                management,
            },
            reporter,
            failure_logs: HashMap::new(),
            has_unreported_status: false,
        }
    }

    /// Makes one batch of the most pressing writes of a pass.
    pub async fn write(&mut self, cache: &mut Cache, pass: Pass, writes: Vec<Write>) -> Batch {
        // The error of a write to the ledger is over once no such write is needed.
        let writes_ledger = writes.iter().any(|write| matches!(write, Write::Ledger(..)));
        let is_ledger_error_over = pass == Pass::Fleet && !writes_ledger && cache.cluster.ledger_error.is_some();
        if is_ledger_error_over {
            cache.cluster.ledger_error = None;
        }

        let batch = self.queue.next_batch(&cache.cluster, pass, writes, now());
        if batch.is_empty() && !is_ledger_error_over {
            return Batch::Empty;
        }
        let size = if batch.len() == BATCH_SIZE { Batch::Full } else { Batch::Partial };
        let requests = batch.iter().map(|due| self.requests.send(&cache.cluster, &due.write, &due.target));
        let results = join_all(requests).await;
        for (due, result) in batch.into_iter().zip(results) {
            if matches!(due.write, Write::Ledger(..)) {
                cache.cluster.ledger_error = lasting_error(result.as_ref().err(), due.earlier_failures);
            }
            match result {
                Ok(change) => self.handle_success(cache, due, change),
                Err(error) => self.handle_error(due, &error),
            }
        }
        size
    }

    /// When the first delayed write of the last pass is due.
    pub fn next_due(&self) -> Option<Time> {
        self.queue.next_due()
    }

    fn handle_success(&mut self, cache: &mut Cache, due: DueWrite, change: Change) {
        if !self.queue.is_retrying(due.target.kind) {
            self.failure_log(due.target.kind).succeeded();
        }
        // The reporter compares the write with the cache, so it must run before the cache changes.
        self.reporter.publish(&cache.cluster, &due.write);
        let had_effect = change(cache) != Impact::None;
        if !had_effect {
            self.queue.retry_later(due, RetryReason::NoEffect, now());
        }
    }

    fn handle_error(&mut self, due: DueWrite, error: &kube::Error) {
        if client::has_code(error, 409) || client::has_code(error, 404) {
            self.queue.retry_later(due, RetryReason::Conflict, now());
            return;
        }
        let was_refused = client::status(error).is_some_and(|status| status.code < 500);
        self.has_unreported_status |= !was_refused && matches!(due.write, Write::Status(..));
        let cause = format!("{}: {}", due.target.name, describe(error));
        self.failure_log(due.target.kind).failed(&cause);
        self.queue.retry_later(due, RetryReason::Error, now());
    }

    fn failure_log(&mut self, kind: &'static str) -> &mut RetryBackoff {
        self.failure_logs.entry(kind).or_insert_with(|| RetryBackoff::new(format!("write to a {kind}")))
    }
}

/// The error of a write that has failed several times, unless it is only a conflict.
fn lasting_error(error: Option<&kube::Error>, earlier_failures: u32) -> Option<String> {
    let error = error?;
    if earlier_failures < TOLERATED_LEDGER_FAILURES || client::has_code(error, 409) {
        return None;
    }
    Some(describe(error))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn api_error(code: u16) -> kube::Error {
        let status = json!({"status": "Failure", "message": "refused", "reason": "Any", "code": code});
        kube::Error::Api(serde_json::from_value(status).unwrap())
    }

    #[test]
    fn an_error_is_shown_from_the_third_failure_and_a_conflict_never() {
        assert_eq!(lasting_error(Some(&api_error(403)), 1), None);
        assert_eq!(lasting_error(Some(&api_error(403)), 2).as_deref(), Some("refused (403)"));
        assert_eq!(lasting_error(Some(&api_error(409)), 2), None);
        assert_eq!(lasting_error(None, 2), None);
    }
}
