package tenantlimit

import (
	"context"
	"log/slog"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/internal/text"
	"github.com/tenantlimit/tenantlimit/store"
)

// Admit decides a call, and charges it if it is allowed. Call release when the
// work is done: it is never nil, and may be called more than once.
//
// A refusal is not an error. On a fault, Admit returns the error together with
// a Decision that allows. If ctx has ended, it returns ctx's error and a
// Decision that does not.
func (l *Limiter) Admit(ctx context.Context, c Call) (d Decision, release func(), err error) {
	if err := ctx.Err(); err != nil {
		return Decision{}, nothingToRelease, err
	}
	table, row := l.table.Load(), l.tally.known(c.Tenant)
	method := table.Methods.Find(c.Method)
	if method.Exempt {
		return Decision{Allowed: true, Outcome: OutcomeAllowed}, nothingToRelease, nil
	}
	profile, known := table.Profile(c.Tenant, c.Plan)
	if !known {
		l.reportUnknownPlan(c.Plan)
	}

	counters := profile.Ready(method)
	if counters == nil || c.Cost > 0 {
		call := compiled.Call{Method: method, Name: c.Method, Address: c.Address, Cost: costOf(&c, method)}
		counters = profile.AppendCounters(make([]store.Counter, 0, stackCounters), &call)
	}
	switch release = nothingToRelease; {
	case profile.MaxInFlight > 0:
		release, err = l.decideInFlight(ctx, c.Tenant, profile, counters, &d)
	case len(counters) == 1 && l.backend.memory != nil && !counters[0].Shadow && counters[0].Cost <= counters[0].Limit:
		err = l.decideOne(ctx, c.Tenant, counters, &d)
	default:
		err = l.decide(ctx, take, c.Tenant, counters, &d)
	}
	l.tally.count(row, c.Tenant, profile, &d)
	if list := l.observers.list.Load(); list != nil && d.Outcome != 0 {
		l.notify(*list, &c, &d)
	}
	return d, release, err
}

func nothingToRelease() {}

func costOf(c *Call, m *compiled.Method) int64 {
	if c.Cost > 0 {
		return c.Cost
	}
	return max(m.Cost, 1)
}

func (l *Limiter) reportUnknownPlan(plan string) {
	l.unknownPlans.Warn(l.options.logger, "tenantlimit: a call named an unknown plan; the default applies", func() []slog.Attr {
		return []slog.Attr{slog.String("plan", text.Label(plan))}
	})
}
