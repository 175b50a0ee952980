# Kubernetes calls the operator's apiserver to convert shadows between versions. These say where it is, so they must
# equal the values of the same names in the bottlerocket-update-operator chart.
namespace: brupop-bottlerocket-aws
apiserver_service_port: 443
