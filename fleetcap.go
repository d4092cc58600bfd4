package tenantlimit

import (
	"context"
	"sync"
	"time"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/internal/failopen"
	"github.com/tenantlimit/tenantlimit/store"
)

// A lease is renewed three times in its length, so that it outlasts one renewal that fails.
const leaseRenewal = compiled.LeaseTime / 3

// A lease is a call's place under a cap that holds across a fleet.
//
// To the store, it is one unit of a short window, taken together with the call's budgets and
// refunded when the call ends. A long call takes it again from time to time, so the places
// of a node that dies come free within that window, and a store that has lost them gets them back.
type lease struct {
	limiter *Limiter
	tenant  string

	mu      sync.Mutex
	budget  budgets // It is empty once the lease has ended.
	renewal *time.Timer
}

// newLease takes over the charge of one of the budgets, which has no receipt if the store failed.
func (l *Limiter) newLease(tenant string, bs *budgets, i int) *lease {
	s := &lease{limiter: l, tenant: tenant, budget: budgets{}.with(bs.rules[i], &bs.counters[i], bs.results[i])}
	bs.results[i].Receipt = store.Receipt{}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.renewal = time.AfterFunc(leaseRenewal, s.renew)
	return s
}

// renew takes a new unit whether or not the cap has room, and only then gives back the old one.
func (s *lease) renew() {
	s.mu.Lock()
	next := s.budget.where(new(scratch), func(int) bool { return true })
	s.mu.Unlock()
	for i := range next.counters {
		next.counters[i].Limit, next.results[i] = store.MaxLimit, store.Result{}
	}
	err := s.limiter.ask(context.Background(), failopen.Take, s.tenant, &next)

	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.budget.counters) > 0 {
		s.renewal.Reset(leaseRenewal)
		if failopen.Answered(err) {
			s.budget, next = next, s.budget
		}
	}
	s.limiter.refund(s.tenant, &next)
}

func (s *lease) end() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.renewal.Stop()
	s.limiter.refund(s.tenant, &s.budget)
	s.budget = budgets{}
}
