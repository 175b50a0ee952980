{{/*
Names and labels. A helper whose argument is a component takes "agent", "controller" or "apiserver"; one that needs
values too takes (list $ component).
*/}}

{{/* A component's selector. Selectors are immutable, so these are Brupop 1's, odd one out included. */}}
{{- define "brupop.selector" -}}
brupop.bottlerocket.aws/component: {{ eq . "controller" | ternary "brupop-controller" . }}
{{- end }}

{{- define "brupop.labels" -}}
app.kubernetes.io/name: bottlerocket-update-operator
app.kubernetes.io/part-of: brupop
app.kubernetes.io/component: {{ . }}
{{ include "brupop.selector" . }}
{{- end }}

{{/* The labels of (list component userLabels...). The user's cannot replace the one that selectors need. */}}
{{- define "brupop.labelsWith" -}}
{{- $defaults := include "brupop.labels" (first .) | fromYaml }}
{{- $selector := include "brupop.selector" (first .) | fromYaml }}
{{- include "brupop.stringMap" (concat (list $defaults) (rest .) (list $selector)) }}
{{- end }}

{{/*
Where to scrape the controller. Every replica counts the whole fleet at /metrics. Only the leader does at this path, so
scraping them all counts it once.
*/}}
{{- define "brupop.scrapeAnnotations" -}}
prometheus.io/scrape: "true"
prometheus.io/port: "8080"
prometheus.io/path: /metrics/leader
{{- end }}

{{- define "brupop.serviceAccountName" -}}
brupop-{{ . }}-service-account
{{- end }}

{{/* What follows the name in the metadata of a component's namespaced object. */}}
{{- define "brupop.metadata" -}}
namespace: {{ (first .).Values.namespace | quote }}
labels:
  {{- include "brupop.labels" (last .) | nindent 2 }}
{{- end }}

{{/* The same for a component's DaemonSet or Deployment, with the user's labels and annotations. */}}
{{- define "brupop.workloadMetadata" -}}
{{- $own := get (first .).Values (last .) -}}
namespace: {{ (first .).Values.namespace | quote }}
labels:
  {{- include "brupop.labelsWith" (list (last .) $own.labels) | nindent 2 }}
{{- with $own.annotations }}
annotations:
  {{- include "brupop.stringMap" (list .) | nindent 2 }}
{{- end }}
{{- end }}
