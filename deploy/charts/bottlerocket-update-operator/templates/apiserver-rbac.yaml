{{ include "brupop.serviceAccount" (list . "apiserver") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: brupop-apiserver
  labels:
    {{- include "brupop.labels" "apiserver" | nindent 4 }}
rules:
  # To tell which agent is calling.
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  # To cordon and drain. Pods are evicted, never deleted.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, patch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list]
  - apiGroups: [storage.k8s.io]
    resources: [volumeattachments]
    verbs: [list]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get]
  # To store an agent's answer to a NodeOperation, and the commit after its drain.
  - apiGroups: [brupop.bottlerocket.aws]
    resources: [nodeoperations]
    verbs: [get]
  - apiGroups: [brupop.bottlerocket.aws]
    resources: [nodeoperations/status]
    verbs: [patch]
  # To warn of a policy that selects no node, or those of another.
  - apiGroups: [brupop.bottlerocket.aws]
    resources: [updatepolicies]
    verbs: [list]
  # To keep the webhooks' caBundles current.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    resourceNames: [brupop-update-policies]
    verbs: [list, watch, patch]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [bottlerocketshadows.brupop.bottlerocket.aws]
    verbs: [list, watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: brupop-apiserver
  {{- include "brupop.metadata" (list . "apiserver") | nindent 2 }}
rules:
  - apiGroups: [brupop.bottlerocket.aws]
    resources: [bottlerocketshadows]
    verbs: [get, create]
  {{- if include "brupop.isTrue" (.Values.linux).enabled }}
  # To store the report of a Linux node's agent, which is an annotation.
  - apiGroups: [brupop.bottlerocket.aws]
    resources: [bottlerocketshadows]
    verbs: [patch]
  {{- end }}
  - apiGroups: [brupop.bottlerocket.aws]
    resources: [bottlerocketshadows/status]
    verbs: [patch]
  # Named objects are created by server-side apply, which lets `create` be limited by name too.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [brupop-trust]
    verbs: [list, watch, create, patch]
  {{- if include "brupop.isTrue" .Values.hooks.enabled }}
  # To warn of a policy whose hook does not exist.
  - apiGroups: [batch]
    resources: [cronjobs]
    verbs: [list]
  {{- end }}
  {{- if include "brupop.isTrue" .Values.certManager.enabled }}
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [brupop-apiserver-certificate]
    verbs: [list, watch]
  {{- else }}
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [brupop-apiserver-authority]
    verbs: [list, watch, create, patch]
  {{- end }}
