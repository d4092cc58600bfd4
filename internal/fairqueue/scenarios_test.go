package fairqueue

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/tenantlimit/tenantlimit/internal/testkit/overload"
)

// A server is a variation on the one that the scenarios have.
type server struct {
	name           string
	size, slowness float64
	shared         bool
	spread         float64
	seed           uint64
}

// A target is the least that a scenario must come to. The quiet tenants' p99 is a multiple of theirs when alone.
type target struct{ served, p99, useful, jain float64 }

var (
	usual = server{name: "usual", size: 1, slowness: 1}
	slow  = server{name: "slow", size: 1, slowness: 4, seed: 6}

	statedTarget = target{served: 0.999, p99: 1.25, useful: 0.85, jain: 0.95}
	autoTarget   = target{served: 0.99, p99: 2, useful: 0.8, jain: 0.95}
	// A limit that was found with no calm to compare with may stay low for a while.
	coldTarget = target{served: 0.99, p99: 2, useful: 0.5, jain: 0.95}
)

// A mode is a way to set the capacity.
type mode func(overload.Scenario) Config

func stated(sc overload.Scenario) Config { return Config{Places: sc.Workers, Wait: 250 * ms} }
func auto(overload.Scenario) Config      { return Config{Places: noMax, Auto: true, Wait: 250 * ms} }

// play runs sc on s, and measures from skip on. A tenant named "heavy" has a weight of 3.
func (s server) play(t *testing.T, sc overload.Scenario, m mode, skip time.Duration) overload.Result {
	sc = sc.Scaled(s.size, s.slowness)
	sc.Shared, sc.Spread, sc.Seed = s.shared, s.spread, s.seed
	r := overload.Play(t, sc, skip, func(_ *testing.T, sc overload.Scenario) overload.Gate {
		q := newQueue(m(sc))
		return func(ctx context.Context, tenant string) (func(), bool) {
			call := Call{Tenant: tenant, Weight: 1}
			if strings.HasPrefix(tenant, "heavy") {
				call.Weight = 3
			}
			p, _, _ := q.Acquire(ctx, &call)
			return func() { q.Release(p) }, p.Held()
		}
	})
	t.Log(s.name, sc.Name, r)
	return r
}

// settled is when an automatic limit should have found s's capacity.
func (s server) settled() time.Duration {
	return overload.Onset + time.Duration(3*max(s.slowness, 1)*float64(time.Second))
}

func (s server) expect(t *testing.T, m mode, skip time.Duration, want target, scenarios ...overload.Scenario) {
	t.Helper()
	alone := s.play(t, overload.Idle(), stated, 0).P99
	for _, sc := range scenarios {
		r, name := s.play(t, sc, m, skip), s.name+" "+sc.Name
		assert.GreaterOrEqual(t, r.Served, want.served, "%s: served", name)
		assert.LessOrEqual(t, float64(r.P99)/float64(alone), want.p99, "%s: p99", name)
		assert.GreaterOrEqual(t, r.Useful, want.useful, "%s: useful", name)
		assert.GreaterOrEqual(t, r.Jain, want.jain, "%s: Jain index", name)
	}
}

func (s server) expectNoRefusals(t *testing.T) {
	t.Helper()
	for _, sc := range overload.Harmless() {
		sc.Length = 20 * time.Second
		r := s.play(t, sc, auto, 0)
		assert.Zero(t, r.Refused, "%s %s", s.name, sc.Name)
	}
}

// shortly returns the overloads with the costly ones cut short. Slow calls need the full length to even out.
func shortly() []overload.Scenario {
	flood, oversold, mixed := overload.Flood(), overload.Oversold(), overload.Mixed()
	flood.Length, oversold.Length, mixed.Length = 15*time.Second, 15*time.Second, 20*time.Second
	return []overload.Scenario{flood, overload.Backfill(), oversold, mixed}
}

func coldFlood() overload.Scenario {
	sc := overload.Flood()
	sc.Name, sc.Crowds[1].From = "cold", 0
	return sc
}

func TestAStatedCapacityProtectsQuietTenants(t *testing.T) {
	usual.expect(t, stated, overload.Onset, statedTarget, shortly()...)
}

func TestAutoProtectsQuietTenants(t *testing.T) {
	usual.expect(t, auto, usual.settled(), autoTarget, shortly()...)
}

func TestAutoOnAServerThatStartsUnderAFlood(t *testing.T) {
	sc := coldFlood()
	// These calls run into their deadlines before their usual latency is known.
	sc.Length = 16 * time.Second
	slow.expect(t, auto, 10*time.Second, coldTarget, sc)
}

func TestAutoRefusesNothingOnAServerWithRoom(t *testing.T) {
	usual.expectNoRefusals(t)

	for _, work := range []time.Duration{200 * ms, time.Second, 5 * time.Second} {
		sc := overload.Idle()
		sc.Name, sc.Workers, sc.Crowds[0].Work, sc.Crowds[0].Rate = "cold and slow", 5000, work, 10
		r := usual.play(t, sc, auto, 0)
		assert.Zero(t, r.Refused, work)
	}
}
