package engine

import (
	"github.com/tenantlimit/tenantlimit/internal/activity"
	"github.com/tenantlimit/tenantlimit/internal/decision"
	"github.com/tenantlimit/tenantlimit/internal/metrics"
)

// counts is where a call's tenant has its peaks and its time in handlers.
type counts struct {
	usage *metrics.Usage
	// tracked is nil unless someone is watching, and there is room.
	tracked *activity.Tenant
}

// countPeaks records the usage that the store has told of in a decision. If the call's
// handler will say what it really uses, its reserves are left out.
func (cs *claims) countPeaks(to counts, d *decision.Decision) {
	span := metrics.SpanAt(cs.engine.metricsTime(cs.now))
	for i := range cs.list {
		c := &cs.list[i]
		if !c.hasUsage() {
			continue
		}
		used := c.used()
		if c.step.HasUnit && cs.canCharge && c.Allowed && d.Allowed {
			used = max(used-c.Cost, 0)
		}
		to.usage.CountUsage(c.step, used, span)
		if to.tracked != nil {
			tooLarge := d.Reason == decision.CostTooLarge && d.Rule == c.Spec.Name
			to.tracked.CountUsage(c.step, used, !c.Allowed || tooLarge)
		}
	}
}

// countChargedPeak records a budget's usage after a charge, less what the call has not used of its reserve.
func (cs *claims) countChargedPeak(to counts, c *claim) {
	if !c.hasUsage() {
		return
	}
	used := max(c.used()-c.unusedReserve(), 0)
	to.usage.CountUsage(c.step, used, metrics.SpanAt(cs.engine.metricsTime(cs.now)))
	if to.tracked != nil {
		to.tracked.CountUsage(c.step, used, false)
	}
}

// hasUsage reports whether c is on a budget, and the store has answered it. After a fault there is neither room nor a wait.
func (c *claim) hasUsage() bool {
	return c.asked && c.step.HasPeak && (c.Allowed || c.RetryAfter > 0)
}

// used returns the usage of c's budget, by the store's latest answer.
func (c *claim) used() int64 { return max(c.step.Limit+c.Granted-c.Remaining+c.Overdraft, 0) }
