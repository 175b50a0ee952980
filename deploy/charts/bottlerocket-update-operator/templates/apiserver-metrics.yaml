{{- if include "brupop.isTrue" .Values.prometheus.apiserver.serviceMonitor.enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: brupop-apiserver
  namespace: {{ quote .Values.namespace }}
  labels:
    {{- include "brupop.labelsWith" (list "apiserver" .Values.prometheus.apiserver.serviceMonitor.labels) | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "brupop.selector" "apiserver" | nindent 6 }}
  endpoints:
    - port: https
      path: /metrics
      scheme: https
      tlsConfig:
        ca:
          configMap: {name: brupop-trust, key: ca.crt}
        # Prometheus dials each pod's address, which the certificate does not name.
        serverName: brupop-apiserver.{{ .Values.namespace }}.svc
{{- end }}
