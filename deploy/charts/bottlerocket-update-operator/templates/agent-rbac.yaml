{{ include "brupop.serviceAccount" (list . "agent") }}
---
# Agents only read. They write through the apiserver, which holds each to its own node.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: brupop-agent
  labels:
    {{- include "brupop.labels" "agent" | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch]
  - apiGroups: [brupop.bottlerocket.aws]
    resources: [nodeoperations]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: brupop-agent
  {{- include "brupop.metadata" (list . "agent") | nindent 2 }}
rules:
  - apiGroups: [brupop.bottlerocket.aws]
    resources: [bottlerocketshadows]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [brupop-trust]
    verbs: [get]
  # For its address. Cluster DNS may be down, waiting for this very node.
  - apiGroups: [""]
    resources: [services]
    resourceNames: [brupop-apiserver]
    verbs: [get]
