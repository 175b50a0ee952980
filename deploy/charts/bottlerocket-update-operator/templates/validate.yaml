{{- /* Renders nothing. Refuses the mistakes of an upgrade from Brupop 1 that the schema could not explain. */}}

{{- if not (hasKey .Values "fleet") }}
  {{- fail "This chart's defaults are missing, as happens with --reuse-values. Use --reset-then-reuse-values instead." }}
{{- end }}

{{- include "brupop.requireSections" (dict "values" .Values "known" (include "brupop.knownValues" . | fromYaml) "prefix" "") }}

{{- if regexMatch `(^|/)bottlerocket-update-operator:v?[01]\.` .Values.image }}
  {{- fail (printf "The image %s is an earlier Brupop's, which this chart cannot run. Set `image` to a build of version %s." .Values.image .Chart.AppVersion) }}
{{- end }}

{{- /* A digest tells no version, but under Brupop 1's own path it is all but certainly Brupop 1's. */}}
{{- if regexMatch `(^|/)bottlerocket/bottlerocket-update-operator@` .Values.image }}
  {{- fail (printf "The image %s is taken for an earlier Brupop's, which this chart cannot run. Set `image` to a build of version %s; if it is one, put its tag before the digest." .Values.image .Chart.AppVersion) }}
{{- end }}
