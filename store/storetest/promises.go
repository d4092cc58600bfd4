package storetest

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/tenantlimit/tenantlimit/store"
)

// scripts is how many random scripts a run plays. Script n comes from seed n.
const scripts = 150

// A counterModel is the exact log of one counter, against which a store is checked.
type counterModel struct {
	store.Counter
	hits []hit

	// window is the last window that the store was given.
	window time.Duration
	// A slot gathered under one budget may be too coarse for the next, so the
	// lower bound on accuracy waits until settledAt. Changes to or from Fixed
	// move expiry by design, and are left out.
	settledAt time.Duration
}

type hit struct {
	at    time.Duration
	units int64
}

// usage is the true usage: what has expired under neither window.
func (l *counterModel) usage(now time.Duration) (units int64) {
	for _, h := range l.hits {
		if h.at > now-min(l.window, l.Window) {
			units += h.units
		}
	}
	return units
}

func (l *counterModel) record(now time.Duration, charged bool) {
	l.hits = slices.DeleteFunc(l.hits, func(h hit) bool { return h.at <= now-min(l.window, l.Window) })
	l.window = l.Window
	if l.settledAt < 0 {
		l.settledAt = now + l.Window
	}
	if charged {
		if l.Algorithm == store.Fixed && len(l.hits) > 0 {
			now = l.hits[0].at
		}
		l.hits = append(l.hits, hit{now, l.Cost})
	}
}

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

func checkPromises(t *testing.T, s store.Store, clock *clock) {
	refusals := 0
	for seed := range scripts {
		p := scriptRunner{t: t, store: s, clock: clock, group: fmt.Sprint("seed ", seed)}
		p.play(scriptsOf.Example(seed))
		refusals += p.refusals
	}
	require.Greater(t, refusals, scripts, "the scripts hardly reach a limit")
}

type scriptRunner struct {
	t        *testing.T
	store    store.Store
	clock    *clock
	group    string
	refusals int
}

func (p *scriptRunner) play(s script) {
	// Scripts share a clock. This keeps their sum within what it can hold.
	end := p.clock.since() + store.MaxWindow/3

	all := make([]*counterModel, countersPerScript)
	for i, b := range s.Budgets {
		all[i] = &counterModel{Counter: store.Counter{Name: fmt.Sprint(i), Algorithm: s.Algorithms[i]}, window: b.Window}
		all[i].set(b)
	}
	all[countersPerScript-1].Shadow = s.LastShadow

	for _, st := range s.Steps {
		var called []*counterModel
		for _, i := range st.Counters {
			called = append(called, all[i])
		}
		p.clock.advance(time.Duration(st.Pause * float64(called[0].Window)).Truncate(time.Microsecond))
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
		if p.clock.since() > end {
			return
		}
	}
}

func (l *counterModel) set(b budget) {
	l.Limit, l.Window = b.Limit, b.Window
	if l.Algorithm == store.Exact {
		l.Limit = min(l.Limit, store.MaxExactLimit)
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
		if problem := l.check(now, r, ok && r.Allowed); problem != "" {
			require.Failf(p.t, problem, "%s at %v: %+v with true usage %d gave %+v", p.group, now, l.Counter, l.usage(now), r)
		}
		l.record(now, ok && r.Allowed)
		if !l.Shadow {
			wait = max(wait, r.RetryAfter)
		}
	}
	if !ok {
		p.refusals++
	}
	return wait
}

// check names the promise that r breaks, if any.
func (l *counterModel) check(now time.Duration, r store.Result, charged bool) string {
	usage := l.usage(now)
	free := max(l.Limit-usage, 0)
	if charged {
		free -= l.Cost
	}
	// slack is how far the store may overcount.
	var slack int64
	if l.Algorithm == store.Sliding {
		slack = (l.Limit - 1) / 100
		if l.settledAt < 0 || now < l.settledAt {
			slack = l.Limit
		}
	}
	switch {
	case r.Allowed && usage+l.Cost > l.Limit:
		return "never over"
	case !r.Allowed && usage+l.Cost+slack <= l.Limit:
		return "never early"
	case r.Remaining > free:
		return "remaining is too high"
	case r.Remaining < free-slack:
		return "remaining is too low: was a refusal charged?"
	case r.Allowed != (r.RetryAfter == 0), r.RetryAfter < 0, r.RetryAfter > r.ResetAfter, r.ResetAfter > l.Window:
		return "a wait is out of range"
	}
	return ""
}
