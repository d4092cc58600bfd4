package billingtest

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/internal/testkit/testpb"
	"github.com/tenantlimit/tenantlimit/store"
)

func TestWhatAnOpenStreamHasChargedOutlastsTheNode(t *testing.T) {
	for name, restart := range map[string]func(*node){
		"a crash":    (*node).crash,
		"a shutdown": func(n *node) { n.deployAt(time.Now()) },
	} {
		t.Run(name, func(t *testing.T) {
			inJanuary(t, func(t *testing.T) {
				n := onFile(t, monthly("limit: 5000000, reserve: 128000"))
				server := harness.ServeInBubble(t, n.Limiter.Limiter)
				server.Before = func(ctx context.Context, _ string) error {
					_, err := tenantlimit.Charge(ctx, "tokens", 20_000)
					return err
				}
				chat, err := server.Client().Chat(harness.As(t, "acme"))
				require.NoError(t, err)
				require.NoError(t, chat.Send(&testpb.Note{}))
				time.Sleep(time.Minute)

				restart(n)
				assert.Equal(t, sums{"monthly": 20_000}, billed(t, n.Limiter, time.January))
				time.Sleep(15 * time.Second)
				assert.EqualValues(t, 4_980_000, quota(t, n.Limiter, acme, "monthly").Remaining)
			})
		})
	}
}

// A link is one node's way to a store that others share. Once it is cut, the node's leases are not heard of again.
type link struct {
	*store.Memory
	cut   atomic.Bool
	delay time.Duration // of each renewal
}

func (l *link) Renew(ctx context.Context, group string, leases []store.Lease) error {
	time.Sleep(l.delay)
	if l.cut.Load() {
		return errAway
	}
	return l.Memory.Renew(ctx, group, leases)
}

func TestADeadNodesLeasesLapse(t *testing.T) {
	for name, yaml := range map[string]string{
		"reserves": monthly("limit: 500000, reserve: 128000"),
		"places":   "default: {limit: 99, window: 1s, rules: [{name: exports, concurrency: 3, fleet: true}]}",
	} {
		t.Run(name, func(t *testing.T) {
			inJanuary(t, func(t *testing.T) {
				shared := newMemory(t)
				dying := &link{Memory: shared}
				one := harness.New(t, yaml, tenantlimit.WithStore(dying))
				other := harness.New(t, yaml, tenantlimit.WithStore(shared))
				for range 3 {
					begin(t, one, acme)
				}
				time.Sleep(time.Minute)
				require.False(t, other.Decide(acme).Allowed, "a live node keeps its leases")

				dying.cut.Store(true)
				time.Sleep(15 * time.Second)
				assert.True(t, other.Decide(acme).Allowed)
				assert.Empty(t, billed(t, other, time.January))
			})
		})
	}
}

func TestAReserveInTheWayMeansAShortWait(t *testing.T) {
	inJanuary(t, func(t *testing.T) {
		l := inMemory(t, monthly("limit: 200000, reserve: 128000"))
		serve(t, l, acme, 50)
		open := begin(t, l, acme)
		d := l.Decide(acme)
		require.False(t, d.Allowed)
		assert.Equal(t, time.Second, d.RetryAfter)

		charge(t, open, 100_000)
		open.Release()
		assert.Equal(t, time.Until(date(time.February, 1)), l.Decide(acme).RetryAfter, "what is used does not come back")
	})
}

func TestAClientThatKeepsToAFleetsCapIsNeverRefused(t *testing.T) {
	inJanuary(t, func(t *testing.T) {
		const yaml = "default: {limit: 9999, window: 1s, rules: [{name: exports, concurrency: 5, fleet: true}]}"
		shared := newMemory(t)
		var nodes []testpb.EchoClient
		for range 3 {
			l := harness.New(t, yaml, tenantlimit.WithStore(&link{Memory: shared, delay: 5 * time.Millisecond}))
			server := harness.ServeInBubble(t, l.Limiter)
			server.Before = func(context.Context, string) error {
				time.Sleep(130 * time.Millisecond)
				return nil
			}
			nodes = append(nodes, server.Client())
		}
		var workers sync.WaitGroup
		for worker := range 5 {
			workers.Go(func() {
				for i := range 100 {
					_, err := nodes[(worker+i)%len(nodes)].Unary(harness.As(t, "acme"), &testpb.Note{})
					assert.NoError(t, err)
				}
			})
		}
		workers.Wait()
	})
}

func TestARenewalTakesNoSecondPlace(t *testing.T) {
	inJanuary(t, func(t *testing.T) {
		const yaml = "default: {limit: 9999, window: 1s, rules: [{name: exports, concurrency: 10, fleet: true}]}"
		shared := newMemory(t)
		one := harness.New(t, yaml, tenantlimit.WithStore(&link{Memory: shared, delay: 20 * time.Millisecond}))
		other := harness.New(t, yaml, tenantlimit.WithStore(shared))
		for range 5 {
			begin(t, one, acme)
		}
		for range 3000 {
			time.Sleep(10 * time.Millisecond)
			require.EqualValues(t, 5, quota(t, other, acme, "exports").Used)
		}
	})
}
