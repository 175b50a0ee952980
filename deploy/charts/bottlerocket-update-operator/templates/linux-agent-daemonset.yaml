{{- if include "brupop.isTrue" (.Values.linux).enabled }}
{{- $linux := .Values.linux }}
{{- /* Both kinds of agent share a ServiceAccount, and the values under `agent` that are not Bottlerocket's own. */}}
{{- $agent := list . "agent" }}
{{- $command := $linux.checkCommand | default list | toStrings }}
{{- if and $command (not (include "brupop.isTrue" $linux.allowRootOnHost)) }}
  {{- fail "linux.checkCommand runs as root in the host's file system, which the agent's pod must mount in full. To allow that, set linux.allowRootOnHost to true." }}
{{- end }}
{{- $settings := dict
  "HOST_ROOT" "/host"
  "SENTINEL_FILES" $linux.sentinelFiles
  "CHECK_COMMAND" $command
  "DUE_EXIT_CODE" $linux.dueExitCode
  "CHECK_INTERVAL" $linux.checkInterval
  "APISERVER_TOKEN_FILE" "/var/run/secrets/tokens/apiserver-token"
  "APISERVER_SERVICE_PORT" .Values.apiserver_service_port
  "PROBE_PORT" 8080
  "REBOOT_RETRY_INTERVAL" .Values.agent.rebootRetryInterval
}}
{{- /* The D-Bus socket and the package managers' locks are below these. Their own folders differ from one distribution to the
next, and the kubelet would create any that a host lacks. */}}
{{- $folders := list "/run" "/var/lib" "/usr/lib" }}
{{- range $linux.sentinelFiles }}
  {{- if not (regexMatch "^/(run|var/run|var/lib|usr/lib)/" .) }}
    {{- $folders = append $folders (dir .) | uniq }}
  {{- end }}
{{- end }}
{{- if $command }}
  {{- $folders = list "/" }}
{{- end }}
{{- $hasAppArmorField := semverCompare ">=1.30-0" .Capabilities.KubeVersion.Version }}
{{- $appArmorAnnotation := $hasAppArmorField | ternary dict (dict "container.apparmor.security.beta.kubernetes.io/brupop" "unconfined") }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: brupop-linux-agent
  namespace: {{ quote .Values.namespace }}
  labels:
    {{- include "brupop.labelsWith" (list "linux-agent" .Values.agent.labels) | nindent 4 }}
  annotations:
    {{- include "brupop.stringMap" (list .Values.agent.annotations) | nindent 4 }}
spec:
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: 10%
  selector:
    matchLabels:
      {{- include "brupop.selector" "linux-agent" | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "brupop.labelsWith" (list "linux-agent" .Values.podLabels .Values.agent.podLabels) | nindent 8 }}
      annotations:
        {{- include "brupop.stringMap" (list $appArmorAnnotation .Values.agent.podAnnotations) | nindent 8 }}
    spec:
      {{- include "brupop.podBasics" $agent | nindent 6 }}
      securityContext:
        # logind lets root reboot with no capability and no polkit rule.
        runAsUser: 0
        runAsGroup: 0
        seccompProfile:
          type: RuntimeDefault
      {{- with $linux.tolerations }}
      tolerations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - key: brupop.bottlerocket.aws/driver
                    operator: In
                    values: [linux]
              # A node that loses the label above keeps its agent until its reboot has ended or is cancelled.
              - matchExpressions:
                  - key: brupop.bottlerocket.aws/keep-agent
                    operator: In
                    values: [linux]
      containers:
        - name: brupop
          image: {{ quote .Values.image }}
          command: [/usr/bin/brupop-linux-agent]
          resources:
            {{- include "brupop.resources" $linux.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              {{- if $command }}
              add: [SYS_CHROOT]
              {{- end }}
            {{- if $hasAppArmorField }}
            # Ubuntu's bus refuses a container that has the runtime's default profile.
            appArmorProfile:
              type: Unconfined
            {{- end }}
            {{- with $linux.seLinuxOptions }}
            seLinuxOptions:
              {{- toYaml . | nindent 14 }}
            {{- end }}
          {{- include "brupop.httpProbes" . | nindent 10 }}
          env:
            {{- include "brupop.env" (list . "agent" $settings (dict "MY_NODE_NAME" "spec.nodeName")) | nindent 12 }}
          volumeMounts:
            {{- range $index, $folder := $folders }}
            - name: host-{{ $index }}
              mountPath: {{ print $settings.HOST_ROOT $folder | clean | quote }}
              readOnly: {{ not $command }}
              # Otherwise this pod would keep the volumes of other pods mounted, and they could not detach.
              mountPropagation: HostToContainer
            {{- end }}
            - name: apiserver-token
              mountPath: {{ dir $settings.APISERVER_TOKEN_FILE }}
              readOnly: true
      volumes:
        {{- range $index, $folder := $folders }}
        - name: host-{{ $index }}
          hostPath:
            path: {{ quote $folder }}
            type: Directory
        {{- end }}
        {{- include "brupop.apiserverTokenVolume" $settings.APISERVER_TOKEN_FILE | nindent 8 }}
{{- end }}
