//! The page of metrics. A scrape goes in, and the page comes out with gauges that are as current as the cache.
//!
//! Counting visits every node, so it is done for each scrape and not for each change.

use std::{rc::Rc, time::Duration};

use planner::Impact;
use service::metrics::Metrics;
use tokio::{
    sync::{Mutex, mpsc, oneshot},
    time::timeout,
};

use super::Gauges;
use crate::cache::Change;

/// How long a scrape waits for the control loop, which does not read its queue while it waits for a write.
const COUNT_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct MetricsPage {
    metrics: Metrics,
    gauges: Rc<Gauges>,
    /// The queue to the control loop, which owns the cache. Scrapes take turns, so that many cannot crowd the watches out.
    queue: Mutex<mpsc::Sender<Change>>,
}

impl MetricsPage {
    pub fn new(metrics: Metrics, queue: mpsc::Sender<Change>) -> Self {
        Self { gauges: Gauges::new(&metrics).into(), metrics, queue: queue.into() }
    }

    /// The page for a scrape. It has the last counts if the control loop is busy.
    pub async fn render(&self) -> String {
        if timeout(COUNT_TIMEOUT, self.count()).await.is_err() {
            tracing::debug!("the control loop is busy, so a scrape gets the last counts");
        }
        self.metrics.render()
    }

    async fn count(&self) {
        let queue = self.queue.lock().await;
        let gauges = self.gauges.clone();
        let (report_end, ended) = oneshot::channel();
        let count: Change = Box::new(move |cache| {
            // The counts of half a list would be wrong.
            if cache.is_synced() {
                gauges.update(&cache.cluster, service::now());
            }
            // A scrape that has given up leaves its counts for the next one.
            let _ = report_end.send(());
            Impact::None
        });
        if queue.send(count).await.is_ok() {
            let _ = ended.await;
        }
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Node;
    use planner::ClusterState;
    use serde_json::json;

    use super::*;
    use crate::cache::Cache;

    const IDLE: &str = r#"brupop_hosts_state{state="Idle"}"#;

    struct Controller {
        page: MetricsPage,
        queue: mpsc::Receiver<Change>,
        cache: Cache,
    }

    impl Controller {
        fn new() -> Self {
            let (sender, queue) = mpsc::channel(8);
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
        let mut controller = Controller::new();
        controller.cache.require_sync("Nodes");
        controller.add_node("a");
        assert!(!controller.scrape().await.contains("brupop_hosts_version"));

        controller.cache.mark_synced("Nodes");
        assert!(controller.scrape().await.contains(&format!("{IDLE} 1\n")));
        controller.add_node("b");
        assert!(controller.scrape().await.contains(&format!("{IDLE} 2\n")));
    }

    #[tokio::test]
    async fn a_scrape_gets_the_last_counts_while_the_control_loop_is_busy() {
        let mut controller = Controller::new();
        controller.add_node("a");
        controller.scrape().await;
        controller.add_node("b");
        assert!(controller.page.render().await.contains(&format!("{IDLE} 1\n")));

        controller.queue.recv().await.unwrap()(&mut controller.cache);
        assert!(controller.page.metrics.render().contains(&format!("{IDLE} 2\n")));
    }
}
