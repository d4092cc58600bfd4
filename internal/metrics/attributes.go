package metrics

import (
	"go.opentelemetry.io/otel/attribute"

	"github.com/tenantlimit/tenantlimit/internal/decision"
	"github.com/tenantlimit/tenantlimit/internal/text"
)

// These are the keys of the attributes.
const (
	TenantKey  = attribute.Key("tenant.id")
	KindKey    = attribute.Key("tenant.kind")
	OutcomeKey = attribute.Key("ratelimit.outcome")
	LimiterKey = attribute.Key("ratelimit.limiter")
	ReasonKey  = attribute.Key("ratelimit.reason")
	QueuedKey  = attribute.Key("ratelimit.queued")
	PoolKey    = attribute.Key("ratelimit.pool")
	ShadowKey  = attribute.Key("ratelimit.shadow")
	RuleKey    = attribute.Key("ratelimit.rule")
)

// These are the values of KindKey.
const (
	kindNamed     = "named"
	kindAnonymous = "anonymous"
	kindKey       = "key"
	kindOverflow  = "overflow"
)

// OfPool returns the attributes that name a pool. The default pool has none, so its
// series stay the same when a policy gains other pools.
func OfPool(name string) []attribute.KeyValue {
	if name == "" {
		return nil
	}
	return []attribute.KeyValue{PoolKey.String(name)}
}

// Attributes describes a decision, for a span or a log. The result has room to append the limiter's name.
func Attributes(tenant string, dec *decision.Decision) []attribute.KeyValue {
	who := KindKey.String(kindAnonymous)
	if tenant != "" {
		who = TenantKey.String(text.Label(tenant))
	}
	attributes := make([]attribute.KeyValue, 0, 7)
	attributes = append(attributes, who, OutcomeKey.String(dec.Outcome.String()))
	if dec.Reason != 0 {
		attributes = append(attributes, RuleKey.String(text.Label(dec.Rule)), ReasonKey.String(dec.Reason.String()))
	}
	if dec.Pool != "" {
		attributes = append(attributes, PoolKey.String(dec.Pool))
	}
	if dec.Queued > 0 {
		attributes = append(attributes, QueuedKey.Float64(dec.Queued.Seconds()))
	}
	return attributes
}
