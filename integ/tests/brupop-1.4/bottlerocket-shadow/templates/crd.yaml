{{- $states := dict
  "v2" (list "Idle" "StagedAndPerformedUpdate" "RebootedIntoUpdate" "MonitoringUpdate" "ErrorReset")
  "v1" (list "Idle" "StagedUpdate" "PerformedUpdate" "RebootedIntoUpdate" "MonitoringUpdate")
-}}
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: bottlerocketshadows.brupop.bottlerocket.aws
  annotations:
    cert-manager.io/inject-ca-from: brupop-bottlerocket-aws/root-certificate
spec:
  group: brupop.bottlerocket.aws
  scope: Namespaced
  names: {kind: BottlerocketShadow, plural: bottlerocketshadows, singular: bottlerocketshadow, shortNames: [brs]}
  conversion:
    strategy: Webhook
    webhook:
      conversionReviewVersions: [v2, v1]
      clientConfig:
        service: {name: brupop-apiserver, namespace: brupop-bottlerocket-aws, path: /crdconvert, port: {{ .Values.apiserver_service_port }}}
  versions:
    {{- range $version := list "v2" "v1" }}
    - name: {{ $version }}
      served: true
      storage: {{ eq $version "v2" }}
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [state]
              properties:
                state: {type: string, enum: {{ get $states $version | toJson }}}
                version: {type: string, nullable: true}
                state_transition_timestamp: {type: string, nullable: true}
            status:
              type: object
              nullable: true
              required: [current_state, current_version, target_version]
              properties:
                current_state: {type: string, enum: {{ get $states $version | toJson }}}
                current_version: {type: string}
                target_version: {type: string}
                {{- if eq $version "v2" }}
                crash_count: {type: integer, minimum: 0}
                state_transition_failure_timestamp: {type: string, nullable: true}
                {{- end }}
    {{- end }}
