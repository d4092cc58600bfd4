# Cases for alerts.yaml: promtool test rules alerts_test.yaml
# Samples are a minute apart. "_x9" is nine missing ones, and "5+2x9" is 5 and nine more, each 2 higher.

rule_files: [alerts.yaml]
evaluation_interval: 1m

tests:
  - name: a first burst is counted for five minutes
    interval: 1m
    input_series:
      - series: ratelimit_decisions_total{job="shop", instance="a", tenant_kind="named", tenant_id="acme", ratelimit_outcome="allowed"}
        values: _x10 40x10
    promql_expr_test:
      - expr: sum(tenant:ratelimit_decisions:increase5m)
        eval_time: 10m
        exp_samples: [{value: 40}]
      - expr: sum(tenant:ratelimit_decisions:increase5m)
        eval_time: 14m
        exp_samples: [{value: 40}]
      - expr: sum(tenant:ratelimit_decisions:increase5m)
        eval_time: 15m
        exp_samples: [{value: 0}]

  - name: a restart is counted from zero
    interval: 1m
    input_series:
      - series: ratelimit_decisions_total{job="shop", instance="a", tenant_kind="named", tenant_id="acme", ratelimit_outcome="allowed"}
        values: 900x9 7x10
    promql_expr_test:
      - expr: sum(tenant:ratelimit_decisions:increase5m)
        eval_time: 9m
        exp_samples: [{value: 0}]
      - expr: sum(tenant:ratelimit_decisions:increase5m)
        eval_time: 11m
        exp_samples: [{value: 7}]

  - name: an old count is not new after missed scrapes
    interval: 1m
    input_series:
      - series: ratelimit_decisions_total{job="shop", instance="a", tenant_kind="named", tenant_id="acme", ratelimit_outcome="allowed"}
        values: 900x9 stale _x19 903x10
    promql_expr_test:
      - expr: sum(tenant:ratelimit_decisions:increase5m)
        eval_time: 31m
        exp_samples: [{value: 3}]

  - name: a restart that one scrape saw is counted whole once it passes its old value
    interval: 1m
    input_series:
      - series: ratelimit_decisions_total{job="shop", instance="a", tenant_kind="named", tenant_id="acme", ratelimit_outcome="denied"}
        values: 100x9 2 105x10
    promql_expr_test:
      - expr: sum(tenant:ratelimit_decisions:increase5m)
        eval_time: 12m
        exp_samples: [{value: 105}]
      - expr: sum(tenant:ratelimit_decisions:increase5m)
        eval_time: 16m
        exp_samples: [{value: 0}]

  - name: so is one that was seen only between evaluations
    interval: 30s
    input_series:
      - series: ratelimit_decisions_total{job="shop", instance="a", tenant_kind="named", tenant_id="acme", ratelimit_outcome="denied"}
        values: 100x18 2 105x10
    promql_expr_test:
      - expr: sum(tenant:ratelimit_decisions:increase5m)
        eval_time: 10m
        exp_samples: [{value: 105}]

  - name: so is one that was seen only as a drop between evaluations
    interval: 20s
    input_series:
      - series: ratelimit_decisions_total{job="shop", instance="a", tenant_kind="named", tenant_id="acme", ratelimit_outcome="denied"}
        values: 0x27 50 2 105x10
    promql_expr_test:
      - expr: sum(tenant:ratelimit_decisions:increase5m)
        eval_time: 10m
        exp_samples: [{value: 105}]

  - name: a restart that no scrape saw is told by the start time
    interval: 1m
    input_series:
      - series: ratelimit_decisions_total{job="shop", instance="a", tenant_kind="named", tenant_id="acme", ratelimit_outcome="denied"}
        values: 100x9 105x10
      - series: process_start_time_seconds{job="shop", instance="a"}
        values: 1000x9 1590x10
    promql_expr_test:
      - expr: sum(tenant:ratelimit_decisions:increase5m)
        eval_time: 12m
        exp_samples: [{value: 105}]
      - expr: sum(tenant:ratelimit_decisions:increase5m)
        eval_time: 15m
        exp_samples: [{value: 0}]

  - name: a start time that wobbles is no restart
    interval: 1m
    input_series:
      - series: ratelimit_decisions_total{job="shop", instance="a", tenant_kind="named", tenant_id="acme", ratelimit_outcome="denied"}
        values: 100x9 105x10
      - series: process_start_time_seconds{job="shop", instance="a"}
        values: 1000x9 1001x10
    promql_expr_test:
      - expr: sum(tenant:ratelimit_decisions:increase5m)
        eval_time: 12m
        exp_samples: [{value: 5}]

  - name: the limit is that a restart with no sign at all looks like growth
    interval: 1m
    input_series:
      - series: ratelimit_decisions_total{job="shop", instance="a", tenant_kind="named", tenant_id="acme", ratelimit_outcome="denied"}
        values: 100x9 105x10
    promql_expr_test:
      - expr: sum(tenant:ratelimit_decisions:increase5m)
        eval_time: 12m
        exp_samples: [{value: 5}]

  - name: what came before a restart is kept
    interval: 1m
    input_series:
      - series: ratelimit_decisions_total{job="shop", instance="a", tenant_kind="named", tenant_id="acme", ratelimit_outcome="denied"}
        values: 100x9 1000 7x10
    promql_expr_test:
      - expr: sum(tenant:ratelimit_decisions:increase5m)
        eval_time: 12m
        exp_samples: [{value: 907}]

  - name: a series that ends keeps its last counts, and comes back from zero
    interval: 1m
    input_series:
      - series: ratelimit_decisions_total{job="shop", instance="a", tenant_kind="named", tenant_id="acme", ratelimit_outcome="denied"}
        values: 70x8 100 stale _x9 105x10
      - series: ratelimit_store_healthy{job="shop", instance="a"}
        values: 1x30
    promql_expr_test:
      - expr: sum(tenant:ratelimit_decisions:increase5m)
        eval_time: 12m
        exp_samples: [{value: 30}]
      - expr: sum(tenant:ratelimit_decisions:increase5m)
        eval_time: 21m
        exp_samples: [{value: 105}]

  - name: a node that was not scraped has not started again
    interval: 1m
    input_series:
      - series: ratelimit_decisions_total{job="shop", instance="a", tenant_kind="named", tenant_id="acme", ratelimit_outcome="denied"}
        values: 100x9 stale _x9 105x10
      - series: ratelimit_store_healthy{job="shop", instance="a"}
        values: 1x9 stale _x9 1x10
      - series: process_start_time_seconds{job="shop", instance="a"}
        values: 1000x9 stale _x9 1000x10
    promql_expr_test:
      - expr: sum(tenant:ratelimit_decisions:increase5m)
        eval_time: 21m
        exp_samples: [{value: 5}]

  - name: a quiet limiter does not hide one that throttles
    interval: 1m
    input_series:
      - series: ratelimit_decisions_total{job="shop", instance="a", ratelimit_limiter="edge", tenant_kind="named", tenant_id="acme", ratelimit_outcome="allowed"}
        values: 0+1000x20
      - series: ratelimit_decisions_total{job="shop", instance="a", ratelimit_limiter="exports", tenant_kind="named", tenant_id="acme", ratelimit_outcome="denied"}
        values: 0+10x20
    alert_rule_test:
      - alertname: RateLimitTenantThrottled
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: info, job: shop, ratelimit_limiter: exports, tenant_id: acme}
            exp_annotations:
              summary: shop refuses 100% of calls from acme.
              runbook: docs/runbook.md#is-it-throttling-or-an-outage

  - name: one burst of failing open fires, and then clears
    interval: 1m
    input_series:
      - series: ratelimit_decisions_total{job="shop", instance="a", tenant_kind="named", tenant_id="acme", ratelimit_outcome="allowed"}
        values: 0+60x30
      - series: ratelimit_decisions_total{job="shop", instance="a", tenant_kind="named", tenant_id="acme", ratelimit_outcome="failed_open"}
        values: _x10 100x20
    alert_rule_test:
      - {alertname: RateLimitFailingOpen, eval_time: 9m, exp_alerts: []}
      - alertname: RateLimitFailingOpen
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: critical, job: shop}
            exp_annotations:
              summary: shop lets 25% of calls through unchecked.
              runbook: docs/runbook.md#redis-is-down
      - {alertname: RateLimitFailingOpen, eval_time: 15m, exp_alerts: []}

  - name: a stray fault is quiet
    interval: 1m
    input_series:
      - series: ratelimit_decisions_total{job="shop", instance="a", tenant_kind="named", tenant_id="acme", ratelimit_outcome="allowed"}
        values: 0+60x30
      - series: ratelimit_decisions_total{job="shop", instance="a", tenant_kind="named", tenant_id="acme", ratelimit_outcome="failed_open"}
        values: _x10 1x20
    alert_rule_test:
      - {alertname: RateLimitFailingOpen, eval_time: 12m, exp_alerts: []}

  - name: one degraded node fires
    interval: 1m
    input_series:
      - series: ratelimit_store_degraded_total{job="shop", instance="a"}
        values: 0x20
      - series: ratelimit_store_degraded_total{job="shop", instance="b"}
        values: 0x9 50+50x10
    alert_rule_test:
      - {alertname: RateLimitStoreDegraded, eval_time: 9m, exp_alerts: []}
      - alertname: RateLimitStoreDegraded
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, job: shop}
            exp_annotations:
              summary: shop applies limits on each node alone, so tenants can exceed them.
              runbook: docs/runbook.md#redis-is-down

  - name: a store that has recovered is quiet
    interval: 1m
    input_series:
      - series: ratelimit_store_degraded_total{job="shop", instance="a"}
        values: 0 50 100x20
    alert_rule_test:
      - {alertname: RateLimitStoreDegraded, eval_time: 10m, exp_alerts: []}

  - name: a policy that stays broken fires for its node
    interval: 1m
    input_series:
      - series: ratelimit_policy_healthy{job="shop", instance="a"}
        values: 1x20
      - series: ratelimit_policy_healthy{job="shop", instance="b"}
        values: 1x4 0x15
    alert_rule_test:
      - alertname: RateLimitPolicyReloadFailing
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, job: shop, instance: b}
            exp_annotations:
              summary: shop on b cannot reload its policy, and keeps the last good one.
              runbook: docs/runbook.md#the-policy-file-is-broken

  - name: a policy that is soon mended is quiet
    interval: 1m
    input_series:
      - series: ratelimit_policy_healthy{job="shop", instance="a"}
        values: 1x4 0x3 1x10
    alert_rule_test:
      - {alertname: RateLimitPolicyReloadFailing, eval_time: 8m, exp_alerts: []}
      - {alertname: RateLimitPolicyReloadFailing, eval_time: 10m, exp_alerts: []}

  - name: a first burst of refusals fires, summed over nodes and rules
    interval: 1m
    input_series:
      - series: ratelimit_decisions_total{job="shop", instance="a", tenant_kind="named", tenant_id="acme", ratelimit_outcome="allowed"}
        values: 0+6x30
      - series: ratelimit_decisions_total{job="shop", instance="a", tenant_kind="named", tenant_id="acme", ratelimit_outcome="denied", ratelimit_rule="main"}
        values: _x10 5x20
      - series: ratelimit_decisions_total{job="shop", instance="b", tenant_kind="named", tenant_id="acme", ratelimit_outcome="denied", ratelimit_rule="exports"}
        values: _x10 5x20
      - series: ratelimit_decisions_total{job="shop", instance="a", tenant_kind="named", tenant_id="globex", ratelimit_outcome="allowed"}
        values: 0+1000x30
    alert_rule_test:
      - alertname: RateLimitTenantThrottled
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: info, job: shop, tenant_id: acme}
            exp_annotations:
              summary: shop refuses 25% of calls from acme.
              runbook: docs/runbook.md#is-it-throttling-or-an-outage
      - {alertname: RateLimitTenantThrottled, eval_time: 15m, exp_alerts: []}

  - name: a small share, a few refusals, shadow denials and anonymous refusals are quiet
    interval: 1m
    input_series:
      - series: ratelimit_decisions_total{job="shop", instance="a", tenant_kind="named", tenant_id="acme", ratelimit_outcome="allowed"}
        values: 0+1000x20
      - series: ratelimit_decisions_total{job="shop", instance="a", tenant_kind="named", tenant_id="acme", ratelimit_outcome="denied"}
        values: 0+100x20
      - series: ratelimit_decisions_total{job="shop", instance="a", tenant_kind="named", tenant_id="globex", ratelimit_outcome="denied"}
        values: 0+1x20
      - series: ratelimit_decisions_total{job="shop", instance="a", tenant_kind="named", tenant_id="initech", ratelimit_outcome="shadow_denied"}
        values: 0+100x20
      - series: ratelimit_decisions_total{job="shop", instance="a", tenant_kind="anonymous", ratelimit_outcome="denied"}
        values: 0+100x20
    alert_rule_test:
      - {alertname: RateLimitTenantThrottled, eval_time: 15m, exp_alerts: []}

  - name: losing the tenants fires, however many direct keys there are
    interval: 1m
    input_series:
      - series: ratelimit_decisions_total{job="shop", instance="a", tenant_kind="named", tenant_id="acme", ratelimit_outcome="allowed"}
        values: 0+100x9 900x20
      - series: ratelimit_decisions_total{job="shop", instance="a", tenant_kind="anonymous", ratelimit_outcome="allowed"}
        values: _x10 10+10x20
      - series: ratelimit_decisions_total{job="shop", instance="a", tenant_kind="anonymous", ratelimit_outcome="denied"}
        values: _x10 90+90x20
      - series: ratelimit_decisions_total{job="shop", instance="a", tenant_kind="key", ratelimit_outcome="allowed"}
        values: 0+1000x30
    alert_rule_test:
      - {alertname: RateLimitTrafficAnonymous, eval_time: 9m, exp_alerts: []}
      - alertname: RateLimitTrafficAnonymous
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, job: shop}
            exp_annotations:
              summary: 100% of calls to shop have no tenant.
              runbook: docs/runbook.md#nearly-all-traffic-is-anonymous

  - name: mixed traffic, and a trickle that is all anonymous, are quiet
    interval: 1m
    input_series:
      - series: ratelimit_decisions_total{job="shop", instance="a", tenant_kind="anonymous", ratelimit_outcome="allowed"}
        values: 0+900x20
      - series: ratelimit_decisions_total{job="shop", instance="a", tenant_kind="named", tenant_id="acme", ratelimit_outcome="allowed"}
        values: 0+50x20
      - series: ratelimit_decisions_total{job="shop", instance="a", tenant_kind="overflow", ratelimit_outcome="allowed"}
        values: 0+50x20
      - series: ratelimit_decisions_total{job="idle", instance="a", tenant_kind="anonymous", ratelimit_outcome="allowed"}
        values: 0+10x20
    alert_rule_test:
      - {alertname: RateLimitTrafficAnonymous, eval_time: 15m, exp_alerts: []}

  - name: a full server fires, blames no budget, and then clears
    interval: 1m
    input_series:
      - series: ratelimit_decisions_total{job="shop", instance="a", tenant_kind="named", tenant_id="acme", ratelimit_outcome="allowed"}
        values: 0+300x30
      - series: ratelimit_decisions_total{job="shop", instance="a", tenant_kind="named", tenant_id="acme", ratelimit_outcome="denied", ratelimit_rule="capacity"}
        values: 0+100x15 1500x15
      - series: ratelimit_capacity_refused_total{job="shop", instance="a"}
        values: 0+100x15 1500x15
      - series: ratelimit_capacity_calls_total{job="shop", instance="a"}
        values: 0+400x15 6300+300x14
      - series: ratelimit_capacity_refused_light_total{job="shop", instance="a"}
        values: 0+100x15 1500x15
    alert_rule_test:
      - alertname: RateLimitServerFull
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, job: shop}
            exp_annotations:
              summary: shop is full, and refuses 25% of calls for capacity.
              runbook: docs/runbook.md#the-server-is-full
      - {alertname: RateLimitTenantThrottled, eval_time: 15m, exp_alerts: []}
      - {alertname: RateLimitTenantThrottled, eval_time: 19m, exp_alerts: []}
      - {alertname: RateLimitServerFull, eval_time: 21m, exp_alerts: []}

  - name: a spent budget still fires on a full server, with its own share
    interval: 1m
    input_series:
      - series: ratelimit_decisions_total{job="shop", instance="a", tenant_kind="named", tenant_id="acme", ratelimit_outcome="allowed"}
        values: 0+200x20
      - series: ratelimit_decisions_total{job="shop", instance="a", tenant_kind="named", tenant_id="acme", ratelimit_outcome="denied", ratelimit_rule="main"}
        values: 0+80x20
      - series: ratelimit_decisions_total{job="shop", instance="a", tenant_kind="named", tenant_id="acme", ratelimit_outcome="denied", ratelimit_rule="capacity"}
        values: 0+120x20
      - series: ratelimit_capacity_refused_total{job="shop", instance="a"}
        values: 0+120x20
      - series: ratelimit_capacity_calls_total{job="shop", instance="a"}
        values: 0+320x20
      - series: ratelimit_capacity_refused_light_total{job="shop", instance="a"}
        values: 0+120x20
    alert_rule_test:
      - alertname: RateLimitServerFull
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, job: shop}
            exp_annotations:
              summary: shop is full, and refuses 37.5% of calls for capacity.
              runbook: docs/runbook.md#the-server-is-full
      - alertname: RateLimitTenantThrottled
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: info, job: shop, tenant_id: acme}
            exp_annotations:
              summary: shop refuses 20% of calls from acme.
              runbook: docs/runbook.md#is-it-throttling-or-an-outage

  - name: a rule or quota named capacity is a budget, even while a capacity in shadow is full
    interval: 1m
    input_series:
      - series: ratelimit_decisions_total{job="shop", instance="a", tenant_kind="named", tenant_id="acme", ratelimit_outcome="allowed"}
        values: 0+300x20
      - series: ratelimit_decisions_total{job="shop", instance="a", tenant_kind="named", tenant_id="acme", ratelimit_outcome="denied", ratelimit_rule="capacity", ratelimit_reason="rate"}
        values: 0+100x20
      - series: ratelimit_decisions_total{job="shop", instance="a", tenant_kind="key", ratelimit_outcome="denied", ratelimit_rule="capacity"}
        values: 0+100x20
      - series: ratelimit_capacity_refused_total{job="shop", instance="a"}
        values: 0+50x20
      - series: ratelimit_capacity_calls_total{job="shop", instance="a"}
        values: 0+300x20
    alert_rule_test:
      - {alertname: RateLimitServerFull, eval_time: 15m, exp_alerts: []}
      - alertname: RateLimitTenantThrottled
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: info, job: shop, tenant_id: acme}
            exp_annotations:
              summary: shop refuses 25% of calls from acme.
              runbook: docs/runbook.md#is-it-throttling-or-an-outage

  - name: a capacity in shadow is quiet
    interval: 1m
    input_series:
      - series: ratelimit_decisions_total{job="shop", instance="a", tenant_kind="named", tenant_id="acme", ratelimit_outcome="allowed"}
        values: 0+300x20
      - series: ratelimit_decisions_total{job="shop", instance="a", tenant_kind="named", tenant_id="acme", ratelimit_outcome="shadow_denied", ratelimit_rule="capacity"}
        values: 0+100x20
      - series: ratelimit_capacity_refused_total{job="shop", instance="a"}
        values: 0+100x20
      - series: ratelimit_capacity_calls_total{job="shop", instance="a"}
        values: 0+400x20
    alert_rule_test:
      - {alertname: RateLimitServerFull, eval_time: 15m, exp_alerts: []}

  - name: a full pool is named, and a pool in shadow beside it is quiet
    interval: 1m
    input_series:
      - series: ratelimit_decisions_total{job="shop", instance="a", tenant_kind="named", tenant_id="acme", ratelimit_outcome="allowed"}
        values: 0+200x20
      - series: ratelimit_decisions_total{job="shop", instance="a", tenant_kind="named", tenant_id="acme", ratelimit_outcome="denied", ratelimit_rule="capacity", ratelimit_pool="db"}
        values: 0+100x20
      - series: ratelimit_decisions_total{job="shop", instance="a", tenant_kind="named", tenant_id="acme", ratelimit_outcome="shadow_denied", ratelimit_rule="capacity", ratelimit_pool="partner"}
        values: 0+100x20
      - series: ratelimit_capacity_refused_total{job="shop", instance="a"}
        values: 0x20
      - series: ratelimit_capacity_refused_total{job="shop", instance="a", ratelimit_pool="db"}
        values: 0+100x20
      - series: ratelimit_capacity_refused_total{job="shop", instance="a", ratelimit_pool="partner"}
        values: 0+100x20
      - series: ratelimit_capacity_calls_total{job="shop", instance="a", ratelimit_pool="db"}
        values: 0+400x20
      - series: ratelimit_capacity_calls_total{job="shop", instance="a", ratelimit_pool="partner"}
        values: 0+400x20
      - series: ratelimit_capacity_refused_light_total{job="shop", instance="a", ratelimit_pool="db"}
        values: 0+100x20
    alert_rule_test:
      - alertname: RateLimitServerFull
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, job: shop, ratelimit_pool: db}
            exp_annotations:
              summary: shop is full in pool db, and refuses 25% of calls for capacity.
              runbook: docs/runbook.md#the-server-is-full
      - {alertname: RateLimitTenantThrottled, eval_time: 15m, exp_alerts: []}

  - name: a small share refused for capacity is quiet
    interval: 1m
    input_series:
      - series: ratelimit_decisions_total{job="shop", instance="a", tenant_kind="named", tenant_id="acme", ratelimit_outcome="allowed"}
        values: 0+5000x20
      - series: ratelimit_decisions_total{job="shop", instance="a", tenant_kind="named", tenant_id="acme", ratelimit_outcome="denied", ratelimit_rule="capacity"}
        values: 0+20x20
      - series: ratelimit_capacity_refused_total{job="shop", instance="a"}
        values: 0+20x20
      - series: ratelimit_capacity_calls_total{job="shop", instance="a"}
        values: 0+5020x20
      - series: ratelimit_capacity_refused_light_total{job="shop", instance="a"}
        values: 0+20x20
    alert_rule_test:
      - {alertname: RateLimitServerFull, eval_time: 15m, exp_alerts: []}

  - name: a culprit that is refused alone is named, and is no warning
    interval: 1m
    input_series:
      - series: ratelimit_capacity_calls_total{job="shop", instance="a"}
        values: 0+400x20
      - series: ratelimit_capacity_refused_total{job="shop", instance="a"}
        values: 0+100x20
      - series: ratelimit_decisions_total{job="shop", instance="a", tenant_kind="named", tenant_id="acme", ratelimit_outcome="denied", ratelimit_rule="capacity"}
        values: 0+99x20
      - series: ratelimit_decisions_total{job="shop", instance="a", tenant_kind="named", tenant_id="globex", ratelimit_outcome="denied", ratelimit_rule="capacity"}
        values: 0+1x20
      - series: ratelimit_capacity_refused_light_total{job="shop", instance="a"}
        values: 0+1x20
    alert_rule_test:
      - {alertname: RateLimitServerFull, eval_time: 15m, exp_alerts: []}
      - alertname: RateLimitTenantOverShare
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: info, job: shop, tenant_kind: named, tenant_id: acme}
            exp_annotations:
              summary: shop is full, but refuses only acme, which asks for more than its share.
              runbook: docs/runbook.md#the-server-is-full

  - name: a light tenant that is refused alone is no culprit
    interval: 1m
    input_series:
      - series: ratelimit_capacity_calls_total{job="shop", instance="a"}
        values: 0+400x20
      - series: ratelimit_capacity_refused_total{job="shop", instance="a"}
        values: 0+100x20
      - series: ratelimit_decisions_total{job="shop", instance="a", tenant_kind="named", tenant_id="acme", ratelimit_outcome="denied", ratelimit_rule="capacity"}
        values: 0+100x20
      - series: ratelimit_capacity_refused_light_total{job="shop", instance="a"}
        values: 0+100x20
    alert_rule_test:
      - alertname: RateLimitServerFull
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, job: shop}
            exp_annotations:
              summary: shop is full, and refuses 25% of calls for capacity.
              runbook: docs/runbook.md#the-server-is-full
      - {alertname: RateLimitTenantOverShare, eval_time: 15m, exp_alerts: []}

  - name: refusals of several heavy tenants are a warning
    interval: 1m
    input_series:
      - series: ratelimit_capacity_calls_total{job="shop", instance="a"}
        values: 0+400x20
      - series: ratelimit_capacity_refused_total{job="shop", instance="a"}
        values: 0+100x20
      - series: ratelimit_decisions_total{job="shop", instance="a", tenant_kind="named", tenant_id="acme", ratelimit_outcome="denied", ratelimit_rule="capacity"}
        values: 0+90x20
      - series: ratelimit_decisions_total{job="shop", instance="a", tenant_kind="named", tenant_id="globex", ratelimit_outcome="denied", ratelimit_rule="capacity"}
        values: 0+10x20
    alert_rule_test:
      - alertname: RateLimitServerFull
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, job: shop}
            exp_annotations:
              summary: shop is full, and refuses 25% of calls for capacity.
              runbook: docs/runbook.md#the-server-is-full
      - {alertname: RateLimitTenantOverShare, eval_time: 15m, exp_alerts: []}

  - name: overflow is no culprit
    interval: 1m
    input_series:
      - series: ratelimit_capacity_calls_total{job="shop", instance="a"}
        values: 0+400x20
      - series: ratelimit_capacity_refused_total{job="shop", instance="a"}
        values: 0+100x20
      - series: ratelimit_decisions_total{job="shop", instance="a", tenant_kind="overflow", ratelimit_outcome="denied", ratelimit_rule="capacity"}
        values: 0+100x20
    alert_rule_test:
      - alertname: RateLimitServerFull
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, job: shop}
            exp_annotations:
              summary: shop is full, and refuses 25% of calls for capacity.
              runbook: docs/runbook.md#the-server-is-full
      - {alertname: RateLimitTenantOverShare, eval_time: 15m, exp_alerts: []}

  - name: a small pool that is full fires on a busy server
    interval: 1m
    input_series:
      - series: ratelimit_decisions_total{job="shop", instance="a", tenant_kind="named", tenant_id="acme", ratelimit_outcome="allowed"}
        values: 0+100000x20
      - series: ratelimit_capacity_calls_total{job="shop", instance="a"}
        values: 0+100000x20
      - series: ratelimit_capacity_calls_total{job="shop", instance="a", ratelimit_pool="db"}
        values: 0+40x20
      - series: ratelimit_capacity_refused_total{job="shop", instance="a", ratelimit_pool="db"}
        values: 0+20x20
      - series: ratelimit_decisions_total{job="shop", instance="a", tenant_kind="named", tenant_id="acme", ratelimit_outcome="denied", ratelimit_rule="capacity", ratelimit_pool="db"}
        values: 0+10x20
      - series: ratelimit_decisions_total{job="shop", instance="a", tenant_kind="named", tenant_id="globex", ratelimit_outcome="denied", ratelimit_rule="capacity", ratelimit_pool="db"}
        values: 0+10x20
    alert_rule_test:
      - alertname: RateLimitServerFull
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, job: shop, ratelimit_pool: db}
            exp_annotations:
              summary: shop is full in pool db, and refuses 50% of calls for capacity.
              runbook: docs/runbook.md#the-server-is-full

  - name: one lost unit fires at once, and for an hour
    interval: 1m
    input_series:
      - series: ratelimit_charges_lost_total{job="shop", instance="a"}
        values: 0x99 1x100
      - series: ratelimit_charges_lost_total{job="shop", instance="b"}
        values: 0x200
    alert_rule_test:
      - {alertname: RateLimitUsageLost, eval_time: 99m, exp_alerts: []}
      - alertname: RateLimitUsageLost
        eval_time: 100m
        exp_alerts: &usage-lost
          - exp_labels: {severity: critical, job: shop}
            exp_annotations:
              summary: shop served units that are missing from its record of usage, so bills may be short.
              runbook: docs/runbook.md#usage-was-lost
      - {alertname: RateLimitUsageLost, eval_time: 155m, exp_alerts: *usage-lost}
      - {alertname: RateLimitUsageLost, eval_time: 165m, exp_alerts: []}

  - name: a loss before the first scrape fires, even if the node then stops
    interval: 1m
    input_series:
      - series: ratelimit_charges_lost_total{job="shop", instance="a"}
        values: _x10 5000x2 stale
    alert_rule_test:
      - {alertname: RateLimitUsageLost, eval_time: 10m, exp_alerts: *usage-lost}
      - {alertname: RateLimitUsageLost, eval_time: 50m, exp_alerts: *usage-lost}
      - {alertname: RateLimitUsageLost, eval_time: 80m, exp_alerts: []}

  - name: an old loss stays quiet after missed scrapes, and after a restart
    interval: 1m
    input_series:
      - series: ratelimit_charges_lost_total{job="shop", instance="a"}
        values: 7x89 _x20 7x69 0x20
    alert_rule_test:
      - {alertname: RateLimitUsageLost, eval_time: 115m, exp_alerts: []}
      - {alertname: RateLimitUsageLost, eval_time: 165m, exp_alerts: []}
      - {alertname: RateLimitUsageLost, eval_time: 190m, exp_alerts: []}
