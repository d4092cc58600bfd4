# The window is long, so that no budget comes back during the test.
default: {limit: 5, window: 1h}
anonymous: {limit: 3}
