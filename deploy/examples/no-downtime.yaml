# A small, full pool behind a load balancer, with Deployments of one replica. This needs the chart's surge.enabled.
apiVersion: brupop.bottlerocket.aws/v1
kind: UpdatePolicy
metadata:
  name: no-downtime
spec:
  nodeSelector:
    matchLabels: {pool: web}
  availability:
    # Have the autoscaler add room before each drain.
    capacity: Provision
    # Start a replacement before the only Ready pod of any Deployment is evicted.
    surge: {}
    loadBalancerRejoin: 5m
  rollout:
    # A replacement then prefers a node that has been updated, and moves only once.
    steerPods: true
  drain:
    loadBalancerWait: 2m
