package metrics

import (
	"slices"
	"sync/atomic"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
)

// A Cause is the limit that refused a call, or would have.
type Cause struct {
	Rule string
	// Reason is set only for a rule that has the name of a built-in limit, to tell it from that one.
	Reason string
	// Pool is set only if a named pool was full.
	Pool string
}

func (c Cause) attributes() (attributes []attribute.KeyValue) {
	if c.Rule != "" {
		attributes = append(attributes, RuleKey.String(c.Rule))
	}
	if c.Reason != "" {
		attributes = append(attributes, ReasonKey.String(c.Reason))
	}
	return append(attributes, OfPool(c.Pool)...)
}

// MoreCauses holds the limits in shadow that would have refused a call, after the one that
// its Decision names. A Decision embeds it, and so stays comparable and exports nothing more.
type MoreCauses struct{ list *[]Cause }

func (m MoreCauses) causes() []Cause {
	if m.list == nil {
		return nil
	}
	return *m.list
}

// MoreCausesOf returns the causes that a Decision holds.
func MoreCausesOf[D interface{ causes() []Cause }](d D) []Cause { return d.causes() }

// WithCause returns m with one more cause.
func WithCause(m MoreCauses, c Cause) MoreCauses {
	return MoreCauses{new(append(slices.Clip(m.causes()), c))}
}

type shadowID struct {
	owner *Decisions
	cause Cause
}

// CountShadow records that a limit in shadow would have refused a call. Once the
// causes come to half of the cap, new ones are counted together, with no rule.
func (d *Decisions) CountShadow(cause Cause) {
	shadows := d.registry.shadows
	count, found := shadows.Load(shadowID{d, cause})
	if !found {
		if int64(shadows.Size()) >= d.registry.maxSeries.Load()/2 {
			cause = Cause{}
		}
		count, _ = shadows.LoadOrStore(shadowID{d, cause}, new(atomic.Int64))
	}
	count.Add(1)
}

func (id shadowID) name() metric.ObserveOption {
	return metric.WithAttributes(append(id.cause.attributes(), id.owner.attributes...)...)
}
