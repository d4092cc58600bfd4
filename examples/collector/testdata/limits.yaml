# The window is long, so that no budget comes back during the test.
default: {limit: 5, window: 1h}
anonymous: {limit: 3}
# The rest makes the server report the metrics of a limit in shadow, a capacity and held refusals.
tenants:
  ops: {limit: 1, shadow: true}
capacity: {concurrency: 8}
refusals: {hold: 10ms}
