package metrics

import "go.opentelemetry.io/otel/attribute"

// These are the keys of the attributes.
const (
	TenantKey  = attribute.Key("tenant.id")
	KindKey    = attribute.Key("tenant.kind")
	OutcomeKey = attribute.Key("ratelimit.outcome")
	LimiterKey = attribute.Key("ratelimit.limiter")
	ReasonKey  = attribute.Key("ratelimit.reason")
	QueuedKey  = attribute.Key("ratelimit.queued")
	PoolKey    = attribute.Key("ratelimit.pool")
	RuleKey    = attribute.Key("ratelimit.rule")
)

// OfPool returns the attributes that name a pool. The default pool has none, so its
// series stay the same when a policy gains other pools.
func OfPool(name string) []attribute.KeyValue {
	if name == "" {
		return nil
	}
	return []attribute.KeyValue{PoolKey.String(name)}
}

// An Outcome is what became of a call. The zero value means that no decision
// was made. The public type has the same numbers.
type Outcome uint8

// These are the outcomes.
const (
	Allowed Outcome = iota + 1
	Denied
	ShadowDenied
	FailedOpen
)

var outcomeNames = [...]string{"none", "allowed", "denied", "shadow_denied", "failed_open"}

// String returns the value of the outcome's attribute.
func (o Outcome) String() string {
	if int(o) >= len(outcomeNames) {
		return "unknown"
	}
	return outcomeNames[o]
}

func (o Outcome) isDenial() bool { return o == Denied || o == ShadowDenied }
