// Package pace keeps a client within its budget. Use one Pacer for each credential.
//
// A Pacer delays nothing until the server refuses a call. From then on, calls of the refused method wait
// their turn in order, and a refused call is sent again until its context ends. A call gets the refusal at
// once if it would have to wait past its deadline, or if waiting cannot help, as when the tenant is blocked.
//
// A call is sent again only if it was refused before any handler ran. Every other error is returned as it is.
package pace

import (
	"context"
	"sync"
	"time"

	"github.com/tenantlimit/tenantlimit/internal/decision"
)

// A Pacer paces the calls that are made with one credential. It is safe for concurrent
// use, may serve several connections, and has no goroutine to stop.
type Pacer struct {
	maxWait time.Duration

	// mu guards what follows, and every method, gate and attempt.
	mu      sync.Mutex
	calls   uint64
	methods map[methodKey]*method
	gates   map[gateKey]*gate
	history []*attempt // It has the latest attempts, oldest first.
}

// An Option configures a [Pacer].
type Option func(*Pacer)

// WithMaxWait bounds how long a call may wait for its turn, in all. A call that would wait longer gets
// the refusal. The default is zero, which leaves the bound to the call's context.
func WithMaxWait(d time.Duration) Option { return func(p *Pacer) { p.maxWait = d } }

// New returns a Pacer. It needs no limits, since it learns them from the server's replies.
func New(opts ...Option) *Pacer {
	p := &Pacer{methods: map[methodKey]*method{}, gates: map[gateKey]*gate{}}
	for _, opt := range opts {
		opt(p)
	}
	return p
}

// A call is what a caller asked for. It keeps its number, and so its place in a queue, when it is sent again.
type call struct {
	pacer    *Pacer
	method   *method
	number   uint64
	deadline time.Time // It is zero if the call can wait for ever.
	wake     chan struct{}
	// mayBeLost says that the call may be impossible to send again.
	mayBeLost bool
}

// An attempt is one sending of a call.
type attempt struct {
	method  *method
	sent    time.Time
	passes  [gateKinds]pass
	refused bool
}

// A reply is what the server said to an attempt.
type reply struct {
	// refusal is set only if the limiter refused the attempt before any handler ran.
	refusal *decision.Decision
	// remaining is what an admitted call left of its tightest budget, or unknown.
	remaining int64
}

const unknown = -1

// noReply is for an attempt of which the server has said nothing.
var noReply = reply{remaining: unknown}

func (p *Pacer) newCall(ctx context.Context, key methodKey) *call {
	c := &call{pacer: p, wake: make(chan struct{}, 1)}
	c.deadline, _ = ctx.Deadline()
	if latest := time.Now().Add(p.maxWait); p.maxWait > 0 && !c.expiresBy(latest) {
		c.deadline = latest
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	p.calls++
	c.number = p.calls
	c.method = p.methodLocked(key)
	return c
}

func (c *call) expiresBy(t time.Time) bool { return !c.deadline.IsZero() && !c.deadline.After(t) }

// begin waits for the call's turn. The caller must end the attempt. An error is
// either a *wire.Refusal, if the turn would come too late, or the context's.
func (c *call) begin(ctx context.Context) (*attempt, error) {
	p := c.pacer
	p.mu.Lock()
	defer p.mu.Unlock()

	a := &attempt{method: c.method}
	for kind := range gateKinds {
		g := c.method.gates[kind]
		if g == nil {
			continue
		}
		var err error
		if a.passes[kind], err = c.queueLocked(ctx, g); err != nil {
			return nil, err
		}
	}
	a.sent = time.Now()
	c.method.inFlight++
	p.rememberLocked(a)
	return a, nil
}

// end shares an attempt's reply with the other callers. It reports whether the call is worth sending again.
func (c *call) end(a *attempt, r reply) (again bool) {
	p := c.pacer
	p.mu.Lock()
	defer p.mu.Unlock()

	now := time.Now()
	c.method.inFlight--
	a.refused = r.refusal != nil
	canWait := a.refused && !r.refusal.Reason.Permanent()
	var refuser *gate
	if canWait {
		refuser = p.learnLocked(c.method, r.refusal, now)
	}
	for kind, g := range c.method.gates {
		if g != nil && g != refuser {
			g.ended(a.passes[kind], r, now)
		}
	}
	return canWait && !c.expiresBy(refuser.blockedUntil)
}
