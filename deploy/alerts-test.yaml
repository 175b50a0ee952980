# Tests of the chart's alerts. Run them with scripts/test-alerts.
rule_files:
  - charts/bottlerocket-update-operator/files/alerts.yaml
evaluation_interval: 1m

tests:
  - name: a halt fires once for its release, until it is lifted
    interval: 1m
    input_series:
      - series: brupop_halted{version="1.40.0",pod="a"}
        values: 0x30
      - series: brupop_halted{version="1.41.0",pod="a"}
        values: 0x4 1x5 stale
      - series: brupop_halted{version="1.41.0",pod="b"}
        values: _x10 1x9 0x10
    alert_rule_test:
      - {alertname: BrupopReleaseHalted, eval_time: 4m, exp_alerts: []}
      - alertname: BrupopReleaseHalted
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, version: 1.41.0}
            exp_annotations:
              summary: Bottlerocket 1.41.0 is halted.
              description: It failed on some node, and no other will be updated to it. `kubectl brs status` says where and why.
      - {alertname: BrupopReleaseHalted, eval_time: 20m, exp_alerts: []}

  - name: a node that stays unhealthy fires, and one that recovers does not
    interval: 1m
    input_series:
      - series: brupop_nodes{policy="web",version="1.40.0",reason="Unhealthy"}
        values: 1x10 stale
      - series: brupop_nodes{policy="batch",version="1.40.0",reason="Unhealthy"}
        values: 1x2 0x10
      - series: brupop_nodes{policy="web",version="1.40.0",reason="Updating"}
        values: 2x15
    alert_rule_test:
      - {alertname: BrupopNodeUnhealthy, eval_time: 4m, exp_alerts: []}
      - alertname: BrupopNodeUnhealthy
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, policy: web}
            exp_annotations:
              summary: An update, a reboot or maintenance left nodes of the policy web unhealthy.
              description: They stay cordoned, and keep their slots. `kubectl get brs -A` names them.
      - {alertname: BrupopNodeUnhealthy, eval_time: 12m, exp_alerts: []}

  - name: faults that last fire across a change of leader, and waiting does not
    interval: 1m
    input_series:
      - series: brupop_nodes{policy="web",version="1.40.0",reason="NoAgent",pod="a"}
        values: 1x29 stale
      - series: brupop_nodes{policy="web",version="1.40.0",reason="NoAgent",pod="b"}
        values: _x32 1x40
      - series: brupop_nodes{policy="web",version="1.40.0",reason="CheckFailed"}
        values: 2x70
      - series: brupop_nodes{policy="batch",version="1.40.0",reason="InvalidPolicy"}
        values: 3x70
      - series: brupop_nodes{policy="batch",version="1.40.0",reason="NoAgent"}
        values: 1x20 0x50
      - series: brupop_nodes{policy="web",version="1.40.0",reason="OutsideWindow"}
        values: 9x70
      - series: brupop_nodes{policy="web",version="1.40.0",reason="Paused"}
        values: 9x70
    alert_rule_test:
      - {alertname: BrupopNodesCannotUpdate, eval_time: 59m, exp_alerts: []}
      - alertname: BrupopNodesCannotUpdate
        eval_time: 61m
        exp_alerts:
          - exp_labels: {severity: warning, policy: web, reason: NoAgent}
            exp_annotations:
              summary: "Nodes of the policy web cannot update: NoAgent."
              description: They get no update until somebody acts. `kubectl get brs -A` names them.
          - exp_labels: {severity: warning, policy: web, reason: CheckFailed}
            exp_annotations:
              summary: "Nodes of the policy web cannot update: CheckFailed."
              description: They get no update until somebody acts. `kubectl get brs -A` names them.
          - exp_labels: {severity: warning, policy: batch, reason: InvalidPolicy}
            exp_annotations:
              summary: "Nodes of the policy batch cannot update: InvalidPolicy."
              description: They get no update until somebody acts. `kubectl get brs -A` names them.
      - {alertname: BrupopNodesCannotUpdate, eval_time: 80m, exp_alerts: []}

  - name: a drain blocked for an hour fires across a change of leader, and a short block does not
    interval: 1m
    input_series:
      - series: brupop_blocked_drains{pod="a"}
        values: 1x19 0x19 1x29 stale
      - series: brupop_blocked_drains{pod="b"}
        values: _x72 1x37 0x20
    alert_rule_test:
      - {alertname: BrupopDrainBlocked, eval_time: 61m, exp_alerts: []}
      - {alertname: BrupopDrainBlocked, eval_time: 99m, exp_alerts: []}
      - alertname: BrupopDrainBlocked
        eval_time: 101m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Drains have been blocked for an hour.
              description: A pod cannot be evicted. `kubectl brs status` says what is in the way.
      - {alertname: BrupopDrainBlocked, eval_time: 120m, exp_alerts: []}

  - name: a wait fires once it passes 14 days
    interval: 1m
    input_series:
      - series: brupop_oldest_update_wait_seconds
        values: 1209000+60x20 0x5
    alert_rule_test:
      - {alertname: BrupopUpdateOverdue, eval_time: 10m, exp_alerts: []}
      - alertname: BrupopUpdateOverdue
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: An update has waited over 14 days.
              description: "`kubectl brs status` says what it waits for."
      - {alertname: BrupopUpdateOverdue, eval_time: 22m, exp_alerts: []}

  - name: a Linux node that is due for 14 days fires, and one that has rebooted in between does not
    interval: 10m
    input_series:
      - series: kured_reboot_required{node="a"}
        values: 1x2020 0x10
      - series: kured_reboot_required{node="b"}
        values: 1x1000 0x5 1x1030
    alert_rule_test:
      - {alertname: BrupopRebootOverdue, eval_time: 335h, exp_alerts: []}
      - alertname: BrupopRebootOverdue
        eval_time: 336h10m
        exp_alerts:
          - exp_labels: {severity: warning, node: a}
            exp_annotations:
              summary: a has been due a reboot for 14 days.
              description: "`kubectl brs why a` says what it waits for."
      - {alertname: BrupopRebootOverdue, eval_time: 338h, exp_alerts: []}

  - name: late nodes fire for their policy, also across a change of leader
    interval: 1m
    input_series:
      - series: brupop_late_nodes{policy="web",pod="a"}
        values: 0x4 2x9 stale
      - series: brupop_late_nodes{policy="web",pod="b"}
        values: _x17 2x12 0x10
      - series: brupop_late_nodes{policy="db",pod="a"}
        values: 0x40
    alert_rule_test:
      - {alertname: BrupopNodesLate, eval_time: 19m, exp_alerts: []}
      - alertname: BrupopNodesLate
        eval_time: 21m
        exp_alerts:
          - exp_labels: {severity: warning, policy: web}
            exp_annotations:
              summary: Nodes of the policy web have missed its deadline.
              description: "`kubectl brs report --late` names them, and says what they wait for."
      - {alertname: BrupopNodesLate, eval_time: 36m, exp_alerts: []}

  - name: stopped reboots fire while a request waits, and a stop that holds up none does not
    interval: 1m
    input_series:
      - series: brupop_reboots_stopped{policy="web",pod="a"}
        values: _x5 3x4 stale
      - series: brupop_reboots_stopped{policy="web",pod="b"}
        values: _x9 3x10 0x10
      - series: brupop_reboots_stopped{policy="db",pod="b"}
        values: 0x30
    alert_rule_test:
      - {alertname: BrupopRebootsStopped, eval_time: 4m, exp_alerts: []}
      - alertname: BrupopRebootsStopped
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: warning, policy: web}
            exp_annotations:
              summary: The requested reboots of the policy web are stopped.
              description: A node did not come back healthy. `kubectl brs status` says which, and why.
      - {alertname: BrupopRebootsStopped, eval_time: 20m, exp_alerts: []}

  - name: maintenance that holds up updates for a day fires across a change of leader, and other maintenance does not
    interval: 1m
    input_series:
      - series: brupop_maintenance_held_updates{node="long",pod="a"}
        values: 2x599 stale
      - series: brupop_maintenance_held_updates{node="long",pod="b"}
        values: _x602 2x857 0x30
      - series: brupop_maintenance_held_updates{node="short",pod="b"}
        values: 2x1380 0x110
      - series: brupop_maintenance_held_updates{node="harmless",pod="b"}
        values: 0x1490
    alert_rule_test:
      - {alertname: BrupopMaintenanceHoldsUpdates, eval_time: 23h59m, exp_alerts: []}
      - alertname: BrupopMaintenanceHoldsUpdates
        eval_time: 24h1m
        exp_alerts:
          - exp_labels: {severity: warning, node: long}
            exp_annotations:
              summary: The maintenance of long has held up updates for a day.
              description: "`kubectl brs status` says who has the node, and why. `kubectl brs maintenance end` returns it."
      - {alertname: BrupopMaintenanceHoldsUpdates, eval_time: 24h30m, exp_alerts: []}

  - name: a lasting lack of a leader fires, and a change of leader does not
    interval: 1m
    input_series:
      - series: brupop_blocked_drains{pod="a"}
        values: 0x9 stale
      - series: brupop_blocked_drains{pod="b"}
        values: _x12 0x17 stale _x19 0x5
    alert_rule_test:
      - {alertname: BrupopNoLeader, eval_time: 11m, exp_alerts: []}
      - {alertname: BrupopNoLeader, eval_time: 25m, exp_alerts: []}
      - {alertname: BrupopNoLeader, eval_time: 39m, exp_alerts: []}
      - alertname: BrupopNoLeader
        eval_time: 41m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: No Brupop controller reports as the leader.
              description: Either none leads and no update starts, or /metrics/leader is not scraped. The alerts on nodes are blind meanwhile.
      - {alertname: BrupopNoLeader, eval_time: 51m, exp_alerts: []}

  - name: one replica with an old certificate fires, until it is renewed
    interval: 1m
    input_series:
      - series: brupop_certificate_expiry_timestamp_seconds{pod="a"}
        values: 31536000x60
      - series: brupop_certificate_expiry_timestamp_seconds{pod="b"}
        values: 606000x44 31536000x15
    alert_rule_test:
      - {alertname: BrupopCertificateExpiring, eval_time: 19m, exp_alerts: []}
      - {alertname: BrupopCertificateExpiring, eval_time: 35m, exp_alerts: []}
      - alertname: BrupopCertificateExpiring
        eval_time: 37m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: The Brupop apiserver's certificate expires in under 7 days.
              description: Agents cannot reach the apiserver once it has. Read the apiserver's logs, or cert-manager's if that issues it.
      - {alertname: BrupopCertificateExpiring, eval_time: 46m, exp_alerts: []}

  - name: a failing route fires, and rare errors, refusals and a short burst do not
    interval: 1m
    input_series:
      - series: brupop_apiserver_requests_total{route="/failing",code="200"}
        values: 0+8x40
      - series: brupop_apiserver_requests_total{route="/failing",code="503"}
        values: 0+2x20 40x19
      - series: brupop_apiserver_requests_total{route="/busy",code="200"}
        values: 0+1000x40
      - series: brupop_apiserver_requests_total{route="/busy",code="500"}
        values: 0+10x40
      - series: brupop_apiserver_requests_total{route="/refusing",code="403"}
        values: 0+10x40
      - series: brupop_apiserver_requests_total{route="/burst",code="500"}
        values: 0+50x3 150x36
    alert_rule_test:
      - {alertname: BrupopApiserverErrors, eval_time: 14m, exp_alerts: []}
      - alertname: BrupopApiserverErrors
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, route: /failing}
            exp_annotations:
              summary: The Brupop apiserver fails over 5% of the requests to /failing.
              description: Updates may stall. Read the apiserver's logs.
      - {alertname: BrupopApiserverErrors, eval_time: 30m, exp_alerts: []}
