//! Leader election. It keeps two replicas from doing the same work; the limit does not rest on it.

use std::{cell::Cell, time::Duration};

use futures::StreamExt;
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
    jiff::Timestamp,
};
use kube::{Api, Client, ResourceExt};
use service::{RetryBackoff, client, describe};
use tokio::{
    sync::Notify,
    time::{Instant, sleep_until, timeout},
};

use crate::Settings;

const NAME: &str = "brupop-controller";

pub(crate) struct Election {
    leases: Api<Lease>,
    identity: String,
    duration: Duration,
    /// Leadership lapses by itself, so a process that was frozen does not wake up believing that it leads.
    leads_until: Cell<Option<Instant>>,
    pub won: Notify,
}

impl Election {
    pub fn new(client: Client, settings: &Settings) -> Self {
        Self {
            leases: Api::namespaced(client, &settings.common.namespace),
            identity: settings
                .pod_name
                .clone()
                .unwrap_or_else(|| format!("process-{}-{}", std::process::id(), service::now().timestamp())),
            duration: settings.lease_duration.duration(),
            leads_until: Cell::new(None),
            won: Notify::new(),
        }
    }

    pub fn leads(&self) -> bool {
        self.leads_until.get().is_some_and(|until| Instant::now() < until)
    }

    /// Holds the Lease, or waits for it, for ever.
    pub async fn campaign(&self) {
        let mut leases = service::watch_one(self.leases.clone(), NAME, "the Lease").boxed_local();
        let mut trouble = RetryBackoff::new("hold the Lease");
        let Some(mut lease) = leases.next().await else { return };
        let mut due = self.due(lease.as_ref(), true);
        loop {
            tokio::select! {
                biased;
                Some(seen) = leases.next() => if seen.as_ref().map(|seen| &seen.spec) != lease.as_ref().map(|lease| &lease.spec) {
                    due = self.due(seen.as_ref(), !self.leads());
                    lease = seen;
                } else {
                    lease = seen;
                },
                () = sleep_until(due) => match self.claim(lease.as_ref()).await {
                    Ok(claimed) => {
                        trouble.succeeded();
                        due = self.due(Some(&claimed), false);
                        lease = Some(claimed);
                    }
                    Err(error) => due = Instant::now() + trouble.failed(&describe(&error)).duration().min(self.duration),
                },
            }
        }
    }

    /// When to write to a Lease that has just changed. Another's is judged by our own clock, never by its timestamps.
    fn due(&self, lease: Option<&Lease>, resume: bool) -> Instant {
        let spec = lease.and_then(|lease| lease.spec.clone()).unwrap_or_default();
        let wait = match spec.holder_identity.filter(|holder| !holder.is_empty()) {
            None => Duration::ZERO,
            // A container that restarted with its host finds its own name there.
            Some(holder) if holder == self.identity => {
                if resume {
                    Duration::ZERO
                } else {
                    self.duration / 3
                }
            }
            Some(_) => {
                self.leads_until.set(None);
                spec.lease_duration_seconds
                    .map_or(self.duration, |seconds| Duration::from_secs(seconds.unsigned_abs().into()))
            }
        };
        Instant::now() + wait
    }

    async fn claim(&self, lease: Option<&Lease>) -> kube::Result<Lease> {
        let Some(lease) = lease else { return client::ensure(&self.leases, NAME).await };
        let (asked, now) = (Instant::now(), Some(MicroTime(Timestamp::now())));
        let mut spec = lease.spec.clone().unwrap_or_default();
        if spec.holder_identity.replace(self.identity.clone()).as_ref() != Some(&self.identity) {
            spec.acquire_time = now.clone();
            spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
        }
        spec.renew_time = now;
        spec.lease_duration_seconds = Some(self.duration.as_secs_f64().ceil() as i32);
        let claimed =
            client::replace(&self.leases, NAME, &lease.resource_version().unwrap_or_default(), "/spec", &spec).await?;
        if !self.leads() {
            tracing::info!("leading");
            self.won.notify_one();
        }
        self.leads_until.set(Some(asked + self.duration * 5 / 6));
        Ok(claimed)
    }

    /// Frees the Lease, so that the other replica takes over at once.
    pub async fn resign(&self) {
        let free = async {
            let lease = self.leases.get(NAME).await.ok()?;
            let spec = lease.spec.clone().filter(|spec| spec.holder_identity.as_ref() == Some(&self.identity))?;
            let spec = LeaseSpec { holder_identity: None, lease_duration_seconds: Some(1), ..spec };
            client::replace(&self.leases, NAME, &lease.resource_version()?, "/spec", &spec).await.ok()
        };
        if self.leads_until.take().is_some() {
            let _ = timeout(Duration::from_secs(2), free).await;
        }
    }
}
