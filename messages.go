package tenantlimit

import (
	"context"
	"slices"
	"time"

	"google.golang.org/grpc/status"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/store"
)

// pacingCheck is the longest that a paced stream goes without seeing a change
// of policy.
const pacingCheck = 250 * time.Millisecond

// An inbox charges the messages of one stream. gRPC has one goroutine receive
// at a time.
type inbox struct {
	limiter *Limiter
	call    Call

	table    *compiled.Table // what the rest was worked out from
	profile  *compiled.Profile
	counters []store.Counter
}

// admit returns once a message may be handled, or with the status that ends the
// stream. While it waits nothing is read, so flow control slows the sender.
func (in *inbox) admit(ctx context.Context) (refusal *Decision, err error) {
	l := in.limiter
	for waited := false; ; waited = true {
		in.followPolicy()
		var d Decision
		if err := l.decide(ctx, take, in.call.Tenant, in.counters, &d); d.Outcome == 0 {
			return nil, status.FromContextError(err).Err()
		}
		switch {
		case d.Outcome == OutcomeAllowed:
			return nil, nil
		case d.Allowed:
			l.tally.count(nil, in.call.Tenant, in.profile, &d)
			return nil, nil
		case in.profile.RefuseMessages || d.Reason.permanent():
			l.tally.count(nil, in.call.Tenant, in.profile, &d)
			return new(d), d.Err()
		case !waited:
			l.paced.Add(1)
		}
		select {
		case <-time.After(min(d.RetryAfter, pacingCheck)):
		case <-ctx.Done():
			return nil, status.FromContextError(ctx.Err()).Err()
		}
	}
}

func (in *inbox) followPolicy() {
	table := in.limiter.table.Load()
	if table == in.table {
		return
	}
	in.table, in.counters = table, nil
	method := table.Methods.Find(in.call.Method)
	if method.Exempt {
		return
	}
	in.profile, _ = table.Profile(in.call.Tenant, in.call.Plan)

	// A stream that would now be blocked from opening ends at its next message.
	opening := in.profile.AppendCounters(nil, &compiled.Call{Method: method, Cost: 1})
	blocks := slices.DeleteFunc(opening, func(c store.Counter) bool { return c.Limit > 0 || c.Shadow })
	in.counters = slices.Concat(blocks, in.profile.Messages.Counters)
}
