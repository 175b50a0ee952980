{{- if include "brupop.isTrue" .Values.prometheus.rules.enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: brupop
  namespace: {{ quote .Values.namespace }}
  labels:
    {{- include "brupop.labelsWith" (list "controller" .Values.prometheus.rules.labels) | nindent 4 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | trim | nindent 2 }}
{{- end }}
