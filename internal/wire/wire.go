// Package wire writes a decision as a caller sees it, and reads it back: the headers, and a refusal's status.
package wire

import (
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// The metadata keys.
const (
	RetryAfter = "retry-after"
	Limit      = "x-ratelimit-limit"
	Remaining  = "x-ratelimit-remaining"
	Reset      = "x-ratelimit-reset"
	Pushback   = "grpc-retry-pushback-ms"
)

// These are the same keys as net/http spells them.
const (
	HTTPRetryAfter = "Retry-After"
	HTTPLimit      = "X-Ratelimit-Limit"
	HTTPRemaining  = "X-Ratelimit-Remaining"
	HTTPReset      = "X-Ratelimit-Reset"
)

// Paced is the metadata key by which package pace asks for every refusal to have its trailer.
const Paced = "x-ratelimit-paced"

// Admitted is the trailer of a call whose handler passed on another server's refusal. That status says
// that no handler ran, which is untrue of this call, so package pace must not send it again.
const Admitted = "x-ratelimit-admitted"

// A request with the header HTTPPaced gets HTTPAdmitted in its response if it reaches a handler. That tells
// the limiter's own 429 from one that a handler has copied, headers and all, from another server.
const (
	HTTPPaced    = "X-Ratelimit-Paced"
	HTTPAdmitted = "X-Ratelimit-Admitted"
)

// Undecided returns the status for a call that the limiter made no decision on.
// Either its caller has gone, or it asked for a reserve that is out of range.
func Undecided(cause error) error {
	if s := status.FromContextError(cause); s.Code() != codes.Unknown {
		return s.Err()
	}
	return status.Error(codes.InvalidArgument, cause.Error())
}

// retrySeconds is a wait as Retry-After gives it. It is 0 only if a hold has taken all of the wait.
func retrySeconds(wait time.Duration, waitOver bool) int64 {
	if waitOver {
		return 0
	}
	return max(ceil(wait, time.Second), 1)
}

// ceil returns d in units, rounded up.
func ceil(d, unit time.Duration) int64 {
	units := int64(d / unit)
	if d%unit > 0 {
		units++
	}
	return units
}
