{{- /* Ingress only. The pods call the control plane, and whatever URLs policies name; the chart knows neither address. */}}
{{- if include "brupop.isTrue" .Values.networkPolicy.enabled }}
{{- $components := list "agent" "controller" "apiserver" }}
{{- if include "brupop.isTrue" (.Values.linux).enabled }}
  {{- $components = append $components "linux-agent" }}
{{- end }}
{{- range $component := $components }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: brupop-{{ $component }}
  {{- include "brupop.metadata" (list $ $component) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "brupop.selector" $component | nindent 6 }}
  policyTypes: [Ingress]
  {{- if eq $component "controller" }}
  ingress:
    - ports:
        - {protocol: TCP, port: 8080}
      {{- with $.Values.networkPolicy.metricsFrom }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
  {{- else if eq $component "apiserver" }}
  # From anywhere: the control plane calls the webhooks, and its address is unknown.
  ingress:
    - ports:
        - {protocol: TCP, port: {{ int $.Values.apiserver_internal_port }}}
  {{- end }}
{{- end }}
{{- end }}
