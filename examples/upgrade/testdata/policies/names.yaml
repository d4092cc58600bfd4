# Each name here looks like something else, or is a word that a later release could want.
default:
  limit: 600
  window: 1m
  rules:
    - {name: null, limit: 11, window: 1s}
    - {name: capacity, limit: 12, window: 1s}
    - {name: weight, methods: /shop.v1.Search/*, per: method, limit: 13, window: 1s}
    - {name: overflow, methods: [/auth.v1.Auth/Login], per: address, limit: 14, window: 1s, standalone: true}
plans:
  default: {limit: 21}
  auto: {limit: 22}
tenants:
  "trial-*": {limit: 1}
  007: {limit: 2}
  1e3: {limit: 3}
  true: {limit: 4}
  null: {limit: 5}
  " padded ": {plan: auto}
  anonymous: {plan: default}
  empty: {}
