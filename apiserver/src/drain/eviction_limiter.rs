//! Limits the costly requests of all the drains on this replica. A request goes in, and runs when there is room.
//!
//! Without the limits, the evictions of a large batch of nodes would collide with each other on their
//! PodDisruptionBudgets (PDBs), and the lists of pods would swamp the control plane.

use std::{
    collections::HashMap,
    pin::pin,
    sync::{Arc, Mutex, PoisonError, Weak},
    time::Duration,
};

use models::shadow::BudgetRef;
use tokio::{sync::Semaphore, time::timeout};

/// How long an eviction runs alone under its PDB. An eviction that takes longer has lost a conflict to another client,
/// or waits for a webhook, so the next one may start. The time cannot be much shorter: kube-apiserver may wait 100 ms
/// for its cache before it reads the PDB, and two evictions that wait together collide.
const HEAD_START: Duration = Duration::from_millis(150);
/// The most lists of pods, and the most evictions under one PDB, that are under way however slow the control plane is.
const MAX_CONCURRENT: usize = 4;

/// The limits that all the drains of this replica share.
pub(crate) struct EvictionLimiter {
    /// A queue lives only as long as an eviction is in it.
    pdb_queues: Mutex<HashMap<BudgetRef, Weak<PdbQueue>>>,
    concurrent_lists: Semaphore,
}

/// The evictions under one PDB.
struct PdbQueue {
    concurrent_evictions: Semaphore,
    /// The eviction that started last holds this lock for its [`HEAD_START`].
    head_start: tokio::sync::Mutex<()>,
}

impl Default for EvictionLimiter {
    fn default() -> Self {
        Self { pdb_queues: Mutex::default(), concurrent_lists: Semaphore::new(MAX_CONCURRENT) }
    }
}

impl Default for PdbQueue {
    fn default() -> Self {
        Self { concurrent_evictions: Semaphore::new(MAX_CONCURRENT), head_start: tokio::sync::Mutex::new(()) }
    }
}

impl EvictionLimiter {
    /// Runs a list of a node's pods. Such a list is costly: kube-apiserver reads every pod of the cluster for it,
    /// unless its cache can answer, which takes a recent etcd.
    pub async fn list_pods<T>(&self, list: impl Future<Output = T>) -> T {
        let _under_way = self.concurrent_lists.acquire().await;
        list.await
    }

    /// Runs an eviction. Those under one PDB start one after the other, because each writes to the PDB, and of two
    /// that collide Kubernetes makes the loser sleep for half a second.
    pub async fn evict<T>(&self, pdb: Option<&BudgetRef>, eviction: impl Future<Output = T>) -> T {
        let Some(pdb) = pdb else { return eviction.await };
        let queue = self.queue_of(pdb);
        let _under_way = queue.concurrent_evictions.acquire().await;

        let head_start = queue.head_start.lock().await;
        let mut eviction = pin!(eviction);
        let early_answer = timeout(HEAD_START, &mut eviction).await;
        drop(head_start);

        match early_answer {
            Ok(answer) => answer,
            Err(_elapsed) => eviction.await,
        }
    }

    fn queue_of(&self, pdb: &BudgetRef) -> Arc<PdbQueue> {
        let mut queues = self.pdb_queues.lock().unwrap_or_else(PoisonError::into_inner);
        queues.retain(|_, queue| queue.strong_count() > 0);
        let queue = queues.get(pdb).and_then(Weak::upgrade).unwrap_or_default();
        queues.insert(pdb.clone(), Arc::downgrade(&queue));
        queue
    }
}

#[cfg(test)]
mod tests {
    use futures::{
        FutureExt,
        future::{Either, pending, select},
    };

    use super::*;

    fn pdb(name: &str) -> BudgetRef {
        BudgetRef { namespace: "shop".into(), name: name.into(), generation: 1 }
    }

    #[tokio::test]
    async fn an_eviction_waits_only_under_its_own_pdb_and_not_for_one_that_hangs() {
        let limiter = EvictionLimiter::default();
        let web = pdb("web");
        let db = pdb("db");
        let mut hanging = limiter.evict(Some(&web), pending::<()>()).boxed_local();
        assert_eq!((&mut hanging).now_or_never(), None);

        let mut next = limiter.evict(Some(&web), async {}).boxed_local();
        assert_eq!((&mut next).now_or_never(), None);
        assert_eq!(limiter.evict(Some(&db), async {}).now_or_never(), Some(()));
        assert_eq!(limiter.evict(None, async {}).now_or_never(), Some(()));
        // This returns only if `next` runs although `hanging` never ends.
        select(hanging, next).await;
    }

    #[tokio::test]
    async fn an_eviction_runs_alone_while_kube_apiserver_waits_for_its_cache() {
        let limiter = EvictionLimiter::default();
        let web = pdb("web");
        let first = limiter.evict(Some(&web), tokio::time::sleep(Duration::from_millis(100))).boxed_local();
        let next = limiter.evict(Some(&web), async {}).boxed_local();
        assert!(matches!(select(first, next).await, Either::Left(_)));
    }

    #[test]
    fn a_list_waits_while_too_many_others_are_under_way() {
        let limiter = EvictionLimiter::default();
        let mut slow_lists = Vec::new();
        for _ in 0..MAX_CONCURRENT {
            let mut list = limiter.list_pods(pending::<()>()).boxed_local();
            assert_eq!((&mut list).now_or_never(), None);
            slow_lists.push(list);
        }
        assert_eq!(limiter.list_pods(async {}).now_or_never(), None);
        slow_lists.pop();
        assert_eq!(limiter.list_pods(async {}).now_or_never(), Some(()));
    }
}
