{{- /* Renders nothing. Refuses the mistakes of an upgrade from Brupop 1 that the schema could not explain. */}}

{{- if not (hasKey .Values "fleet") }}
  {{- fail "This chart's defaults are missing, as happens with --reuse-values. Use --reset-then-reuse-values instead." }}
{{- end }}

{{- if regexMatch "(^|/)bottlerocket/bottlerocket-update-operator:v[01]\\." .Values.image }}
  {{- fail (printf "The image %s is an earlier Brupop's, which this chart cannot run. Set `image` to a build of version %s." .Values.image .Chart.AppVersion) }}
{{- end }}
