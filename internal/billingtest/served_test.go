package billingtest

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/httplimit"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/internal/testkit/testpb"
	"github.com/tenantlimit/tenantlimit/policy"
	"github.com/tenantlimit/tenantlimit/store"
)

func TestAnHTTPRequestThatChargesNothingIsBilledNothing(t *testing.T) {
	inJanuary(t, func(t *testing.T) {
		l := inMemory(t, monthly("limit: 5000000, reserve: 4096"))
		mux := http.NewServeMux()
		mux.HandleFunc("/panic", func(http.ResponseWriter, *http.Request) { panic("a bug") })
		handler := httplimit.Middleware(l.Limiter)(mux)

		assert.Equal(t, http.StatusNotFound, get(t, handler, "acme", "/missing"))
		assert.Panics(t, func() { get(t, handler, "acme", "/panic") })
		assert.Empty(t, billed(t, l, time.January))
		assert.EqualValues(t, 5_000_000, quota(t, l, acme, "monthly").Remaining)
	})
}

func TestAnRPCThatChargesNothingIsBilledNothing(t *testing.T) {
	for name, later := range map[string]func() error{
		"a later interceptor refuses it": func() error { return status.Error(codes.PermissionDenied, "not yours") },
		"it panics":                      func() error { panic("a bug") },
	} {
		t.Run(name, func(t *testing.T) {
			l := inMemory(t, monthly("limit: 5000000, reserve: 4096"))
			authenticateAndRecover := func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (reply any, err error) {
				defer func() {
					if recover() != nil {
						err = status.Error(codes.PermissionDenied, "it panicked")
					}
				}()
				return next(tenantlimit.ContextWithTenant(ctx, "acme"), req)
			}
			fail := func(ctx context.Context, _ any, _ *grpc.UnaryServerInfo, _ grpc.UnaryHandler) (any, error) {
				usage, err := l.Usage(ctx, acme)
				assert.NoError(t, err)
				assert.EqualValues(t, 5_000_000-4096, usage.Budgets[1].Remaining, "the reserve was taken")
				return nil, later()
			}
			server := harness.ServeChain(t, grpc.ChainUnaryInterceptor(authenticateAndRecover, l.UnaryServerInterceptor(), fail))

			_, err := server.Client().Unary(t.Context(), &testpb.Note{})
			require.Equal(t, codes.PermissionDenied, status.Code(err))
			for total, err := range l.Totals(t.Context()) {
				assert.Fail(t, "something was billed", "%+v, %v", total, err)
			}
			assert.EqualValues(t, 5_000_000, quota(t, l, acme, "monthly").Remaining)
		})
	}
}

func TestOnlyAReserveThatTheCallerGaveToAdmitIsBilled(t *testing.T) {
	inJanuary(t, func(t *testing.T) {
		l := inMemory(t, monthly("limit: 10000, reserve: 4096"))
		sized := acme
		sized.Reserve("tokens", 70)
		require.Equal(t, 1, l.Offer(1, acme))
		begin(t, l, sized).Release()
		assert.Empty(t, billed(t, l, time.January))

		require.Equal(t, 1, l.Offer(1, sized))
		assert.Equal(t, sums{"monthly": 70}, billed(t, l, time.January))
		assert.EqualValues(t, 70, quota(t, l, acme, "monthly").Used)
	})
}

func TestWhatLiftsALimitLeavesTheRecordRunning(t *testing.T) {
	const yaml = `
default:
  limit: 2
  period: month
  messages: {limit: 2, period: month}
  rules:
    - {name: monthly, unit: tokens, reserve: 100, limit: 1000, period: month}
    - {name: each, per: key, key: user, limit: 2, period: day}
plans:
  unlimited: {unlimited: true}
  shadow: {shadow: true}
  overridden: {}
`
	for _, plan := range []string{"unlimited", "shadow", "overridden"} {
		t.Run(plan, func(t *testing.T) {
			inJanuary(t, func(t *testing.T) {
				l := inMemory(t, yaml, tenantlimit.WithCallFunc(func(_ context.Context, _ any, c *tenantlimit.Call) {
					c.Plan = plan
					c.SetKey("user", "ann")
				}))
				if plan == "overridden" {
					override(t, l, "acme", "", policy.Unlimited())
				}
				server := harness.ServeInBubble(t, l.Limiter)
				server.Before = func(ctx context.Context, _ string) error {
					d, err := tenantlimit.Charge(ctx, "tokens", 500)
					return errors.Join(err, d.Err())
				}
				client := server.Client()
				for range 5 {
					upload, err := client.Upload(harness.As(t, "acme"))
					require.NoError(t, err)
					require.NoError(t, upload.Send(&testpb.Note{}))
					require.NoError(t, upload.Send(&testpb.Note{}))
					_, err = upload.CloseAndRecv()
					require.NoError(t, err)
				}
				assert.Equal(t, sums{"main": 5, "messages": 10, "monthly": 5000, "each user=ann": 5}, billed(t, l, time.January))

				units := map[string]string{}
				for _, row := range export(t, l, 2027, time.January) {
					units[row.Rule] = row.Unit
				}
				assert.Equal(t, map[string]string{"main": "calls", "messages": "messages", "monthly": "tokens", "each": "calls"}, units)
			})
		})
	}
}

func TestAPeriodWithNoLimitRecords(t *testing.T) {
	inJanuary(t, func(t *testing.T) {
		l := inMemory(t, "default: {limit: 1, window: 1m}\ntenants: {acme: {unlimited: true, period: month}}")
		assert.Equal(t, 50, l.Offer(50, acme))
		assert.Equal(t, sums{"main": 50}, billed(t, l, time.January))
	})
}

func TestARefusedCallIsNotBilled(t *testing.T) {
	for name, yaml := range map[string]string{
		"by its period":   "default: {limit: 3, period: month}",
		"by a window":     "default: {limit: 99, period: month, rules: [{name: slow, limit: 3, window: 1m}]}",
		"by a burst":      "default: {limit: 99, period: month, burst: 3}",
		"by a cap":        "default: {limit: 99, period: month, concurrency: 1}",
		"by a fleets cap": "default: {limit: 99, period: month, rules: [{name: one, concurrency: 1, fleet: true}]}",
		"by the capacity": "default: {limit: 99, period: month}\ncapacity: {concurrency: 1, wait: 1ms}",
	} {
		t.Run(name, func(t *testing.T) {
			inJanuary(t, func(t *testing.T) {
				l := inMemory(t, yaml)
				costly := tenantlimit.Call{Tenant: "acme", Cost: 2}
				begin(t, l, costly)
				require.Zero(t, l.Offer(5, costly))
				assert.Equal(t, sums{"main": 2}, billed(t, l, time.January))
				assert.EqualValues(t, 2, quota(t, l, acme, "main").Used)
			})
		})
	}
}

func TestARefusedMessageIsNotBilled(t *testing.T) {
	inJanuary(t, func(t *testing.T) {
		l := inMemory(t, "default: {limit: 9, window: 1m, messages: {limit: 3, period: month, refuse: true}}")
		server := harness.ServeInBubble(t, l.Limiter)
		upload, err := server.Client().Upload(harness.As(t, "acme"))
		require.NoError(t, err)
		for range 5 {
			_ = upload.Send(&testpb.Note{}) // The stream's error comes with its reply.
		}
		_, err = upload.CloseAndRecv()
		require.Equal(t, codes.ResourceExhausted, status.Code(err))
		assert.EqualValues(t, 3, server.Calls.Load())
		assert.Equal(t, sums{"messages": 3}, billed(t, l, time.January))
	})
}

func TestEachLimiterOfAChainBillsOnce(t *testing.T) {
	inJanuary(t, func(t *testing.T) {
		outer := inMemory(t, monthly("limit: 1000, reserve: 100"))
		inner := inMemory(t, monthly("limit: 150, reserve: 100"))
		work := http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			_, err := tenantlimit.Charge(r.Context(), "tokens", 60)
			assert.NoError(t, err)
		})
		handler := httplimit.Middleware(outer.Limiter)(httplimit.Middleware(inner.Limiter)(work))

		assert.Equal(t, http.StatusOK, get(t, handler, "acme", "/"))
		assert.Equal(t, http.StatusTooManyRequests, get(t, handler, "acme", "/"))
		for _, l := range []*harness.Limiter{outer, inner} {
			assert.Equal(t, sums{"monthly": 60}, billed(t, l, time.January))
			assert.EqualValues(t, 60, quota(t, l, acme, "monthly").Used)
		}
	})
}

func TestACallThatSpansTheEndOfAPeriodIsBilledInBoth(t *testing.T) {
	startingAt(t, date(time.February, 1).Add(-time.Second), func(t *testing.T) {
		l := inMemory(t, monthly("limit: 1000, reserve: 100"))
		permit := begin(t, l, acme)
		charge(t, permit, 30)
		time.Sleep(time.Second)
		charge(t, permit, 20)
		time.Sleep(time.Minute)
		permit.Release()
		charge(t, permit, 5)

		assert.Equal(t, sums{"monthly": 30}, billed(t, l, time.January))
		assert.Equal(t, sums{"monthly": 25}, billed(t, l, time.February))
		assert.EqualValues(t, 975, quota(t, l, acme, "monthly").Remaining)
	})
}

// away is a store that can decide nothing.
type away struct{ *store.Memory }

var errAway = errors.New("the store is away")

func (away) Take(context.Context, string, []store.Counter, []store.Result) error     { return errAway }
func (away) Overdraw(context.Context, string, []store.Counter, []store.Result) error { return errAway }

func TestACallThatFailsOpenIsBilled(t *testing.T) {
	inJanuary(t, func(t *testing.T) {
		const yaml = "default: {limit: 2, period: month, rules: [{name: monthly, unit: tokens, reserve: 100, limit: 1000, period: month}]}"
		l := harness.New(t, yaml, tenantlimit.WithStore(away{newMemory(t)}))
		for range 5 {
			permit, _ := l.Acquire(t.Context(), acme)
			require.Equal(t, tenantlimit.OutcomeFailedOpen, permit.Decision().Outcome)
			d, _ := permit.Charge(t.Context(), "tokens", 1000)
			require.True(t, d.Allowed)
			permit.Release()
		}
		assert.Equal(t, sums{"main": 5, "monthly": 5000}, billed(t, l, time.January))
	})
}

func TestWhatAFullStoreServesIsBilledOrCountedAsLost(t *testing.T) {
	inJanuary(t, func(t *testing.T) {
		l := harness.New(t, monthly("limit: 5000000"), tenantlimit.WithStore(newMemory(t, store.WithMaxKeys(10))))
		const tenants, tokens = 500, 10
		for i := range tenants {
			permit, _ := l.Acquire(t.Context(), tenantlimit.Call{Tenant: fmt.Sprint("tenant-", i)})
			require.True(t, permit.Decision().Allowed)
			_, _ = permit.Charge(t.Context(), "tokens", tokens) // A full store is a fault.
			permit.Release()
		}

		var used int64
		var failure error
		for row, err := range l.MonthTotals(t.Context(), 2027, time.January) {
			used += row.Used
			failure = err
		}
		lost := l.StoreStatus().Lost
		assert.EqualValues(t, tenants*tokens, used+lost)
		assert.Equal(t, lost > 0, errors.Is(failure, store.ErrIncomplete), "%d were lost, and the list ends with %v", lost, failure)
	})
}

func TestKeysPastTheirBoundAreBilledOnce(t *testing.T) {
	inJanuary(t, func(t *testing.T) {
		l := inMemory(t, monthly("limit: 1000, reserve: 5, per: key, key: user"), tenantlimit.WithMaxKeysPerRule(2))
		for _, user := range []string{"ann", "bob", "cy", "di", "ann"} {
			serve(t, l, asUser(user), 10)
		}
		assert.Equal(t, sums{"monthly user=ann": 20, "monthly user=bob": 10, "monthly shared": 20}, billed(t, l, time.January))
	})
}

func TestLongPathsMakeRowsOfBoundedSize(t *testing.T) {
	inJanuary(t, func(t *testing.T) {
		l := inMemory(t, "default: {limit: 99, window: 1s, rules: [{name: each, per: method, limit: 9, period: month}]}")
		handler := httplimit.Middleware(l.Limiter)(http.NotFoundHandler())
		for i := range 5 {
			get(t, handler, "acme", fmt.Sprint("/", strings.Repeat("a", 2000), i))
		}
		rows := export(t, l, 2027, time.January)
		require.Len(t, rows, 5)
		for _, row := range rows {
			assert.Less(t, len(row.Part), 300)
			assert.EqualValues(t, 1, row.Used)
		}
	})
}

// Such a key is charged to the shared counter too, for as long as it may have usage there.
func TestAKeyThatLeavesTheSharedCounterIsBilledOnce(t *testing.T) {
	inJanuary(t, func(t *testing.T) {
		const yaml = "default: {limit: 99, window: 1s, rules: [{name: each, per: key, key: user, limit: 99, period: hour}]}"
		l := inMemory(t, yaml, tenantlimit.WithMaxKeysPerRule(1))
		time.Sleep(25 * time.Minute)
		l.Offer(1, asUser("ann"))
		for range 36 {
			time.Sleep(10 * time.Minute)
			require.Equal(t, 1, l.Offer(1, asUser("bob")))
		}
		used := billed(t, l, time.January)
		assert.Positive(t, used["each shared"])
		assert.Positive(t, used["each user=bob"])
		assert.EqualValues(t, 36, used["each shared"]+used["each user=bob"])
	})
}
