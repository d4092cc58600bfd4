default:
  limit: 600
  window: 1m
