// Package wire names the metadata that the interceptors write and the gateway reads.
package wire

// The metadata keys.
const (
	RetryAfter = "retry-after"
	Limit      = "x-ratelimit-limit"
	Remaining  = "x-ratelimit-remaining"
	Reset      = "x-ratelimit-reset"
	Pushback   = "grpc-retry-pushback-ms"
)
