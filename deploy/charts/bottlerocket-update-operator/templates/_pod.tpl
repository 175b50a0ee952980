{{/* What the pods have in common. Each helper takes (list $ component). */}}

{{- define "brupop.podMetadata" -}}
{{- $values := (first .).Values }}
{{- $component := last . }}
{{- $own := get $values $component -}}
labels:
  {{- include "brupop.labelsWith" (list $component $values.podLabels $own.podLabels) | nindent 2 }}
{{- $scrape := eq $component "controller" | ternary (include "brupop.scrapeAnnotations" . | fromYaml) dict }}
{{- if or $scrape $own.podAnnotations }}
annotations:
  {{- include "brupop.stringMap" (list $scrape $own.podAnnotations) | nindent 2 }}
{{- end }}
{{- end }}

{{/* Who a pod is, and how it is started. */}}
{{- define "brupop.podBasics" -}}
{{- $values := (first .).Values }}
{{- $component := last . -}}
serviceAccountName: {{ include "brupop.serviceAccountName" $component }}
{{- with (get $values.placement $component).priorityClassName }}
priorityClassName: {{ quote . }}
{{- end }}
{{- with include "brupop.imagePullSecrets" $values.image_pull_secrets }}
imagePullSecrets:
  {{- . | nindent 2 }}
{{- end }}
{{- /* These are variables for each Service, and one named `metrics` would set METRICS_PORT. The agent finds the apiserver
by them, and is given each of its ports. */}}
enableServiceLinks: {{ eq $component "agent" }}
{{- end }}

{{- define "brupop.podSpec" -}}
{{- $component := last . -}}
{{ include "brupop.podBasics" . }}
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile:
    type: RuntimeDefault
  {{- if eq $component "agent" }}
  # The host's API socket belongs to its group `api`.
  supplementalGroups: [274]
  {{- end }}
{{- end }}

{{/* The nodes on which a pod of the controller or the apiserver may run. */}}
{{- define "brupop.eligibleNodes" -}}
{{- $placement := get (first .).Values.placement (last .) -}}
nodeSelector:
  {{- include "brupop.stringMap" (list $placement.nodeSelector (dict "kubernetes.io/os" "linux")) | nindent 2 }}
tolerations:
  # With every node cordoned for an update, the operator must still be able to start and uncordon them.
  - key: node.kubernetes.io/unschedulable
    operator: Exists
    effect: NoSchedule
  {{- with $placement.tolerations }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{/* Where the replicas of a Deployment run. */}}
{{- define "brupop.placement" -}}
{{- $component := last . }}
{{- $placement := get (first .).Values.placement $component -}}
{{ include "brupop.eligibleNodes" . }}
affinity:
  {{- with $placement.podAffinity }}
  podAffinity:
    {{- toYaml . | nindent 4 }}
  {{- end }}
  podAntiAffinity:
    {{- with $placement.podAntiAffinity }}
    {{- toYaml . | nindent 4 }}
    {{- else }}
    # Only a preference, so that a cluster of one node works.
    preferredDuringSchedulingIgnoredDuringExecution:
      - weight: 100
        podAffinityTerm:
          topologyKey: kubernetes.io/hostname
          labelSelector:
            matchLabels:
              {{- include "brupop.selector" $component | nindent 14 }}
    {{- end }}
{{- with $placement.topologySpreadConstraints }}
topologySpreadConstraints:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/* The volume with the token that an agent reads from this path. */}}
{{- define "brupop.apiserverTokenVolume" -}}
# With an audience of its own, the token that the apiserver sees is worthless to Kubernetes.
- name: apiserver-token
  projected:
    sources:
      - serviceAccountToken:
          path: {{ base . }}
          audience: brupop-apiserver
{{- end }}
