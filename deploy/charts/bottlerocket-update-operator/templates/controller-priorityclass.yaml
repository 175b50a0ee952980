# An evicted controller goes to the front of the scheduler's queue, but displaces nobody.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: brupop-controller-high-priority
  labels:
    {{- include "brupop.labels" "controller" | nindent 4 }}
value: 1000000
preemptionPolicy: Never
