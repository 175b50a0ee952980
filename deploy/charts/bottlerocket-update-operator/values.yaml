# Every value of Brupop 1.4 keeps its name and meaning, which is why some are in snake case. Numbers and booleans work
# with or without quotes.

# Where everything goes, whatever Helm's --namespace says. Must equal the bottlerocket-shadow chart's value.
namespace: brupop-bottlerocket-aws
# Render the Namespace too, for `helm template | kubectl apply`.
createNamespace: false

image: bottlerocket-update-operator:2.0.0
# A list such as [{name: my-registry}], or a string that holds one as YAML.
image_pull_secrets: []

# Admit nothing, let rebooting nodes finish, and undo every mark. Each UpdatePolicy then gets the condition
# Decommissioned.
decommission: false
# Have `helm uninstall` do that first, in a pre-delete hook, and wait for it.
cleanupOnUninstall: true

# The controller keeps an UpdatePolicy named `default` in step with the next five values, for the nodes that no other
# policy selects. Without it, those nodes are not updated.
defaultPolicy:
  enabled: true
  # How long a node that has lost a policy of yours waits before `default` applies to it: a duration, or `never`.
  adoptAfter: 24h
# A count, a percentage or `unlimited`. Zero starts nothing.
max_concurrent_updates: 1
# In UTC: second, minute, hour, day of month, month, weekday, year. With `*` for the seconds it is a window; otherwise
# it is a trigger, for the nodes that are eligible when it fires.
scheduler_cron_expression: "* * * * * * *"
# A daily window, as H:M:S in UTC. Both 0:0:0 means none; a cron other than the default wins.
update_window_start: "0:0:0"
update_window_stop: "0:0:0"
# How long a node is out of load balancers before it is drained. Zero leaves it in.
exclude_from_lb_wait_time_in_sec: 0

# These hold across all policies.
fleet:
  # A count, a percentage or `unlimited`.
  maxUnavailable: unlimited
  paused: false
  # At most 200, such as [{from: "2026-12-20", until: "2027-01-04", timeZone: Europe/Paris, reason: year end}].
  # `timeZone` is an IANA name, for the dates and times that give no offset. Without it they are in UTC.
  freezes: []

# Policies may run hooks. This lets the controller create Jobs in its namespace, which is a lot to grant in kube-system.
hooks:
  enabled: true

gates:
  # The Secrets that Prometheus gates may name. Whoever can write a policy can have them sent to any URL.
  secrets: []

# Keep MachineHealthChecks off the Machines of nodes that are being updated.
clusterApi:
  enabled: false
  # If the Machines are in another cluster: a Secret with its kubeconfig under the key `value`.
  kubeconfigSecret: ""

agent:
  # How often the host looks for a new release.
  updateCheckInterval: 2m
  # How long after asking for a reboot the agent asks again.
  rebootRetryInterval: 6m
  # Bottlerocket refuses its API socket to the type that ordinary pods get.
  seLinuxOptions:
    user: system_u
    role: system_r
    type: super_t
    level: s0
  # Of the DaemonSet itself; for the other two components, of the Deployment.
  annotations: {}
  labels: {}
  podAnnotations: {}
  podLabels: {}
  extraEnv: []

controller:
  # One leads; the others stand by.
  replicas: 2
  # A node that has failed n times waits 2^n times this, at most a day.
  retryBackoff: 1m
  # How long a standby waits for a leader that has gone silent.
  leaseDuration: 15s
  # How long an emptied node stays protected from autoscalers after its update.
  autoscalerGrace: 2m
  annotations: {}
  labels: {}
  # These override the chart's prometheus.io/scrape, prometheus.io/port and prometheus.io/path.
  podAnnotations: {}
  podLabels: {}
  extraEnv: []
  service:
    annotations: {}
    labels: {}

apiserver:
  replicas: 2
  # For a control plane that cannot reach pod addresses. Each replica then takes apiserver_internal_port on its node.
  hostNetwork: false
  # Of the certificates that the apiserver issues for itself.
  certificateLifetime: 365d
  # The operator's own drains never wait for it. Turn it off if you have a budget of your own for these pods: Kubernetes
  # refuses to evict a pod that is under two.
  podDisruptionBudget:
    enabled: true
  annotations: {}
  labels: {}
  podAnnotations: {}
  podLabels: {}
  extraEnv: []
  service:
    annotations: {}
    labels: {}

apiserver_internal_port: 8443
# Must equal the bottlerocket-shadow chart's value.
apiserver_service_port: 443

# Ingress NetworkPolicies. Agents accept nothing, the controller only its metrics port, and the apiserver only its HTTPS
# port, from anywhere, because the control plane's address is unknown. Egress stays open: the chart knows neither that
# address nor those of gates, notifications and traces.
networkPolicy:
  enabled: false
  # The NetworkPolicyPeers that may scrape the controller. If empty, anybody may.
  metricsFrom: []

# Have cert-manager issue the apiserver's certificate. Otherwise the apiserver is its own authority.
certManager:
  enabled: false

prometheus:
  controller:
    serviceMonitor:
      enabled: false
      # For the serviceMonitorSelector of your Prometheus.
      labels: {}
  apiserver:
    serviceMonitor:
      enabled: false
      labels: {}
  # A PrometheusRule with the alerts of files/alerts.yaml. They need both the controller and the apiserver scraped.
  rules:
    enabled: false
    # For the ruleSelector of your Prometheus.
    labels: {}

# A ConfigMap with files/dashboard.json, for Grafana's sidecar to load.
grafana:
  dashboard:
    enabled: false

notifications:
  # A Secret with a webhook's URL under the key `url`.
  secretName: ""

tracing:
  # The base URL of a receiver of OTLP over HTTP, such as http://collector.monitoring:4318.
  endpoint: ""

logging:
  # full, compact, pretty or json.
  formatter: pretty
  ansi_enabled: true
  agent:
    tracing_filter: info
  controller:
    tracing_filter: info
  apiserver:
    tracing_filter: info

# For the pods of all three components.
podLabels: {}

# The controller and the apiserver always run on Linux and tolerate a cordon. Unless they are given a podAntiAffinity,
# their replicas prefer different nodes.
placement:
  agent:
    tolerations: []
    priorityClassName: ""
  controller:
    tolerations: []
    priorityClassName: brupop-controller-high-priority
    nodeSelector: {}
    podAffinity: {}
    podAntiAffinity: {}
    topologySpreadConstraints: []
  apiserver:
    tolerations: []
    priorityClassName: ""
    nodeSelector: {}
    podAffinity: {}
    podAntiAffinity: {}
    topologySpreadConstraints: []

# The requests suit a small cluster; the limits are meant to leave room for 5,000 nodes.
resources:
  agent:
    resources:
      requests: {cpu: 5m, memory: 16Mi}
      limits: {memory: 64Mi}
  controller:
    resources:
      requests: {cpu: 10m, memory: 64Mi}
      limits: {memory: 512Mi}
  apiserver:
    resources:
      requests: {cpu: 10m, memory: 32Mi}
      limits: {memory: 512Mi}
