# Any ordinary pod preempts a placeholder. cluster-autoscaler adds no node for a pod of a lower priority than this.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: brupop-placeholder
  labels:
    {{- include "brupop.labels" "controller" | nindent 4 }}
value: -10
preemptionPolicy: Never
