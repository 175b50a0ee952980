{{- /*
The cleanup pod of (list $ jobName). It is the controller's program, under a label that no selector matches. With the
controller's label and no LEASE_DURATION, it would be taken for Brupop 1's controller.
*/}}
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

{{- /* The immutable part of the spec of (list $ jobName). */}}
{{- define "brupop.cleanupSpec" -}}
{{- if semverCompare ">=1.26-0" (first .).Capabilities.KubeVersion.Version -}}
# Code 3 means that no controller is Ready, which retries would only hide. This needs the pod's restartPolicy to be Never.
podFailurePolicy:
  rules:
    - action: FailJob
      onExitCodes: {containerName: brupop, operator: In, values: [3]}
{{ end -}}
template:
  {{- include "brupop.cleanupPod" . | nindent 2 }}
{{- end }}

{{- if include "brupop.isTrue" .Values.cleanupOnUninstall }}
{{- /* For whoever applies this at every deployment, a change to what is immutable must be a new Job. */}}
{{- $hash := include "brupop.cleanupSpec" (list . nil) | fromYaml | toJson | sha256sum | trunc 8 }}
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
  {{- include "brupop.cleanupSpec" (list . $name) | nindent 2 }}
{{- end }}
