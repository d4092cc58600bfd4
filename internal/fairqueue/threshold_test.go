package fairqueue

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
)

// keepBusy has so many clients of a tenant make one call after another, until the test ends. work gives each call's time.
func keepBusy(t *testing.T, q *Queue, tenant string, clients int, work func() time.Duration) {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	t.Cleanup(func() {
		cancel()
		running.Wait()
	})
	for range clients {
		running.Go(func() {
			for ctx.Err() == nil {
				p, _, _ := q.Acquire(ctx, tenant, "", 1, nil)
				pause := 10 * ms
				if p.Held() {
					pause = work()
				}
				select {
				case <-time.After(pause):
				case <-ctx.Done():
				}
				q.Release(&p)
			}
		})
	}
	synctest.Wait()
}

func blocks() time.Duration { return time.Hour }

// blocksAfter returns call times of 10 ms, until so long from now.
func blocksAfter(d time.Duration) func() time.Duration {
	start := time.Now()
	return func() time.Duration {
		if time.Since(start) < d {
			return 10 * ms
		}
		return blocks()
	}
}

func TestOneTenantCannotKeepEveryPlace(t *testing.T) {
	for places := 2; places <= 16; places++ {
		for _, quickFor := range []time.Duration{0, 500 * ms} {
			t.Run(fmt.Sprintf("%d places, quick for %v", places, quickFor), func(t *testing.T) {
				bothCapacities(t, func(t *testing.T, auto bool) {
					synctest.Test(t, func(t *testing.T) {
						q := newQueue(compiled.Capacity{Places: places, Auto: auto, Wait: defaultWait})
						keepBusy(t, q, "blocked", 2*places, blocksAfter(quickFor))
						time.Sleep(time.Second)

						// Even a tenant that keeps one place busy all the time must not lose it.
						for i := range 30 {
							require.True(t, run(t.Context(), q, "newcomer", 100*ms), "call %d", i)
						}
					})
				})
			})
		}
	}
}

func TestATenantMayHoldMoreOnceItsCallsAreEnding(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQueue(compiled.Capacity{Places: 16, Wait: defaultWait})
		keepBusy(t, q, "acme", 32, func() time.Duration { return 2 * time.Second })
		assert.Equal(t, 8, holders(q)["acme"], "it has proved nothing yet")

		time.Sleep(21 * time.Second)
		assert.Equal(t, 12, holders(q)["acme"])
	})
}

func TestASecondBlockedTenantGetsAThirdOfWhatIsLeft(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQueue(compiled.Capacity{Places: 120})
		keepBusy(t, q, "first", 120, blocks)
		keepBusy(t, q, "second", 120, blocks)

		held := holders(q)
		assert.Equal(t, (120-held["first"])/3, held["second"])
	})
}

func TestATenantAtItsThresholdHoldsUpNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQueue(compiled.Capacity{Places: 32, Wait: time.Minute})
		// Its weight puts it at the front for good.
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		for range 6 {
			go func() { _, _, _ = q.Acquire(ctx, "blocked", "", 1000, nil) }()
		}
		synctest.Wait()
		for range 2 {
			_, _, _ = q.Acquire(ctx, "behind", "", 1, nil)
		}
		others := make([]Place, 24)
		for i := range others {
			others[i], _, _ = q.Acquire(ctx, fmt.Sprint(i), "", 1, nil)
		}
		go func() { _, _, _ = q.Acquire(ctx, "blocked", "", 1000, nil) }()
		synctest.Wait()
		go func() { _, _, _ = q.Acquire(ctx, "behind", "", 1, nil) }()
		synctest.Wait()
		require.Equal(t, "blocked", q.scheduler.byTurn[0].id)

		for i := range 6 {
			q.Release(&others[i])
		}
		assert.Equal(t, 3, holders(q)["behind"])
		assert.Equal(t, 6, holders(q)["blocked"])
	})
}

func TestACallWithRoomAllocatesNothing(t *testing.T) {
	q := newQueue(compiled.Capacity{Places: 16})
	ctx := t.Context()
	assert.Zero(t, testing.AllocsPerRun(100, func() { run(ctx, q, "acme", 0) }))
}

func BenchmarkCallWithRoom(b *testing.B) {
	q := newQueue(compiled.Capacity{Places: 16})
	ctx := b.Context()
	for b.Loop() {
		p, _, _ := q.Acquire(ctx, "acme", "", 1, nil)
		q.Release(&p)
	}
}
