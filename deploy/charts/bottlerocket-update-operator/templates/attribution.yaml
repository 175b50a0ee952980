{{- if semverCompare ">=1.30-0" .Capabilities.KubeVersion.Version -}}
# The audit trail names who approved, expedited, rolled back or asked for an operation. This lets nobody record any name
# but their own. On a policy or the ledger, a name is bound to the object's UID, which nobody can know in advance, so only
# updates need the check.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: brupop-attribution
  labels:
    {{- include "brupop.labels" "controller" | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [brupop.bottlerocket.aws]
        apiVersions: ["*"]
        resources: [updatepolicies]
        operations: [UPDATE]
      - apiGroups: [brupop.bottlerocket.aws]
        apiVersions: ["*"]
        resources: [nodeoperations]
        operations: [CREATE, UPDATE]
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [configmaps]
        resourceNames: [brupop-ledger]
        operations: [UPDATE]
  validations:
    - expression: >-
        !has(object.metadata.annotations) || object.metadata.annotations.all(key,
        !key.startsWith('by.brupop.bottlerocket.aws/')
        || object.metadata.annotations[key] == request.userInfo.username
        || (oldObject != null && has(oldObject.metadata.annotations) && key in oldObject.metadata.annotations
        && oldObject.metadata.annotations[key] == object.metadata.annotations[key]))
      message: an annotation under by.brupop.bottlerocket.aws/ may name only the user who sets it; leave it out
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: brupop-attribution
  labels:
    {{- include "brupop.labels" "controller" | nindent 4 }}
spec:
  policyName: brupop-attribution
  validationActions: [Deny]
{{- end }}
