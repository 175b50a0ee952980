# Staging takes each release first. Production follows two days after staging has finished, if the release is three days old.
# Both pools must be in the same cluster, and staging must have nodes, or production waits for ever.
apiVersion: brupop.bottlerocket.aws/v1
kind: UpdatePolicy
metadata:
  name: staging
spec:
  nodeSelector:
    matchLabels: {environment: staging}
  version:
    # Do not wait for Bottlerocket's own release waves.
    ignoreWaves: true
  rollout:
    maxUnavailable: 25%
---
apiVersion: brupop.bottlerocket.aws/v1
kind: UpdatePolicy
metadata:
  name: production
spec:
  nodeSelector:
    matchLabels: {environment: production}
  version:
    after: [staging]
    # Wait this long after staging has finished.
    afterSoak: 2d
    # The age counts from when this cluster was first offered the version.
    minAge: 3d
  rollout:
    maxUnavailable: 10%
    # After the canary, update two nodes, then four, and so on up to that limit.
    growth: 2
    # Update one zone at a time.
    topologyKey: topology.kubernetes.io/zone
    canary: {nodes: 1, soak: 30m}
  failure:
    # Besides halting a bad release, return the nodes that it failed on to their old version.
    action: Rollback
