{{- $apiserver := list . "apiserver" }}
{{- $port := int .Values.apiserver_internal_port }}
{{- $settings := dict
  "APISERVER_INTERNAL_PORT" $port
  "CERTIFICATE_LIFETIME" .Values.apiserver.certificateLifetime
}}
{{- if include "brupop.isTrue" .Values.certManager.enabled }}
  {{- $_ := set $settings "TLS_SECRET" "brupop-apiserver-certificate" }}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: brupop-apiserver
  {{- include "brupop.workloadMetadata" $apiserver | nindent 2 }}
spec:
  replicas: {{ toString .Values.apiserver.replicas | atoi }}
  # An old pod may have to make room first: it holds its node's port with hostNetwork, or repels by anti-affinity.
  strategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "brupop.selector" "apiserver" | nindent 6 }}
  template:
    metadata:
      {{- include "brupop.podMetadata" $apiserver | nindent 6 }}
    spec:
      {{- include "brupop.podSpec" $apiserver | nindent 6 }}
      {{- include "brupop.placement" $apiserver | nindent 6 }}
      # It finishes its evictions before it exits.
      terminationGracePeriodSeconds: 30
      {{- if include "brupop.isTrue" .Values.apiserver.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      containers:
        - {{ include "brupop.container" $apiserver | indent 10 | trim }}
          ports:
            - name: https
              containerPort: {{ $port }}
          # It cannot answer until it has a certificate, which cert-manager may take minutes to issue.
          startupProbe:
            httpGet: {scheme: HTTPS, path: /ping, port: {{ $port }}}
            timeoutSeconds: 5
            periodSeconds: 2
            failureThreshold: 150
          {{- range list "livenessProbe" "readinessProbe" }}
          {{ . }}:
            httpGet: {scheme: HTTPS, path: /ping, port: {{ $port }}}
            timeoutSeconds: 5
          {{- end }}
          env:
            {{- include "brupop.env" (list . "apiserver" $settings dict) | nindent 12 }}
