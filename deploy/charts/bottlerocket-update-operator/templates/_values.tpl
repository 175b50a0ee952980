{{/* Helpers that read a value however it was written. */}}

{{/* A value as a quoted string. Helm reads numbers as floats, which `quote` alone would print as 1e+06. */}}
{{- define "brupop.string" -}}
{{ kindIs "string" . | ternary . (toJson .) | quote }}
{{- end }}

{{/* Not empty if the value is true. To a plain `if`, the string "false" is true as well. */}}
{{- define "brupop.isTrue" -}}
{{ if eq (toString . | trim | lower) "true" }}true{{ end }}
{{- end }}

{{/* A list of maps as one map of strings, in which later maps win. A null removes its key. */}}
{{- define "brupop.stringMap" -}}
{{- $merged := dict }}
{{- range . }}
  {{- range $key, $value := . }}
    {{- $_ := set $merged $key $value }}
  {{- end }}
{{- end }}
{{- $lines := list }}
{{- range $key, $value := $merged }}
  {{- if not (kindIs "invalid" $value) }}
    {{- $lines = append $lines (printf "%s: %s" (toYaml $key) (include "brupop.string" $value)) }}
  {{- end }}
{{- end }}
{{- join "\n" $lines | default "{}" }}
{{- end }}

{{/* A Kubernetes quantity as a plain number, for comparing. */}}
{{- define "brupop.quantity" -}}
{{- $units := dict "m" 1e-3 "k" 1e3 "M" 1e6 "G" 1e9 "T" 1e12 "Ki" 0x1p10 "Mi" 0x1p20 "Gi" 0x1p30 "Ti" 0x1p40 }}
{{- $unit := regexFind "[a-zA-Z]*$" (toString .) }}
{{- mulf (trimSuffix $unit (toString .)) (get $units $unit | default 1) }}
{{- end }}

{{/* The value image_pull_secrets, a list or a string holding one, as a pod's imagePullSecrets. */}}
{{- define "brupop.imagePullSecrets" -}}
{{- $secrets := . }}
{{- if kindIs "string" . }}
  {{- $secrets = fromYamlArray . }}
{{- end }}
{{- $references := list }}
{{- range $secrets }}
  {{- $name := . }}
  {{- if kindIs "map" . }}
    {{- $name = get . "name" }}
  {{- end }}
  {{- /* This also catches bad YAML, for which fromYamlArray returns its error as the only item. */}}
  {{- if not (regexMatch "^[a-z0-9.-]+$" (toString $name)) }}
    {{- fail (printf "image_pull_secrets must be a list such as [{name: my-registry}], not %s" (toJson $)) }}
  {{- end }}
  {{- $references = append $references (dict "name" (toString $name)) }}
{{- end }}
{{- with $references }}{{ toYaml . }}{{ end }}
{{- end }}
