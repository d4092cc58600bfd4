# The gateway's routes. Kept out of shop.proto so that it needs no imports.
type: google.api.Service
config_version: 3

http:
  rules:
    - {selector: shop.v1.Search.Query, get: /v1/search}
    - {selector: shop.v1.Reports.Export, get: /v1/reports/export}
    - {selector: shop.v1.Assistant.Ask, get: /v1/ask}
    - {selector: shop.v1.Status.Get, get: /v1/status}
