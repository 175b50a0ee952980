{{/*
Every value that the chart reads. A template can open neither values.yaml nor the schema, hence this list; a value that
is missing from it shows in the notes of a default install. Whatever lies below a leaf is the user's own business.
*/}}
{{- define "brupop.knownValues" -}}
global:
namespace:
createNamespace:
image:
image_pull_secrets:
decommission:
cleanupOnUninstall:
defaultPolicy: {enabled, adoptAfter}
max_concurrent_updates:
scheduler_cron_expression:
update_window_start:
update_window_stop:
exclude_from_lb_wait_time_in_sec:
fleet: {maxUnavailable, paused, freezes}
hooks: {enabled}
surge: {enabled}
linux: {enabled, sentinelFiles, checkCommand, dueExitCode, allowRootOnHost, checkInterval, tolerations, seLinuxOptions, resources}
gates: {secrets}
clusterApi: {enabled, kubeconfigSecret}
agent: {updateCheckInterval, rebootRetryInterval, seLinuxOptions, annotations, labels, podAnnotations, podLabels, extraEnv}
controller: {replicas, retryBackoff, leaseDuration, autoscalerGrace, annotations, labels, podAnnotations, podLabels, extraEnv, service: {annotations, labels}}
apiserver: {replicas, hostNetwork, certificateLifetime, podDisruptionBudget: {enabled}, annotations, labels, podAnnotations, podLabels, extraEnv, service: {annotations, labels}}
apiserver_internal_port:
apiserver_service_port:
networkPolicy: {enabled, metricsFrom}
certManager: {enabled}
prometheus: {controller: {serviceMonitor: {enabled, labels}}, apiserver: {serviceMonitor: {enabled, labels}}, rules: {enabled, labels}}
grafana: {dashboard: {enabled}}
clusterName:
notifications: {secretName, nodeUpdated}
tracing: {endpoint}
logging: {formatter, ansi_enabled, agent: {tracing_filter}, controller: {tracing_filter}, apiserver: {tracing_filter}}
podLabels:
placement:
  agent: {tolerations, priorityClassName}
  controller: {tolerations, priorityClassName, nodeSelector, podAffinity, podAntiAffinity, topologySpreadConstraints}
  apiserver: {tolerations, priorityClassName, nodeSelector, podAffinity, podAntiAffinity, topologySpreadConstraints}
resources: {agent: {resources}, controller: {resources}, apiserver: {resources}}
{{- end }}

{{/* The path of each of .values that is not in .known, on a line of its own that begins with .prefix. */}}
{{- define "brupop.unknownValues" -}}
{{- range $key, $value := .values }}
  {{- if not (hasKey $.known $key) }}
    {{- print "\n" $.prefix $key }}
  {{- else if and (get $.known $key) (kindIs "map" $value) }}
    {{- include "brupop.unknownValues" (dict "values" $value "known" (get $.known $key) "prefix" (print $.prefix $key ".")) }}
  {{- end }}
{{- end }}
{{- end }}

{{/* Fails if .values lacks a section of .known. To Helm, a key with nothing under it deletes the defaults there. */}}
{{- define "brupop.requireSections" -}}
{{- range $key, $known := .known }}
  {{- if $known }}
    {{- if not (kindIs "map" (get $.values $key)) }}
      {{- fail (printf "The value %s%s is null, which removes its defaults. Leave the key out instead. If you have used --reuse-values, use --reset-then-reuse-values." $.prefix $key) }}
    {{- end }}
    {{- include "brupop.requireSections" (dict "values" (get $.values $key) "known" $known "prefix" (print $.prefix $key ".")) }}
  {{- end }}
{{- end }}
{{- end }}
