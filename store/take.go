package store

import "context"

// Take implements [Store].
func (m *Memory) Take(_ context.Context, group string, counters []Counter, results []Result) error {
	if len(counters) != 1 {
		return m.takeAll(group, counters, results)
	}
	c, r := &counters[0], &results[0]
	if !c.valid() {
		return c.Validate()
	}
	now := m.now()
	k, p := m.keys.find(group, c)
	for p != nil {
		s, ok := p.glance(c, now, r)
		if !ok {
			break
		}
		if s.word == nil || s.try(p, c, r) {
			return nil
		}
	}
	var e entry
	e.judge(k, p, c, r, now)
	return m.settle(&e, group, c, r)
}

// A claim is one counter's share of a call that has several.
type claim struct {
	swap
	key     *key
	page    *page
	charged bool
	stamp   int64 // of the slot that was charged, unless by the swap
}

// takeAll checks every counter before it charges any. Charging first and
// refunding on a refusal would let a flood on one counter hold units of the
// others, and get calls refused that have nothing to do with it.
func (m *Memory) takeAll(group string, counters []Counter, results []Result) (fault error) {
	var onStack [4]claim
	claims := onStack[:]
	if len(counters) > len(claims) {
		claims = make([]claim, len(counters))
	}

	now := m.now()
	var previous *key
	admitted, tightest, least := true, 0, int64(MaxLimit)
	for i := range counters {
		c, r, cl := &counters[i], &results[i], &claims[i]
		if !c.valid() {
			return c.Validate()
		}
		k, p := m.keys.findAfter(previous, group, c)
		ok := false
		if cl.key, cl.page, previous = k, p, k; p != nil {
			cl.swap, ok = p.glance(c, now, r)
		}
		if !ok {
			var e entry
			e.judge(k, p, c, r, now)
			m.keepWindow(&e, group, c)
		}
		if !c.Shadow {
			if admitted = admitted && r.Allowed; r.Remaining < least {
				tightest, least = i, r.Remaining
			}
		}
	}
	if !admitted {
		return nil
	}

	// The tightest counter is the likeliest to lose a race, so it goes first,
	// while there is nothing to refund.
	for n, i := 0, tightest; n < len(counters); n, i = n+1, i+1 {
		if i == len(counters) {
			i = 0
		}
		c, r, cl := &counters[i], &results[i], &claims[i]
		if cl.charged = cl.word != nil && cl.try(cl.page, c, r); cl.charged || !r.Allowed {
			continue
		}
		var e entry
		if cl.key != nil {
			e.judge(cl.key, cl.key.page.Load(), c, r, now)
		}
		if err := m.settle(&e, group, c, r); err != nil {
			fault = err
		}
		if cl.word, cl.key, cl.stamp, cl.charged = nil, e.key, e.stamp, e.charged; !r.Allowed && !c.Shadow {
			m.refundAll(counters, results, claims)
			return nil
		}
	}
	return fault
}

func (m *Memory) refundAll(counters []Counter, results []Result, claims []claim) {
	for i, c := range counters {
		if cl := &claims[i]; cl.charged {
			if cl.word != nil {
				cl.stamp = cl.page.unpack(cl.new).stamp
			}
			m.refund(cl.key, cl.stamp, c.Cost)
			results[i].Remaining += c.Cost
		}
	}
}
