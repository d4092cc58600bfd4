%YAML 1.1
---
version: "1"
default: {limit: 6_000, window: 1d12h, burst: "50", shadow: no}
tenants:
  signed: {limit: +5, window: 1.5s}
  largest: {limit: 1000000000000, window: 366d}
  shortest: {limit: 1, window: 1ms, burst: 1}
  switches: {shadow: on, unlimited: False, concurrency: unlimited}
...
