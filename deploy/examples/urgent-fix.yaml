# A cautious policy with an urgent fix on top. Add `expedite` to the policy that your nodes already have: a second
# policy would replace all their rules, and go on doing so after the fix has lapsed.
apiVersion: brupop.bottlerocket.aws/v1
kind: UpdatePolicy
metadata:
  name: urgent-fix
spec:
  nodeSelector:
    matchLabels: {pool: edge}
  # An expedited version skips Bottlerocket's waves, minAge, after, windows and gates. PodDisruptionBudgets,
  # maxUnavailable, the canary and a pause still apply.
  expedite:
    # This version may be older than the one that runs. In that case, add the bad version to version.skip, or the nodes
    # return to it when `expedite` lapses.
    version: "1.21.1"
    # Set this a day or two ahead. No other version is installed until then.
    until: "2027-06-30T08:00:00Z"
    crossFreezes: true
  rollout:
    maxUnavailable: 20%
  # The version rules and the schedule apply again when `expedite` lapses.
  version:
    minAge: 7d
  schedule:
    windows:
      - {days: [Tue-Thu], start: "9:00", duration: 6h}
