{{- /* The cleanup pod of (list $ jobName). It is the controller's program, under a label that no selector matches. */}}
{{- define "brupop.cleanupPod" -}}
{{- $root := first . }}
{{- $controller := list $root "controller" }}
{{- $container := include "brupop.container" $controller | fromYaml -}}
metadata:
  labels:
    {{- include "brupop.labelsWith" (list "cleanup" $root.Values.podLabels $root.Values.controller.podLabels) | nindent 4 }}
  {{- with $root.Values.controller.podAnnotations }}
  annotations:
    {{- include "brupop.stringMap" (list .) | nindent 4 }}
  {{- end }}
spec:
  restartPolicy: Never
  {{- include "brupop.podSpec" $controller | nindent 2 }}
  {{- include "brupop.eligibleNodes" $controller | nindent 2 }}
  # A node with this label may be about to reboot.
  affinity:
    nodeAffinity:
      preferredDuringSchedulingIgnoredDuringExecution:
        - weight: 100
          preference:
            matchExpressions:
              - key: brupop.bottlerocket.aws/keep-agent
                operator: DoesNotExist
  containers:
    - {{ omit $container "resources" | toYaml | indent 6 | trim }}
      resources:
        requests: {cpu: 10m, memory: 16Mi}
        limits: {memory: 128Mi}
      env:
        {{- include "brupop.env" (list $root "controller" (dict "PRE_DELETE_JOB" (last .)) dict) | nindent 8 }}
{{- end }}

{{- if include "brupop.isTrue" .Values.cleanupOnUninstall }}
{{- /* A Job's template is immutable, so for whoever applies this at every deployment, a new template is a new Job. */}}
{{- $hash := include "brupop.cleanupPod" (list . nil) | fromYaml | toJson | sha256sum | trunc 8 }}
{{- $name := print "brupop-cleanup-" $hash -}}
# Has the controller undo its marks before Helm removes it. Unless Helm itself created this Job, it does nothing.
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}
  {{- include "brupop.metadata" (list . "cleanup") | nindent 2 }}
  annotations:
    helm.sh/hook: pre-delete
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 3
  activeDeadlineSeconds: 1800
  ttlSecondsAfterFinished: 3600
  template:
    {{- include "brupop.cleanupPod" (list . $name) | nindent 4 }}
{{- end }}
