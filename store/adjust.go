package store

import (
	"context"

	"github.com/tenantlimit/tenantlimit/store/internal/window"
)

// Refund implements [Adjuster].
func (m *Memory) Refund(_ context.Context, group string, counters []Counter, receipts []Receipt) error {
	for i := range counters {
		if err := counters[i].Validate(); err != nil {
			return err
		}
	}
	for i := range counters {
		if counters[i].Kind != Rolling {
			m.refundQuota(group, &counters[i], receipts[i])
			continue
		}
		k, p := m.keys.find(group, &counters[i])
		charge := receipt{key: k, stamp: receipts[i].Stamp}
		if p != nil && charge.public() == receipts[i] {
			m.refund(charge, &counters[i])
		}
	}
	return nil
}

// refund takes back c's cost from a charge, if that still counts.
func (m *Memory) refund(charge receipt, c *Counter) {
	request := c.request()
	for {
		p := charge.key.page.Load()
		if p == nil {
			return
		}
		var v window.View
		v.Read(p, m.now(), p.Window())
		if charge.stamp <= v.Now()-p.Window() || charge.stamp < charge.key.since.Load() {
			return // The units have expired, and their slot may be gone.
		}
		next, ok := v.Refund(&request, charge.stamp)
		if ok {
			ok = m.replace(charge.key, p, next)
		}
		if ok {
			return
		}
	}
}

// Overdraw implements [Adjuster]. If one counter finds the store full, the others
// are still charged.
func (m *Memory) Overdraw(_ context.Context, group string, counters []Counter, results []Result) (fault error) {
	for _, c := range counters {
		if err := c.validateAnyCost(); err != nil {
			return err
		}
	}
	for i := range counters {
		if err := m.overdraw(group, &counters[i], &results[i]); err != nil {
			fault = err
		}
	}
	return fault
}

// validateAnyCost is Validate for a counter whose cost may be above its limit, up to MaxLimit.
func (c *Counter) validateAnyCost() error {
	within := *c
	if c.Cost <= MaxLimit {
		within.Cost = min(c.Cost, c.Limit)
	}
	return within.Validate()
}

func (m *Memory) overdraw(group string, c *Counter, r *Result) (err error) {
	if c.Kind != Rolling {
		return m.overdrawQuota(group, c, r)
	}
	oneUnit, request := *c, c.request()
	oneUnit.Cost = 1
	var a attempt
	for a.receipt.key == nil {
		m.check(&a, group, &oneUnit, r, m.now())
		if a.key != nil {
			stamp, next, ok := a.view.Overdraw(&request)
			a.receipt = m.commit(&a, stamp, next, ok)
			continue
		}
		a.receipt, err = m.create(group, c)
		if err != nil {
			return err
		}
	}
	hadRoom := r.Remaining >= c.Cost
	m.check(&a, group, &oneUnit, r, m.now())
	r.Allowed, r.RetryAfter = hadRoom, max(r.RetryAfter, 1)
	if hadRoom {
		r.RetryAfter = 0
	}
	return nil
}
