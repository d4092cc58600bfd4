package ledger

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/store"
)

// A call is one that was admitted.
type call struct {
	tenantlimit.Call
	permit                   *tenantlimit.Permit
	capped, placed, released bool

	// These are about its tokens. The reserve is nil if it took none, and refused is that of a shadow rule that had no room for it.
	reserve   *entry
	unused    int64
	chargedAt time.Time // of its latest charge
	refused   counter
}

// inFlight counts the calls that have not been released and that f accepts.
func (p *player) inFlight(f func(*call) bool) (n int) {
	for _, c := range p.calls {
		if !c.released && f(c) {
			n++
		}
	}
	return n
}

// held returns the least and the most that a store may take calls in flight to hold of b, in the hour that
// begins at start. It hears what a call has drawn on its reserve by the next renewal.
func (p *player) held(b budget, start time.Time) (least, most int64) {
	for _, c := range p.calls {
		if c.released || c.reserve == nil || !b.byHour || !c.reserve.at.Truncate(time.Hour).Equal(start) {
			continue
		}
		if p.ledger.crowded(b) && c.reserve.besides(b) {
			most += reserve
			continue
		}
		if c.reserve.counter != b.counter {
			continue
		}
		least += c.unused
		if time.Since(c.chargedAt) <= renewalTime {
			most += reserve
		} else {
			most += c.unused
		}
	}
	return least, most
}

func (p *player) admit(s step) error {
	f, at := p.policyOf(s.tenant), time.Now()
	c := &call{Call: tenantlimit.Call{Tenant: s.tenant, Method: "/shop.v1.Search/Query", Cost: s.n}, capped: f.cap > 0, placed: f.places > 0}
	c.SetKey("user", s.user)
	budgets := p.budgets(s.tenant, s.user, s.n)
	left, err := p.audit(c.Call, budgets)
	if err != nil {
		return err
	}

	patience := map[kind]time.Duration{admit: time.Hour, admitHasty: tick, admitGone: 0}[s.kind]
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	c.permit, err = p.limiter.Acquire(ctx, c.Call)
	d := c.permit.Decision()
	// A place may come at any moment of the wait.
	defer func() { time.Sleep((tick - time.Since(at)%tick) % tick) }()
	if d.Outcome == 0 || d.Reason == tenantlimit.ReasonCapacity {
		for _, b := range budgets {
			p.ledger.add(b, at, 0) // A key counts towards the bound even if its charge is refunded.
		}
	}
	if d.Outcome == 0 && ctx.Err() != nil {
		return nil
	}
	admits, wrong := p.judge(d, at, budgets, left)
	if err := errors.Join(err, wrong, p.judgePlaces(d, c, f, admits)); err != nil || !d.Allowed {
		return err
	}

	outcome, remaining := tenantlimit.OutcomeAllowed, []int64{}
	for _, b := range budgets {
		if b.rule != "tokens" {
			p.sell(b, b.cost)
		}
		switch fits := b.cost <= left[b.rule]; {
		case !fits && b.rule == "tokens":
			outcome, c.refused = tenantlimit.OutcomeShadowDenied, b.counter
		case !fits:
			outcome = tenantlimit.OutcomeShadowDenied
		case b.rule == "tokens":
			c.reserve, c.unused = p.ledger.add(b, at, reserve), reserve
		default:
			p.ledger.add(b, at, b.cost)
			if !b.shadow {
				remaining = append(remaining, left[b.rule]-b.cost)
			}
		}
	}
	p.calls = append(p.calls, c)
	if d.Outcome != outcome || len(remaining) > 0 && d.Remaining != slices.Min(remaining) {
		return fmt.Errorf("the answer is %+v, with %v left", d, left)
	}
	return nil
}

// judgePlaces holds d against the cap and the capacity. Fair share may keep the last places for others.
func (p *player) judgePlaces(d tenantlimit.Decision, c *call, f file, admits bool) error {
	own := p.inFlight(func(other *call) bool { return other.capped && other.Tenant == c.Tenant })
	all := p.inFlight(func(other *call) bool { return other.placed })
	capFull, serverFull := c.capped && own >= f.cap, c.placed && all >= f.places
	switch {
	case d.Allowed && (capFull || serverFull):
	case !d.Allowed && d.Reason == tenantlimit.ReasonConcurrency && !capFull:
	case !d.Allowed && d.Reason == tenantlimit.ReasonCapacity && (!admits || capFull || !c.placed || all == 0):
	default:
		return nil
	}
	return fmt.Errorf("the answer is %+v, with %d of the tenant's calls in flight and %d in all", d, own, all)
}

// continueCall charges or releases a call, which may have been released already.
func (p *player) continueCall(s step) (err error) {
	if s.back >= len(p.calls) {
		return nil
	}
	c := p.calls[len(p.calls)-1-s.back]
	budgets := p.budgets(c.Tenant, c.Key("user"), 1)
	if s.kind == charge {
		err = p.charge(c, s.n, budgets)
	} else {
		c.permit.Release()
		c.released = true
	}
	// A window keeps a reserve that has had no charge, and a period does not.
	if c.released && c.unused > 0 && (c.reserve.byHour || !c.chargedAt.IsZero()) {
		c.reserve.units, c.unused = c.reserve.units-c.unused, 0
	}
	_, wrong := p.audit(c.Call, budgets)
	return errors.Join(err, wrong)
}

func (p *player) charge(c *call, n int64, budgets []budget) error {
	covered := min(n, c.unused)
	if c.reserve != nil && c.reserve.byHour && c.reserve.at.Hour() != time.Now().Hour() {
		covered = 0 // A charge belongs to the period in which it is made.
	}
	c.unused, c.chargedAt = c.unused-covered, time.Now()
	i := slices.IndexFunc(budgets, func(b budget) bool { return b.rule == "tokens" })
	d, err := c.permit.Charge(context.Background(), "tokens", n)
	if i >= 0 {
		p.sell(budgets[i], n)
	}
	if i < 0 || budgets[i].shadow && budgets[i].limit < store.MaxLimit && c.refused == budgets[i].counter {
		return errors.Join(err, expect(d, true))
	}
	b := budgets[i]
	if b.limit == 0 {
		err = errors.Join(err, expect(d, b.shadow))
	}
	if b.limit == 0 && !b.byHour {
		return err
	}
	if c.reserve == nil || c.reserve.counter != b.counter {
		covered = 0
	}

	least, most := p.ledger.left(b, time.Now())
	if n > covered {
		p.ledger.add(b, time.Now(), n-covered)
	}
	if p.ledger.crowded(b) {
		// The key may have moved to a counter in which the call has no reserve.
		p.ledger.add(b, time.Now(), covered).sureFor = 0
	} else if n > covered && (n-covered <= least || n-covered > most) {
		err = errors.Join(err, expect(d, n-covered <= least || b.shadow))
	}
	return err
}

func expect(d tenantlimit.Decision, allowed bool) error {
	if d.Allowed != allowed {
		return fmt.Errorf("the answer to the charge is %+v", d)
	}
	return nil
}
