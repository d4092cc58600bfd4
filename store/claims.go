package store

import (
	"sync"

	"github.com/tenantlimit/tenantlimit/internal/memory"
	"github.com/tenantlimit/tenantlimit/internal/window"
)

// usualClaims is as many counters as most calls have.
const usualClaims = 4

// A claimList is one call's counters, in the form that the memory store's table takes.
type claimList struct {
	claims []*memory.Claim // Those beyond its length are kept for reuse.
}

var claimLists = sync.Pool{New: func() any {
	return &claimList{claims: make([]*memory.Claim, 0, usualClaims)}
}}

// claimsFor returns a list that the caller must release.
func claimsFor(counters []Counter) *claimList {
	list := claimLists.Get().(*claimList)
	for i := range counters {
		list.add(&counters[i])
	}
	return list
}

func (l *claimList) release() {
	l.claims = l.claims[:0]
	claimLists.Put(l)
}

func (l *claimList) add(c *Counter) {
	claim := l.next()
	spec := claim.Spec
	kind := memory.Kind(c.Kind)
	if spec.Hash == 0 || spec.Name != c.Name || spec.Kind != kind || spec.Period != c.Period {
		spec.Name, spec.Kind, spec.Period = c.Name, kind, c.Period
		spec.Seal()
	}
	spec.Limit, spec.Window = c.Limit, int64(c.Window)
	spec.Algorithm, spec.Calendar = window.Algorithm(c.Algorithm), c.Calendar
	spec.Shadow, spec.Untrusted = c.Shadow, c.Untrusted

	claim.Part = append(claim.Part[:0], c.Part...)
	claim.Hash = memory.CounterHash(spec, claim.Part)
	claim.Cost, claim.Lease = c.Cost, c.Lease
}

// next lengthens the list by one claim, which may hold what an earlier call left in it.
func (l *claimList) next() *memory.Claim {
	n := len(l.claims)
	if n < cap(l.claims) && l.claims[:n+1][n] != nil {
		l.claims = l.claims[:n+1]
		return l.claims[n]
	}
	both := new(struct {
		claim memory.Claim
		spec  memory.Spec
	})
	both.claim.Spec = &both.spec
	l.claims = append(l.claims, &both.claim)
	return &both.claim
}

func (l *claimList) copyResults(counters []Counter, results []Result) {
	for i, claim := range l.claims {
		r := &results[i]
		r.Allowed, r.Remaining, r.Overdraft = claim.Allowed, claim.Remaining, claim.Overdraft
		r.RetryAfter, r.ResetAfter = claim.RetryAfter, claim.ResetAfter
		r.Span, r.Granted, r.Periods = claim.Span, claim.Granted, nil
		r.Receipt = Receipt{}
		if counters[i].Refundable {
			r.Receipt = Receipt{Generation: claim.Receipt.Generation, Stamp: claim.Receipt.Stamp}
		}
	}
}
