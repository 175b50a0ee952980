//! Writes the audit trail. Records go in, and are added to its ConfigMaps by a task of its own, so that no update waits.
//!
//! A record that a crash has lost is made again by the next leader, from the shadow's history.

use std::{
    collections::{BTreeSet, VecDeque},
    time::Duration,
};

use anyhow::Result;
use k8s_openapi::api::{
    admissionregistration::v1::{ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding},
    core::v1::ConfigMap,
};
use kube::{Api, Client, ResourceExt};
use models::{attribution, audit::Record, text::fingerprint, time::Span};
use planner::ClusterState;
use serde_json::json;
use service::{
    RetryBackoff,
    audit::{self, HEAD, Page},
    client::{self, Object, has_code},
    describe,
};
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, sleep_until, timeout},
};

/// The records that come within this time of a write wait for the next one, since each write stores the whole page.
const WRITE_INTERVAL: Duration = Duration::from_secs(5);
/// How long a controller that is told to stop waits for its last records to be written.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);
/// How far back a new leader looks for attempts that the trail lacks.
const CATCH_UP: Span = Span::minutes(7 * 24 * 60);
/// How many records wait while the trail cannot be written. The oldest are dropped.
const MOST_PENDING: usize = 10_000;

#[derive(Clone)]
pub(crate) struct AuditTrail {
    queue: mpsc::UnboundedSender<Message>,
}

enum Message {
    Add(Vec<Record>),
    /// Add those of these records that the trail lacks.
    CatchUp(Vec<Record>),
    /// Write now, and answer afterwards.
    Flush(oneshot::Sender<()>),
}

impl AuditTrail {
    pub fn start(client: Client, namespace: &str) -> Self {
        let (queue, receiver) = mpsc::unbounded_channel();
        let config_maps = Api::namespaced(client.clone(), namespace);
        let writer = Writer { client, config_maps, head: None, pending: VecDeque::new(), maybe_missing: Vec::new() };
        tokio::task::spawn_local(writer.run(receiver));
        Self { queue }
    }

    pub fn add(&self, records: Vec<Record>) {
        if !records.is_empty() {
            self.send(Message::Add(records));
        }
    }

    /// Adds the attempts in the shadows' histories that the trail lacks.
    pub fn catch_up(&self, cluster: &ClusterState) {
        let since = service::now() - CATCH_UP.duration();
        self.send(Message::CatchUp(planner::audit::records_since(cluster, since)));
    }

    pub async fn flush(&self) {
        let (done, is_done) = oneshot::channel();
        self.send(Message::Flush(done));
        // What is not written in time is left to the next leader.
        drop(timeout(FLUSH_TIMEOUT, is_done).await);
    }

    fn send(&self, message: Message) {
        // The task ends only with the process.
        drop(self.queue.send(message));
    }
}

struct Writer {
    client: Client,
    config_maps: Api<ConfigMap>,
    /// The newest page as this process last wrote it, with the version of its ConfigMap.
    head: Option<(Page, String)>,
    pending: VecDeque<Record>,
    maybe_missing: Vec<Record>,
}

impl Writer {
    async fn run(mut self, mut queue: mpsc::UnboundedReceiver<Message>) {
        let mut failures = RetryBackoff::new("write the audit trail");
        let mut next_write = Instant::now();
        loop {
            let has_work = !self.pending.is_empty() || !self.maybe_missing.is_empty();
            let mut flush = None;
            tokio::select! {
                biased;
                message = queue.recv() => match message {
                    Some(Message::Add(records)) => {
                        self.pending.extend(records);
                        for lost in self.pending.drain(..self.pending.len().saturating_sub(MOST_PENDING)) {
                            tracing::warn!(?lost, "the audit trail cannot be written, so this record is dropped");
                        }
                        continue;
                    }
                    Some(Message::CatchUp(records)) => {
                        self.maybe_missing = records;
                        continue;
                    }
                    Some(Message::Flush(done)) => flush = Some(done),
                    None => return,
                },
                () = sleep_until(next_write), if has_work => {}
            }
            match self.write().await {
                Ok(()) => failures.succeeded(),
                Err(error) => {
                    failures.failed(&describe(error.as_ref()));
                }
            }
            next_write = Instant::now() + WRITE_INTERVAL;
            drop(flush);
        }
    }

    async fn write(&mut self) -> Result<()> {
        self.queue_missing_records().await?;
        self.forget_unchecked_names().await?;
        while !self.pending.is_empty() {
            // After any failure the page is read again.
            let (mut page, version) = match self.head.take() {
                Some(head) => head,
                None => self.read_head().await?,
            };
            // A full page never changes, so it does no harm if two controllers archive it, or one does so twice.
            if page.is_full() {
                client::ensure(&self.config_maps, &page.archive_name()).await?;
                client::merge(&self.config_maps, &page.archive_name(), &page.patch()?).await?;
                page = page.next();
            }
            let mut added = 0;
            while !page.is_full()
                && let Some(record) = self.pending.get(added)
            {
                page.push(record);
                added += 1;
            }
            let mut patch = page.patch()?;
            patch["metadata"] = json!({"resourceVersion": version});
            let written = client::merge(&self.config_maps, HEAD, &patch).await?;
            self.pending.drain(..added);
            self.head = Some((page, written.resource_version().unwrap_or_default()));
        }
        Ok(())
    }

    async fn read_head(&self) -> Result<(Page, String)> {
        let stored = client::ensure(&self.config_maps, HEAD).await?;
        let page = match Page::read(&stored)? {
            Some(page) => page,
            None => audit::page_after_archives(&self.config_maps).await?,
        };
        Ok((page, stored.resource_version().unwrap_or_default()))
    }

    async fn queue_missing_records(&mut self) -> kube::Result<()> {
        if self.maybe_missing.is_empty() {
            return Ok(());
        }
        self.head = None;
        let identity = |record: &Record| fingerprint(&[&record.node, &record.attempt, &record.outcome]);
        let mut missing: BTreeSet<u64> = self.maybe_missing.iter().map(identity).collect();
        audit::read_all(&self.config_maps, |stored| {
            missing.remove(&identity(&stored));
        })
        .await?;
        for waiting in &self.pending {
            missing.remove(&identity(waiting));
        }
        // These records are older than any that wait.
        for record in std::mem::take(&mut self.maybe_missing).into_iter().rev() {
            if missing.contains(&identity(&record)) {
                self.pending.push_front(record);
            }
        }
        Ok(())
    }

    /// A name counts only if the chart's admission policy is there to check it. Older clusters cannot have one.
    async fn forget_unchecked_names(&mut self) -> kube::Result<()> {
        let authors = self.pending.iter_mut().filter_map(|record| record.authors.as_mut());
        let names: Vec<&mut String> = authors.flat_map(|authors| authors.users_mut()).collect();
        if names.is_empty() {
            return Ok(());
        }
        let is_checked = exists::<ValidatingAdmissionPolicy>(&self.client).await?
            && exists::<ValidatingAdmissionPolicyBinding>(&self.client).await?;
        if !is_checked {
            for name in names {
                *name = attribution::UNKNOWN.into();
            }
        }
        Ok(())
    }
}

async fn exists<K: Object<DynamicType = ()>>(client: &Client) -> kube::Result<bool> {
    match client::with_timeout(Api::<K>::all(client.clone()).get_metadata(attribution::ADMISSION_POLICY)).await {
        Ok(_) => Ok(true),
        Err(error) if has_code(&error, 404) || has_code(&error, 403) => Ok(false),
        Err(error) => Err(error),
    }
}
