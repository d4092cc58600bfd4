package pace

import (
	"time"

	"github.com/tenantlimit/tenantlimit/internal/decision"
	"github.com/tenantlimit/tenantlimit/internal/wire"
)

// These bound the time between probes. Each one that fails costs the server a refusal.
const (
	minProbeInterval = 5 * time.Second
	maxProbeInterval = time.Minute
)

// A gateKind is one of the two ways in which room comes back. A call passes its gates
// in this order, so that it keeps no place from other methods while it waits for a budget.
type gateKind int

const (
	budgetGate gateKind = iota // Room comes back with time.
	placeGate                  // Room comes back when a call ends, as under a concurrency cap or a capacity.
	gateKinds
)

// A gate holds back the calls under one limit that has refused a call.
//
// It counts in tokens, each of which lets one call through. A refusal shows that the limit has room for the calls
// that it has admitted and no more, so each of those becomes a token. That holds whatever a call costs, and whoever
// else spends the budget. A budget's token can be used again a window later, and a place's when its call ends.
//
// There may come to be more room than that. So now and then a call goes without a token, as a probe. A probe
// that is admitted becomes a token and earns two more probes, and a refusal ends the probing.
type gate struct {
	kind  gateKind
	queue queue
	// isOpen says that the gate lets everything through, until the next refusal.
	isOpen   bool
	closedAt time.Time

	refusal   decision.Decision
	refusedAt time.Time
	refusals  uint64
	// blockedUntil is when the server said that the budget would have room. No token is used before it.
	blockedUntil time.Time
	lastNeeded   time.Time // This is when a call last had to wait.

	tokens    []time.Time // Each is the time from which it can be used. The earliest is first.
	probes    int
	probeAt   time.Time // This is when the next probe is due, if none has been earned.
	isProbing bool      // A probe has gone since the last refusal.
	hasSpare  bool      // The last reply spoke of room that may have no token.
}

// A pass is how an attempt got through a gate.
type pass struct {
	probed   *gate  // It is nil unless the attempt is a probe.
	refusals uint64 // The gate had seen this many by then.
	earns    int    // This many probes follow if it is admitted.
}

// refused starts the count again. inFlight is how many other calls of the method are under way,
// and admitted has the times at which the calls that a budget may still count were sent.
func (g *gate) refused(d *decision.Decision, now time.Time, admitted []time.Time, inFlight int64) {
	if g.isOpen {
		g.isOpen = false
		g.closedAt = now
	}
	g.refusal = *d
	g.refusedAt = now
	g.refusals++
	g.probes = 0
	g.isProbing = false
	g.probeAt = g.nextProbe(now)
	defer g.queue.wakeAll()

	retryAt := now.Add(d.RetryAfter)
	g.lastNeeded = retryAt
	var othersUseRoom bool
	if g.kind == placeGate {
		othersUseRoom = d.Reason == decision.Capacity || inFlight < d.Limit
	} else {
		g.blockedUntil = retryAt
		g.tokens = nil
		for _, sent := range admitted {
			// A call that is a window old still counts only if it is what the server is waiting for.
			if now.Sub(sent) < d.Window || !g.freeAgain(sent).Before(retryAt) {
				g.tokens = append(g.tokens, earlier(g.freeAgain(sent), now.Add(d.ResetAfter)))
			}
		}
		othersUseRoom = len(g.tokens) == 0 || g.tokens[0].After(retryAt.Add(marginOf(g.refusal.Window)))
	}
	// The room that the server expects is not from a call of ours, so no token stands for it.
	g.hasSpare = othersUseRoom
	if othersUseRoom {
		g.probeAt = earlier(g.probeAt, retryAt)
	}
}

// take lets one call through, if there is a token or a probe for it.
func (g *gate) take(now time.Time, mayProbe bool) (pass, bool) {
	var taken pass
	switch {
	case len(g.tokens) > 0 && !now.Before(g.tokenTime(0)):
		g.tokens = g.tokens[1:]
	case mayProbe && (g.probes > 0 || !now.Before(g.probeAt)):
		g.isProbing = true
		g.probes = max(g.probes-1, 0)
		g.probeAt = g.nextProbe(now)
		taken = pass{probed: g, refusals: g.refusals, earns: 2}
		// Within a token's margin, the room that a probe finds may be that token's. It is then no sign of more.
		if len(g.tokens) > 0 && g.tokens[0].Sub(now) <= marginOf(g.refusal.Window) {
			g.tokens = g.tokens[1:]
			taken.earns = 1
		}
	default:
		return pass{}, false
	}
	if g.refusal.Window > 0 {
		g.addToken(g.freeAgain(now))
	}
	return taken, true
}

// ended hears of an attempt that this gate's limit did not refuse.
func (g *gate) ended(taken pass, r reply, now time.Time) {
	if g.isOpen {
		return
	}
	defer g.queue.wakeFirst()
	g.hasSpare = r.remaining > 0

	if isLatestProbe := taken.probed == g && taken.refusals == g.refusals; isLatestProbe {
		g.blockedUntil = earlier(g.blockedUntil, now)
		if r.refusal == nil {
			g.probes += taken.earns
		} else {
			g.probes++ // Another limit refused it, so it showed nothing of this one.
		}
	}
	switch {
	case g.kind == placeGate:
		g.addToken(now)
	case r.remaining >= g.refusal.Limit:
		g.open() // The limit has been raised.
	case r.remaining == 0 && g.hasWholeBudget():
		g.probeAt = g.nextProbe(now) // A probe would fail.
	}
}

// addToken opens a gate that has let through more than it can count. The next refusal closes it.
func (g *gate) addToken(from time.Time) {
	g.tokens = append(g.tokens, from)
	if len(g.tokens) > maxHistory {
		g.open()
	}
}

func (g *gate) open() {
	g.isOpen = true
	g.tokens = nil
	g.queue.wakeAll()
}

// isForgotten reports whether the client has kept within the limit by itself for a whole window.
func (g *gate) isForgotten(now time.Time) bool {
	quietFrom := later(g.lastNeeded, g.blockedUntil)
	return now.Sub(quietFrom) > max(g.freeAgain(now).Sub(now), time.Second)
}

// nextChance is when the first call in the queue can go, if no reply comes before.
func (g *gate) nextChance(mayProbe bool) time.Time {
	switch {
	case mayProbe && len(g.tokens) > 0:
		return earlier(g.tokenTime(0), g.probeAt)
	case mayProbe:
		return g.probeAt
	case g.hasSpare || len(g.tokens) == 0:
		return g.blockedUntil // From then on, it may probe.
	default:
		return g.tokenTime(0)
	}
}

// isProbePromising reports whether a probe is worth the risk of losing its call.
func (g *gate) isProbePromising(now time.Time) bool {
	return !now.Before(g.blockedUntil) && (g.hasSpare || len(g.tokens) == 0)
}

// earliestTurn is the soonest that the call at this position in the queue can hope to go.
func (g *gate) earliestTurn(position int, now time.Time) time.Time {
	turn := later(now, g.blockedUntil)
	switch {
	case g.hasWholeBudget():
		return later(turn, g.tokenTime(position))
	case g.kind == placeGate, g.isProbing, len(g.tokens) == 0:
		return turn // Any reply may bring room.
	default:
		return later(turn, earlier(g.tokenTime(position), g.probeAt))
	}
}

// hasWholeBudget reports whether the tokens stand for all the room that there is.
func (g *gate) hasWholeBudget() bool {
	return g.kind == budgetGate && len(g.tokens) > 0 && int64(len(g.tokens)) == g.refusal.Limit && g.probes == 0
}

// tokenTime is when the token for this position in the queue can be used. There must be a token.
func (g *gate) tokenTime(position int) time.Time {
	rounds := time.Duration(position / len(g.tokens))
	return later(g.tokens[position%len(g.tokens)], g.blockedUntil).Add(rounds * g.refusal.Window)
}

// refusalAt is the server's last refusal, for a call that cannot wait until turn.
func (g *gate) refusalAt(now, turn time.Time) error {
	d := g.refusal
	if turn.After(now) {
		d.RetryAfter = turn.Sub(now)
	}
	d.ResetAfter = max(d.ResetAfter-now.Sub(g.refusedAt), d.RetryAfter)
	return wire.Err(&d)
}

// freeAgain is when a call that was sent at this time no longer counts against the budget.
func (g *gate) freeAgain(sent time.Time) time.Time {
	return sent.Add(g.refusal.Window + marginOf(g.refusal.Window))
}

// marginOf allows for a sliding window, which may count a call for a hundredth longer, and for uneven latency.
func marginOf(window time.Duration) time.Duration { return window / 50 }

// nextProbe makes probes rarer the longer that the gate has been closed.
func (g *gate) nextProbe(now time.Time) time.Time {
	interval := now.Sub(g.closedAt) / 8
	return now.Add(min(max(interval, minProbeInterval), maxProbeInterval))
}

func earlier(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
