//go:build !race

// These scenarios take too long under the race detector.

package fairqueue

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/tenantlimit/tenantlimit/internal/testkit/overload"
)

var (
	small         = server{name: "small", size: 0.25, slowness: 1, seed: 4}
	quickAndSmall = server{name: "quick and small", size: 0.25, slowness: 0.25, shared: true, seed: 8}

	servers = []server{
		usual,
		slow,
		{name: "shared", size: 1, slowness: 1, shared: true, seed: 2},
		{name: "big", size: 3, slowness: 3, seed: 5},
		{name: "uneven", size: 1, slowness: 1, spread: 0.8, seed: 9},
	}
)

func TestOverloadsOnOtherServers(t *testing.T) {
	for _, s := range servers {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			// A lone loud tenant leaves a fifth of the free places idle, which puts 85% at the edge of reach.
			s.expect(t, stated, s.settled(), target{served: 0.999, p99: 1.35, useful: 0.8, jain: 0.95}, overload.Overloads()...)
			s.expect(t, auto, s.settled(), autoTarget, overload.Flood(), overload.Oversold(), overload.Mixed())
			// TestAutoUnderABackfillWithManySeeds says why one run may fall short of autoTarget.
			s.expect(t, auto, s.settled(), target{served: 0.99, p99: 3, useful: 0.75, jain: 0.95}, overload.Backfill())
			s.expect(t, auto, s.settled(), coldTarget, coldFlood())
		})
	}
}

// With eight workers, one slow call holds an eighth of the server, and the room
// that is left for quiet tenants is a place or two. They wait more often.
func TestOverloadsOnVerySmallServers(t *testing.T) {
	for _, s := range []server{small, quickAndSmall} {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			for _, m := range []mode{stated, auto} {
				s.expect(t, m, s.settled(), target{served: 0.99, p99: 3, useful: 0.8, jain: 0.95}, overload.Flood(), overload.Oversold(), overload.Mixed())
				s.expect(t, m, s.settled(), target{served: 0.93, p99: 15, useful: 0.75, jain: 0.95}, overload.Backfill())
			}
		})
	}
}

func TestAutoRefusesNothingOnOtherServersWithRoom(t *testing.T) {
	for _, s := range append([]server{small, quickAndSmall}, servers...) {
		s.expectNoRefusals(t)
	}
}

// A try at more places can fill the server with slow calls, which quiet tenants
// feel until those end. So about one run in ten misses the target for their p99.
func TestAutoUnderABackfillWithManySeeds(t *testing.T) {
	alone, missed := usual.play(t, overload.Idle(), stated, 0).P99, 0
	for seed := range uint64(12) {
		s := server{name: fmt.Sprint("seed ", seed+1), size: 1, slowness: 1, seed: seed + 1}
		r := s.play(t, overload.Backfill(), auto, s.settled())
		assert.GreaterOrEqual(t, r.Served, autoTarget.served, s.name)
		if float64(r.P99) > autoTarget.p99*float64(alone) {
			missed++
		}
	}
	assert.LessOrEqual(t, missed, 3)
}

func TestMoreTenantsThanPlaces(t *testing.T) {
	for _, m := range []mode{stated, auto} {
		assert.GreaterOrEqual(t, usual.play(t, overload.Many(), m, usual.settled()).Served, 0.99)
	}
}

func TestAServerThatLosesHalfItsWorkers(t *testing.T) {
	sc := overload.Halved()
	sc.ResizeAt, sc.Length = 13*time.Second, 18*time.Second
	for _, m := range []mode{stated, auto} {
		assert.GreaterOrEqual(t, usual.play(t, sc, m, sc.ResizeAt).Served, 0.99)
	}
}

func TestAutoFindsThatAServerHasGrown(t *testing.T) {
	sc := overload.Oversold()
	sc.Name, sc.Workers, sc.ResizeAt, sc.ResizeTo, sc.Length = "grown", 16, 15*time.Second, 48, 60*time.Second
	slow.expect(t, auto, 50*time.Second, autoTarget, sc)
}

func TestWeightsShareTheServersTime(t *testing.T) {
	// Slow calls keep the places that they got while there was more room, so they gain a little.
	for work, within := range map[time.Duration]float64{40 * ms: 0.1, 200 * ms: 0.15} {
		sc := overload.With("weights",
			overload.Crowd{Name: "heavy", Tenants: 1, Rate: 700, Work: 40 * ms},
			overload.Crowd{Name: "light", Tenants: 1, Rate: 15 / work.Seconds(), Work: work})
		sc.Length = 22 * time.Second
		for _, m := range []mode{stated, auto} {
			r := usual.play(t, sc, m, usual.settled())
			assert.InEpsilon(t, 3, float64(r.Time["heavy0"])/float64(r.Time["light0"]), within, work)
		}
	}
}
