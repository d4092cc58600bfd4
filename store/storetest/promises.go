package storetest

import (
	"fmt"
	"math/bits"
	"math/rand/v2"
	"reflect"
	"slices"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/store"
)

// scripts is how many random scripts a run plays. Script n comes from seed n.
// Those with refunds and overdrafts make more calls, so there are fewer.
const plainScripts, adjustedScripts = 150, 60

const countersPerScript = 3

// checkPromises plays the scripts. If adjusts is set, it mixes in refunds and overdrafts.
func checkPromises(s *fixture, adjusts bool) {
	p, scripts := scriptRunner{fixture: s, adjusts: adjusts}, plainScripts
	if adjusts {
		s.adjuster()
		scripts = adjustedScripts
	}
	for seed := range scripts {
		p.group, p.reserves = fmt.Sprint("seed ", seed), nil
		p.random = rand.New(rand.NewPCG(uint64(seed), 0))
		p.play()
	}
	require.Greater(s.t, p.refusals, scripts, "the scripts hardly reach a limit")
	if adjusts {
		require.Greater(s.t, p.refunds, scripts, "the scripts hardly refund")
		require.Greater(s.t, p.lateRefunds, scripts, "hardly a call outlives its window")
		require.Greater(s.t, p.debts, scripts, "the scripts hardly run into debt")
	}
}

// A reserve is a charge whose receipt is kept for a later refund.
type reserve struct {
	log     *counterModel
	hit     *hit
	counter store.Counter
	receipt store.Receipt
}

type scriptRunner struct {
	*fixture
	adjusts bool

	// These belong to the current script.
	random   *rand.Rand
	reserves []reserve

	refusals, refunds, lateRefunds, debts int
}

func oneOf[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// upTo returns a number from 0 to most. Each order of magnitude is as likely as the next.
func (p *scriptRunner) upTo(most int64) int64 {
	return p.random.Int64N(most+1) >> p.random.IntN(bits.Len64(uint64(most)))
}

func (p *scriptRunner) drawBudget(l *counterModel) {
	l.Limit = oneOf(p.random, 1+p.upTo(99), 101+p.upTo(1899), store.MaxLimit-p.upTo(store.MaxLimit/2), 2001+p.upTo(store.MaxLimit/2))
	if l.Algorithm == store.Exact {
		l.Limit = min(l.Limit, store.MaxExactLimit)
	}
	longest := oneOf(p.random, 2*time.Minute, store.MaxWindow/4)
	l.Window = time.Millisecond + time.Duration(p.upTo(longest.Microseconds()))*time.Microsecond
}

func (p *scriptRunner) play() {
	// Scripts share a clock. This keeps their sum within what it can hold.
	end := p.clock.since() + store.MaxWindow/3

	models := make([]*counterModel, countersPerScript)
	for i := range models {
		algorithm := oneOf(p.random, store.Sliding, store.Sliding, store.Exact, store.Fixed)
		models[i] = &counterModel{Counter: store.Counter{Name: fmt.Sprint(i), Algorithm: algorithm, Refundable: p.adjusts}}
		p.drawBudget(models[i])
		models[i].window = models[i].Window
	}
	models[0].Shadow = oneOf(p.random, false, true)

	for steps := 30 + p.random.IntN(50); steps > 0 && p.clock.since() <= end; steps-- {
		p.random.Shuffle(len(models), reflect.Swapper(models))
		p.step(models[:1+p.random.IntN(len(models))])
	}
}

// step is one line of a script: a pause, perhaps a new budget, then calls.
func (p *scriptRunner) step(called []*counterModel) {
	pause := oneOf(p.random, 0, 0, 0.001, 0.004, 0.009, 0.02, 0.1, 0.3, 1) * float64(called[0].Window)
	p.clock.advance(time.Duration(pause).Truncate(time.Microsecond))
	if p.random.IntN(16) == 0 {
		// A receipt cannot tell a charge just before a change from one just after.
		p.clock.advance(time.Microsecond)
		p.drawBudget(called[0])
		called[0].settledAt = -1
	}
	share := oneOf(p.random, 0, 0, 0.003, 0.009, 0.03, 0.2, 1)
	for _, l := range called {
		l.Cost = max(1, int64(share*float64(l.Limit)))
	}
	var wait time.Duration
	for range 1 + p.random.IntN(12) {
		wait = p.call(called)
	}
	if wait > 0 && oneOf(p.random, false, true) {
		p.clock.advance(wait)
		require.Zero(p.t, p.call(called), "%s: honest wait: refused again after %v", p.group, wait)
	}
	if p.adjusts {
		p.adjust(called)
	}
}

// call makes one call, checks each result, and returns the wait if it was refused.
func (p *scriptRunner) call(called []*counterModel) (wait time.Duration) {
	counters := make([]store.Counter, len(called))
	for i, l := range called {
		counters[i] = l.Counter
	}
	results := p.take(counters...)
	now, ok := p.clock.since(), admitted(counters, results)
	for i, l := range called {
		r := results[i]
		charged := ok && r.Allowed
		l.expire(now)
		p.require(l, r, l.check(now, r, l.Cost, charged))
		if charged {
			h := l.charge(now, l.Cost)
			p.reserves = append(p.reserves, reserve{l, h, l.Counter, r.Receipt})
		}
		if !l.Shadow {
			wait = max(wait, r.RetryAfter)
		}
	}
	if !ok {
		p.refusals++
	}
	return wait
}

// adjust makes a few refunds and overdrafts. Reserves are picked at random, so
// some are refunded at once, and some outlive their window or their budget.
func (p *scriptRunner) adjust(called []*counterModel) {
	for range p.random.IntN(6) {
		if len(p.reserves) > 0 {
			p.refundOne()
		}
	}
	if p.random.IntN(6) == 0 {
		for range 1 + p.random.IntN(4) {
			p.overdrawAll(called)
		}
	}
}

func (p *scriptRunner) refundOne() {
	i := len(p.reserves) - 1 - p.random.IntN(min(len(p.reserves), 1<<p.random.IntN(9)))
	r := p.reserves[i]
	p.reserves = slices.Delete(p.reserves, i, i+1)
	r.counter.Cost = oneOf(p.random, r.counter.Cost, max(r.counter.Cost-1, 1), 1+p.random.Int64N(r.counter.Cost))
	p.refund(r.counter, r.counter.Cost, r.receipt)
	if r.log.refund(p.clock.since(), r.hit, r.counter) {
		p.refunds++
	} else {
		p.lateRefunds++
	}
}

func (p *scriptRunner) overdrawAll(called []*counterModel) {
	share := oneOf(p.random, 0, 0.004, 0.3, 1, 2.5, store.MaxLimit)
	counters := make([]store.Counter, len(called))
	for i, l := range called {
		counters[i] = withCost(l.Counter, max(1, int64(min(share*float64(l.Limit), store.MaxLimit))))
	}
	results := p.do(p.adjuster().Overdraw, counters...)

	now := p.clock.since()
	for i, l := range called {
		l.expire(now)
		l.overdraw(now, counters[i].Cost)
		// The result is that of asking for nothing more.
		p.require(l, results[i], l.check(now, results[i], 0, false))
		if !results[i].Allowed {
			p.debts++
		}
	}
}

func (p *scriptRunner) require(l *counterModel, r store.Result, problem string) {
	if problem != "" {
		least, most := l.usage()
		require.Failf(p.t, problem, "%s at %v: %+v with usage %d to %d gave %+v", p.group, p.clock.since(), l.Counter, least, most, r)
	}
}
