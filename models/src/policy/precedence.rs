//! Which policy governs a node that several select. Policies go in, and an order comes out.

use std::cmp::Reverse;

/// A policy's rank among the policies that select the same node. The policy that sorts first governs the node.
///
/// A user's policy comes before the generated `default`. Then the highest priority wins, and then the first name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Precedence<'a> {
    // The derived `Ord` compares the fields in this order.
    is_generated: bool,
    priority: Reverse<i64>,
    name: &'a str,
}

impl<'a> Precedence<'a> {
    /// The rank of the policy with this name and `spec.priority`.
    pub fn new(name: &'a str, priority: i64, is_generated: bool) -> Self {
        Self { is_generated, priority: Reverse(priority), name }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_highest_priority_wins_then_the_first_name_and_the_generated_policy_comes_last() {
        let in_order = [
            Precedence::new("z", 10, false),
            Precedence::new("a", 0, false),
            Precedence::new("b", 0, false),
            Precedence::new("a", i64::MIN, false),
            Precedence::new("default", 0, true),
        ];
        assert!(in_order.is_sorted_by(|earlier, later| earlier < later));
    }
}
