package memory

import "math"

// Take charges every claim, or none if one that is not in shadow has no room. The claims must be valid,
// as store.Counter defines it. If the table has no room for a new counter, the others are still charged.
//
// It checks every counter before it charges any. Charging first and refunding on a refusal would let
// a flood on one counter hold units of the others, and get calls refused that have nothing to do with it.
func (t *Table) Take(r *Ref, claims []*Claim, now int64) (admitted bool, err error) {
	var c call
	c.begin(t, r, now)
	defer c.endFor(r)
	tightest, admitted := c.checkAll(claims)
	if admitted {
		admitted, err = c.chargeAll(claims, tightest)
	}
	if !admitted {
		for _, claim := range claims {
			c.recordWindow(claim)
		}
	}
	return admitted, err
}

// checkAll judges every claim and charges none. Of the windows that can
// refuse the call, tightest is the index of the one with the least room.
func (c *call) checkAll(claims []*Claim) (tightest int, admitted bool) {
	admitted = true
	least := int64(math.MaxInt64)
	for i, claim := range claims {
		spec := claim.Spec
		if spec.Kind != Rolling {
			c.checkQuota(claim, claim.quotaRequest())
		} else {
			c.checkWindow(claim, claim.Cost)
			if claim.Remaining < least && !spec.Shadow {
				tightest, least = i, claim.Remaining
			}
		}
		if !claim.Allowed && !spec.Shadow {
			admitted = false
		}
	}
	return tightest, admitted
}

// chargeAll charges the claims that had room. If another call has since taken the room in a window, it refunds
// the other windows. The tightest is the likeliest to lose such a race, so it goes first, while there is
// nothing to refund. Quotas go last: the mutex has been held since they were checked, so they lose no race.
func (c *call) chargeAll(claims []*Claim, tightest int) (admitted bool, fault error) {
	hasQuotas := false
	for n := range claims {
		i := tightest + n
		if i >= len(claims) {
			i -= len(claims)
		}
		claim := claims[i]
		if claim.Spec.Kind != Rolling {
			hasQuotas = true
			continue
		}
		if err := c.chargeWindow(claim); err != nil {
			fault = err
		}
		if !claim.Allowed && !claim.Spec.Shadow {
			c.refundAll(claims)
			return false, nil
		}
	}
	if !hasQuotas {
		return true, fault
	}
	for _, claim := range claims {
		if claim.Spec.Kind == Rolling || !claim.Allowed {
			continue
		}
		if err := c.chargeQuota(claim); err != nil {
			fault = err
		}
	}
	return true, fault
}

func (c *call) refundAll(claims []*Claim) {
	for _, claim := range claims {
		if claim.Receipt != (Receipt{}) {
			c.refundWindow(claim, claim.Cost)
			claim.Remaining += claim.Cost
			claim.Receipt = Receipt{}
		}
	}
}

// Peek judges each claim, and changes nothing.
func (t *Table) Peek(r *Ref, claims []*Claim, now int64) {
	var c call
	c.begin(t, r, now)
	defer c.endFor(r)
	for _, claim := range claims {
		c.peek(claim)
	}
}

func (c *call) peek(claim *Claim) {
	if claim.Spec.Kind == Rolling {
		c.checkWindow(claim, claim.Cost)
		return
	}
	request := claim.quotaRequest()
	request.Lease = 0
	c.checkQuota(claim, request)
}

// PeekUsage is Peek that also returns the usage of each Periodic claim, at the claim's index. It returns nil if there is none.
func (t *Table) PeekUsage(r *Ref, claims []*Claim, now int64) (usage []Usage) {
	var c call
	c.begin(t, r, now)
	defer c.endFor(r)
	for i, claim := range claims {
		c.peek(claim)
		if claim.Spec.Kind != Periodic {
			continue
		}
		if usage == nil {
			usage = make([]Usage, len(claims))
		}
		usage[i] = c.usageOf(claim)
	}
	return usage
}

// Overdraw charges every claim whether or not it has room, as store.Adjuster describes.
func (t *Table) Overdraw(r *Ref, claims []*Claim, now int64) (fault error) {
	var c call
	c.begin(t, r, now)
	defer c.endFor(r)
	for _, claim := range claims {
		var err error
		if claim.Spec.Kind == Rolling {
			err = c.overdrawWindow(claim)
		} else {
			err = c.overdrawQuota(claim)
		}
		if err != nil {
			fault = err
		}
	}
	return fault
}

// Refund takes units back out of the charge in claim.Receipt, if that still counts. It leaves the claim's Result alone.
func (t *Table) Refund(r *Ref, claim *Claim, units int64, now int64) {
	if claim.Receipt == (Receipt{}) || units <= 0 {
		return
	}
	var c call
	c.begin(t, r, now)
	defer c.endFor(r)
	if claim.Spec.Kind == Rolling {
		c.refundWindow(claim, units)
	} else {
		c.refundQuota(claim, units)
	}
}

// Reset forgets the usage of the claims' counters.
func (t *Table) Reset(r *Ref, claims []*Claim, now int64) {
	var c call
	c.begin(t, r, now)
	defer c.endFor(r)
	for _, claim := range claims {
		if claim.Spec.Kind == Rolling {
			c.resetWindow(claim)
		} else {
			c.resetQuota(claim)
		}
	}
}
