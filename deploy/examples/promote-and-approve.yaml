# These nodes take a release two days after the cluster `staging` has finished with it, once somebody has approved it.
# docs/promotion.md shows how to make the Secret `staging`. The chart's `gates.secrets` must list it.
apiVersion: brupop.bottlerocket.aws/v1
kind: UpdatePolicy
metadata:
  name: payments
spec:
  nodeSelector:
    matchLabels: {pool: payments}
  version:
    afterClusters:
      - {name: staging, secretName: staging, policy: default}
    afterSoak: 2d
    # Run `kubectl brs approve VERSION --policy payments`, or list the version under `approved`.
    approval: Required
    # Report the nodes that have been offered a newer version for longer than this. It hurries no update.
    deadline: 14d
