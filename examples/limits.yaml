version: 1               # optional
default:                 # required: every tenant not listed
  limit: 600
  window: 1m
anonymous:               # ONE budget shared by all calls with no tenant
  limit: 60
  rules:
    - {name: login, methods: [/auth.v1.Auth/Login], per: address, limit: 10, window: 5m, standalone: true}
    - {name: all-logins, methods: [/auth.v1.Auth/Login], limit: 1000, window: 1m}    # backstop for all addresses
plans:
  pro:
    limit: 6000
    burst: 500
    concurrency: 200                       # calls and streams in flight, on each node
    messages: {limit: 1000, window: 1s}    # messages received on streams; paced, or `refuse: true`
    rules:
      - {name: daily, limit: 1000000, window: 1d, algorithm: fixed}
      - {name: exports, methods: [/shop.v1.Reports/*], limit: 10, window: 1h}
      - {name: each-search, methods: [/shop.v1.Search/*], per: method, limit: 50, window: 1s, shadow: true}
tenants:
  acme: {plan: pro}
  globex: {plan: pro, limit: 9000, rules: [{name: exports, disabled: true}]}
  initech: {limit: 100}
  internal: {unlimited: true}
  spammer: {limit: 0}
costs:
  /shop.v1.Search/Query: 5
exempt: [/shop.v1.Status/*]                # added to gRPC health
