// Package overload plays traffic against any limiter on a simulated server, in
// virtual time, and judges what became of the quiet tenants.
package overload

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"
)

// A Gate is a limiter. It answers each call that enters once, at once or later,
// and hears of the end of each call that it admitted.
type Gate interface {
	Enter(*Call)
	Exit(*Call)
}

// A Call is one request, as a Gate sees it. Times count from the start of the run.
type Call struct {
	Tenant, Method    string
	Arrived, Deadline time.Duration

	world        *World
	crowd        *Crowd
	work, began  time.Duration
	gated        bool
	state        callState
	finish       float64 // On a shared server, the call ends when the progress reaches this.
	index        int
	whenAnswered func(served bool)
}

// A World is one run of a scenario.
type World struct {
	Scenario
	gate   Gate
	server server
	now    time.Duration
	events events
	serial int
	open   int // So many calls have arrived and not ended.

	result    Result
	latencies []time.Duration
}

// A Result is what came of a run.
type Result struct {
	// Served and Settled count the quiet calls that succeeded, from the onset and after settling.
	Served, Settled int
	// P99 is that of the settled quiet calls that succeeded.
	P99 time.Duration
	// Useful is the share of the server that went on calls that succeeded, from the onset.
	Useful float64
	// Needless and Delayed count the calls that were refused, or kept for over a
	// millisecond, although the server was half idle or is never full.
	Calls, Needless, Delayed int
	// Time is the work that was done for each loud tenant after settling.
	Time map[string]time.Duration

	full bool // Some call had to wait for a worker, or share one.
}

// Now returns the time since the start of the run.
func (w *World) Now() time.Duration { return w.now }

// After has f called once d has passed.
func (w *World) After(d time.Duration, f func()) {
	w.serial++
	w.events.push(event{w.now + d, w.serial, f})
}

// Play runs sc against the gate that open returns.
func Play(sc Scenario, seed uint64, open func(*World) Gate) Result {
	return play(sc, seed, open, false)
}

// play sends only the quiet calls if alone is set. They are the very same ones.
func play(sc Scenario, seed uint64, open func(*World) Gate, alone bool) Result {
	w := &World{Scenario: sc, result: Result{Time: map[string]time.Duration{}}}
	w.server = server{world: w, workers: sc.Workers}
	w.gate = open(w)
	room := float64(sc.Workers) * float64(sc.Length-sc.Onset)
	if sc.ResizeAt > 0 && !alone {
		room += float64(sc.ResizeTo-sc.Workers) * float64(sc.Length-sc.ResizeAt)
		w.After(sc.ResizeAt, func() { w.server.change(func() { w.server.workers = sc.ResizeTo }) })
	}
	for i := range sc.Crowds {
		if c := &sc.Crowds[i]; c.Quiet || !alone {
			w.send(c, rand.New(rand.NewPCG(seed, uint64(i))))
		}
	}
	w.run()

	w.result.Useful /= room
	if slices.Sort(w.latencies); len(w.latencies) > 0 {
		w.result.P99 = w.latencies[len(w.latencies)*99/100]
	}
	return w.result
}

func (w *World) run() {
	blocking, _ := w.gate.(*blockingGate)
	// This event keeps the clock going for calls that wait in a blocking gate.
	w.After(w.Length+24*time.Hour, func() {})
	for len(w.events) > 1 && w.now < w.Length || w.open > 0 {
		if blocking != nil && blocking.answerBefore(w.events[0].at) {
			continue
		}
		e := w.events.pop()
		w.now = e.at
		e.f()
	}
}

// send starts a crowd's traffic.
func (w *World) send(c *Crowd, random *rand.Rand) {
	names := make([]string, c.Tenants)
	for i := range names {
		names[i] = fmt.Sprint(c.Name, i)
	}
	var next func()
	later := func(d time.Duration) {
		if w.now+d < w.Length {
			w.After(d, next)
		}
	}
	call := func(whenAnswered func(bool)) {
		method := "/shop.v1.Search/Query"
		if w.IDs {
			method = fmt.Sprint("/orders/", random.Uint32())
		}
		w.arrive(&Call{
			Tenant: names[random.IntN(len(names))], Method: method, Arrived: w.now, Deadline: w.now + max(c.Deadline, time.Second),
			world: w, crowd: c, work: c.Work(random, w.now), whenAnswered: whenAnswered,
		})
	}
	switch {
	case c.Clients > 0:
		next = func() {
			call(func(served bool) {
				if served {
					later(0)
				} else {
					later(max(c.Deadline, time.Second) / 10)
				}
			})
		}
		for i := range c.Clients {
			later(c.From + c.Ramp/time.Duration(c.Clients)*time.Duration(i))
		}
		return
	case c.Burst > 0:
		next = func() {
			for range c.Burst {
				call(nil)
			}
			later(c.Every)
		}
	default:
		next = func() {
			call(nil)
			later(time.Duration(random.ExpFloat64() / c.Rate * float64(time.Second)))
		}
	}
	later(c.From)
}

func (w *World) arrive(c *Call) {
	w.open++
	c.gated = w.now >= w.GateFrom
	if !c.gated {
		w.server.start(c)
		return
	}
	w.result.Calls++
	w.gate.Enter(c)
}

// Answer admits or refuses c. It never calls back into the gate.
func (c *Call) Answer(admit bool) {
	w := c.world
	if w.Room || 2*w.server.load <= w.server.workers {
		if !admit {
			w.result.Needless++
		} else if w.now-c.Arrived > time.Millisecond {
			w.result.Delayed++
		}
	}
	if admit {
		w.server.start(c)
	} else {
		w.end(c, false)
	}
}

// reply takes a call that the server has finished with. A stall or a slow reader keeps it in flight for longer.
func (w *World) reply(c *Call, ok bool) {
	if inside := min(w.now, w.Length) - max(c.began, w.Onset); ok && inside > 0 {
		w.result.Useful += float64(c.work) * float64(inside) / float64(w.now-c.began)
	}
	sent := w.now + c.crowd.Read
	if w.StallEvery > 0 && sent > w.StallEvery && sent%w.StallEvery < w.Stall {
		sent += w.Stall - sent%w.StallEvery
	}
	exit := func() {
		if c.gated {
			w.gate.Exit(c)
		}
		w.end(c, ok && sent <= c.Deadline)
	}
	if wait := min(sent, c.Deadline) - w.now; wait > 0 {
		w.After(wait, exit)
	} else {
		exit()
	}
}

func (w *World) end(c *Call, served bool) {
	w.open--
	settled := c.Arrived >= w.Onset+w.Settle
	switch {
	case !served || c.Arrived < w.Onset:
	case c.crowd.Quiet && settled:
		w.result.Served++
		w.result.Settled++
		w.latencies = append(w.latencies, w.now-c.Arrived)
	case c.crowd.Quiet:
		w.result.Served++
	case settled:
		w.result.Time[c.Tenant] += c.work
	}
	if c.whenAnswered != nil {
		c.whenAnswered(served)
	}
}
