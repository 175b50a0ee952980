//! The order of the policies in `status`. The policies go in, and come out each after those in its `version.after`.

use planner::cluster::Policy;

/// Policies that do not wait for each other stay in the order in which they came, and so do those that wait in a circle.
pub(super) fn by_promotion(mut remaining: Vec<Policy>) -> Vec<Policy> {
    let mut ordered = Vec::new();
    while !remaining.is_empty() {
        let is_next = |policy: &Policy| {
            let after = policy.rules.as_ref().map_or(&[][..], |rules| &rules.after);
            !remaining.iter().any(|other| after.contains(&other.name))
        };
        let next = remaining.iter().position(is_next).unwrap_or(0);
        ordered.push(remaining.remove(next));
    }
    ordered
}

#[cfg(test)]
mod tests {
    use models::policy::UpdatePolicy;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_policy_follows_those_that_it_waits_for_and_a_circle_loses_none() {
        let policy = |(name, after): (&str, &str)| {
            Policy::from(UpdatePolicy::new(
                name,
                serde_json::from_value(json!({"version": {"after": [after]}})).unwrap(),
            ))
        };
        let policies = [("a", "b"), ("b", "a"), ("production", "staging"), ("staging", "test"), ("test", "missing")];
        let names: Vec<String> =
            by_promotion(policies.map(policy).into()).into_iter().map(|policy| policy.name).collect();
        assert_eq!(names, ["test", "staging", "production", "a", "b"]);
    }
}
