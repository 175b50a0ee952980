//! The requests of many drains take turns, so that a large wave neither trips over itself nor swamps the control plane.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError, Weak},
    time::Duration,
};

use models::shadow::BudgetRef;
use tokio::sync::Semaphore;

/// An eviction that takes longer has lost to somebody else, or waits for a webhook, and lets the next one start.
/// kube-apiserver may wait 100 ms for its cache before it reads the budget, and two that wait together collide.
const LONGEST_TURN: Duration = Duration::from_millis(150);
/// How many costly requests of one kind are under way at most, however slow the control plane has become.
const AT_ONCE: usize = 4;

#[derive(Default)]
pub(crate) struct Turns {
    budgets: Mutex<HashMap<BudgetRef, Weak<Line>>>,
    lists: Room,
}

#[derive(Default)]
struct Line {
    room: Room,
    turn: tokio::sync::Mutex<()>,
}

struct Room(Semaphore);

impl Default for Room {
    fn default() -> Self {
        Self(Semaphore::new(AT_ONCE))
    }
}

impl Turns {
    /// Unless its cache can answer, which takes a recent etcd, kube-apiserver reads every pod to list those of a node.
    pub async fn list<T>(&self, list: impl Future<Output = T>) -> T {
        let _place = self.lists.0.acquire().await;
        list.await
    }

    /// Each eviction writes to its budget. Of two that collide, Kubernetes lets the loser sleep for half a second.
    pub async fn evict<T>(&self, budget: Option<&BudgetRef>, eviction: impl Future<Output = T>) -> T {
        let Some(line) = budget.map(|budget| self.line(budget)) else { return eviction.await };
        let (_place, turn) = (line.room.0.acquire().await, line.turn.lock().await);
        let mut eviction = std::pin::pin!(eviction);
        let in_turn = tokio::time::timeout(LONGEST_TURN, &mut eviction).await;
        drop(turn);
        match in_turn {
            Ok(answer) => answer,
            Err(_) => eviction.await,
        }
    }

    fn line(&self, budget: &BudgetRef) -> Arc<Line> {
        let mut lines = self.budgets.lock().unwrap_or_else(PoisonError::into_inner);
        lines.retain(|_, line| line.strong_count() > 0);
        let line = lines.get(budget).and_then(Weak::upgrade).unwrap_or_default();
        lines.insert(budget.clone(), Arc::downgrade(&line));
        line
    }
}

#[cfg(test)]
mod tests {
    use futures::{FutureExt, future::pending};

    use super::*;

    #[tokio::test]
    async fn an_eviction_waits_only_under_its_own_budget_and_not_for_one_that_hangs() {
        let turns = Turns::default();
        let [web, db] =
            ["web", "db"].map(|name| BudgetRef { namespace: "shop".into(), name: name.into(), generation: 1 });
        let mut hanging = turns.evict(Some(&web), pending::<()>()).boxed_local();
        assert_eq!((&mut hanging).now_or_never(), None);

        let mut next = turns.evict(Some(&web), async {}).boxed_local();
        assert_eq!((&mut next).now_or_never(), None);
        assert_eq!(turns.evict(Some(&db), async {}).now_or_never(), Some(()));
        assert_eq!(turns.evict(None, async {}).now_or_never(), Some(()));
        futures::future::select(hanging, next).await;
    }

    #[tokio::test]
    async fn an_eviction_keeps_its_turn_while_kube_apiserver_waits_for_its_cache() {
        let (turns, web) =
            (Turns::default(), BudgetRef { namespace: "shop".into(), name: "web".into(), generation: 1 });
        let first = turns.evict(Some(&web), tokio::time::sleep(Duration::from_millis(100))).boxed_local();
        let next = turns.evict(Some(&web), async {}).boxed_local();
        assert!(matches!(futures::future::select(first, next).await, futures::future::Either::Left(_)));
    }

    #[test]
    fn a_list_waits_while_too_many_others_are_under_way() {
        let turns = Turns::default();
        let mut slow = Vec::from_iter((0..AT_ONCE).map(|_| turns.list(pending::<()>()).boxed_local()));
        slow.iter_mut().for_each(|list| _ = list.now_or_never());
        assert_eq!(turns.list(async {}).now_or_never(), None);
        slow.pop();
        assert_eq!(turns.list(async {}).now_or_never(), Some(()));
    }
}
