package redisstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tenantlimit/tenantlimit/store"
)

const (
	// retryEndsEvery is how often a request to end a lease is sent again after it has failed.
	retryEndsEvery = 100 * time.Millisecond
	// These bound pendingEnds. A lease that does not fit there is left to expire.
	maxPendingEnds           = 100_000
	maxPendingEndsPerCounter = 10_000
)

// A leaseUpdate renews or ends one lease.
type leaseUpdate struct {
	id          uint64
	span        *store.Span
	held, spent int64
	ended       bool
}

func validateLease(l *store.Lease) error {
	c := l.Counter
	c.Cost = 1
	switch {
	case !isQuota(c):
		return fmt.Errorf("redisstore: counter %q is a rolling window, which has no leases", c.Name)
	case c.Lease == 0:
		return fmt.Errorf("redisstore: a lease of counter %q has no id", c.Name)
	case l.Held < 0 || l.Held > store.MaxLimit || l.Spent < 0:
		return fmt.Errorf("redisstore: a lease of counter %q is out of bounds: held %d, spent %d", c.Name, l.Held, l.Spent)
	}
	return c.Validate()
}

// Renew implements [store.Ledger]. The leases are sent even if ctx ends. If ending a lease fails, that is tried
// again until Redis has it, and reaches Redis before this node's next take from the counter. The units of an
// expired lease may become free up to a second late.
func (s *Store) Renew(ctx context.Context, group string, leases []store.Lease) error {
	for i := range leases {
		if err := validateLease(&leases[i]); err != nil {
			return err
		}
	}
	sh := s.shardFor(group)
	jobs := make([]*job, len(leases))
	for i, l := range leases {
		c := newCall(opRenew, group, []store.Counter{l.Counter}, nil)
		c.update = leaseUpdate{id: l.Counter.Lease, held: l.Held, spent: l.Spent, ended: l.Ended}
		if l.Counter.Kind == store.Periodic {
			c.update.span = l.Span
		}
		jobs[i], _ = sh.enqueue(&c)
	}

	var fault error
	var forFallback []store.Lease
	for i, l := range leases {
		err := jobs[i].wait(ctx)
		if err != nil && l.Ended {
			s.ends.add(jobs[i].key, leaseUpdate{id: l.Counter.Lease, spent: l.Spent, ended: true})
		}
		// The fallback is told of every lease that ends, since the lease may have been taken during an outage.
		if s.fallback != nil && (err != nil || l.Ended) {
			forFallback = append(forFallback, l)
		}
		fault = cmp.Or(fault, err)
	}
	if len(forFallback) == 0 {
		return fault
	}
	err := s.fallback.Renew(context.WithoutCancel(ctx), group, forFallback)
	if fault == nil || ctx.Err() != nil {
		return fault
	}
	if err != nil {
		return errors.Join(fault, err)
	}
	return fmt.Errorf("%w: %w", store.ErrDegraded, fault)
}

// endLeasesOf ends the leases of a call that will not run. Its take was sent, so Redis may have granted them.
func (s *Store) endLeasesOf(c *call) {
	for i, counter := range c.counters {
		if id := c.leaseOf(i); id != 0 {
			alone := []store.Counter{counter}
			s.ends.add(newRequestKey(s.prefix, identify(c.group, alone), c.group, alone), leaseUpdate{id: id, ended: true})
		}
	}
}

// pendingEnds holds the leases that have ended on this node, until Redis confirms that it has ended them too.
// Ending a lease is safe to repeat, so every request for a counter carries that counter's pending ends. That
// way no take from this node is refused because of a lease that it has already ended.
type pendingEnds struct {
	size     atomic.Int64 // It changes only under mu.
	retrying chore

	mu        sync.Mutex
	byCounter map[uint64]*counterEnds
}

type counterEnds struct {
	key  *requestKey // It has only this counter.
	byID map[uint64]leaseUpdate
}

func (p *pendingEnds) add(key *requestKey, end leaseUpdate) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.size.Load() >= maxPendingEnds {
		return
	}
	ends := p.byCounter[key.hashes[0]]
	if ends == nil {
		ends = &counterEnds{key: key, byID: map[uint64]leaseUpdate{}}
		p.byCounter[key.hashes[0]] = ends
	}
	if _, known := ends.byID[end.id]; !known && len(ends.byID) < maxPendingEndsPerCounter {
		ends.byID[end.id] = end
		p.size.Add(1)
		p.retrying.wake()
	}
}

// attach adds the pending ends of r's counters to r, just before it is sent. It adds at most maxLeases for each
// counter.
func (p *pendingEnds) attach(r *request) {
	if p.size.Load() == 0 || !r.key.hasQuota || r.updates != nil {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	r.updates = make([][]leaseUpdate, len(r.key.counters))
	for i, hash := range r.key.hashes {
		ends := p.byCounter[hash]
		if ends == nil {
			continue
		}
		for _, end := range ends.byID {
			r.updates[i] = append(r.updates[i], end)
			if len(r.updates[i]) == maxLeases {
				break
			}
		}
	}
}

// confirm forgets the ends in a request that Redis has carried out.
func (p *pendingEnds) confirm(r *request) {
	if p.size.Load() == 0 || r.updates == nil {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for i, hash := range r.key.hashes {
		ends := p.byCounter[hash]
		if ends == nil {
			continue
		}
		for _, u := range r.updates[i] {
			if _, pending := ends.byID[u.id]; pending && u.ended {
				delete(ends.byID, u.id)
				p.size.Add(-1)
			}
		}
		if len(ends.byID) == 0 {
			delete(p.byCounter, hash)
		}
	}
}

// requests returns requests that send the pending ends. It leaves out the counters for which ready is false.
func (p *pendingEnds) requests(ready func(*requestKey) bool) (requests []*request) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, ends := range p.byCounter {
		if !ready(ends.key) {
			continue
		}
		for batch := range slices.Chunk(slices.Collect(maps.Values(ends.byID)), maxLeases) {
			requests = append(requests, &request{op: opRetryEnds, key: ends.key, updates: [][]leaseUpdate{batch}})
		}
	}
	return requests
}

// retryEnds sends the pending ends to the servers that are up, and reports whether any are left.
func (s *Store) retryEnds() bool {
	shardOf := func(key *requestKey) *shard { return s.shardForKey(key.redisKeys[0]) }
	isUp := func(key *requestKey) bool { return shardOf(key).fault() == nil }
	var jobs []*job
	for _, r := range s.ends.requests(isUp) {
		jobs = append(jobs, shardOf(r.key).submit(*r))
	}
	for _, j := range jobs {
		_ = j.wait(s.closed) // What fails is still pending.
	}
	return s.ends.size.Load() > 0
}
