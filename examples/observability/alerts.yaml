# Prometheus rules for tenantlimit. Test a change with: promtool test rules alerts_test.yaml

groups:
  - name: tenantlimit
    # The first two rules count on being evaluated once a minute.
    interval: 1m
    rules:
      # Decisions in the last minute. A series appears with its first count, which increase() would miss. So this
      # subtracts the last count from before the minute, and looks back an hour for it in case scrapes were missed.
      # It takes the whole count of a series that is new or has started again. The signs of that are, in order:
      # a sample below the earlier count, a drop within the minute, a new process, and a gap while the node was seen.
      # A start time is worked out from the clock, so it must move by more than a few seconds to count.
      - record: tenant:ratelimit_decisions:increase1m
        expr: |
          sum by (job, ratelimit_limiter, tenant_kind, tenant_id, ratelimit_outcome, ratelimit_rule, ratelimit_reason, ratelimit_pool) (
            (
              ratelimit_decisions_total - last_over_time(ratelimit_decisions_total[1h] offset 1m) >= 0
              unless min_over_time(ratelimit_decisions_total[1m]) < last_over_time(ratelimit_decisions_total[1h] offset 1m)
              unless resets(ratelimit_decisions_total[1m]) > 0
              unless on (job, instance)
                process_start_time_seconds - last_over_time(process_start_time_seconds[1h] offset 1m) > 5
              unless (
                (ratelimit_decisions_total unless ratelimit_decisions_total offset 1m)
                and on (job, instance) ratelimit_store_healthy offset 1m
              )
            )
            or ratelimit_decisions_total
          )

      # Adding up the minutes keeps what a series counted before it restarted or ended. The range holds five samples
      # whether or not Prometheus includes its start, which differs between versions 2 and 3.
      - record: tenant:ratelimit_decisions:increase5m
        expr: |
          sum by (job, ratelimit_limiter, tenant_kind, tenant_id, ratelimit_outcome) (
            sum_over_time(tenant:ratelimit_decisions:increase1m[4m30s])
          )

      - alert: RateLimitFailingOpen
        expr: |
          sum by (job, ratelimit_limiter) (tenant:ratelimit_decisions:increase5m{ratelimit_outcome="failed_open"})
            / sum by (job, ratelimit_limiter) (tenant:ratelimit_decisions:increase5m) > 0.01
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.job }} lets {{ $value | humanizePercentage }} of calls through unchecked."
          runbook: docs/runbook.md#redis-is-down

      # This counter starts at zero, so increase() will do.
      - alert: RateLimitStoreDegraded
        expr: sum by (job, ratelimit_limiter) (increase(ratelimit_store_degraded_total[5m])) > 0
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job }} applies limits on each node alone, so tenants can exceed them."
          runbook: docs/runbook.md#redis-is-down

      # A loss is one event, so this fires at once and stays for an hour. The second half is for a node that
      # lost usage before it was first scraped, which increase() would miss.
      - alert: RateLimitUsageLost
        expr: |
          sum by (job, ratelimit_limiter) (
            increase(ratelimit_charges_lost_total[1h]) > 0
            or (max_over_time(ratelimit_charges_lost_total[1h]) > 0 unless last_over_time(ratelimit_charges_lost_total[1h] offset 1h))
          )
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.job }} served units that are missing from its record of usage, so bills may be short."
          runbook: docs/runbook.md#usage-was-lost

      - alert: RateLimitPolicyReloadFailing
        expr: min by (job, instance, ratelimit_limiter) (ratelimit_policy_healthy) == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job }} on {{ $labels.instance }} cannot reload its policy, and keeps the last good one."
          runbook: docs/runbook.md#the-policy-file-is-broken

      # Each tenant's denials for capacity. Those of a policy's own rule named capacity have a reason, and are left out.
      - record: tenant:ratelimit_capacity_denials:increase5m
        expr: |
          sum by (job, ratelimit_limiter, ratelimit_pool, tenant_kind, tenant_id) (
            sum_over_time(tenant:ratelimit_decisions:increase1m{tenant_kind!="key", ratelimit_outcome="denied", ratelimit_rule="capacity", ratelimit_reason=""}[4m30s])
          ) > 0

      # The share of a pool's own calls that got no place, for each pool that is full.
      # That count includes calls in shadow, so some must also have been denied.
      - record: pool:ratelimit_capacity_full:ratio5m
        expr: |
          (sum by (job, ratelimit_limiter, ratelimit_pool) (increase(ratelimit_capacity_refused_total[5m])) >= 10)
            / sum by (job, ratelimit_limiter, ratelimit_pool) (increase(ratelimit_capacity_calls_total[5m])) > 0.01
          and on (job, ratelimit_limiter, ratelimit_pool) tenant:ratelimit_capacity_denials:increase5m

      # A pool's culprit is its most refused tenant, if fewer than 10 refusals fell on the others, and fewer than 10
      # on tenants that asked for less than their share. Overflow stands for many tenants, so it is never the culprit.
      - record: culprit:ratelimit_capacity_denials:increase5m
        expr: |
          sum by (job, ratelimit_limiter, ratelimit_pool, tenant_kind, tenant_id) (
            topk by (job, ratelimit_limiter, ratelimit_pool) (1, tenant:ratelimit_capacity_denials:increase5m{tenant_kind!="overflow"})
          )
            > on (job, ratelimit_limiter, ratelimit_pool) group_left ()
              (sum by (job, ratelimit_limiter, ratelimit_pool) (tenant:ratelimit_capacity_denials:increase5m) - 10)
          unless on (job, ratelimit_limiter, ratelimit_pool)
            sum by (job, ratelimit_limiter, ratelimit_pool) (increase(ratelimit_capacity_refused_light_total[5m])) >= 10

      - alert: RateLimitServerFull
        expr: |
          pool:ratelimit_capacity_full:ratio5m
          unless on (job, ratelimit_limiter, ratelimit_pool) culprit:ratelimit_capacity_denials:increase5m
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job }} is full{{ with $labels.ratelimit_pool }} in pool {{ . }}{{ end }}, and refuses {{ $value | humanizePercentage }} of calls for capacity."
          runbook: docs/runbook.md#the-server-is-full

      - alert: RateLimitTenantOverShare
        expr: |
          culprit:ratelimit_capacity_denials:increase5m
          and on (job, ratelimit_limiter, ratelimit_pool) pool:ratelimit_capacity_full:ratio5m
        for: 2m
        labels:
          severity: info
        annotations:
          summary: "{{ $labels.job }} is full{{ with $labels.ratelimit_pool }} in pool {{ . }}{{ end }}, but refuses only {{ or $labels.tenant_id $labels.tenant_kind }}, which asks for more than its share."
          runbook: docs/runbook.md#the-server-is-full

      # Refusals for capacity are left out. Those of a policy's own rule named capacity have a reason, and count.
      - alert: RateLimitTenantThrottled
        expr: |
          (sum by (job, ratelimit_limiter, tenant_id) (
            sum_over_time(tenant:ratelimit_decisions:increase1m{tenant_kind="named", ratelimit_outcome="denied"}[4m30s])
            unless sum_over_time(tenant:ratelimit_decisions:increase1m{ratelimit_rule="capacity", ratelimit_reason=""}[4m30s])
          ) >= 10)
            / sum by (job, ratelimit_limiter, tenant_id) (
              tenant:ratelimit_decisions:increase5m{tenant_kind="named"}
            ) > 0.1
        for: 2m
        labels:
          severity: info
        annotations:
          summary: "{{ $labels.job }} refuses {{ $value | humanizePercentage }} of calls from {{ $labels.tenant_id }}."
          runbook: docs/runbook.md#is-it-throttling-or-an-outage

      # Direct keys have no tenant to lose, so they are left out.
      - alert: RateLimitTrafficAnonymous
        expr: |
          (sum by (job, ratelimit_limiter) (tenant:ratelimit_decisions:increase5m{tenant_kind="anonymous"}) >= 100)
            / sum by (job, ratelimit_limiter) (tenant:ratelimit_decisions:increase5m{tenant_kind!="key"}) > 0.95
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls to {{ $labels.job }} have no tenant."
          runbook: docs/runbook.md#nearly-all-traffic-is-anonymous
