package metrics

import (
	"strings"
	"sync/atomic"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/tenantlimit/tenantlimit/internal/decision"
	"github.com/tenantlimit/tenantlimit/internal/text"
)

// A cause holds the fields of a decision.Cause that become attributes. Each distinct cause has its own series.
type cause struct {
	rule string
	// reason is set only for a policy's rule that is named "capacity", to tell it from a full server.
	reason decision.Reason
	// pool is set only if a named pool was full.
	pool string
}

func causeOf(c decision.Cause) cause {
	switch {
	case c.Reason == decision.Capacity:
		return cause{rule: c.Rule, pool: c.Pool}
	case c.Rule == decision.CapacityRule:
		return cause{rule: c.Rule, reason: c.Reason}
	default:
		return cause{rule: c.Rule}
	}
}

// bounded returns c with a rule that is short, valid text.
func (c cause) bounded() cause {
	c.rule = text.Label(c.rule)
	return c
}

func (c cause) attributes() (attributes []attribute.KeyValue) {
	if c.rule != "" {
		attributes = append(attributes, RuleKey.String(c.rule))
	}
	if c.reason != 0 {
		attributes = append(attributes, ReasonKey.String(c.reason.String()))
	}
	return append(attributes, OfPool(c.pool)...)
}

// A shadowID is one series of ratelimit.shadow.denials.
type shadowID struct {
	owner *Decisions
	cause cause
}

func (id shadowID) name() metric.ObserveOption {
	return metric.WithAttributes(append(id.cause.attributes(), id.owner.attributes...)...)
}

// countShadows counts a call under every limit in shadow that would have refused it.
func (d *Decisions) countShadows(dec *decision.Decision) {
	d.shadowCount(causeOf(dec.Cause())).Add(1)
	for _, other := range dec.MoreCauses() {
		d.shadowCount(causeOf(other)).Add(1)
	}
}

// shadowCount finds or makes a cause's count. Once there are half as many causes as
// the cap on series, any new ones share one count, which has no rule.
func (d *Decisions) shadowCount(c cause) *atomic.Int64 {
	shadows := d.registry.shadows
	c = c.bounded()
	if count, found := shadows.Load(shadowID{d, c}); found {
		return count
	}
	if int64(shadows.Size()) >= d.registry.maxSeries.Load()/2 {
		c = cause{}
	}
	c.rule = strings.Clone(c.rule)
	count, _ := shadows.LoadOrCompute(shadowID{d, c}, func() (*atomic.Int64, bool) { return new(atomic.Int64), false })
	return count
}
