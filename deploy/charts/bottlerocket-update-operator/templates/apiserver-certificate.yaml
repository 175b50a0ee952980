{{- if include "brupop.isTrue" .Values.certManager.enabled }}
{{- $metadata := include "brupop.metadata" (list . "apiserver") -}}
# A root of its own signs the serving certificate, so that a renewal does not change whom clients must trust.
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: brupop-self-signed
  {{- $metadata | nindent 2 }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: brupop-root-ca
  {{- $metadata | nindent 2 }}
spec:
  isCA: true
  commonName: brupop-root-ca
  secretName: brupop-root-ca
  # Ten years, and one key: cert-manager does not reissue what a root has signed when it renews the root.
  duration: 87600h
  privateKey: {algorithm: ECDSA, size: 256, encoding: PKCS8, rotationPolicy: Never}
  issuerRef: {kind: Issuer, name: brupop-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: brupop-root-ca
  {{- $metadata | nindent 2 }}
spec:
  ca:
    secretName: brupop-root-ca
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: brupop-apiserver-certificate
  {{- $metadata | nindent 2 }}
spec:
  secretName: brupop-apiserver-certificate
  # No name ends in the cluster's DNS domain, so any domain works.
  dnsNames:
    - brupop-apiserver
    - brupop-apiserver.{{ .Values.namespace }}
    - brupop-apiserver.{{ .Values.namespace }}.svc
  usages: [digital signature, server auth]
  # A new key each time, or cert-manager would refuse to take over a Secret that holds another kind of key.
  privateKey: {algorithm: ECDSA, size: 256, encoding: PKCS8, rotationPolicy: Always}
  issuerRef: {kind: Issuer, name: brupop-root-ca}
{{- end }}
