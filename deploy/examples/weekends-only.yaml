# Update only at weekends, and not over the turn of the year. Nodes that one weekend has no time for wait for the next.
apiVersion: brupop.bottlerocket.aws/v1
kind: UpdatePolicy
metadata:
  name: weekends-only
spec:
  # Leave this out to cover every labelled node.
  nodeSelector:
    matchLabels: {pool: office}
  rollout:
    maxUnavailable: 2
  schedule:
    timeZone: Europe/Paris
    windows:
      # The window closes at 20:00 on Sunday. A node that is cordoned by then still finishes, so leave a margin.
      - {days: [Sat], start: "2:00", duration: 42h}
    freezes:
      # Both days are included.
      - {from: "2026-12-20", until: "2027-01-04", reason: year end}
