# A cautious policy with an urgent fix on top. Add `expedite` to the policy that your nodes already have: a second
# policy would replace all their rules, and go on doing so after the fix has lapsed.
apiVersion: brupop.bottlerocket.aws/v1
kind: UpdatePolicy
metadata:
  name: urgent-fix
spec:
  nodeSelector:
    matchLabels: {pool: edge}
  # Skips waves, minAge, after, windows and gates. Budgets, the limit, the canary and a pause still hold.
  expedite:
    # This may be older than what runs. Then add the bad version to version.skip, or it comes back when this lapses.
    version: "1.21.1"
    # Set this a day or two ahead. No other version is installed until then.
    until: "2027-06-30T08:00:00Z"
    crossFreezes: true
  rollout:
    maxUnavailable: 20%
  # These apply again afterwards.
  version:
    minAge: 7d
  schedule:
    windows:
      - {days: [Tue-Thu], start: "9:00", duration: 6h}
