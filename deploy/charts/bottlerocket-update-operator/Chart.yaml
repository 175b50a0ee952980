apiVersion: v2
name: bottlerocket-update-operator
description: Updates the OS of Bottlerocket nodes in place. Install the bottlerocket-shadow chart first.
type: application
version: 2.0.0
appVersion: 2.0.0
