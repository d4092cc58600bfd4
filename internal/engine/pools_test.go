package engine_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/status"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/httplimit"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/policy"
)

const (
	dbPool      = "{name: db, methods: /db/*, concurrency: 1}"
	partnerPool = "{name: partner, methods: /partner/*, concurrency: 1}"
)

// withPools is a policy whose capacity has these pools. fields is empty, or ends in a comma.
func withPools(fields string, pools ...string) string {
	return withCapacity(fields + " pools: [" + strings.Join(pools, ", ") + "]")
}

// occupancy describes each pool, as in "db 1/2+3" for one of two places in use and three calls waiting.
func occupancy(l *harness.Limiter) (pools []string) {
	for _, p := range l.CapacityStatus().Pools {
		pools = append(pools, fmt.Sprintf("%s %d/%d+%d", p.Name, p.InUse, p.Places, p.Waiting))
	}
	return pools
}

// poolsTaken returns the names of the pools in which a call takes a place, on an idle limiter.
func poolsTaken(t *testing.T, l *harness.Limiter, c tenantlimit.Call) string {
	defer hold(t, l, c)()
	return poolsInUse(l)
}

func poolsInUse(l *harness.Limiter) string {
	var names []string
	for _, p := range l.CapacityStatus().Pools {
		if p.InUse > 0 {
			names = append(names, "<"+p.Name+">")
		}
	}
	return strings.Join(names, "")
}

func TestACallBelongsToThePoolWithTheNarrowestPattern(t *testing.T) {
	pools := []string{
		"{name: one, methods: /v1/files/big, concurrency: 1}",
		"{name: api, methods: [/v1/*, /a.B/*], concurrency: 1}",
		"{name: files, methods: /v1/files/*, concurrency: 1}",
	}
	// Other patterns, narrower and wider, must not hide a pool.
	const others = "costs: {/v1/files/dear: 2, /*: 1, /v2/dear: 2}\nexempt: /v1/free"
	for fields, unmatched := range map[string]string{"": "", "concurrency: 1,": "<>"} {
		l := harness.New(t, withPools(fields, pools...)+others)
		rule := policy.Rule{Name: "r", Methods: []string{"/v1/files/ruled/*", "/v3/*"}, Budget: policy.PerHour(99)}
		require.NoError(t, l.Set.SetTenant("globex", policy.Policy{Rules: []policy.Rule{rule}}))
		for method, want := range map[string]string{
			"/v1/files/big": "<one>", "/v1/files/big/x": "<files>", "/v1/files": "<files>", "/v1/files/dear": "<files>",
			"/v1/files/ruled/x": "<files>", "/v1/filesystem": "<api>", "/a.B/C": "<api>",
			"/v2/dear": unmatched, "/v3/x": unmatched, "/a.Other/C": unmatched, "": unmatched,
			"/v1/free": "", "/grpc.health.v1.Health/Check": "",
		} {
			assert.Equal(t, want, poolsTaken(t, l, call("acme", method)), "%s with %q", method, fields)
		}
	}
}

func TestAPoolTakesTheKeysThatItLeavesOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := harness.New(t, withPools("concurrency: auto, max: 1, wait: 3s, shadow: true, streams: [/a/s, /b/s], except: [/a/poll, /b/poll],",
			"{name: a, methods: /a/*}",
			"{name: b, methods: /b/*, max: 2, shadow: false, streams: [/b/own, /a/own], except: []}",
			"{name: c, methods: /c/*, concurrency: 5, except: /c/poll}",
			"{name: d, methods: /d/*, shadow: false}",
			"{name: e, methods: /e/*, shadow: false, wait: 1s}"))
		assert.Equal(t, []tenantlimit.PoolStatus{
			{Places: 1, Auto: true, Shadow: true},
			{Name: "a", Places: 1, Auto: true, Shadow: true},
			{Name: "b", Places: 2, Auto: true},
			{Name: "c", Places: 5, Shadow: true},
			{Name: "d", Places: 1, Auto: true},
			{Name: "e", Places: 1, Auto: true},
		}, l.CapacityStatus().Pools)

		for method, want := range map[string]string{"/a/poll": "", "/b/poll": "<b>", "/c/poll": ""} {
			assert.Equal(t, want, poolsTaken(t, l, call("acme", method)), method)
		}
		for method, want := range map[string]string{"/a/s": "<a>", "/a/own": "", "/b/s": "", "/b/own": "<b>", "/c/s": ""} {
			assert.Equal(t, want, poolsTaken(t, l, tenantlimit.Call{Tenant: "acme", Method: method, Stream: true}), method)
		}
		for method, want := range map[string]time.Duration{"/a/x": 0, "/d/x": 3 * time.Second, "/e/x": time.Second} {
			hold(t, l, call("globex", method))
			assert.Equal(t, want, l.Decide(call("acme", method)).Queued, method)
		}
	})
}

func TestAFullPoolCostsAnotherPoolsCallsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := harness.New(t, withPools("concurrency: 1, wait: 1m,", dbPool, partnerPool))
		hold(t, l, call("globex", "/db/x"))
		// That is as many as a tenant may have waiting.
		waiters := queueUp(t, l, call("globex", "/db/x"), 2048)
		require.Equal(t, []string{" 0/1+0", "db 1/1+2048", "partner 0/1+0"}, occupancy(l))

		for _, tenant := range []string{"acme", "globex"} {
			for method, pool := range map[string]string{"/partner/x": "partner", "/other": ""} {
				d := l.Decide(call(tenant, method))
				assert.Equal(t, tenantlimit.OutcomeAllowed, d.Outcome)
				assert.Equal(t, pool, d.Pool)
				assert.Zero(t, d.Queued)
			}
		}
		assert.Empty(t, waiters)
	})
}

func TestAFullPoolOverGRPC(t *testing.T) {
	l := harness.New(t, withPools("",
		"{name: db, methods: /test.v1.Echo/Download, streams: /test.v1.Echo/*, concurrency: 1, wait: 0s}",
		"{name: partner, methods: /test.v1.Echo/*, concurrency: 1, wait: 0s}"))
	server := harness.Serve(t, l.Limiter)
	blocked, unblock := make(chan struct{}), make(chan struct{})
	server.Before = func(ctx context.Context, text string) error {
		if text == "block" {
			close(blocked)
			select {
			case <-unblock:
			case <-ctx.Done():
			}
		}
		return nil
	}
	client := server.Client()
	var backfill sync.WaitGroup
	backfill.Go(func() { assert.NoError(t, harness.Download(harness.As(t, "globex"), client, "block").Err) })
	<-blocked

	for range 20 {
		err := harness.Download(harness.As(t, "acme"), client, "hi").Err
		assert.Contains(t, status.Convert(err).Message(), "the server is full in pool db: retry in")
		d, refused := tenantlimit.FromError(err)
		require.True(t, refused)
		assert.Equal(t, tenantlimit.ReasonCapacity, d.Reason)
		assert.Equal(t, "db", d.Pool)
		assert.EqualValues(t, 1, d.Limit)

		require.NoError(t, harness.Unary(harness.As(t, "acme"), client, "hi").Err)
	}
	close(unblock)
	backfill.Wait()
	require.NoError(t, harness.Download(harness.As(t, "acme"), client, "hi").Err)
}

func TestAnAmbiguousPathTakesAPlaceInThePoolOfEachReading(t *testing.T) {
	l := harness.New(t, withPools("concurrency: 1, wait: 0s, except: /db/poll,", dbPool, partnerPool)+"exempt: /healthz")
	handler := httplimit.Middleware(l.Limiter)(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprint(w, poolsInUse(l))
	}))
	get := func(path string) *httptest.ResponseRecorder {
		w := httptest.NewRecorder()
		handler.ServeHTTP(w, httptest.NewRequestWithContext(t.Context(), http.MethodGet, path, nil))
		return w
	}
	for path, want := range map[string]string{
		"/db/x": "<db>", "/db//x": "<db>", "/db/poll": "", "/db/x/../poll": "<db>", "/%64b/x": "<><db>",
		"/db/../partner/x": "<db><partner>", "/partner/../db/x": "<db><partner>", "/db/../healthz": "<><db>",
	} {
		assert.Equal(t, want, get(path).Body.String(), path)
		assert.Zero(t, l.CapacityStatus().InUse, path)
	}

	hold(t, l, call("globex", "/partner/x"))
	for _, path := range []string{"/db/../partner/x", "/partner/../db/x", "/partner/../other"} {
		assert.Contains(t, get(path).Body.String(), "full in pool partner", path)
		assert.Equal(t, "<partner>", poolsInUse(l), "a refused call gives back its other place")
	}
}

func TestPoolsInMetrics(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := harness.New(t, withPools("concurrency: 1,", dbPool, "{name: trial, methods: /trial/*, shadow: true}")+
			"tenants: {new: {limit: 0, shadow: true}}")
		for _, method := range []string{"/db/x", "/trial/x", "/other"} {
			hold(t, l, call("new", method))
			l.Decide(call("new", method))
		}
		l.Decide(call("acme", "/db/x"))
		queueUp(t, l, call("globex", "/db/x"), 2)

		assert.Equal(t, map[string]int64{"": 1, "db": 1, "trial": 1}, l.Metric("ratelimit.capacity.limit"))
		assert.Equal(t, map[string]int64{"": 1, "db": 1, "trial": 1}, l.Metric("ratelimit.capacity.in_use"))
		assert.Equal(t, map[string]int64{"": 0, "db": 2, "trial": 0}, l.Metric("ratelimit.capacity.waiting"))
		assert.Equal(t, map[string]int64{"": 1, "db": 2}, l.Metric("ratelimit.capacity.wait"))
		assert.Equal(t, map[string]int64{"": 1, "db": 2, "trial": 1}, l.Metric("ratelimit.capacity.refused"))
		assert.Equal(t, map[string]int64{"main": 4, "trial capacity": 1}, l.Metric("ratelimit.shadow.denials"), "a budget's denial names no pool")
		decisions := l.Metric("ratelimit.decisions")
		assert.EqualValues(t, 1, decisions["denied db capacity acme named"], decisions)
		assert.EqualValues(t, 1, decisions["denied capacity new named"], decisions)

		l.Replace(withCapacity("concurrency: 8"))
		assert.Equal(t, map[string]int64{"": 8}, l.Metric("ratelimit.capacity.limit"))
		assert.Equal(t, map[string]int64{"": 1, "db": 2, "trial": 1}, l.Metric("ratelimit.capacity.refused"), "counts outlast their pools")
	})
}

func TestCapacityStatusAddsUpThePools(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := harness.New(t, withPools("", dbPool, partnerPool))
		hold(t, l, call("acme", "/db/x"))
		hold(t, l, call("globex", "/partner/x"))
		queueUp(t, l, call("globex", "/db/x"), 1)
		acmeHolds := tenantlimit.Holder{Tenant: "acme", Weight: 1, InUse: 1}
		assert.Equal(t, tenantlimit.CapacityStatus{
			Places: 2, InUse: 2, Waiting: 1,
			Holders: []tenantlimit.Holder{{Tenant: "globex", Weight: 1, InUse: 1, Waiting: 1}, acmeHolds},
			Pools: []tenantlimit.PoolStatus{
				{Name: "db", Places: 1, InUse: 1, Waiting: 1, Holders: []tenantlimit.Holder{acmeHolds, {Tenant: "globex", Weight: 1, Waiting: 1}}},
				{Name: "partner", Places: 1, InUse: 1, Holders: []tenantlimit.Holder{{Tenant: "globex", Weight: 1, InUse: 1}}},
			},
		}, l.CapacityStatus())
	})
}

func TestPoolsChangeUnderCallsThatHoldAndWait(t *testing.T) {
	for name, c := range map[string]struct {
		fields       string
		pools        []string
		after, freed []string // These are after the change, and after the call in flight has ended.
	}{
		"another is added": {"", []string{partnerPool, dbPool}, []string{"partner 0/1+0", "db 1/1+2"}, []string{"partner 0/1+0", "db 1/1+1"}},
		"resized":          {"", []string{"{name: db, methods: /db/*, concurrency: 50}"}, []string{"db 3/50+0"}, []string{"db 2/50+0"}},
		"renamed":          {"", []string{"{name: sql, methods: /db/*, concurrency: 1}"}, []string{"sql 1/1+2"}, []string{"sql 1/1+1"}},
		"given methods":    {"", []string{"{name: db, methods: [/db/*, /x], concurrency: 1}"}, []string{"db 1/1+2"}, []string{"db 1/1+1"}},
		"replaced":         {"", []string{"{name: all, methods: /*, concurrency: 1}"}, []string{"all 1/1+1"}, []string{"all 1/1+1"}},
		"removed":          {"", []string{partnerPool}, []string{"partner 0/1+0"}, []string{"partner 0/1+0"}},
		"left to default":  {"concurrency: 1,", []string{partnerPool}, []string{" 1/1+1", "partner 0/1+0"}, []string{" 1/1+1", "partner 0/1+0"}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				l := harness.New(t, withPools("wait: 1m,", dbPool))
				release := hold(t, l, call("globex", "/db/x"))
				var waiters sync.WaitGroup
				for _, tenant := range []string{"a", "b"} {
					waiters.Go(func() {
						d, release, err := l.Admit(t.Context(), call(tenant, "/db/x"))
						assert.NoError(t, err)
						assert.Equal(t, tenantlimit.OutcomeAllowed, d.Outcome)
						assert.GreaterOrEqual(t, d.Queued, time.Second)
						time.Sleep(10 * time.Second)
						release()
					})
				}
				time.Sleep(time.Second)

				l.Replace(withPools("wait: 1m,"+c.fields, c.pools...))
				time.Sleep(time.Second)
				assert.Equal(t, c.after, occupancy(l))
				release()
				synctest.Wait()
				assert.Equal(t, c.freed, occupancy(l))
				waiters.Wait()
				assert.Empty(t, l.CapacityStatus().Holders)
			})
		})
	}
}

func TestAWaiterIsRefusedUnderItsPoolsNewName(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := harness.New(t, withPools("", dbPool))
		hold(t, l, call("globex", "/db/x"))
		waiter := queueUp(t, l, call("acme", "/db/x"), 1)
		l.Replace(withPools("", "{name: sql, methods: /db/*, concurrency: 1}"))
		d := <-waiter
		assert.False(t, d.Allowed)
		assert.Equal(t, "sql", d.Pool)
	})
}

func TestNoPlaceIsLostWhilePoolsChurn(t *testing.T) {
	policies := []string{
		withPools("", dbPool, partnerPool),
		withPools("concurrency: 2,", "{name: sql, methods: /db/*, concurrency: 3}"),
		withPools("", "{name: partner, methods: /db/*, concurrency: auto, max: 2}", "{name: db, methods: /partner/*, concurrency: 2, shadow: true}"),
		withPools("concurrency: auto,", "{name: all, methods: /*, concurrency: 1, wait: 0s}"),
		withCapacity("concurrency: 1"),
		withCapacity(""),
	}
	synctest.Test(t, func(t *testing.T) {
		l := harness.New(t, policies[0])
		var callers sync.WaitGroup
		var served atomic.Int64
		for i := range 16 {
			callers.Go(func() {
				random := rand.New(rand.NewPCG(1, uint64(i)))
				for range 60 {
					ctx, cancel := context.WithTimeout(t.Context(), time.Duration(1+random.IntN(400))*time.Millisecond)
					d, release, _ := l.Admit(ctx, call(fmt.Sprint(i%5), []string{"/db/x", "/partner/x", "/other"}[random.IntN(3)]))
					assert.NotEqual(t, tenantlimit.OutcomeFailedOpen, d.Outcome)
					if d.Allowed {
						served.Add(1)
					}
					time.Sleep(time.Duration(random.IntN(10)) * 10 * time.Millisecond)
					release()
					cancel()
				}
			})
		}
		random := rand.New(rand.NewPCG(2, 0))
		for range 150 {
			time.Sleep(30 * time.Millisecond)
			l.Replace(policies[random.IntN(len(policies))])
		}
		callers.Wait()

		assert.Equal(t, served.Load(), sum(l.Metric("ratelimit.decisions"), "allowed")+sum(l.Metric("ratelimit.decisions"), "shadow_denied"))
		for _, yaml := range policies {
			l.Replace(yaml)
			assert.Empty(t, l.CapacityStatus().Holders, yaml)
			assert.Zero(t, l.CapacityStatus().InUse, yaml)
		}
	})
}
