package tenantlimit

import (
	"log/slog"

	"github.com/tenantlimit/tenantlimit/internal/text"
	"github.com/tenantlimit/tenantlimit/store"
)

// sharedPart names the counter that keys share once they are past their bound.
// It is neither a method nor an address.
const sharedPart = ":shared"

// boundKeys sends the counters whose keys are past the tenant's bound to a shared one.
func (l *Limiter) boundKeys(tenant string, counters []store.Counter) {
	for i := range counters {
		c := &counters[i]
		if c.Untrusted && !l.keys.Fits(tenant, c.Name, c.Part, l.options.maxKeys) {
			c.Part, c.Untrusted = sharedPart, false
		}
	}
}

// recordKeys counts the keys that have been charged towards the tenant's bound.
func (l *Limiter) recordKeys(tenant string, counters []store.Counter) {
	for i := range counters {
		switch c := &counters[i]; {
		case c.Untrusted:
			l.keys.Add(tenant, c.Name, c.Part, c.Window)
		case c.Part == sharedPart:
			l.reportSharedKey(tenant, c.Name)
		}
	}
}

func (l *Limiter) reportSharedKey(tenant, rule string) {
	l.sharedKeys.Warn(l.options.logger, "tenantlimit: a tenant has too many keys; new ones share a counter", func() []slog.Attr {
		return []slog.Attr{slog.String("tenant", text.Label(tenant)), slog.String("rule", text.Label(rule))}
	})
}
