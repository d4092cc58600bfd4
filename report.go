package tenantlimit

import (
	"context"

	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/logging"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"

	"github.com/tenantlimit/tenantlimit/internal/metrics"
	"github.com/tenantlimit/tenantlimit/internal/text"
)

// report tells the metrics, the call's span and the decision function of a decision.
func (l *Limiter) report(ctx context.Context, c *Call, plan string, d *Decision) {
	cause := causeOf(d.Rule, d.Reason, d.Pool)
	l.metrics.Count(c.Tenant, plan, metrics.Outcome(d.Outcome), cause)
	if d.Outcome == OutcomeShadowDenied {
		l.metrics.CountShadow(cause)
		for _, other := range metrics.MoreCausesOf(*d) {
			l.metrics.CountShadow(other)
		}
	}
	if span := trace.SpanFromContext(ctx); span.IsRecording() {
		span.SetAttributes(l.attributes(c.Tenant, d)...)
	}
	if f := l.options.decisionFunc; f != nil {
		l.guard(func() { f(ctx, *c, *d) })
	}
}

// causeOf names a limit for the metrics. Of the built-in names, a policy's rule can take only the capacity's.
func causeOf(rule string, reason Reason, pool string) metrics.Cause {
	switch {
	case reason == ReasonCapacity:
		return metrics.Cause{Rule: rule, Pool: pool}
	case rule == capacityRule:
		return metrics.Cause{Rule: rule, Reason: reason.String()}
	default:
		return metrics.Cause{Rule: rule}
	}
}

// addLogFields has go-grpc-middleware's logging interceptor, if there is one
// further out, log a decision that was not a plain admission.
func (l *Limiter) addLogFields(ctx context.Context, tenant string, d *Decision) {
	if d.Outcome == OutcomeAllowed || d.Outcome == 0 {
		return
	}
	var fields logging.Fields
	for _, a := range l.attributes(tenant, d) {
		fields = append(fields, string(a.Key), a.Value.AsInterface())
	}
	logging.AddFields(ctx, fields)
}

// attributes describes a decision, for a span or a log.
func (l *Limiter) attributes(tenant string, d *Decision) []attribute.KeyValue {
	who := metrics.KindKey.String("anonymous")
	if tenant != "" {
		who = metrics.TenantKey.String(text.Label(tenant))
	}
	attributes := append(make([]attribute.KeyValue, 0, 7), who, metrics.OutcomeKey.String(d.Outcome.String()))
	if d.Reason != 0 {
		attributes = append(attributes, metrics.RuleKey.String(text.Label(d.Rule)), metrics.ReasonKey.String(d.Reason.String()))
	}
	if d.Pool != "" {
		attributes = append(attributes, metrics.PoolKey.String(d.Pool))
	}
	if d.Queued > 0 {
		attributes = append(attributes, metrics.QueuedKey.Float64(d.Queued.Seconds()))
	}
	return append(attributes, l.metrics.Attributes...)
}
