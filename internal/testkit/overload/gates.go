package overload

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

type noGate struct{}

func (noGate) Enter(c *Call) { c.Answer(true) }
func (noGate) Exit(*Call)    {}

// NoLimiter opens a Gate that admits everything.
func NoLimiter(*World) Gate { return noGate{} }

// An Admit is a limiter's own entry point. It may wait, and says whether the call may go on.
type Admit func(ctx context.Context, tenant, method string) (release func(), ok bool)

// PlayBlocking is [Play] for a limiter that blocks and reads the clock. It runs in a synctest bubble.
func PlayBlocking(t *testing.T, sc Scenario, seed uint64, open func(*testing.T, Scenario) Admit) (r Result) {
	synctest.Test(t, func(t *testing.T) {
		r = Play(sc, seed, func(w *World) Gate {
			return &blockingGate{
				world: w, admit: open(t, sc), start: time.Now(), timer: time.NewTimer(0),
				answers: make(chan func()), releases: map[*Call]func(){},
			}
		})
	})
	return r
}

// A blockingGate runs each call's Admit on a goroutine, and keeps the bubble's clock in step with the World's.
type blockingGate struct {
	world    *World
	admit    Admit
	start    time.Time
	timer    *time.Timer
	answers  chan func()
	releases map[*Call]func()
}

func (g *blockingGate) Enter(c *Call) {
	go func() {
		ctx, cancel := context.WithDeadline(context.Background(), g.start.Add(c.Deadline))
		release, ok := g.admit(ctx, c.Tenant, c.Method)
		g.answers <- func() {
			if ok {
				g.releases[c] = func() {
					release()
					cancel()
				}
			} else {
				cancel()
			}
			c.Answer(ok)
		}
	}()
}

func (g *blockingGate) Exit(c *Call) {
	g.releases[c]()
	delete(g.releases, c)
}

// answerBefore sleeps until then. If the limiter answers a call first, it passes that on and returns true.
func (g *blockingGate) answerBefore(then time.Duration) bool {
	g.timer.Reset(then - time.Since(g.start))
	select {
	case answer := <-g.answers:
		g.world.now = time.Since(g.start)
		answer()
		return true
	case <-g.timer.C:
		return false
	}
}
