# Prometheus rules for tenantlimit. Test a change with: promtool test rules alerts_test.yaml

groups:
  - name: tenantlimit
    rules:
      # Decisions in the last five minutes. A series appears with its first count, which increase() would miss. So
      # this subtracts the last count from before the five minutes, and takes the whole count if the series is new or
      # has started again. Looking back an hour keeps a series from seeming new after missed scrapes.
      - record: tenant:ratelimit_decisions:increase5m
        expr: |
          sum by (job, tenant_kind, tenant_id, ratelimit_outcome) (
            (ratelimit_decisions_total - last_over_time(ratelimit_decisions_total[1h] offset 5m) >= 0)
            or ratelimit_decisions_total
          )

      - alert: RateLimitFailingOpen
        expr: |
          sum by (job) (tenant:ratelimit_decisions:increase5m{ratelimit_outcome="failed_open"})
            / sum by (job) (tenant:ratelimit_decisions:increase5m) > 0.01
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.job }} lets {{ $value | humanizePercentage }} of calls through unchecked."
          runbook: docs/runbook.md#redis-is-down

      # This counter starts at zero, so increase() will do.
      - alert: RateLimitStoreDegraded
        expr: sum by (job) (increase(ratelimit_store_degraded_total[5m])) > 0
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job }} applies limits on each node alone, so tenants can exceed them."
          runbook: docs/runbook.md#redis-is-down

      - alert: RateLimitPolicyReloadFailing
        expr: min by (job, instance) (ratelimit_policy_healthy) == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job }} on {{ $labels.instance }} cannot reload its policy, and keeps the last good one."
          runbook: docs/runbook.md#the-policy-file-is-broken

      - alert: RateLimitTenantThrottled
        expr: |
          (sum by (job, tenant_id) (
            tenant:ratelimit_decisions:increase5m{tenant_kind="named", ratelimit_outcome="denied"}
          ) >= 10)
            / sum by (job, tenant_id) (tenant:ratelimit_decisions:increase5m{tenant_kind="named"}) > 0.1
        for: 2m
        labels:
          severity: info
        annotations:
          summary: "{{ $labels.job }} refuses {{ $value | humanizePercentage }} of calls from {{ $labels.tenant_id }}."
          runbook: docs/runbook.md#is-it-throttling-or-an-outage

      # Direct keys have no tenant to lose, so they are left out.
      - alert: RateLimitTrafficAnonymous
        expr: |
          (sum by (job) (tenant:ratelimit_decisions:increase5m{tenant_kind="anonymous"}) >= 100)
            / sum by (job) (tenant:ratelimit_decisions:increase5m{tenant_kind!="key"}) > 0.95
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls to {{ $labels.job }} have no tenant."
          runbook: docs/runbook.md#nearly-all-traffic-is-anonymous
