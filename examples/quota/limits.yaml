default:
  limit: 600
  window: 1m
  rules:
    - {name: monthly, unit: tokens, limit: 50, period: month}
plans:
  pro:
    rules:
      - {name: monthly, limit: 5000000}
tenants:
  globex: {plan: pro, zone: America/New_York, anchor: 2025-01-31}
