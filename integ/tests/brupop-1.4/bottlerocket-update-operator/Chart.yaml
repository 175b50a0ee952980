apiVersion: v2
name: bottlerocket-update-operator
description: Stands in for the chart of Brupop 1.4, with the names, selectors and fields that an upgrade meets.
version: 1.4.0
