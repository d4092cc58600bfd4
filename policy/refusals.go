package policy

import (
	"time"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/internal/duration"
)

const (
	maxHold        = time.Minute
	maxSharedHolds = 4096
)

// Refusals says how refused calls are answered. The zero value answers them at once.
type Refusals struct {
	_ struct{}

	// Hold is the longest that a refusal is delayed, up to a minute, once a tenant has
	// had ten in a second. It slows down callers that retry at once. Whole seconds
	// suit HTTP best, because Retry-After has no fractions.
	Hold time.Duration
	// Shared is how many refusals each node may hold at once on connections that several
	// tenants use, such as those of a proxy. The default is 0, and the most is 4,096.
	// Each keeps a connection or a stream, so stay well below what the proxy has.
	Shared int64
}

func (r *Refusals) compile(ps *problems, at *path) compiled.Refusals {
	if r.Hold < 0 || r.Hold > maxHold {
		ps.add(at.to("hold"), "%s is out of range: a hold runs from 0s to 1m", duration.Format(r.Hold))
	}
	if r.Shared < 0 || r.Shared > maxSharedHolds {
		ps.add(at.to("shared"), "%d is out of range: it runs from 0 to 4,096", r.Shared)
	}
	return compiled.Refusals{Hold: r.Hold, Shared: int(r.Shared)}
}
