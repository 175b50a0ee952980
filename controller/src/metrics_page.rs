//! The page of metrics. A scrape goes in, and the page comes out with gauges that are as current as the cache.
//!
//! Counting visits every node, so it is done for each scrape and not for each change.

use std::{cell::Cell, rc::Rc, time::Duration};

use planner::Impact;
use service::metrics::Metrics;
use tokio::{
    sync::{Notify, mpsc},
    time::timeout,
};

use crate::{cache::Change, metrics::Gauges};

/// How long a scrape waits for the control loop, which does not read its queue while it waits for a write.
const COUNT_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct MetricsPage {
    metrics: Metrics,
    count: Rc<Count>,
    /// The queue to the control loop, which owns the cache.
    queue: mpsc::Sender<Change>,
}

/// What the scrapes share with the control loop.
struct Count {
    gauges: Gauges,
    /// Whether a count is on its way. Scrapes share it, so that many cannot crowd the watches out of the queue.
    is_requested: Cell<bool>,
    ended: Notify,
}

impl MetricsPage {
    pub fn new(metrics: Metrics, queue: mpsc::Sender<Change>) -> Self {
        let count = Count { gauges: Gauges::new(&metrics), is_requested: Cell::new(false), ended: Notify::new() };
        Self { metrics, count: count.into(), queue }
    }

    /// The page for a scrape. It has the last counts if the control loop is busy.
    pub async fn render(&self) -> String {
        let ended = self.count.ended.notified();
        self.request_count();
        if timeout(COUNT_TIMEOUT, ended).await.is_err() {
            tracing::debug!("the control loop is busy, so a scrape gets the last counts");
        }
        self.metrics.render()
    }

    /// Has the control loop count when it can. The request outlives a scrape that gives up, and then serves the next one.
    pub fn request_count(&self) {
        if self.count.is_requested.replace(true) {
            return;
        }
        let count = self.count.clone();
        let change: Change = Box::new(move |cache| {
            // The counts of half a list would be wrong.
            if cache.is_synced() {
                count.gauges.update(&cache.cluster, service::now());
            }
            count.is_requested.set(false);
            count.ended.notify_waiters();
            Impact::None
        });
        let queue = self.queue.clone();
        tokio::task::spawn_local(async move { queue.send(change).await });
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Node;
    use planner::ClusterState;
    use serde_json::json;
    use tokio::task::LocalSet;

    use super::*;
    use crate::cache::{Cache, no_change};

    const IDLE: &str = r#"brupop_hosts_state{state="Idle"}"#;

    struct Controller {
        page: MetricsPage,
        queue: mpsc::Receiver<Change>,
        cache: Cache,
    }

    impl Controller {
        fn new() -> Self {
            let (sender, queue) = mpsc::channel(1);
            let page = MetricsPage::new(Metrics::new().unwrap(), sender);
            Self { page, queue, cache: Cache::new(ClusterState::default(), None) }
        }

        fn add_node(&mut self, name: &str) {
            let labels = json!({"bottlerocket.aws/updater-interface-version": "2.0.0"});
            let node: Node = serde_json::from_value(json!({"metadata": {"labels": labels}})).unwrap();
            self.cache.cluster.store_node(name.into(), (&node).into());
        }

        /// Scrapes while the control loop reads its queue.
        async fn scrape(&mut self) -> String {
            let control_loop = async { self.queue.recv().await.unwrap()(&mut self.cache) };
            let (page, impact) = tokio::join!(self.page.render(), control_loop);
            assert_eq!(impact, Impact::None);
            page
        }
    }

    #[tokio::test]
    async fn a_scrape_counts_what_the_cache_has_once_it_is_synced() {
        let test = async {
            let mut controller = Controller::new();
            controller.cache.require_sync("Nodes");
            controller.add_node("a");
            assert!(!controller.scrape().await.contains("brupop_hosts_version"));

            controller.cache.mark_synced("Nodes");
            assert!(controller.scrape().await.contains(&format!("{IDLE} 1\n")));
            controller.add_node("b");
            assert!(controller.scrape().await.contains(&format!("{IDLE} 2\n")));
        };
        LocalSet::new().run_until(test).await;
    }

    #[tokio::test]
    async fn scrapes_of_a_busy_controller_get_the_last_counts_and_leave_one_request_behind() {
        let test = async {
            let mut controller = Controller::new();
            controller.add_node("a");
            controller.scrape().await;
            controller.add_node("b");
            assert!(controller.page.queue.try_send(no_change()).is_ok());
            let pages = tokio::join!(controller.page.render(), controller.page.render());
            assert!(pages.0.contains(&format!("{IDLE} 1\n")) && pages.0 == pages.1);

            let Controller { page: MetricsPage { metrics, queue: sender, .. }, mut queue, mut cache } = controller;
            drop(sender);
            let mut changes = 0;
            while let Some(change) = queue.recv().await {
                change(&mut cache);
                changes += 1;
            }
            assert_eq!(changes, 2);
            assert!(metrics.render().contains(&format!("{IDLE} 2\n")));
        };
        LocalSet::new().run_until(test).await;
    }
}
