{{- if include "brupop.isTrue" (.Values.surge).enabled -}}
{{- if semverCompare "<1.30-0" .Capabilities.KubeVersion.Version }}
  {{- fail "surge.enabled needs Kubernetes 1.30, whose ValidatingAdmissionPolicy narrows the right to patch pods" }}
{{- end -}}
# RBAC cannot limit a patch to one field, and whoever may patch a pod may change its image. This lets the controller do
# only three things: detach a pod from the ReplicaSet that owns it, give it the same label back, and remove the annotation.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: brupop-surge
  labels:
    {{- include "brupop.labels" "controller" | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [UPDATE]}
  matchConditions:
    - name: controller
      # The namespace is left open, because kustomize may move the account without changing this text.
      expression: >-
        request.userInfo.username.startsWith('system:serviceaccount:')
        && request.userInfo.username.endsWith(':{{ include "brupop.serviceAccountName" "controller" }}')
  variables:
    - {name: label, expression: "'pod-template-hash'"}
    - {name: annotation, expression: "'brupop.bottlerocket.aws/detached-from'"}
    - {name: oldLabels, expression: "oldObject.metadata.?labels.orValue({})"}
    - {name: newLabels, expression: "object.metadata.?labels.orValue({})"}
    - {name: oldAnnotations, expression: "oldObject.metadata.?annotations.orValue({})"}
    - {name: newAnnotations, expression: "object.metadata.?annotations.orValue({})"}
    - {name: oldHash, expression: "variables.oldLabels[?variables.label].orValue('')"}
    - {name: newHash, expression: "variables.newLabels[?variables.label].orValue('')"}
    - {name: oldSet, expression: "variables.oldAnnotations[?variables.annotation].orValue('')"}
    - {name: newSet, expression: "variables.newAnnotations[?variables.annotation].orValue('')"}
  validations:
    - expression: >-
        object.spec == oldObject.spec
        && object.metadata.?ownerReferences.orValue([]) == oldObject.metadata.?ownerReferences.orValue([])
        && object.metadata.?finalizers.orValue([]) == oldObject.metadata.?finalizers.orValue([])
        && variables.oldLabels.all(key, key == variables.label || variables.newLabels[?key] == variables.oldLabels[?key])
        && variables.newLabels.all(key, key == variables.label || key in variables.oldLabels)
        && variables.oldAnnotations.all(key, key == variables.annotation
        || variables.newAnnotations[?key] == variables.oldAnnotations[?key])
        && variables.newAnnotations.all(key, key == variables.annotation || key in variables.oldAnnotations)
      message: the controller may change only a pod's label pod-template-hash and its annotation detached-from
    - expression: >-
        (variables.oldSet == '' && variables.oldHash != '' && variables.newHash == ''
        && variables.newSet.endsWith('-' + variables.oldHash)
        && oldObject.metadata.?ownerReferences.orValue([]).exists(owner, owner.name == variables.newSet))
        || (variables.oldHash == '' && variables.newHash != '' && variables.newSet == variables.oldSet
        && variables.oldSet.endsWith('-' + variables.newHash))
        || (variables.oldHash != '' && variables.newHash == variables.oldHash && variables.newSet == '')
      message: the controller may only detach a pod from its own ReplicaSet, or put it back
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: brupop-surge
  labels:
    {{- include "brupop.labels" "controller" | nindent 4 }}
spec:
  policyName: brupop-surge
  validationActions: [Deny]
{{- end }}
