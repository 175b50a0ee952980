# Its pods are only pretended. A scenario does what its programs would.
{{- range $component, $name := dict "agent" "brupop-agent" "apiserver" "brupop-apiserver" "controller" "brupop-controller-deployment" }}
{{- $selector := dict "brupop.bottlerocket.aws/component" (eq $component "controller" | ternary "brupop-controller" $component) | toJson }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: brupop-{{ $component }}-service-account, namespace: brupop-bottlerocket-aws}
---
apiVersion: apps/v1
kind: {{ eq $component "agent" | ternary "DaemonSet" "Deployment" }}
metadata: {name: {{ $name }}, namespace: brupop-bottlerocket-aws, labels: {{ $selector }}}
spec:
  {{- if eq $component "controller" }}
  strategy: {type: Recreate}
  {{- end }}
  selector: {matchLabels: {{ $selector }}}
  template:
    metadata: {labels: {{ $selector }}}
    spec:
      serviceAccountName: brupop-{{ $component }}-service-account
      # So that the token of an old agent stays good for as long as a scenario keeps it from stopping.
      terminationGracePeriodSeconds: 3600
      containers:
        - name: brupop
          image: bottlerocket/bottlerocket-update-operator:v1.4.0
          command: [./{{ $component }}]
          volumeMounts: [{name: keys, mountPath: /etc/brupop-tls-keys}]
      volumes: [{name: keys, secret: {secretName: brupop-apiserver-certificate}}]
{{- end }}
---
apiVersion: v1
kind: Service
metadata: {name: brupop-apiserver, namespace: brupop-bottlerocket-aws}
spec:
  selector: {brupop.bottlerocket.aws/component: apiserver}
  ports: [{port: {{ .Values.apiserver_service_port }}, targetPort: 8443}]
---
apiVersion: v1
kind: Service
metadata: {name: brupop-controller-server, namespace: brupop-bottlerocket-aws}
spec:
  selector: {brupop.bottlerocket.aws/component: brupop-controller}
  ports: [{name: main, port: 80, targetPort: 8080}]
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: brupop-controller-high-priority}
value: 1000000
preemptionPolicy: Never
