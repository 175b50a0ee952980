# Every value of Brupop 1.4 keeps its name and meaning, which is why some are in snake case. Numbers and booleans work
# with or without quotes. docs/chart-values.md describes every value.

# The operator's namespace, whatever Helm's --namespace says. It must equal the bottlerocket-shadow chart's value.
namespace: brupop-bottlerocket-aws
# Render the Namespace too, for `helm template | kubectl apply`.
createNamespace: false

# The image of all the programs.
image: bottlerocket-update-operator:2.0.0
# A list such as [{name: my-registry}], or a string that holds one as YAML.
image_pull_secrets: []

# Prepare the operator for removal: start no update, let rebooting nodes finish, and remove its cordons and other marks.
# Each UpdatePolicy then gets the condition Decommissioned. See docs/removing.md.
decommission: false
# Have `helm uninstall` decommission the operator first, in a pre-delete hook, and wait for it.
cleanupOnUninstall: true

# The controller keeps an UpdatePolicy named `default` in step with the five values after this section, for the nodes
# that no other policy selects. If `enabled` is false, those nodes are not updated.
defaultPolicy:
  enabled: true
  # How long a node that has lost a policy of yours waits before `default` applies to it: a duration, or `never`.
  adoptAfter: 24h
# How many nodes may update at once: a count, a percentage or `unlimited`. Zero starts nothing.
max_concurrent_updates: 1
# When updates may start, in UTC: second, minute, hour, day of month, month, weekday, year. With `*` for the seconds the
# expression is a window. Otherwise it is a trigger, for the nodes that are eligible when it fires.
scheduler_cron_expression: "* * * * * * *"
# A daily window, as H:M:S in UTC. Both 0:0:0 means none; a cron other than the default wins.
update_window_start: "0:0:0"
update_window_stop: "0:0:0"
# How long a node is out of load balancers before it is drained. Zero leaves it in.
exclude_from_lb_wait_time_in_sec: 0

# These values apply on top of every policy.
fleet:
  # How many nodes may be out of service in the whole fleet: a count, a percentage or `unlimited`.
  maxUnavailable: unlimited
  # Pause every policy. `kubectl brs resume` does not end this pause.
  paused: false
  # Periods in which no update starts, at most 200. For example:
  # [{from: "2026-12-20", until: "2027-01-04", timeZone: Europe/Paris, reason: year end}].
  # `timeZone` is an IANA name, for the dates and times that give no offset. Without it they are in UTC.
  freezes: []

# Let policies run hooks and placeholder pods. The controller may then create Jobs in its namespace, and a Job can use any
# ServiceAccount and Secret there. Turn this off if you use neither, above all in kube-system.
hooks:
  enabled: true

# Let policies set availability.surge. The controller may then take one label off any pod, put it back, and evict pods.
# This needs Kubernetes 1.30.
surge:
  enabled: false

# Reboot the nodes with the label brupop.bottlerocket.aws/driver=linux when their own patching asks for it. Their agent runs
# as root with the host's D-Bus socket, which makes it root on the host. See docs/linux.md.
linux:
  enabled: false
  # The files on the host that each mean that a reboot is due.
  sentinelFiles: [/run/reboot-required, /run/reboot-needed, /run/smart-restart/reboot-hint-marker]
  # A program on the host and its arguments, to run in place of looking for those files, and the exit code by which it says
  # that a reboot is due. For RHEL: [needs-restarting, -r] and 1.
  checkCommand: []
  dueExitCode: 0
  # checkCommand needs this. The agent's pod then mounts all of the host's file system, writable, and gets CAP_SYS_CHROOT.
  allowRootOnHost: false
  # How often the agent checks.
  checkInterval: 2m
  tolerations: []
  # An ordinary pod's SELinux type may not use the host's D-Bus socket.
  seLinuxOptions:
    type: spc_t
  # The limit leaves room for a checkCommand.
  resources:
    requests: {cpu: 5m, memory: 16Mi}
    limits: {memory: 256Mi}

gates:
  # The Secrets that gates, silences and afterClusters may name.
  # Whoever can write a policy can have them sent to any URL.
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
  # Bottlerocket refuses its API socket to the SELinux type that ordinary pods get.
  seLinuxOptions:
    user: system_u
    role: system_r
    type: super_t
    level: s0
  # These two go on the DaemonSet itself. Those of the other components go on their Deployments.
  annotations: {}
  labels: {}
  podAnnotations: {}
  podLabels: {}
  extraEnv: []

controller:
  # One replica leads, and the others stand by.
  replicas: 2
  # A node that has failed n times waits 2^n times this, at most a day.
  retryBackoff: 1m
  # How long a standby waits for a leader that has gone silent.
  leaseDuration: 15s
  # How long a drained node stays protected from autoscalers after its update.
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
  # The lifetime of the certificates that the apiserver issues for itself.
  certificateLifetime: 365d
  # A PodDisruptionBudget (PDB) for the apiserver's pods. The operator's own drains never wait for it. Turn it off if
  # you have a PDB of your own for these pods, because Kubernetes refuses to evict a pod that is under two.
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
# The port of the apiserver's Service. It must equal the bottlerocket-shadow chart's value.
apiserver_service_port: 443

# Ingress NetworkPolicies. Agents accept nothing, the controller only its metrics port, and the apiserver only its HTTPS
# port, from anywhere, because the control plane's address is unknown. Egress stays open: the chart knows neither that
# address nor those of gates, notifications and traces.
networkPolicy:
  enabled: false
  # The NetworkPolicyPeers that may scrape the controller. If empty, anybody may.
  metricsFrom: []

# Have cert-manager issue the apiserver's certificate. Otherwise the apiserver is its own certificate authority.
certManager:
  enabled: false

prometheus:
  controller:
    serviceMonitor:
      enabled: false
      # Labels for the serviceMonitorSelector of your Prometheus.
      labels: {}
  apiserver:
    serviceMonitor:
      enabled: false
      labels: {}
  # A PrometheusRule with the alerts of files/alerts.yaml. They need both the controller and the apiserver scraped.
  rules:
    enabled: false
    # Labels for the ruleSelector of your Prometheus.
    labels: {}

# A ConfigMap with files/dashboard.json, for Grafana's sidecar to load.
grafana:
  dashboard:
    enabled: false

# The name of this cluster, which notifications and silences carry.
clusterName: ""

notifications:
  # A Secret with a webhook's URL under the key `url`.
  secretName: ""
  # Send a notification for each node that is back from an update, a reboot or maintenance, too.
  nodeUpdated: false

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

# Labels for the pods of all components.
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

# The requests cover what docs/performance.md measures. The limits leave room for bursts.
resources:
  agent:
    resources:
      requests: {cpu: 5m, memory: 10Mi}
      limits: {memory: 64Mi}
  controller:
    resources:
      requests: {cpu: 50m, memory: 96Mi}
      limits: {memory: 512Mi}
  apiserver:
    resources:
      requests: {cpu: 10m, memory: 32Mi}
      limits: {memory: 512Mi}
