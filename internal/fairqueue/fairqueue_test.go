package fairqueue

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/internal/failopen"
)

func newQueue(c compiled.Capacity) *Queue {
	return New(func() *compiled.Capacity { return &c }, func(recovered any) error { panic(recovered) })
}

// run makes a call that takes so long, and reports whether it got a place.
func run(ctx context.Context, q *Queue, tenant string, work time.Duration) bool {
	p, _, _ := q.Acquire(ctx, tenant, "", 1, nil)
	defer q.Release(&p)
	if p.Held() {
		time.Sleep(work)
	}
	return p.Held()
}

func TestNoPlaceIsLostOrGivenTwice(t *testing.T) {
	for seed := range uint64(12) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { newChaos(t, seed).play() })
		})
	}
}

// A chaos is a queue under random calls and changes of Config. Everything happens
// on whole milliseconds, so that releases, timeouts and cancellations race.
type chaos struct {
	t      *testing.T
	random *rand.Rand
	queue  *Queue
	config atomic.Pointer[compiled.Capacity]
	// most is the most places that any capacity has. Zero has some of them set no bound.
	most int

	calls                    sync.WaitGroup
	running, served, refused atomic.Int64
}

func newChaos(t *testing.T, seed uint64) *chaos {
	c := &chaos{t: t, random: rand.New(rand.NewPCG(seed, 0)), most: []int{1, 6, 40, 0}[seed%4]}
	c.queue = New(c.config.Load, func(recovered any) error { panic(recovered) })
	return c
}

func (c *chaos) millis(below int) time.Duration { return time.Duration(c.random.IntN(below)) * ms }

func (c *chaos) play() {
	defer c.calls.Wait()
	for step := range 1000 {
		if step%50 == 0 {
			c.changeConfig()
		}
		for range c.random.IntN(5) {
			c.startCall()
		}
		time.Sleep(ms)
		synctest.Wait()
		c.check()
	}
	c.calls.Wait()
	time.Sleep(2 * tick)
	c.check()

	assert.Zero(c.t, c.queue.scheduler.inUse)
	assert.Zero(c.t, c.queue.scheduler.timed)
	assert.Empty(c.t, holders(c.queue))
	assert.False(c.t, c.queue.tickDue.Load(), "an idle queue has no timer")
	assert.Positive(c.t, c.served.Load())
	assert.Positive(c.t, c.refused.Load())
}

func (c *chaos) changeConfig() {
	config := &compiled.Capacity{Places: c.most - c.random.IntN(max(c.most/2, 1)), Auto: c.random.IntN(2) == 0, Wait: 20 * c.millis(4)}
	if c.most == 0 {
		config.Places, config.Shadow = 1+c.random.IntN(30), c.random.IntN(4) == 0
		if c.random.IntN(4) == 0 {
			config = &compiled.Capacity{Places: noMax}
		}
	}
	c.config.Store(config)
	// Like any other use of the queue, this has it follow the change.
	c.queue.Status()
}

func (c *chaos) startCall() {
	tenant, method, weight := fmt.Sprint(c.random.IntN(1+c.random.IntN(12))), fmt.Sprint(c.random.IntN(2)), 1+c.random.Int64N(3)
	work, panics := c.millis(60), c.random.IntN(10) == 0
	ctx, cancel := context.WithTimeout(c.t.Context(), c.millis(200))
	time.AfterFunc(c.millis(200), cancel)
	c.calls.Go(func() {
		p, waited, _ := c.queue.Acquire(ctx, tenant, method, weight, nil)
		assert.LessOrEqual(c.t, waited, 60*ms)
		if !p.Held() {
			c.refused.Add(1)
			return
		}
		c.served.Add(1)
		_ = failopen.Catch(func() {
			defer c.queue.Release(&p)
			defer c.running.Add(-1)
			n := c.running.Add(1)
			if c.most > 0 {
				assert.LessOrEqual(c.t, int(n), c.most, "more calls than places")
			}
			time.Sleep(work)
			if panics {
				panic("boom")
			}
		})
	})
}

// check compares the queue with the calls, once they are all blocked.
func (c *chaos) check() {
	c.queue.mu.Lock()
	defer c.queue.mu.Unlock()
	s := &c.queue.scheduler
	var held, waiting, queues int
	for _, t := range s.byID {
		held, waiting = held+t.held, waiting+t.queue.Len()
		if t.queue.Len() > 0 {
			queues++
			require.False(c.t, t.before(s.byTurn[0]))
			// Under an automatic limit, tenants also wait behind a light one that it holds back.
			mayWait := !s.fits(t) || s.config.Auto && t != s.byTurn[0]
			require.True(c.t, mayWait, "a waiter sleeps while it could run")
		}
	}
	require.Equal(c.t, [...]int{held, held, waiting, queues}, [...]int{int(c.running.Load()), s.inUse, s.waiting, len(s.byTurn)})
	if waiting > 0 {
		require.False(c.t, s.config.Shadow, "a call waits in shadow")
		require.True(c.t, c.queue.tickDue.Load())
	}
}

// holders returns the places that each busy tenant holds.
func holders(q *Queue) map[string]int {
	all := map[string]int{}
	q.Holders(func(tenant string, _ int64, held, _ int) { all[tenant] = held })
	return all
}

func TestIdleTenantsAndHistoriesAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQueue(compiled.Capacity{Places: noMax, Auto: true})
		held, _, _ := q.Acquire(t.Context(), "busy", "", 1, nil)
		for i := range 2 * maxTenants {
			require.True(t, run(t.Context(), q, fmt.Sprint(i), 0))
		}
		assert.LessOrEqual(t, len(q.scheduler.byID), maxTenants)
		assert.Equal(t, map[string]int{"busy": 1}, holders(q))

		for i := range 1000 {
			p, _, _ := q.Acquire(t.Context(), "busy", fmt.Sprint("/orders/", i), 1, nil)
			time.Sleep(ms)
			q.Release(&p)
		}
		assert.Len(t, held.tenant.history.calls, historySize)
	})
}

func TestAPlaceIsGivenBackOnce(t *testing.T) {
	q := newQueue(compiled.Capacity{Places: 4})
	first, _, _ := q.Acquire(t.Context(), "acme", "", 1, nil)
	second, _, _ := q.Acquire(t.Context(), "acme", "", 1, nil)
	require.True(t, first.Held() && second.Held())
	q.Release(&first)
	q.Release(&first)
	assert.Equal(t, map[string]int{"acme": 1}, holders(q))
}

func TestAQueueTooLongToServeIsRefusedAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQueue(compiled.Capacity{Places: 1, Wait: time.Second})
		var calls sync.WaitGroup
		defer calls.Wait()
		for range 3 {
			calls.Go(func() { run(t.Context(), q, "acme", 100*ms) })
		}
		calls.Wait()

		for range 50 {
			calls.Go(func() { run(t.Context(), q, "acme", 100*ms) })
		}
		synctest.Wait()
		_, _, waiting := q.Status()
		assert.InDelta(t, 10, waiting, 2, "ten calls fit in the wait")
	})
}

func TestUseOfTheServerIsSoonForgotten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQueue(compiled.Capacity{Places: 1, Auto: true, Wait: time.Second})
		require.True(t, run(t.Context(), q, "regular", time.Hour))
		for range 100 {
			require.True(t, run(t.Context(), q, "regular", 10*ms))
		}
		time.Sleep(5 * time.Second)

		var calls sync.WaitGroup
		defer calls.Wait()
		for i := range 8 {
			calls.Go(func() {
				for range 50 {
					run(t.Context(), q, fmt.Sprint(i), 10*ms)
				}
			})
		}
		time.Sleep(100 * ms)
		assert.True(t, run(t.Context(), q, "regular", 10*ms))
	})
}

func TestTicksOutliveAPanic(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var config atomic.Pointer[compiled.Capacity]
		var broken atomic.Bool
		config.Store(&compiled.Capacity{Places: 1, Wait: time.Minute})
		q := New(func() *compiled.Capacity {
			if broken.Swap(false) {
				panic("boom")
			}
			return config.Load()
		}, failopen.AsError)
		_, _, _ = q.Acquire(t.Context(), "", "", 1, nil)
		time.AfterFunc(15*ms, func() { broken.Store(true) })
		time.AfterFunc(95*ms, func() { config.Store(&compiled.Capacity{Places: noMax}) })

		p, waited, _ := q.Acquire(t.Context(), "", "", 1, nil)
		assert.True(t, p.Held())
		assert.Equal(t, 100*ms, waited)
	})
}
