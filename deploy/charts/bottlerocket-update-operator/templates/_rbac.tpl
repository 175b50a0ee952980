{{/* The ServiceAccount of (list $ component), bound to the ClusterRole and the Role named after the component. */}}
{{- define "brupop.serviceAccount" -}}
{{- $root := first . }}
{{- $component := last . -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "brupop.serviceAccountName" $component }}
  {{- include "brupop.metadata" . | nindent 2 }}
{{- range $kind := list "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: brupop-{{ $component }}
  {{- if eq $kind "Role" }}
  namespace: {{ quote $root.Values.namespace }}
  {{- end }}
  labels:
    {{- include "brupop.labels" $component | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: brupop-{{ $component }}
subjects:
  - kind: ServiceAccount
    name: {{ include "brupop.serviceAccountName" $component }}
    namespace: {{ quote $root.Values.namespace }}
{{- end }}
{{- end }}

{{/* The names of the audit trail's ConfigMaps, as JSON. The number of pages is fixed in the programs. */}}
{{- define "brupop.auditConfigMaps" -}}
{{- $names := list "brupop-audit" }}
{{- range until 128 }}
  {{- $names = append $names (printf "brupop-audit-%d" .) }}
{{- end }}
{{- toJson $names }}
{{- end }}
