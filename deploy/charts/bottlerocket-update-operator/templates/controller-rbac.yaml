{{ include "brupop.serviceAccount" (list . "controller") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: brupop-controller
  labels:
    {{- include "brupop.labels" "controller" | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch]
  # For the conditions that tell other tools of maintenance.
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  # To know where a pod's volumes let it run.
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [list, watch]
  {{- if include "brupop.isTrue" (.Values.surge).enabled }}
  # To detach a pod from its ReplicaSet, and put it back. The admission policy brupop-surge allows no other patch.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, patch]
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [list, watch]
  # To remove a detached pod whose ReplicaSet has gone.
  - apiGroups: [apps]
    resources: [replicasets]
    verbs: [get]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  {{- end }}
  # The Events of Nodes live in `default`. A Role there would not survive kustomize's `namespace`, which moves it.
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  # To know what a node must offer again after its reboot.
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [csinodes]
    verbs: [list, watch]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  - apiGroups: [brupop.bottlerocket.aws]
    resources: [updatepolicies]
    verbs: [list, watch, create]
  # The other policies are the users' own.
  - apiGroups: [brupop.bottlerocket.aws]
    resources: [updatepolicies]
    resourceNames: [default]
    verbs: [patch, delete]
  - apiGroups: [brupop.bottlerocket.aws]
    resources: [updatepolicies/status, nodeoperations/status]
    verbs: [patch]
  # The controller patches only its finalizer.
  - apiGroups: [brupop.bottlerocket.aws]
    resources: [nodeoperations]
    verbs: [get, list, watch, patch]
  {{- if include "brupop.isTrue" (.Values.linux).enabled }}
  # To ask for the reboot that a Linux node is due, in place of any finished request.
  - apiGroups: [brupop.bottlerocket.aws]
    resources: [nodeoperations]
    verbs: [create, delete]
  {{- end }}
  # To know whether the names of users can be trusted.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
    resourceNames: [brupop-attribution]
    verbs: [get]
  {{- if and (include "brupop.isTrue" .Values.clusterApi.enabled) (not .Values.clusterApi.kubeconfigSecret) }}
  - apiGroups: [cluster.x-k8s.io]
    resources: [machines]
    verbs: [list, watch, patch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: brupop-controller
  {{- include "brupop.metadata" (list . "controller") | nindent 2 }}
rules:
  - apiGroups: [brupop.bottlerocket.aws]
    resources: [bottlerocketshadows]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [brupop.bottlerocket.aws]
    resources: [bottlerocketshadows/status]
    verbs: [patch]
  # Named objects are created by server-side apply, which lets `create` be limited by name too.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [brupop-ledger]
    verbs: [list, watch, create, patch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: {{ include "brupop.auditConfigMaps" . }}
    verbs: [get, create, patch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [brupop-controller]
    verbs: [get, list, watch, create, patch]
  # A request to decommission names this account's UID, so that the request lapses with the installation.
  - apiGroups: [""]
    resources: [serviceaccounts]
    resourceNames: [{{ include "brupop.serviceAccountName" "controller" }}]
    verbs: [get]
  {{- if include "brupop.isTrue" .Values.cleanupOnUninstall }}
  # The cleanup Job reads itself, to tell whether Helm created it.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get]
  {{- end }}
  {{- if include "brupop.isTrue" .Values.hooks.enabled }}
  - apiGroups: [batch]
    resources: [cronjobs]
    verbs: [get, list, watch]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list, watch, create, delete]
  # Placeholder pods run the image of the controller's own pod.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get]
  {{- end }}
  {{- with .Values.gates.secrets }}
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: {{ toJson . }}
    verbs: [get]
  {{- end }}
