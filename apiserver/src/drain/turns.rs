//! Evictions under one budget take turns.
//!
//! Each writes to the budget's status. Of two that collide, Kubernetes lets the loser sleep for half a second.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError, Weak},
    time::Duration,
};

use models::shadow::BudgetRef;

/// An eviction that takes longer has lost to somebody else, or waits for a webhook, and holds up no other.
const LONGEST_TURN: Duration = Duration::from_millis(50);

type Line = tokio::sync::Mutex<()>;

#[derive(Default)]
pub(crate) struct Turns(Mutex<HashMap<BudgetRef, Weak<Line>>>);

impl Turns {
    /// Runs `eviction` once those before it under the same budget have had their turn.
    pub async fn take<T>(&self, budget: Option<&BudgetRef>, eviction: impl Future<Output = T>) -> T {
        let mut eviction = std::pin::pin!(eviction);
        if let Some(line) = budget.map(|budget| self.line(budget)) {
            let _turn = line.lock().await;
            if let Ok(answer) = tokio::time::timeout(LONGEST_TURN, &mut eviction).await {
                return answer;
            }
        }
        eviction.await
    }

    fn line(&self, budget: &BudgetRef) -> Arc<Line> {
        let mut lines = self.0.lock().unwrap_or_else(PoisonError::into_inner);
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
        let mut hanging = turns.take(Some(&web), pending::<()>()).boxed_local();
        assert_eq!((&mut hanging).now_or_never(), None);

        let mut next = turns.take(Some(&web), async {}).boxed_local();
        assert_eq!((&mut next).now_or_never(), None);
        assert_eq!(turns.take(Some(&db), async {}).now_or_never(), Some(()));
        assert_eq!(turns.take(None, async {}).now_or_never(), Some(()));
        futures::future::select(hanging, next).await;
    }
}
