groups:
  - name: brupop
    rules:
      - alert: BrupopReleaseHalted
        expr: max by (version) (brupop_halted) == 1
        labels: {severity: warning}
        annotations:
          summary: Bottlerocket {{ $labels.version }} is halted.
          description: It failed on some node, and no other will be updated to it. `kubectl brs status` says where and why.

      - alert: BrupopNodeUnhealthy
        expr: sum by (policy) (brupop_nodes{reason="Unhealthy"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: An update, a reboot or maintenance left nodes of the policy {{ $labels.policy }} unhealthy.
          description: They stay cordoned, and keep their slots. `kubectl get brs -A` names them.

      # Looking back bridges a change of leader, which would otherwise restart the hour.
      - alert: BrupopNodesCannotUpdate
        expr: max by (policy, reason) (max_over_time(brupop_nodes{reason=~"NoAgent|CheckFailed|InvalidPolicy"}[5m])) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Nodes of the policy {{ $labels.policy }} cannot update: {{ $labels.reason }}."
          description: They get no update until somebody acts. `kubectl get brs -A` names them.

      - alert: BrupopDrainBlocked
        expr: max(max_over_time(brupop_blocked_drains[5m])) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Drains have been blocked for an hour.
          description: A pod cannot be evicted. `kubectl brs status` says what is in the way.

      - alert: BrupopUpdateOverdue
        expr: max(brupop_oldest_update_wait_seconds) > 14 * 86400
        labels: {severity: warning}
        annotations:
          summary: An update has waited over 14 days.
          description: "`kubectl brs status` says what it waits for."

      - alert: BrupopRebootOverdue
        expr: max by (node) (max_over_time(kured_reboot_required[15m])) > 0
        for: 14d
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} has been due a reboot for 14 days."
          description: "`kubectl brs why {{ $labels.node }}` says what it waits for."

      - alert: BrupopNodesLate
        expr: max by (policy) (max_over_time(brupop_late_nodes[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Nodes of the policy {{ $labels.policy }} have missed its deadline.
          description: "`kubectl brs report --late` names them, and says what they wait for."

      - alert: BrupopRebootsStopped
        expr: max by (policy) (brupop_reboots_stopped) > 0
        labels: {severity: warning}
        annotations:
          summary: The requested reboots of the policy {{ $labels.policy }} are stopped.
          description: A node did not come back healthy. `kubectl brs status` says which, and why.

      - alert: BrupopMaintenanceHoldsUpdates
        expr: max by (node) (max_over_time(brupop_maintenance_held_updates[5m])) > 0
        for: 24h
        labels: {severity: warning}
        annotations:
          summary: The maintenance of {{ $labels.node }} has held up updates for a day.
          description: "`kubectl brs status` says who has the node, and why. `kubectl brs maintenance end` returns it."

      # A leader reports this gauge even with no nodes; a standby never does.
      - alert: BrupopNoLeader
        expr: absent(brupop_blocked_drains)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: No Brupop controller reports as the leader.
          description: Either none leads and no update starts, or /metrics/leader is not scraped. The alerts on nodes are blind meanwhile.

      - alert: BrupopCertificateExpiring
        expr: min(brupop_certificate_expiry_timestamp_seconds) - time() < 7 * 86400
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: The Brupop apiserver's certificate expires in under 7 days.
          description: Agents cannot reach the apiserver once it has. Read the apiserver's logs, or cert-manager's if that issues it.

      # By route, so that a busy one that works does not hide one that fails.
      - alert: BrupopApiserverErrors
        expr: |
          sum by (route) (rate(brupop_apiserver_requests_total{code=~"5.."}[5m]))
            / sum by (route) (rate(brupop_apiserver_requests_total[5m])) > 0.05
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The Brupop apiserver fails over 5% of the requests to {{ $labels.route }}.
          description: Updates may stall. Read the apiserver's logs.
