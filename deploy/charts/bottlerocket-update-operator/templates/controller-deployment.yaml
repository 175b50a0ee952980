{{- $controller := list . "controller" }}
{{- $replicas := toString .Values.controller.replicas | atoi }}
{{- $repels := (.Values.placement.controller.podAntiAffinity | default dict).requiredDuringSchedulingIgnoredDuringExecution }}
{{- $settings := dict
  "DECOMMISSION" .Values.decommission
  "DEFAULT_POLICY_ENABLED" .Values.defaultPolicy.enabled
  "DEFAULT_POLICY_ADOPT_AFTER" .Values.defaultPolicy.adoptAfter
  "MAX_CONCURRENT_UPDATE" .Values.max_concurrent_updates
  "SCHEDULER_CRON_EXPRESSION" .Values.scheduler_cron_expression
  "UPDATE_WINDOW_START" .Values.update_window_start
  "UPDATE_WINDOW_STOP" .Values.update_window_stop
  "EXCLUDE_FROM_LB_WAIT_TIME_IN_SEC" .Values.exclude_from_lb_wait_time_in_sec
  "FLEET_MAX_UNAVAILABLE" .Values.fleet.maxUnavailable
  "FLEET_PAUSED" .Values.fleet.paused
  "FLEET_FREEZES" .Values.fleet.freezes
  "RETRY_BACKOFF" .Values.controller.retryBackoff
  "LEASE_DURATION" (.Values.controller.leaseDuration | default "15s")
  "AUTOSCALER_GRACE" .Values.controller.autoscalerGrace
  "HOOKS_ENABLED" .Values.hooks.enabled
  "CLUSTER_API_ENABLED" .Values.clusterApi.enabled
}}
{{- with (.Values.surge).enabled }}
  {{- $_ := set $settings "SURGE_ENABLED" . }}
{{- end }}
{{- with (.Values.linux).enabled }}
  {{- $_ := set $settings "LINUX_ENABLED" . }}
{{- end }}
{{- with .Values.clusterName }}
  {{- $_ := set $settings "CLUSTER_NAME" . }}
{{- end }}
{{- with .Values.notifications.nodeUpdated }}
  {{- $_ := set $settings "NOTIFY_NODE_UPDATED" . }}
{{- end }}
{{- /* The Secrets to mount, by their folder in /etc. */}}
{{- $secrets := dict }}
{{- with .Values.clusterApi.kubeconfigSecret }}
  {{- $_ := set $secrets "cluster-api" . }}
  {{- $_ := set $settings "CLOUD_CONFIG" "/etc/cluster-api/value" }}
{{- end }}
{{- with .Values.notifications.secretName }}
  {{- $_ := set $secrets "notifications" . }}
  {{- $_ := set $settings "NOTIFICATION_URL_FILE" "/etc/notifications/url" }}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: brupop-controller-deployment
  {{- include "brupop.workloadMetadata" $controller | nindent 2 }}
spec:
  replicas: {{ $replicas }}
  # Old and new pods overlap, and Brupop 1's controller takes no Lease. So the controller admits nothing while a pod has
  # this selector's label and no variable LEASE_DURATION: these pods must always set it, and no other may have the label.
  strategy:
    type: RollingUpdate
    # Both fields are spelt out so that going back to Recreate removes them. Kubernetes refuses Recreate beside its own
    # defaults for them, which server-side apply would leave.
    rollingUpdate:
      maxSurge: 1
      # The last old pod stays until a new one is Ready, unless it is the only replica and may repel its successor.
      maxUnavailable: {{ if or (gt $replicas 1) $repels }}1{{ else }}0{{ end }}
  selector:
    matchLabels:
      {{- include "brupop.selector" "controller" | nindent 6 }}
  template:
    metadata:
      {{- include "brupop.podMetadata" $controller | nindent 6 }}
    spec:
      {{- include "brupop.podSpec" $controller | nindent 6 }}
      {{- include "brupop.placement" $controller | nindent 6 }}
      containers:
        - {{ include "brupop.container" $controller | indent 10 | trim }}
          {{- include "brupop.httpProbes" . | nindent 10 }}
          env:
            {{- include "brupop.env" (list . "controller" $settings (dict "POD_NAME" "metadata.name")) | nindent 12 }}
      {{- if $secrets }}
          volumeMounts:
            {{- range $folder, $_ := $secrets }}
            - {name: {{ $folder }}, mountPath: /etc/{{ $folder }}, readOnly: true}
            {{- end }}
      volumes:
        {{- range $folder, $secret := $secrets }}
        - name: {{ $folder }}
          secret:
            secretName: {{ quote $secret }}
        {{- end }}
      {{- end }}
