{{/* What the containers have in common. */}}

{{/* The fields of the one container of (list $ component). */}}
{{- define "brupop.container" -}}
{{- $values := (first .).Values }}
{{- $component := last . -}}
name: brupop
image: {{ quote $values.image }}
command: [/usr/bin/brupop-{{ $component }}]
resources:
  {{- include "brupop.resources" (get $values.resources $component).resources | nindent 2 }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
  {{- with and (eq $component "agent") $values.agent.seLinuxOptions }}
  seLinuxOptions:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}

{{/*
Resources, with no request above its limit. Helm merges a user's limits with our requests, and a limit that suited
Brupop 1 may be below them, which Kubernetes would refuse.
*/}}
{{- define "brupop.resources" -}}
{{- $resources := deepCopy (. | default dict) }}
{{- range $name, $request := $resources.requests }}
  {{- with get ($resources.limits | default dict) $name }}
    {{- if gt (include "brupop.quantity" $request | float64) (include "brupop.quantity" . | float64) }}
      {{- $_ := set $resources.requests $name . }}
    {{- end }}
  {{- end }}
{{- end }}
{{- toYaml $resources }}
{{- end }}

{{/* The port and probes of the agent and the controller. */}}
{{- define "brupop.httpProbes" -}}
ports:
  - name: http
    containerPort: 8080
livenessProbe:
  httpGet: {path: /healthz, port: 8080}
  timeoutSeconds: 5
readinessProbe:
  httpGet: {path: /readyz, port: 8080}
  timeoutSeconds: 5
{{- end }}

{{/*
The environment of (list $ component settings fields). Settings map variables to values, and fields map variables to
fields of the pod. A null setting is left to the program's default, and extraEnv replaces a variable of the same name.
*/}}
{{- define "brupop.env" -}}
{{- $values := (first .).Values }}
{{- $component := index . 1 }}
{{- $common := dict
  "LOGGING_FORMATTER" $values.logging.formatter
  "LOGGING_ANSI_ENABLED" $values.logging.ansi_enabled
  "TRACING_FILTER_DIRECTIVE" (get $values.logging $component).tracing_filter
}}
{{- with $values.tracing.endpoint }}
  {{- $_ := set $common "OTEL_EXPORTER_OTLP_ENDPOINT" . }}
{{- end }}
{{- $env := dict }}
{{- range $name, $value := include "brupop.stringMap" (list $common (index . 2)) | fromYaml }}
  {{- $_ := set $env $name (dict "name" $name "value" $value) }}
{{- end }}
{{- range $name, $path := merge (dict "POD_NAMESPACE" "metadata.namespace") (index . 3) }}
  {{- $_ := set $env $name (dict "name" $name "valueFrom" (dict "fieldRef" (dict "fieldPath" $path))) }}
{{- end }}
{{- $extra := list }}
{{- range (get $values $component).extraEnv }}
  {{- $_ := unset $env .name }}
  {{- $quoted := include "brupop.stringMap" (list (pick . "name" "value")) | fromYaml }}
  {{- $extra = append $extra (merge $quoted (pick . "valueFrom")) }}
{{- end }}
{{- $ours := list }}
{{- range $env }}
  {{- $ours = append $ours . }}
{{- end }}
{{- concat $ours $extra | toYaml }}
{{- end }}
