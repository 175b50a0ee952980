{{- $agent := list . "agent" }}
{{- $socket := "/run/api.sock" }}
{{- $settings := dict
  "HOST_SOCKET" $socket
  "APISERVER_TOKEN_FILE" "/var/run/secrets/tokens/apiserver-token"
  "APISERVER_SERVICE_PORT" .Values.apiserver_service_port
  "PROBE_PORT" 8080
  "UPDATE_CHECK_INTERVAL" .Values.agent.updateCheckInterval
  "REBOOT_RETRY_INTERVAL" .Values.agent.rebootRetryInterval
-}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: brupop-agent
  {{- include "brupop.workloadMetadata" $agent | nindent 2 }}
spec:
  # Agents are safe to restart at any point, and replacing one at a time would take hours on a large fleet.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: 10%
  selector:
    matchLabels:
      {{- include "brupop.selector" "agent" | nindent 6 }}
  template:
    metadata:
      {{- include "brupop.podMetadata" $agent | nindent 6 }}
    spec:
      {{- include "brupop.podSpec" $agent | nindent 6 }}
      {{- with .Values.placement.agent.tolerations }}
      tolerations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - key: bottlerocket.aws/updater-interface-version
                    operator: In
                    values: ["2.0.0"]
                  - key: brupop.bottlerocket.aws/driver
                    operator: NotIn
                    values: [linux]
              # A node that loses the label above keeps its agent until that has undone what it did to the host.
              - matchExpressions:
                  - key: brupop.bottlerocket.aws/keep-agent
                    operator: Exists
                  - key: brupop.bottlerocket.aws/keep-agent
                    operator: NotIn
                    values: [linux]
      containers:
        - {{ include "brupop.container" $agent | indent 10 | trim }}
          {{- include "brupop.httpProbes" . | nindent 10 }}
          env:
            {{- include "brupop.env" (list . "agent" $settings (dict "MY_NODE_NAME" "spec.nodeName")) | nindent 12 }}
          volumeMounts:
            - name: host-socket
              mountPath: {{ $socket }}
            - name: apiserver-token
              mountPath: {{ dir $settings.APISERVER_TOKEN_FILE }}
              readOnly: true
      volumes:
        - name: host-socket
          hostPath:
            path: {{ $socket }}
            type: Socket
        {{- include "brupop.apiserverTokenVolume" $settings.APISERVER_TOKEN_FILE | nindent 8 }}
