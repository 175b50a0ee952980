{{- $scrape := include "brupop.scrapeAnnotations" . | fromYaml -}}
apiVersion: v1
kind: Service
metadata:
  name: brupop-controller-server
  namespace: {{ quote .Values.namespace }}
  labels:
    {{- include "brupop.labelsWith" (list "controller" .Values.controller.service.labels) | nindent 4 }}
  annotations:
    {{- include "brupop.stringMap" (list $scrape .Values.controller.service.annotations) | nindent 4 }}
spec:
  selector:
    {{- include "brupop.selector" "controller" | nindent 4 }}
  ports:
    - name: main
      port: 80
      targetPort: 8080
{{- if include "brupop.isTrue" .Values.prometheus.controller.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: brupop-controller
  namespace: {{ quote .Values.namespace }}
  labels:
    {{- include "brupop.labelsWith" (list "controller" .Values.prometheus.controller.serviceMonitor.labels) | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "brupop.selector" "controller" | nindent 6 }}
  endpoints:
    - port: main
      path: {{ get $scrape "prometheus.io/path" }}
{{- end }}
