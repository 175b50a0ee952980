//! Shares connections and memory among callers that have no token. What each caller holds goes in, and the one thing to
//! drop comes out.
//!
//! The caller that holds the most loses something first. A caller therefore loses nothing while it holds less than an
//! equal share. The control plane loses nothing while any other caller has something to lose.

use std::{cmp::Reverse, collections::HashMap, net::IpAddr};

/// Who a caller with no token is.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Source {
    /// The caller has proved that it is kube-apiserver, as `routes/control_plane.rs` describes.
    ControlPlane,
    /// Only its IP address tells the caller from another.
    Address(IpAddr),
}

/// One connection or buffer.
pub(crate) struct Holding {
    /// IDs count up, so the oldest holding has the lowest.
    pub id: u64,
    pub source: Source,
    /// How much of the limit the holding takes.
    pub amount: usize,
    pub drop_order: DropOrder,
}

/// Which of one caller's holdings go first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum DropOrder {
    First,
    Last,
    Never,
}

/// If `holdings` exceed `limit`, returns the ID of a holding of the caller that holds the most. Of the holdings with the
/// same [`DropOrder`], the oldest goes first.
pub(crate) fn next_to_drop(holdings: &[Holding], limit: usize) -> Option<u64> {
    let total: usize = holdings.iter().map(|holding| holding.amount).sum();
    if total <= limit {
        return None;
    }
    let mut by_source: HashMap<Source, usize> = HashMap::new();
    for holding in holdings {
        *by_source.entry(holding.source).or_default() += holding.amount;
    }
    let droppable = holdings.iter().filter(|holding| holding.drop_order != DropOrder::Never);
    let chosen = droppable.max_by_key(|holding| {
        let is_unproven = holding.source != Source::ControlPlane;
        (is_unproven, by_source[&holding.source], Reverse(holding.drop_order), Reverse(holding.id))
    })?;
    Some(chosen.id)
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;

    fn holding(id: u64, caller: u8, amount: usize) -> Holding {
        let source = Source::Address(Ipv4Addr::new(10, 0, 0, caller).into());
        Holding { id, source, amount, drop_order: DropOrder::First }
    }

    #[test]
    fn the_control_plane_outlasts_smaller_callers_but_is_bounded_too() {
        let control_plane = |id| Holding { source: Source::ControlPlane, ..holding(id, 1, 60) };
        assert_eq!(next_to_drop(&[control_plane(1), holding(2, 2, 1)], 60), Some(2));
        assert_eq!(next_to_drop(&[control_plane(1), control_plane(2)], 60), Some(1));
    }

    #[test]
    fn the_caller_that_holds_the_most_loses_its_oldest() {
        let holdings = [holding(1, 1, 60), holding(2, 2, 40), holding(3, 2, 40)];
        assert_eq!(next_to_drop(&holdings, 140), None);
        assert_eq!(next_to_drop(&holdings, 139), Some(2));
    }

    #[test]
    fn among_equal_callers_the_oldest_holding_goes() {
        assert_eq!(next_to_drop(&[holding(2, 1, 1), holding(1, 2, 1), holding(3, 3, 1)], 2), Some(1));
    }

    #[test]
    fn work_in_progress_outlasts_the_newer_holdings_of_its_caller_but_not_those_of_a_smaller_one() {
        let in_progress = || Holding { drop_order: DropOrder::Last, ..holding(1, 1, 40) };
        assert_eq!(next_to_drop(&[in_progress(), holding(2, 1, 30)], 60), Some(2));
        assert_eq!(next_to_drop(&[in_progress(), holding(2, 2, 30)], 60), Some(1));
    }

    #[test]
    fn what_cannot_be_dropped_still_counts_against_its_caller() {
        let in_use = Holding { drop_order: DropOrder::Never, ..holding(2, 2, 64) };
        assert_eq!(next_to_drop(&[holding(1, 1, 60), in_use, holding(3, 2, 20)], 136), Some(3));
    }
}
