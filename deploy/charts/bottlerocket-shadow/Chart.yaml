apiVersion: v2
name: bottlerocket-shadow
description: The custom resource definitions of the Bottlerocket update operator
type: application
version: 2.0.0
appVersion: 2.0.0
