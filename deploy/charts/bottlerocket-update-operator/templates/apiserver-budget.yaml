{{- if include "brupop.isTrue" .Values.apiserver.podDisruptionBudget.enabled -}}
# For the drains of others. The operator's own never wait for it: they leave the pod to restart with its host.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: brupop-apiserver
  {{- include "brupop.metadata" (list . "apiserver") | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "brupop.selector" "apiserver" | nindent 6 }}
{{- end }}
