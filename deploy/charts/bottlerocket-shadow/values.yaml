# Kubernetes calls the operator's apiserver to convert shadows between versions. These two values say where the
# apiserver is, so they must equal the values of the same names in the bottlerocket-update-operator chart.
namespace: brupop-bottlerocket-aws
apiserver_service_port: 443
