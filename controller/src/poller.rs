//! Polls what cannot be watched. The things that some node depends on go in, and a reading of each comes out for the cache.
//!
//! The polling runs in a task of its own, so that a slow server never holds up a write.

use std::{collections::BTreeMap, time::Duration};

use futures::future::join_all;
use planner::{ClusterState, cluster::Reading};
use service::now;
use tokio::sync::{mpsc, watch};

use crate::cache::{Change, urgent_change};

const POLL_INTERVAL: Duration = Duration::from_secs(5);

/// Where in the cache the readings go.
type Field<K, V> = fn(&mut ClusterState) -> &mut BTreeMap<K, Reading<V>>;

pub(crate) struct Poller<K> {
    wanted: watch::Sender<Vec<K>>,
}

impl<K: Ord + Clone + 'static> Poller<K> {
    pub fn start<V: PartialEq + 'static>(
        changes: mpsc::Sender<Change>,
        field: Field<K, V>,
        read: impl AsyncFn(&K) -> V + 'static,
    ) -> Self {
        let (wanted, receiver) = watch::channel(Vec::new());
        tokio::task::spawn_local(poll_for_ever(receiver, changes, field, read));
        Self { wanted }
    }

    /// Says what to poll from now on.
    pub fn set_wanted(&self, keys: Vec<K>) {
        set_if_changed(&self.wanted, keys);
    }
}

/// Wakes the receiver only if the value has changed.
pub(crate) fn set_if_changed<T: PartialEq>(sender: &watch::Sender<T>, value: T) {
    sender.send_if_modified(|old| {
        let is_changed = *old != value;
        *old = value;
        is_changed
    });
}

async fn poll_for_ever<K: Ord + Clone + 'static, V: PartialEq + 'static>(
    mut wanted: watch::Receiver<Vec<K>>,
    changes: mpsc::Sender<Change>,
    field: Field<K, V>,
    read: impl AsyncFn(&K) -> V,
) {
    loop {
        let keys = wanted.borrow_and_update().clone();
        let at = now();
        let values = join_all(keys.iter().map(|key| read(key))).await;
        let readings: BTreeMap<_, _> =
            keys.iter().cloned().zip(values.into_iter().map(|value| Reading { at, value })).collect();
        let store = urgent_change(move |cache| {
            let cached = field(&mut cache.cluster);
            let is_changed = *cached != readings;
            *cached = readings;
            is_changed
        });
        if changes.send(store).await.is_err() {
            return;
        }
        tokio::select! {
            Ok(()) = wanted.changed() => {}
            () = tokio::time::sleep(POLL_INTERVAL), if !keys.is_empty() => {}
            else => return,
        }
    }
}
