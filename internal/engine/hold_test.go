package engine_test

import (
	"context"
	"fmt"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/internal/testkit/testpb"
	"github.com/tenantlimit/tenantlimit/policy"
)

const (
	holdASecond = "\nrefusals: {hold: 1s}"
	holdAMinute = "\nrefusals: {hold: 1m}"
	// freeRefusals go at once in each second.
	freeRefusals = 10
	// promptly is the longest that a held call takes to notice a change.
	promptly = 100 * time.Millisecond
)

func timeOf(f func()) time.Duration {
	start := time.Now()
	f()
	return time.Since(start)
}

// callAndHold is what a transport does with a call.
func callAndHold(ctx context.Context, l *harness.Limiter, c tenantlimit.Call, req any) tenantlimit.Decision {
	permit, _ := l.Acquire(ctx, c)
	defer permit.Release()
	return permit.Hold(ctx, req)
}

// useFreeRefusals leaves c's next refusal to be held.
func useFreeRefusals(t *testing.T, l *harness.Limiter, c tenantlimit.Call) {
	t.Helper()
	assert.Zero(t, timeOf(func() {
		for refused := 0; refused < freeRefusals; {
			if !callAndHold(t.Context(), l, c, nil).Allowed {
				refused++
			}
		}
	}))
}

// startCalls makes n calls at once, and returns a count of those that have not ended.
func startCalls(t *testing.T, n int, call func(context.Context)) (pending *atomic.Int64) {
	pending = new(atomic.Int64)
	pending.Store(int64(n))
	for range n {
		go func() {
			call(t.Context())
			pending.Add(-1)
		}()
	}
	synctest.Wait()
	return pending
}

func TestAFloodsRefusalsAreHeld(t *testing.T) {
	for reason, yaml := range map[tenantlimit.Reason]string{
		tenantlimit.ReasonRate:        oneAnHour,
		tenantlimit.ReasonBlocked:     "default: {limit: 0}",
		tenantlimit.ReasonConcurrency: "default: {limit: 100, window: 1h, concurrency: 1}",
		tenantlimit.ReasonCapacity:    "default: {limit: 100, window: 1h}\ncapacity: {concurrency: 1, wait: 0s, streams: /*/*}",
	} {
		for _, kind := range []string{"unary", "stream"} {
			t.Run(fmt.Sprint(reason, " ", kind), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					service := strings.TrimSuffix(testpb.Echo_Unary_FullMethodName, "Unary")
					l := harness.New(t, strings.Replace(yaml, "/*/", service, 1)+"\nrefusals: {hold: 400ms}")
					client := harness.ServeInBubble(t, l.Limiter).Client()
					_, release, err := l.Admit(t.Context(), acme)
					require.NoError(t, err)
					defer release()
					call := func() {
						var err error
						if kind == "unary" {
							_, err = client.Unary(harness.As(t, "acme"), &testpb.Note{})
						} else {
							stream, _ := client.Chat(harness.As(t, "acme"))
							_, err = stream.Recv()
						}
						d, _ := tenantlimit.FromError(err)
						assert.Equal(t, reason, d.Reason)
					}

					for range freeRefusals {
						assert.Zero(t, timeOf(call))
					}
					pending := startCalls(t, 5, func(context.Context) { assert.Equal(t, 400*time.Millisecond, timeOf(call)) })
					assert.Equal(t, map[string]int64{"": 5}, l.Metric("ratelimit.refusals.waiting"))
					assert.LessOrEqual(t, l.CapacityStatus().InUse, 1, "a held call keeps no place")
					if usage, _ := l.Usage(t.Context(), acme); usage.Budgets[0].Limit == 100 {
						assert.EqualValues(t, 99, usage.Budgets[0].Remaining, "nor a charge")
					}

					time.Sleep(time.Second)
					assert.Zero(t, pending.Load())
					assert.Zero(t, timeOf(call), "each second has its free refusals")
					assert.Equal(t, map[string]int64{"": 5}, l.Metric("ratelimit.refusals.held"))
				})
			})
		}
	}
}

func TestWhatIsNeverHeld(t *testing.T) {
	for name, c := range map[string]struct {
		yaml string
		call func(*testing.T, *harness.Limiter)
	}{
		"a policy with no hold": {oneAnHour, func(t *testing.T, l *harness.Limiter) { callAndHold(t.Context(), l, acme, nil) }},
		"shadow":                {"default: {limit: 0, shadow: true}" + holdASecond, func(t *testing.T, l *harness.Limiter) { callAndHold(t.Context(), l, acme, nil) }},
		"Admit":                 {oneAnHour + holdASecond, func(_ *testing.T, l *harness.Limiter) { l.Decide(acme) }},
		"a closed limiter": {oneAnHour + holdASecond, func(t *testing.T, l *harness.Limiter) {
			require.NoError(t, l.Close())
			callAndHold(t.Context(), l, acme, nil)
		}},
		"a call with a place from another limiter": {oneAnHour + holdASecond, func(t *testing.T, l *harness.Limiter) {
			outer, err := harness.New(t, oneAnHour+"\ncapacity: {concurrency: 1}").Acquire(t.Context(), acme)
			require.NoError(t, err)
			callAndHold(tenantlimit.ContextWithPermit(t.Context(), outer), l, acme, nil)
		}},
	} {
		synctest.Test(t, func(t *testing.T) {
			l := harness.New(t, c.yaml)
			for range 3 * freeRefusals {
				assert.Zero(t, timeOf(func() { c.call(t, l) }), name)
			}
		})
	}
}

func TestOneCallersFloodDoesNotDelayAnothersRefusal(t *testing.T) {
	from := func(address string) tenantlimit.Call { return tenantlimit.Call{Address: netip.MustParseAddr(address)} }
	for _, c := range []struct{ flood, same, other tenantlimit.Call }{
		{acme, acme, tenantlimit.Call{Tenant: "globex"}},
		{from("192.0.2.1"), from("192.0.2.1"), from("192.0.2.2")},
		{from("2001:db8::1"), from("2001:db8::2"), from("2001:db8:1::1")},
	} {
		synctest.Test(t, func(t *testing.T) {
			l := harness.New(t, "default: {limit: 0}"+holdASecond)
			useFreeRefusals(t, l, c.flood)
			assert.Zero(t, timeOf(func() { callAndHold(t.Context(), l, c.other, nil) }))
			assert.Equal(t, time.Second, timeOf(func() { callAndHold(t.Context(), l, c.same, nil) }))
		})
	}
}

// Each client waits as it was told, and must be served no later than if nothing had been held.
func TestAClientThatWaitsAsToldIsServedNoLater(t *testing.T) {
	const retryPolicy = `{"methodConfig": [{"name": [{}], "retryPolicy": {"maxAttempts": 2, "initialBackoff": "10s",
		"maxBackoff": "10s", "backoffMultiplier": 1, "retryableStatusCodes": ["RESOURCE_EXHAUSTED"]}}]}`
	clients := map[string]func(*testing.T, *harness.Server) error{
		"stock retry policy": func(t *testing.T, s *harness.Server) error {
			_, err := s.Client(grpc.WithDefaultServiceConfig(retryPolicy)).Unary(harness.As(t, "acme"), &testpb.Note{})
			return err
		},
		"retry-after": func(t *testing.T, s *harness.Server) error {
			var trailer metadata.MD
			_, _ = s.Client().Unary(harness.As(t, "acme"), &testpb.Note{}, grpc.Trailer(&trailer))
			wait, _ := time.ParseDuration(trailer["retry-after"][0] + "s")
			time.Sleep(wait)
			_, err := s.Client().Unary(harness.As(t, "acme"), &testpb.Note{})
			return err
		},
		"FromError": func(t *testing.T, s *harness.Server) error {
			_, err := s.Client().Unary(harness.As(t, "acme"), &testpb.Note{})
			d, _ := tenantlimit.FromError(err)
			time.Sleep(d.RetryAfter)
			_, err = s.Client().Unary(harness.As(t, "acme"), &testpb.Note{})
			return err
		},
	}
	for name, client := range clients {
		for _, window := range []string{"300ms", "1s", "1200ms", "2s", "7900ms"} {
			took := map[string]time.Duration{}
			for _, hold := range []string{"0s", "1s", "1500ms", "5s"} {
				synctest.Test(t, func(t *testing.T) {
					l := harness.New(t, fmt.Sprintf("default: {limit: 1, window: %s}\nrefusals: {hold: %s}", window, hold))
					useFreeRefusals(t, l, acme)
					took[hold] = timeOf(func() { assert.NoError(t, client(t, harness.ServeInBubble(t, l.Limiter))) })
				})
				assert.LessOrEqual(t, took[hold], took["0s"]+time.Millisecond, "%s, window %s, hold %s", name, window, hold)
			}
		}
	}
}

func TestAHoldLeavesTheCallerHalfOfItsDeadline(t *testing.T) {
	const ms = time.Millisecond
	for timeout, want := range map[time.Duration]time.Duration{10 * ms: 0, 60 * ms: 10 * ms, 600 * ms: 300 * ms, time.Minute: time.Second} {
		synctest.Test(t, func(t *testing.T) {
			l := harness.New(t, oneAnHour+holdASecond)
			useFreeRefusals(t, l, acme)
			ctx, cancel := context.WithTimeout(harness.As(t, "acme"), timeout)
			defer cancel()
			assert.Equal(t, want, timeOf(func() {
				_, err := harness.ServeInBubble(t, l.Limiter).Client().Unary(ctx, &testpb.Note{})
				assert.Equal(t, codes.ResourceExhausted, status.Code(err))
			}))
		})
	}
}

func TestWhatEndsAHold(t *testing.T) {
	const roomy = "default: {limit: 1000, window: 1h}"
	until := func() time.Time { return time.Now().Add(time.Hour) }
	override := func(tenant string, limit int64) policy.Override {
		return policy.Override{Tenant: tenant, Budget: policy.PerHour(limit), Reason: "test", Until: until()}
	}
	type step func(*testing.T, *harness.Limiter, *harness.Server)
	// With another tenant's in force, overrides and entries change in place.
	others := func(t *testing.T, l *harness.Limiter, _ *harness.Server) {
		require.NoError(t, l.Set.SetOverride(override("globex", 5)))
		require.NoError(t, l.Set.SetTenant("initech", policy.Policy{Budget: policy.PerHour(5)}))
	}
	setOverride := func(limit int64) step {
		return func(t *testing.T, l *harness.Limiter, _ *harness.Server) {
			require.NoError(t, l.Set.SetOverride(override("acme", limit)))
		}
	}
	setTenant := func(limit int64) step {
		return func(t *testing.T, l *harness.Limiter, _ *harness.Server) {
			require.NoError(t, l.Set.SetTenant("acme", policy.Policy{Budget: policy.PerHour(limit)}))
		}
	}
	for name, c := range map[string]struct{ before, end step }{
		"Close":          {others, func(t *testing.T, l *harness.Limiter, _ *harness.Server) { require.NoError(t, l.Close()) }},
		"a raised limit": {others, func(_ *testing.T, l *harness.Limiter, _ *harness.Server) { l.Replace(roomy + holdAMinute) }},
		"no more hold":   {others, func(_ *testing.T, l *harness.Limiter, _ *harness.Server) { l.Replace(oneAnHour) }},
		"SetOverride":    {others, setOverride(1000)},
		"SetTenant":      {others, setTenant(1000)},
		"ClearOverride":  {setOverride(0), func(_ *testing.T, l *harness.Limiter, _ *harness.Server) { l.Set.ClearOverride("acme", "") }},
		"DeleteTenant":   {setTenant(0), func(_ *testing.T, l *harness.Limiter, _ *harness.Server) { l.Set.DeleteTenant("acme") }},
		"ReplaceOverrides": {others, func(t *testing.T, l *harness.Limiter, _ *harness.Server) {
			require.NoError(t, l.Set.ReplaceOverrides([]policy.Override{override("acme", 1000)}))
		}},
		"ResetUsage": {others, func(t *testing.T, l *harness.Limiter, _ *harness.Server) {
			require.NoError(t, l.ResetUsage(t.Context(), acme))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				l := harness.New(t, oneAnHour+holdAMinute)
				server := harness.ServeInBubble(t, l.Limiter)
				client := server.Client()
				others(t, l, server)
				c.before(t, l, server)
				useFreeRefusals(t, l, acme)
				pending := startCalls(t, 20, func(context.Context) {
					_, err := client.Unary(harness.As(t, "acme"), &testpb.Note{})
					assert.Equal(t, codes.ResourceExhausted, status.Code(err))
				})
				others(t, l, server)
				time.Sleep(time.Second + time.Millisecond)
				require.EqualValues(t, 20, pending.Load(), "a change for another tenant ends no hold")

				c.end(t, l, server)
				time.Sleep(promptly)
				assert.Zero(t, pending.Load())
			})
		})
	}
}

func TestAGracefulStopWaitsForOneHoldUnlessTheLimiterIsClosed(t *testing.T) {
	for closed, wait := range map[bool]time.Duration{false: time.Minute, true: 0} {
		synctest.Test(t, func(t *testing.T) {
			l := harness.New(t, oneAnHour+holdAMinute)
			server := harness.ServeInBubble(t, l.Limiter)
			client := server.Client()
			useFreeRefusals(t, l, acme)
			startCalls(t, 20, func(context.Context) {
				for {
					_, err := client.Unary(harness.As(t, "acme"), &testpb.Note{})
					if status.Code(err) != codes.ResourceExhausted {
						return
					}
				}
			})
			if closed {
				go func() {
					time.Sleep(time.Millisecond)
					assert.NoError(t, l.Close())
				}()
			}
			// grpc-go itself may give a drained connection a second to close.
			assert.InDelta(t, wait.Seconds(), timeOf(server.GRPC.GracefulStop).Seconds(), 1.1)
		})
	}
}

func TestHeldCallsAreBounded(t *testing.T) {
	emptyValues := &structpb.ListValue{Values: make([]*structpb.Value, 40_000)}
	for i := range emptyValues.Values {
		emptyValues.Values[i] = new(structpb.Value)
	}
	for name, c := range map[string]struct {
		tenants, each, held int
		req                 any
		header              string
	}{
		"a tenant's calls":             {1, 1100, 1024, &testpb.Note{}, ""},
		"the node's calls":             {5, 1000, 4096, &testpb.Note{}, ""},
		"a tenant's bytes":             {1, 20, 9, &testpb.Note{Text: strings.Repeat("x", 10<<20)}, ""},
		"the node's bytes":             {5, 8, 25, &testpb.Note{Text: strings.Repeat("x", 10<<20)}, ""},
		"headers":                      {1, 20, 9, nil, strings.Repeat("x", 10<<20)},
		"a request that decodes large": {1, 20, 9, emptyValues, ""},
	} {
		synctest.Test(t, func(t *testing.T) {
			l := harness.New(t, "default: {limit: 0}"+holdASecond)
			for i := range c.tenants {
				call := tenantlimit.Call{Tenant: fmt.Sprint(i)}
				useFreeRefusals(t, l, call)
				startCalls(t, c.each, func(ctx context.Context) {
					callAndHold(metadata.NewIncomingContext(ctx, metadata.Pairs("padding", c.header)), l, call, c.req)
				})
			}
			assert.EqualValues(t, c.held, l.Metric("ratelimit.refusals.held")[""], name)
			assert.Equal(t, c.tenants == 1, l.Metric("ratelimit.refusals.waiting")[""] == 0, "%s: a tenant that is past its own bound is let go", name)

			last := tenantlimit.Call{Tenant: fmt.Sprint(c.tenants - 1)}
			for _, step := range []struct{ after, held time.Duration }{{2 * time.Second, 0}, {3 * time.Second, time.Second}} {
				time.Sleep(step.after)
				useFreeRefusals(t, l, last)
				assert.Equal(t, step.held, timeOf(func() { callAndHold(t.Context(), l, last, nil) }), "%s: holding pauses, and then goes on", name)
			}
		})
	}
}

func TestFloodsThatAreNotHeldEachGetTheirOwnStatus(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := harness.New(t, "default: {limit: 1, window: 1h}\ntenants: {globex: {limit: 2}}"+holdASecond)
		client := harness.ServeInBubble(t, l.Limiter).Client()
		useFreeRefusals(t, l, acme)
		useFreeRefusals(t, l, tenantlimit.Call{Tenant: "globex"})
		start := time.Now()
		for _, c := range []struct {
			tenant string
			limit  int64
		}{{"acme", 1}, {"acme", 1}, {"globex", 2}, {"acme", 1}, {"acme", 1}} {
			time.Sleep(7 * time.Millisecond)
			// This deadline is too near for a hold.
			ctx, cancel := context.WithTimeout(harness.As(t, c.tenant), time.Millisecond)
			_, err := client.Unary(ctx, &testpb.Note{})
			cancel()
			d, _ := tenantlimit.FromError(err)
			assert.Equal(t, c.limit, d.Limit)
			assert.Equal(t, time.Hour-time.Since(start).Truncate(10*time.Millisecond), d.RetryAfter)
		}
	})
}
