package pace

import (
	"slices"
	"time"

	"github.com/tenantlimit/tenantlimit/internal/decision"
)

// These bound a Pacer's memory. What it forgets costs a refusal to learn again.
const (
	maxMethods = 1024
	maxGates   = 64
	maxHistory = 8192
)

type methodKey struct{ server, name string }

// A method has the gates of the limits that last refused it. A client cannot see
// which methods a rule covers, so a method that was never refused has none.
type method struct {
	server   string
	gates    [gateKinds]*gate
	inFlight int64
}

type gateKey struct {
	server, rule, pool string
	reason             decision.Reason
}

func (p *Pacer) methodLocked(key methodKey) *method {
	m := p.methods[key]
	if m == nil {
		makeRoom(p.methods, maxMethods, func(m *method) bool { return m.inFlight == 0 && m.gates == [gateKinds]*gate{} })
		m = &method{server: key.server}
		p.methods[key] = m
	}
	return m
}

// learnLocked puts m behind the gate of the limit that refused it, and returns that gate.
func (p *Pacer) learnLocked(m *method, d *decision.Decision, now time.Time) *gate {
	key := gateKey{server: m.server, rule: d.Rule, pool: d.Pool, reason: d.Reason}
	g := p.gates[key]
	if g == nil {
		makeRoom(p.gates, maxGates, func(g *gate) bool { return len(g.queue) == 0 })
		g = &gate{kind: placeGate, isOpen: true}
		if d.Reason == decision.Rate {
			g.kind = budgetGate
		}
		p.gates[key] = g
	}
	m.gates[g.kind] = g
	g.refused(d, now, p.admittedLocked(g, d.Window, now), m.inFlight)
	return g
}

// admittedLocked returns when the calls under g that count against its window were sent, oldest first.
func (p *Pacer) admittedLocked(g *gate, window time.Duration, now time.Time) []time.Time {
	var times []time.Time
	for _, a := range slices.Backward(p.history) {
		if now.Sub(a.sent) >= window+marginOf(window) {
			break
		}
		if !a.refused && a.method.gates[budgetGate] == g {
			times = append(times, a.sent)
		}
	}
	slices.Reverse(times)
	return times
}

func (p *Pacer) rememberLocked(a *attempt) {
	if len(p.history) == maxHistory {
		p.history[0] = nil
		p.history = p.history[1:]
	}
	p.history = append(p.history, a)
}

// makeRoom drops an entry from a map that is full: one that is idle, if a few tries find one.
// Calls that are using the entry go on with it.
func makeRoom[K comparable, V any](entries map[K]V, most int, isIdle func(V) bool) {
	if len(entries) < most {
		return
	}
	tries := 8
	for key, entry := range entries {
		tries--
		if isIdle(entry) || tries == 0 {
			delete(entries, key)
			return
		}
	}
}
