package store

import (
	"context"
	"fmt"

	"github.com/tenantlimit/tenantlimit/internal/memory"
)

// Grant implements [Ledger].
func (m *Memory) Grant(_ context.Context, group string, c Counter) error {
	if c.Kind != Periodic {
		return fmt.Errorf("store: counter %q has no period to grant units in", c.Name)
	}
	if err := c.validateAnyCost(); err != nil {
		return err
	}
	list := claimsFor([]Counter{c})
	defer list.release()
	ref := m.table.Open(group)
	return m.table.Grant(&ref, list.claims[0], m.table.Now())
}

// Renew implements [Ledger]. If one lease finds the store full, the others are still renewed.
func (m *Memory) Renew(_ context.Context, group string, leases []Lease) error {
	list := claimsFor(nil)
	defer list.release()
	renewals := make([]memory.Renewal, 0, usualClaims)
	for i := range leases {
		l := &leases[i]
		if err := validateLease(l); err != nil {
			return err
		}
		renewals = append(renewals, memory.Renewal{Span: l.Span, Held: l.Held, Spent: l.Spent, Ended: l.Ended})
		list.add(&l.Counter)
	}
	ref := m.table.Open(group)
	return m.table.Renew(&ref, list.claims, renewals, m.table.Now())
}

func validateLease(l *Lease) error {
	c := l.Counter
	if c.Kind == Rolling || c.Lease == 0 {
		return fmt.Errorf("store: counter %q has no lease to renew", c.Name)
	}
	if l.Held < 0 || l.Held > MaxLimit || l.Spent < 0 {
		return fmt.Errorf("store: a lease of counter %q is out of bounds: held %d, spent %d", c.Name, l.Held, l.Spent)
	}
	c.Cost = 1
	return c.Validate()
}

func periodUsage(u memory.SpanUsage) PeriodUsage {
	if u.Span == nil {
		return PeriodUsage{}
	}
	return PeriodUsage{Start: u.Span.Start, End: u.Span.End, Used: u.Used, Reserved: u.Reserved, Granted: u.Granted}
}
