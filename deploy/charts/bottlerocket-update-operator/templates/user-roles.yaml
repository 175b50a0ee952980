{{- define "brupop.viewerRules" -}}
- apiGroups: [brupop.bottlerocket.aws]
  resources: [updatepolicies, bottlerocketshadows, nodeoperations]
  verbs: [get, list, watch]
- apiGroups: [""]
  resources: [nodes]
  verbs: [get, list]
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [brupop-ledger, brupop-trust]
  verbs: [get, list, watch]
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: {{ include "brupop.auditConfigMaps" . }}
  verbs: [get]
- apiGroups: [""]
  resources: [serviceaccounts]
  resourceNames: [{{ include "brupop.serviceAccountName" "controller" }}]
  verbs: [get]
# To find the operator's namespace, and to read the chart's values from the controller's Deployment.
- apiGroups: [apps]
  resources: [deployments]
  verbs: [get, list]
# For `plan` and `why`.
- apiGroups: [""]
  resources: [pods, persistentvolumes]
  verbs: [list]
- apiGroups: [policy]
  resources: [poddisruptionbudgets]
  verbs: [get, list]
- apiGroups: [batch]
  resources: [cronjobs]
  verbs: [list]
{{- end -}}
# These two roles are for people, and the chart binds them to nobody. The viewer may run the commands of `kubectl brs` that
# only read, except `doctor`.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: brupop-viewer
  labels:
    {{- include "brupop.labels" "controller" | nindent 4 }}
rules:
  {{- include "brupop.viewerRules" . | nindent 2 }}
---
# On-call may also run `doctor`, and the commands that steer.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: brupop-on-call
  labels:
    {{- include "brupop.labels" "controller" | nindent 4 }}
rules:
  {{- include "brupop.viewerRules" . | nindent 2 }}
  # The commands write only annotations, but RBAC cannot limit a patch to those.
  - apiGroups: [brupop.bottlerocket.aws]
    resources: [updatepolicies, bottlerocketshadows]
    verbs: [patch]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [patch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [brupop-ledger]
    verbs: [patch]
  # For `reboot` and `maintenance`.
  - apiGroups: [brupop.bottlerocket.aws]
    resources: [nodeoperations]
    verbs: [create, patch, delete]
  # For `cleanup`, when no controller runs.
  - apiGroups: [brupop.bottlerocket.aws]
    resources: [nodeoperations/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
  # For `doctor`.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames:
      - bottlerocketshadows.brupop.bottlerocket.aws
      - nodeoperations.brupop.bottlerocket.aws
      - updatepolicies.brupop.bottlerocket.aws
    verbs: [get]
  - apiGroups: [apps]
    resources: [daemonsets]
    resourceNames: [brupop-agent]
    verbs: [get]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
