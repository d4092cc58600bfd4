# Edit this while the server runs: a change takes effect within a second, and
# a mistake is logged and changes nothing.

default:          # every tenant not listed below, such as acme
  limit: 5
  window: 1m
  rules:          # the assistant's words, for the tenant and for each of its users
    - {name: tokens, methods: /shop.v1.Assistant/*, unit: tokens, limit: 100, window: 1m, reserve: 5}
    - {name: user-tokens, methods: /shop.v1.Assistant/*, unit: tokens, per: key, key: user, limit: 25, window: 1m, reserve: 5}

anonymous:        # one budget, shared by all calls with no token
  limit: 3

tenants:
  globex:
    limit: 60
    burst: 10     # and no more than 10 in any 10 s
  ops:
    unlimited: true

exempt:           # gRPC health always is
  - /shop.v1.Status/*
  - /grpc.reflection.v1.ServerReflection/*   # which grpcurl calls first
