apiVersion: v1
kind: Service
metadata:
  name: brupop-apiserver
  namespace: {{ quote .Values.namespace }}
  labels:
    {{- include "brupop.labelsWith" (list "apiserver" .Values.apiserver.service.labels) | nindent 4 }}
  {{- with .Values.apiserver.service.annotations }}
  annotations:
    {{- include "brupop.stringMap" (list .) | nindent 4 }}
  {{- end }}
spec:
  selector:
    {{- include "brupop.selector" "apiserver" | nindent 4 }}
  ports:
    - name: https
      port: {{ int .Values.apiserver_service_port }}
      targetPort: {{ int .Values.apiserver_internal_port }}
