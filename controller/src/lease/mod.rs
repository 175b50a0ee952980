//! Leader election: a watch of the Lease goes in, and whether this replica leads comes out.
//!
//! The election only keeps two replicas from doing the same work. The limit on nodes out of service does not depend on
//! it, since every write is conditional. This file does the I/O, and `candidate` decides.

mod candidate;

use std::{cell::Cell, time::Duration};

use futures::StreamExt;
use k8s_openapi::{api::coordination::v1::Lease, jiff::Timestamp};
use kube::{Api, Client, ResourceExt};
use service::{RetryBackoff, client, describe};
use tokio::{
    sync::Notify,
    time::{Instant, sleep_until, timeout},
};

use self::candidate::{Candidate, LeaseAction};
use crate::settings::Settings;

const LEASE_NAME: &str = "brupop-controller";
const RELEASE_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct Election {
    leases: Api<Lease>,
    candidate: Candidate,
    /// Leadership lapses by itself, so a process that was frozen does not wake up believing that it leads.
    leader_until: Cell<Option<Instant>>,
    acquired: Notify,
}

impl Election {
    pub fn new(client: Client, settings: &Settings) -> Self {
        let identity = match &settings.pod_name {
            Some(pod_name) => pod_name.clone(),
            None => format!("process-{}-{}", std::process::id(), service::now().timestamp()),
        };
        Self {
            leases: Api::namespaced(client, &settings.common.namespace),
            candidate: Candidate { identity, lease_duration: settings.lease_duration.duration() },
            leader_until: Cell::new(None),
            acquired: Notify::new(),
        }
    }

    pub fn is_leader(&self) -> bool {
        self.leader_until.get().is_some_and(|until| Instant::now() < until)
    }

    /// Completes when this replica becomes the leader.
    pub async fn started_leading(&self) {
        self.acquired.notified().await;
    }

    /// Holds the Lease, or waits for it, for ever.
    pub async fn run(&self) {
        let mut updates = service::watch_one(self.leases.clone(), LEASE_NAME, "the Lease").boxed_local();
        let mut backoff = RetryBackoff::new("hold the Lease");
        let Some(mut lease) = updates.next().await else { return };
        let mut write_at = self.observe(lease.as_ref(), false);
        loop {
            tokio::select! {
                biased;
                Some(updated) = updates.next() => {
                    if !has_same_spec(lease.as_ref(), updated.as_ref()) {
                        write_at = self.observe(updated.as_ref(), self.is_leader());
                    }
                    lease = updated;
                }
                () = sleep_until(write_at) => match self.acquire_or_renew(lease.as_ref()).await {
                    Ok(written) => {
                        backoff.succeeded();
                        write_at = self.observe(Some(&written), true);
                        lease = Some(written);
                    }
                    Err(error) => {
                        let delay = backoff.failed(&describe(&error)).duration();
                        write_at = Instant::now() + delay.min(self.candidate.lease_duration);
                    }
                },
            }
        }
    }

    /// Frees the Lease, so that the other replica takes over at once.
    pub async fn release(&self) {
        let has_led = self.leader_until.take().is_some();
        if has_led {
            // A failure is ignored, since the Lease then expires by itself.
            let _ = timeout(RELEASE_TIMEOUT, self.clear_holder()).await;
        }
    }

    /// Takes in a Lease that has just changed: stops leading if another replica holds it, and returns when to write
    /// to it.
    fn observe(&self, lease: Option<&Lease>, is_recently_written: bool) -> Instant {
        let spec = lease.and_then(|lease| lease.spec.as_ref());
        let delay = match self.candidate.decide(spec, is_recently_written) {
            LeaseAction::Acquire => Duration::ZERO,
            LeaseAction::Renew { after } => after,
            LeaseAction::Wait { expires_after } => {
                self.leader_until.set(None);
                expires_after
            }
        };
        Instant::now() + delay
    }

    /// Writes this replica into the Lease. A missing Lease is only created, and the next call acquires it.
    async fn acquire_or_renew(&self, lease: Option<&Lease>) -> kube::Result<Lease> {
        let Some(lease) = lease else { return client::ensure(&self.leases, LEASE_NAME).await };
        let sent_at = Instant::now();
        let spec = self.candidate.held_spec(lease.spec.clone().unwrap_or_default(), Timestamp::now());
        let version = lease.resource_version().unwrap_or_default();
        let written = client::replace(&self.leases, LEASE_NAME, &version, "/spec", &spec).await?;
        if !self.is_leader() {
            tracing::info!("leading");
            self.acquired.notify_one();
        }
        self.leader_until.set(Some(sent_at + self.candidate.renew_deadline()));
        Ok(written)
    }

    async fn clear_holder(&self) -> kube::Result<()> {
        let lease = self.leases.get(LEASE_NAME).await?;
        if let Some(version) = lease.resource_version()
            && let Some(spec) = self.candidate.released_spec(lease.spec.unwrap_or_default())
        {
            client::replace(&self.leases, LEASE_NAME, &version, "/spec", &spec).await?;
        }
        Ok(())
    }
}

fn has_same_spec(old: Option<&Lease>, new: Option<&Lease>) -> bool {
    old.map(|lease| &lease.spec) == new.map(|lease| &lease.spec)
}
