# The apiserver fills in the caBundle. With it down every write gets through, a pause above all: the controller checks
# each policy again, and one that is invalid updates nothing.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: brupop-update-policies
  labels:
    {{- include "brupop.labels" "apiserver" | nindent 4 }}
webhooks:
  - name: policies.brupop.bottlerocket.aws
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Ignore
    timeoutSeconds: 5
    rules:
      - apiGroups: [brupop.bottlerocket.aws]
        apiVersions: [v1]
        resources: [updatepolicies]
        operations: [CREATE, UPDATE, DELETE]
    clientConfig:
      service:
        name: brupop-apiserver
        namespace: {{ quote .Values.namespace }}
        path: /validate-policy
        port: {{ int .Values.apiserver_service_port }}
