{{- if include "brupop.isTrue" .Values.grafana.dashboard.enabled -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: brupop-dashboard
  namespace: {{ quote .Values.namespace }}
  labels:
    {{- include "brupop.labelsWith" (list "controller" (dict "grafana_dashboard" "1")) | nindent 4 }}
data:
  # The sidecar puts every dashboard in one folder, under its key.
  brupop.json: |
    {{- .Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}
