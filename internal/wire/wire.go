// Package wire holds what the interceptors write and the gateway reads.
package wire

import (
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
	HTTPLimit     = "X-Ratelimit-Limit"
	HTTPRemaining = "X-Ratelimit-Remaining"
	HTTPReset     = "X-Ratelimit-Reset"
)

// A Refusal is the error for a refusal that was made in this process. Another
// service's refusal, which a handler may pass on, has the same status but says
// nothing about this caller's budget.
type Refusal struct {
	Status *status.Status
	// Announced is set once the trailer is taken care of. Metadata appends, so a
	// second limiter further out in the chain must not write it again.
	Announced bool
}

func (r *Refusal) Error() string { return r.Status.String() }

// GRPCStatus gives package status the refusal's own.
func (r *Refusal) GRPCStatus() *status.Status { return r.Status }

// Unwrap returns the plain error for the status, so that errors.Is works as it does on those.
func (r *Refusal) Unwrap() error { return r.Status.Err() }

// Undecided returns the status for a call that the limiter made no decision on.
// Either its caller has gone, or it asked for a reserve that is out of range.
func Undecided(cause error) error {
	if s := status.FromContextError(cause); s.Code() != codes.Unknown {
		return s.Err()
	}
	return status.Error(codes.InvalidArgument, cause.Error())
}
