# Nodes that run long Jobs: take no new work, let the running work finish, and then reboot.
apiVersion: brupop.bottlerocket.aws/v1
kind: UpdatePolicy
metadata:
  name: batch-nodes
spec:
  nodeSelector:
    matchLabels: {pool: batch}
  rollout:
    # A node holds its slot while its Jobs finish, so let several wait together.
    maxUnavailable: 25%
  drain:
    # Jobs that still run after this time are evicted.
    waitForJobs: 12h
    # Nothing would recreate a bare pod, so leave its node until the pod has ended.
    unmanagedPods: Block
  gates:
    # A node that runs a pod with this label is not even cordoned.
    blockingPods:
      - matchLabels: {interruptible: "false"}
