package bench

import (
	"fmt"
	"net/netip"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/policy"
)

func withRule(r policy.Rule) policy.Config {
	c := oneBudget
	r.Name, r.Budget = "rule", policy.PerMinute(1000*roomy)
	c.Default.Rules = []policy.Rule{r}
	return c
}

// BenchmarkRule gives the cost of a call with one rule beside the main budget.
// Its hundred callers are of one tenant, and have already been identified.
func BenchmarkRule(b *testing.B) {
	callers, calls := names(100), map[string]tenantlimit.Call{}
	for i, name := range callers {
		c := tenantlimit.Call{Tenant: "acme", Method: method, Address: netip.AddrFrom4([4]byte{192, 0, 2, byte(i)})}
		c.SetKey("user", name)
		calls[name] = c
	}
	for name, rule := range map[string]policy.Rule{
		"address": {Per: policy.ByAddress},
		"key":     {Per: policy.ByKey, Key: "user"},
		"tokens":  {Unit: "tokens", Reserve: 100},
	} {
		b.Run("rule="+name, func(b *testing.B) {
			l := newLimiter(b, withRule(rule))
			measure(b, callers, func(caller string) bool {
				p, err := l.Acquire(ctx, calls[caller])
				defer p.Release()
				if rule.Unit != "" && err == nil {
					_, err = p.Charge(ctx, rule.Unit, 40)
				}
				return err == nil && p.Decision().Allowed
			}, true)
		})
	}
}

// BenchmarkSetTenant loads tenants one by one, while calls go on.
func BenchmarkSetTenant(b *testing.B) {
	for _, n := range []int{10_000, 100_000} {
		b.Run(fmt.Sprint("tenants=", n), func(b *testing.B) {
			tenants := names(n)
			for b.Loop() {
				l := newLimiter(b, withRule(policy.Rule{Methods: []string{method}}))
				var caller sync.WaitGroup
				loaded := make(chan struct{})
				caller.Go(func() {
					for i := 0; ; i++ {
						select {
						case <-loaded:
							return
						default:
							admit(l)(tenants[i%100])
						}
					}
				})
				for i, tenant := range tenants {
					entry := policy.Policy{
						Budget: policy.PerMinute(roomy + int64(i)),
						Rules:  []policy.Rule{{Name: "rule", Budget: policy.PerHour(roomy)}},
					}
					require.NoError(b, l.Policies().SetTenant(tenant, entry))
				}
				close(loaded)
				caller.Wait()
			}
		})
	}
}
