# Spot nodes come and go, and their workloads expect it: update many at once, and spend no reboot on the short-lived.
# Three nodes in a row that are reclaimed during their update halt the release, so keep each update short.
apiVersion: brupop.bottlerocket.aws/v1
kind: UpdatePolicy
metadata:
  name: spot-nodes
spec:
  nodeSelector:
    # Managed node groups on EKS have eks.amazonaws.com/capacityType: SPOT instead.
    matchLabels: {karpenter.sh/capacity-type: spot}
  # Win over a pool's policy that selects the same nodes.
  priority: 10
  rollout:
    maxUnavailable: 30%
    minNodeAge: 6h
    # Nodes that are NotReady or cordoned as they are reclaimed use up the limit too.
    countOtherUnavailable: true
  drain:
    timeout: 5m
  failure:
    # Past the canary, one node that is reclaimed while it reboots does not halt the release.
    maxFailedNodes: 3
