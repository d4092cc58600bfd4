package store

import (
	"context"

	"github.com/tenantlimit/tenantlimit/store/internal/window"
)

// Take implements [Store].
func (m *Memory) Take(_ context.Context, group string, counters []Counter, results []Result) error {
	if len(counters) != 1 || counters[0].Kind != Rolling {
		return m.takeAll(group, counters, results)
	}
	c, r := &counters[0], &results[0]
	if !c.valid() {
		return c.Validate()
	}
	now := m.now()
	k, p := m.keys.find(group, c)
	for p != nil {
		request := c.request()
		verdict, swap, ok := p.FastPath(&request, now)
		if !ok {
			break
		}
		if swap.Commit() {
			m.journal.noteKey(k)
			r.set(verdict)
			r.noteCharge(c, receipt{key: k, stamp: swap.Stamp(p)})
			return nil
		}
	}
	var a attempt
	a.judge(k, p, c, r, now)
	return m.settle(&a, group, c, r)
}

// A claim is one counter's share of a call that has several.
type claim struct {
	key     *key
	page    *window.Page
	swap    window.Swap // It is zero unless the fast path prepared the charge.
	receipt receipt
}

func (m *Memory) takeAll(group string, counters []Counter, results []Result) error {
	for i := range counters {
		if counters[i].Kind != Rolling {
			return m.takeWithQuotas(group, counters, results)
		}
	}
	_, err := m.takeWindows(group, counters, results, true)
	return err
}

// takeWindows decides the Rolling counters, and charges them only if the others have room.
//
// It checks every counter before it charges any. Charging first and
// refunding on a refusal would let a flood on one counter hold units of the
// others, and get calls refused that have nothing to do with it.
func (m *Memory) takeWindows(group string, counters []Counter, results []Result, othersHaveRoom bool) (admitted bool, err error) {
	var onStack [4]claim
	claims := onStack[:]
	if len(counters) > len(claims) {
		claims = make([]claim, len(counters))
	}
	now := m.now()
	tightest, admitted, err := m.checkAll(group, counters, results, claims, now)
	if !admitted || !othersHaveRoom {
		return false, err
	}
	return m.chargeAll(group, counters, results, claims, tightest, now)
}

// checkAll judges every counter and charges none. Of the counters that can
// refuse the call, tightest is the index of the one with the least room.
func (m *Memory) checkAll(group string, counters []Counter, results []Result, claims []claim, now int64) (tightest int, admitted bool, err error) {
	admitted = true
	least := int64(MaxLimit)
	for i := range counters {
		c, r, cl := &counters[i], &results[i], &claims[i]
		if !c.valid() {
			return 0, false, c.Validate()
		}
		if c.Kind != Rolling {
			continue
		}
		cl.key, cl.page = m.keys.find(group, c)
		decided := false
		if cl.page != nil {
			request := c.request()
			var verdict window.Verdict
			verdict, cl.swap, decided = cl.page.FastPath(&request, now)
			r.set(verdict)
		}
		if !decided {
			var a attempt
			a.judge(cl.key, cl.page, c, r, now)
			m.recordWindow(&a, group, c)
		}
		if c.Shadow {
			continue
		}
		admitted = admitted && r.Allowed
		if r.Remaining < least {
			tightest, least = i, r.Remaining
		}
	}
	return tightest, admitted, nil
}

// chargeAll charges the counters that had room. If another call has since taken
// the room in one, it refunds the rest. The tightest counter is the likeliest to
// lose such a race, so it goes first, while there is nothing to refund.
func (m *Memory) chargeAll(group string, counters []Counter, results []Result, claims []claim, tightest int, now int64) (admitted bool, fault error) {
	for n := range counters {
		i := tightest + n
		if i >= len(counters) {
			i -= len(counters)
		}
		c, r, cl := &counters[i], &results[i], &claims[i]
		if !r.Allowed || c.Kind != Rolling {
			continue // This is a shadow counter with no room, or the caller's to charge.
		}
		if cl.swap.Commit() {
			m.journal.noteKey(cl.key)
			cl.receipt = receipt{key: cl.key, stamp: cl.swap.Stamp(cl.page)}
			r.noteCharge(c, cl.receipt)
			continue
		}
		var a attempt
		if cl.key != nil {
			a.judge(cl.key, cl.key.page.Load(), c, r, now)
		}
		err := m.settle(&a, group, c, r)
		if err != nil {
			fault = err
		}
		cl.receipt = a.receipt
		if !r.Allowed && !c.Shadow {
			m.refundAll(counters, results, claims)
			return false, nil
		}
	}
	return true, fault
}

func (m *Memory) refundAll(counters []Counter, results []Result, claims []claim) {
	for i := range counters {
		if charge := claims[i].receipt; charge.key != nil {
			m.refund(charge, &counters[i])
			results[i].Remaining += counters[i].Cost
			results[i].Receipt = Receipt{}
		}
	}
}
