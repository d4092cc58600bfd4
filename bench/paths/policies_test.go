package paths

// This file has the paths whose policies are large, or use more than budgets, each with its peer.

import (
	"fmt"
	"net/netip"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	tl "github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/policy"
	"github.com/tenantlimit/tenantlimit/store/filestore"
)

// numbered is a side whose callers share one function, which also takes the number of the call.
func numbered(name string, start func(tb testing.TB, tenants []string) func(tenant string, i int) bool) side {
	return side{name, func(tb testing.TB, tenants []string) func() job {
		decide := start(tb, tenants)
		return func() job {
			return func(i int) bool { return decide(tenants[i%len(tenants)], i) }
		}
	}}
}

func admitCall(l *tl.Limiter, c tl.Call) bool {
	d, release, err := l.Admit(bg, c)
	release()
	return d.Allowed && err == nil
}

// withRules returns a policy of the main budget and a rule for each pattern.
func withRules(patterns []string) string {
	var text strings.Builder
	text.WriteString("default:\n  limit: 1000000000\n  window: 1m\n  rules:\n")
	for i, pattern := range patterns {
		fmt.Fprintf(&text, "    - {name: rule-%d, methods: [%s], limit: 1000000000, window: 1m}\n", i, pattern)
	}
	return text.String()
}

// pickMethod gives each tenant every method in turn.
func pickMethod(methods []string, i, tenants int) string {
	return methods[(i+i/tenants)%len(methods)]
}

// routedSides calls the methods under a rule for each pattern.
func routedSides(patterns, methods []string) []side {
	ours := numbered("ours", func(tb testing.TB, tenants []string) func(string, int) bool {
		l := limiter(tb, withRules(patterns))
		return func(tenant string, i int) bool {
			return admitCall(l, tl.Call{Tenant: tenant, Method: pickMethod(methods, i, len(tenants))})
		}
	})
	return []side{ours, stockRouted(patterns, methods)}
}

// stockRouted knows the methods in advance, and so has matched them already. It has no bucket for a rule that none matches.
func stockRouted(patterns, methods []string) side {
	return numbered("x/time/rate", func(_ testing.TB, tenants []string) func(string, int) bool {
		const mainBucket = 0
		bucketCount := 1
		bucketsOf := map[string][]int{}
		for _, pattern := range patterns {
			used := false
			for _, name := range methods {
				prefix, wild := strings.CutSuffix(pattern, "*")
				if name == pattern || wild && strings.HasPrefix(name, prefix) {
					bucketsOf[name] = append(bucketsOf[name], bucketCount)
					used = true
				}
			}
			if used {
				bucketCount++
			}
		}
		r := newRegistry(func() []*rate.Limiter { return roomyBuckets(bucketCount) })
		return func(tenant string, i int) bool {
			e, now := r.find(tenant), time.Now()
			ok := e.state[mainBucket].AllowN(now, 1)
			for _, n := range bucketsOf[pickMethod(methods, i, len(tenants))] {
				ok = ok && e.state[n].AllowN(now, 1)
			}
			return e.count(ok)
		}
	})
}

// matchingRules has n rules, all of which match the call.
func matchingRules(n int) []side {
	patterns := make([]string, n)
	for i := range patterns {
		patterns[i] = "/demo.v1.Api/*"
	}
	return []side{admit(withRules(patterns)), plain("x/time/rate", stockBudgets(n+1))}
}

func twoOfAThousandRules() []side {
	patterns := append(named("/demo.v1.Api/Other%d", 998)(), method, "/demo.v1.Api/*")
	return routedSides(patterns, []string{method})
}

// aThousandMethods has a rule for each of 100 services, which have ten methods each.
func aThousandMethods() []side {
	var patterns, methods []string
	for _, service := range named("/demo.v1.Service%d/", 100)() {
		patterns = append(patterns, service+"*")
		methods = append(methods, named(service+"Method%d", 10)()...)
	}
	return routedSides(patterns, methods)
}

// listing returns a policy that gives each tenant the budget of its position.
func listing(tenants []string, budget func(i int) string) string {
	var text strings.Builder
	text.WriteString(oneBudget + "\ntenants:\n")
	for i, tenant := range tenants {
		fmt.Fprintf(&text, "  %s: {%s}\n", tenant, budget(i))
	}
	return text.String()
}

// admitListed gives each tenant a limit of its own. The peers pay nothing for that after a tenant's first call.
var admitListed = side{"ours", func(tb testing.TB, tenants []string) func() job {
	text := listing(tenants, func(i int) string { return fmt.Sprint("limit: ", roomy+i) })
	return admit(text).start(tb, tenants)
}}

// withDifferentWaits gives a side tenants whose windows are a second apart, so that no two refusals are alike.
// The peers need no such thing, since they make each refusal anew.
func withDifferentWaits(ours func(text string) side) side {
	return side{"ours", func(tb testing.TB, tenants []string) func() job {
		text := listing(tenants, func(i int) string { return fmt.Sprintf("limit: 1, window: %ds", 3600+i) })
		return ours(text).start(tb, tenants)
	}}
}

// admitOverridden has an override for each tenant. The peers pay nothing for one, since they would change the bucket's limit.
var admitOverridden = numbered("ours", func(tb testing.TB, tenants []string) func(string, int) bool {
	l := limiter(tb, spent)
	for _, tenant := range tenants {
		check(l.Policies().SetOverride(policy.Override{
			Tenant: tenant, Budget: policy.PerMinute(roomy), Reason: "a launch", Until: time.Now().Add(time.Hour),
		}))
	}
	return func(tenant string, _ int) bool { return admitCall(l, tl.Call{Tenant: tenant, Method: method}) }
})

// addressOf gives ten addresses to each of several tenants, and a thousand to one that is alone.
func addressOf(i, tenants int) netip.Addr {
	n := i % 1000
	if tenants > 1 {
		n = i / tenants % 10
	}
	return netip.AddrFrom4([4]byte{198, 18, byte(n >> 8), byte(n)})
}

var admitByAddress = numbered("ours", func(tb testing.TB, tenants []string) func(string, int) bool {
	l := limiter(tb, perAddress)
	return func(tenant string, i int) bool {
		return admitCall(l, tl.Call{Tenant: tenant, Method: method, Address: addressOf(i, len(tenants))})
	}
})

var stockByAddress = numbered("x/time/rate", func(_ testing.TB, tenants []string) func(string, int) bool {
	decide := stockAddresses()
	return func(tenant string, i int) bool { return decide(tenant, addressOf(i, len(tenants))) }
})

// stockAddresses does less than we do: it never forgets an address, and has no bound on them.
func stockAddresses() func(tenant string, address netip.Addr) bool {
	type state struct {
		main      *rate.Limiter
		addresses sync.Map
	}
	r := newRegistry(func() *state { return &state{main: bucket(roomy, time.Minute)} })
	return func(tenant string, address netip.Addr) bool {
		e, now := r.find(tenant), time.Now()
		key := address.As4()
		found, ok := e.state.addresses.Load(key)
		if !ok {
			found, _ = e.state.addresses.LoadOrStore(key, bucket(roomy, time.Minute))
		}
		return e.count(found.(*rate.Limiter).AllowN(now, 1) && e.state.main.AllowN(now, 1))
	}
}

var reserveOnFile = plain("ours", func(tb testing.TB) allow {
	s := must(filestore.Open(filepath.Join(tb.TempDir(), "usage")))
	tb.Cleanup(func() { check(s.Close()) })
	return reservingAndCharging(limiter(tb, monthlyTokens, tl.WithStore(s)))
})

// stockMonthlyTokens does less than we do: it saves nothing, and keeps no record of past months.
func stockMonthlyTokens(testing.TB) allow {
	type state struct {
		calls  *rate.Limiter
		tokens monthlyCount
	}
	r := newRegistry(func() *state { return &state{calls: bucket(roomy, time.Minute)} })
	return func(tenant string) bool {
		const limit = 1000 * roomy
		e, now := r.find(tenant), time.Now()
		reserved := e.count(e.state.calls.AllowN(now, 1) && e.state.tokens.add(now, 100, limit))
		// The unused tokens go back to the month of the reserve, so the clock is not read again.
		return reserved && e.state.tokens.add(now, -60, limit)
	}
}

// A gate takes one of a server's places, waiting if it must, and gives it back.
type gate interface {
	enter() bool
	leave()
}

const places = 1000

type channelGate chan struct{}

func newChannelGate() gate { return make(channelGate, places) }

func (g channelGate) enter() bool {
	g <- struct{}{}
	return true
}

func (g channelGate) leave() { <-g }

type semaphoreGate struct{ *semaphore.Weighted }

func newSemaphoreGate() gate { return semaphoreGate{semaphore.NewWeighted(places)} }

func (g semaphoreGate) enter() bool { return g.Acquire(bg, 1) == nil }
func (g semaphoreGate) leave()      { g.Release(1) }

// stockGated has a bucket for each tenant, and a gate for each method. It does less than we do: its
// places go to whoever comes first, and are not shared among tenants.
func stockGated(name string, newGate func() gate, methods []string) side {
	return numbered(name, func(_ testing.TB, tenants []string) func(string, int) bool {
		r := buckets(roomy, time.Minute)
		gates := map[string]gate{}
		for _, name := range methods {
			gates[name] = newGate()
		}
		only := gates[methods[0]]
		return func(tenant string, i int) bool {
			g := only
			if len(methods) > 1 {
				g = gates[pickMethod(methods, i, len(tenants))]
			}
			e := r.find(tenant)
			if !e.count(e.state.Allow() && g.enter()) {
				return false
			}
			g.leave()
			return true
		}
	})
}

// gatedSides calls the methods on a server that has room.
func gatedSides(text string, methods ...string) []side {
	ours := numbered("ours", func(tb testing.TB, tenants []string) func(string, int) bool {
		l := limiter(tb, text)
		return func(tenant string, i int) bool {
			return admitCall(l, tl.Call{Tenant: tenant, Method: pickMethod(methods, i, len(tenants))})
		}
	})
	return []side{
		ours,
		stockGated("x/time/rate+channel", newChannelGate, methods),
		stockGated("x/time/rate+semaphore", newSemaphoreGate, methods),
	}
}
