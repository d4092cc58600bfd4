package policy

import (
	"time"

	"github.com/tenantlimit/tenantlimit/internal/duration"
)

const maxHold = time.Minute

// Refusals says how refused calls are answered. The zero value answers them at once.
type Refusals struct {
	_ struct{}

	// Hold is the longest that a refusal is delayed, up to a minute, once a tenant has
	// had ten in a second. It slows down callers that retry at once. Whole seconds
	// suit HTTP best, because Retry-After has no fractions.
	Hold time.Duration
}

// compile returns the longest hold.
func (r *Refusals) compile(ps *problems, at *path) time.Duration {
	if r.Hold < 0 || r.Hold > maxHold {
		ps.add(at.to("hold"), "%s is out of range: a hold runs from 0s to 1m", duration.Format(r.Hold))
	}
	return r.Hold
}
