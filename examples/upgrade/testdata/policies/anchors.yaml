default: &base {limit: 600, window: 1m}
anonymous: *base
plans:
  pro: &pro
    <<: *base
    limit: 6000
    messages: {limit: 10, window: 500ms, refuse: yes}
    rules: [&daily {name: daily, limit: 100000, window: 1d, algorithm: fixed}]
tenants:
  merged: {<<: [{window: 1s}, *pro], algorithm: exact}
  ? explicit
  : {plan: pro, rules: [{<<: *daily, limit: 5}]}
  without: {plan: pro, rules: [{name: daily, disabled: true}]}
costs: {/shop.v1.Search/*: 2, /shop.v1.Search/Query: 5}
exempt: /shop.v1.Status/*
