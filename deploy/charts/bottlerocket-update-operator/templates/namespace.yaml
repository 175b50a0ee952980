{{- if include "brupop.isTrue" .Values.createNamespace }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ quote .Values.namespace }}
  labels:
    # No stricter level admits the agent's hostPath volume and SELinux type.
    pod-security.kubernetes.io/enforce: privileged
  annotations:
    # Deleting a namespace deletes all that is in it, ours or not.
    helm.sh/resource-policy: keep
{{- end }}
