package storetest

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/tenantlimit/tenantlimit/store"
)

// scripts is how many random scripts a run plays. Script n comes from seed n.
// Those with refunds and overdrafts make more calls, so there are fewer.
const plainScripts, adjustedScripts = 150, 60

// A step is one line of a script: a pause, perhaps a new budget, then calls.
type step struct {
	// Pause is measured in windows of the first counter called.
	Pause    float64
	Change   *budget
	Counters []int
	// CostShare is a fraction of the limit. Zero means a cost of one.
	CostShare float64
	Calls     int
	Retry     bool
}

type budget struct {
	Limit  int64
	Window time.Duration
}

type script struct {
	Budgets    []budget
	Algorithms []store.Algorithm
	LastShadow bool
	Steps      []step
}

const countersPerScript = 3

var (
	budgets = rapid.Custom(func(t *rapid.T) budget {
		limits := rapid.OneOf(rapid.Int64Range(1, 100), rapid.Int64Range(101, 2000), rapid.Int64Range(2001, store.MaxLimit))
		micros := rapid.OneOf(rapid.Int64Range(1000, 120e6), rapid.Int64Range(1000, store.MaxWindow.Microseconds()/4))
		return budget{limits.Draw(t, "limit"), time.Duration(micros.Draw(t, "window")) * time.Microsecond}
	})
	steps = rapid.Custom(func(t *rapid.T) step {
		s := step{
			Pause:     rapid.SampledFrom([]float64{0, 0.001, 0.004, 0.009, 0.02, 0.1, 0.3, 1}).Draw(t, "pause"),
			Counters:  rapid.SliceOfNDistinct(rapid.IntRange(0, countersPerScript-1), 1, countersPerScript, rapid.ID).Draw(t, "counters"),
			CostShare: rapid.SampledFrom([]float64{0, 0, 0.003, 0.009, 0.03, 0.2, 1}).Draw(t, "cost"),
			Calls:     rapid.IntRange(1, 12).Draw(t, "calls"),
			Retry:     rapid.Bool().Draw(t, "retry"),
		}
		if rapid.IntRange(0, 15).Draw(t, "change") == 7 {
			s.Change = new(budgets.Draw(t, "budget"))
		}
		return s
	})
	scriptsOf = rapid.Custom(func(t *rapid.T) script {
		algorithm := rapid.SampledFrom([]store.Algorithm{store.Sliding, store.Sliding, store.Exact, store.Fixed})
		return script{
			Budgets:    rapid.SliceOfN(budgets, countersPerScript, countersPerScript).Draw(t, "budgets"),
			Algorithms: rapid.SliceOfN(algorithm, countersPerScript, countersPerScript).Draw(t, "algorithms"),
			LastShadow: rapid.Bool().Draw(t, "shadow"),
			Steps:      rapid.SliceOfN(steps, 30, 80).Draw(t, "steps"),
		}
	})
)

// checkPromises plays the scripts. Unless adjuster is nil, it mixes in refunds and overdrafts.
func checkPromises(t *testing.T, s store.Store, adjuster store.Adjuster, clock *clock) {
	p := scriptRunner{t: t, store: s, adjuster: adjuster, clock: clock}
	scripts := plainScripts
	if adjuster != nil {
		scripts = adjustedScripts
	}
	for seed := range scripts {
		p.group, p.reserves = fmt.Sprint("seed ", seed), nil
		p.random = rand.New(rand.NewPCG(uint64(seed), 0))
		p.play(scriptsOf.Example(seed))
	}
	require.Greater(t, p.refusals, scripts, "the scripts hardly reach a limit")
	if adjuster != nil {
		require.Greater(t, p.refunds, scripts, "the scripts hardly refund")
		require.Greater(t, p.lateRefunds, scripts, "hardly a call outlives its window")
		require.Greater(t, p.debts, scripts, "the scripts hardly run into debt")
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
	t        *testing.T
	store    store.Store
	adjuster store.Adjuster
	clock    *clock

	// These belong to the current script.
	group    string
	random   *rand.Rand
	reserves []reserve

	refusals, refunds, lateRefunds, debts int
}

func (p *scriptRunner) play(s script) {
	// Scripts share a clock. This keeps their sum within what it can hold.
	end := p.clock.since() + store.MaxWindow/3

	all := make([]*counterModel, countersPerScript)
	for i, b := range s.Budgets {
		all[i] = &counterModel{Counter: store.Counter{Name: fmt.Sprint(i), Algorithm: s.Algorithms[i]}, window: b.Window}
		all[i].set(b)
		all[i].Refundable = p.adjuster != nil
	}
	all[countersPerScript-1].Shadow = s.LastShadow

	for _, st := range s.Steps {
		var called []*counterModel
		for _, i := range st.Counters {
			called = append(called, all[i])
		}
		p.clock.advance(time.Duration(st.Pause * float64(called[0].Window)).Truncate(time.Microsecond))
		if st.Change != nil && p.adjuster != nil {
			// A receipt cannot tell a charge just before a change from one just after.
			p.clock.advance(time.Microsecond)
		}
		if st.Change != nil {
			called[0].set(*st.Change)
			called[0].settledAt = -1
		}
		for _, l := range called {
			l.Cost = max(1, int64(st.CostShare*float64(l.Limit)))
		}
		var wait time.Duration
		for range st.Calls {
			wait = p.call(called)
		}
		if wait > 0 && st.Retry {
			p.clock.advance(wait)
			require.Zero(p.t, p.call(called), "%s: honest wait: refused again after %v", p.group, wait)
		}
		if p.adjuster != nil {
			p.adjust(called)
		}
		if p.clock.since() > end {
			return
		}
	}
}

// call makes one call, checks each result, and returns the wait if it was refused.
func (p *scriptRunner) call(called []*counterModel) (wait time.Duration) {
	counters, results := make([]store.Counter, len(called)), make([]store.Result, len(called))
	for i, l := range called {
		counters[i] = l.Counter
	}
	require.NoError(p.t, p.store.Take(context.Background(), p.group, counters, results))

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
			p.refund()
		}
	}
	if p.random.IntN(6) == 0 {
		for range 1 + p.random.IntN(4) {
			p.overdraw(called)
		}
	}
}

func (p *scriptRunner) refund() {
	i := len(p.reserves) - 1 - p.random.IntN(min(len(p.reserves), 1<<p.random.IntN(9)))
	r := p.reserves[i]
	p.reserves = slices.Delete(p.reserves, i, i+1)
	r.counter.Cost = []int64{r.counter.Cost, max(r.counter.Cost-1, 1), 1 + p.random.Int64N(r.counter.Cost)}[p.random.IntN(3)]
	require.NoError(p.t, p.adjuster.Refund(context.Background(), p.group, []store.Counter{r.counter}, []store.Receipt{r.receipt}))
	if r.log.refund(p.clock.since(), r.hit, r.counter) {
		p.refunds++
	} else {
		p.lateRefunds++
	}
}

func (p *scriptRunner) overdraw(called []*counterModel) {
	share := []float64{0, 0.004, 0.3, 1, 2.5, store.MaxLimit}[p.random.IntN(6)]
	counters, results := make([]store.Counter, len(called)), make([]store.Result, len(called))
	for i, l := range called {
		counters[i] = withCost(l.Counter, max(1, int64(min(share*float64(l.Limit), store.MaxLimit))))
	}
	require.NoError(p.t, p.adjuster.Overdraw(context.Background(), p.group, counters, results))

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
