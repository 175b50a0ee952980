//! A queue for work of which one piece runs at a time. A caller goes in, and a [`Permit`] comes out when it is
//! that caller's turn.
//!
//! Callers take turns. A request therefore waits for one request of each other caller, however many those have sent.

use std::{
    collections::BTreeMap,
    sync::{Arc, PoisonError, Weak},
};

use tokio::sync::{Mutex, MutexGuard, OwnedMutexGuard};

use crate::fair_share::Source;

pub(super) struct FairQueue {
    /// Held by the request that runs. Tokio's mutex serves its waiters in order.
    running: Mutex<()>,
    /// For each caller, the mutex that lets only one of its requests wait for `running`.
    callers: std::sync::Mutex<BTreeMap<Source, Weak<Mutex<()>>>>,
}

/// The permission to run. The next request runs when this is dropped.
pub(super) struct Permit<'q> {
    _running: MutexGuard<'q, ()>,
    _caller: OwnedMutexGuard<()>,
}

impl FairQueue {
    pub const fn new() -> Self {
        Self { running: Mutex::const_new(()), callers: std::sync::Mutex::new(BTreeMap::new()) }
    }

    pub async fn acquire(&self, source: Source) -> Permit<'_> {
        let caller = self.mutex_of(source).lock_owned().await;
        let running = self.running.lock().await;
        Permit { _running: running, _caller: caller }
    }

    fn mutex_of(&self, source: Source) -> Arc<Mutex<()>> {
        let mut callers = self.callers.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(mutex) = callers.get(&source).and_then(Weak::upgrade) {
            return mutex;
        }
        // Callers that have no request in the queue are forgotten.
        callers.retain(|_, mutex| mutex.strong_count() > 0);
        let mutex = Arc::new(Mutex::new(()));
        callers.insert(source, Arc::downgrade(&mutex));
        mutex
    }
}

#[cfg(test)]
mod tests {
    use std::{cell::RefCell, net::Ipv4Addr};

    use futures::future::join_all;

    use super::*;

    #[tokio::test]
    async fn a_request_waits_for_only_one_of_a_flood() {
        let queue = FairQueue::new();
        let served = RefCell::new(Vec::new());
        let request = async |caller: u8| {
            let _permit = queue.acquire(Source::Address(Ipv4Addr::new(10, 0, 0, caller).into())).await;
            tokio::task::yield_now().await;
            served.borrow_mut().push(caller);
        };
        join_all([1, 1, 1, 1, 2].map(&request)).await;
        assert_eq!(served.into_inner(), [1, 2, 1, 1, 1]);
    }
}
