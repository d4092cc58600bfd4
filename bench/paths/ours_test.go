package paths

import (
	"context"
	"net/http"
	"testing"
	"time"

	sdk "go.opentelemetry.io/otel/sdk/metric"

	tl "github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/admin"
	"github.com/tenantlimit/tenantlimit/policy"
	"github.com/tenantlimit/tenantlimit/policy/policyfile"
	"github.com/tenantlimit/tenantlimit/store"
)

var bg = context.Background()

func provider() *sdk.MeterProvider {
	return sdk.NewMeterProvider(sdk.WithReader(sdk.NewManualReader()))
}

// limiter has the OpenTelemetry SDK on.
func limiter(tb testing.TB, text string, opts ...tl.Option) *tl.Limiter {
	set := must(policy.NewSet(must(policyfile.Parse("limits.yaml", []byte(text)))))
	l := must(tl.New(set, append([]tl.Option{tl.WithMeterProvider(provider())}, opts...)...))
	tb.Cleanup(func() { check(l.Close()) })
	return l
}

// allow decides one call of a tenant.
type allow func(tenant string) bool

// plain is a side whose callers share one function, and call the tenants in turn.
func plain(name string, start func(testing.TB) allow) side {
	return side{name, func(tb testing.TB, tenants []string) func() job {
		decide := start(tb)
		return func() job { return func(i int) bool { return decide(tenants[i%len(tenants)]) } }
	}}
}

// refusing turns sides with a limit of 1 into ones whose calls are meant to be refused.
func refusing(sides []side) (turned []side) {
	for _, s := range sides {
		turned = append(turned, side{s.name, func(tb testing.TB, tenants []string) func() job {
			newJob := s.start(tb, tenants)
			return func() job {
				call := newJob()
				return func(i int) bool { return !call(i) }
			}
		}})
	}
	return turned
}

func admitting(l *tl.Limiter) allow {
	return func(tenant string) bool {
		d, release, err := l.Admit(bg, tl.Call{Tenant: tenant, Method: method})
		release()
		return d.Allowed && err == nil
	}
}

func admit(text string) side {
	return plain("ours", func(tb testing.TB) allow { return admitting(limiter(tb, text)) })
}

func attachAdmin(tb testing.TB, l *tl.Limiter) *tl.Limiter {
	h := must(admin.New(l, func(*http.Request, admin.Access) (string, error) { return "paths", nil }))
	tb.Cleanup(func() { h.Close() })
	return l
}

var admitWithAdmin = plain("ours", func(tb testing.TB) allow { return admitting(attachAdmin(tb, limiter(tb, oneBudget))) })

var users = named("user-%d", 10)()

// userOf gives ten users to each of a few tenants, and one to each of many.
func userOf(i, tenants int) string {
	if tenants > 1000 {
		return users[0]
	}
	return users[i/tenants%len(users)]
}

func admitUser(l *tl.Limiter, tenant, user string) bool {
	c := tl.Call{Tenant: tenant, Method: method, Plan: "pro"}
	c.SetKey("user", user)
	d, release, err := l.Admit(bg, c)
	release()
	return d.Allowed && err == nil
}

var admitRealistic = side{"ours", func(tb testing.TB, tenants []string) func() job {
	l := limiter(tb, realistic)
	return func() job {
		return func(i int) bool { return admitUser(l, tenants[i%len(tenants)], userOf(i, len(tenants))) }
	}
}}

func reservingAndCharging(l *tl.Limiter) allow {
	return func(tenant string) bool {
		p, _ := l.Acquire(bg, tl.Call{Tenant: tenant, Method: method})
		d, err := p.Charge(bg, "tokens", 40)
		p.Release()
		return d.Allowed && err == nil
	}
}

func reserveAndCharge(text string) side {
	return plain("ours", func(tb testing.TB) allow { return reservingAndCharging(limiter(tb, text)) })
}

var take = plain("ours", func(tb testing.TB) allow {
	l, quota := limiter(tb, oneBudget), tl.Quota{Name: "emails", Budget: policy.PerMinute(roomy)}
	return func(key string) bool {
		d, err := l.Take(bg, key, 1, quota)
		return d.Allowed && err == nil
	}
})

// smallWindow keeps a thousand keys under a limit of 100, even at 15 ns a call.
const smallWindow = 1500 * time.Microsecond

func bareStore(tb testing.TB) allow {
	m := must(store.NewMemory())
	tb.Cleanup(func() { check(m.Close()) })
	counters := []store.Counter{{Name: "main", Limit: 100, Window: smallWindow, Cost: 1}}
	return func(key string) bool {
		var results [1]store.Result
		return m.Take(bg, key, counters, results[:]) == nil && results[0].Allowed
	}
}
