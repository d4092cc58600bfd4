// Package pools keeps a fair queue for each pool of the policy in force.
//
// A queue outlives a change of policy, so that it goes on counting the calls in flight. A pool
// takes over the queue of the pool that had its name. Failing that, it takes the queue of a pool
// that has gone and had the same methods, which is how a pool is renamed.
//
// A queue that no pool takes over lets its waiters go at once, and is freed when its last call ends.
package pools

import (
	"maps"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"weak"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/internal/fairqueue"
)

// maxCounts bounds the names whose counts are remembered after their pools have gone.
const maxCounts = 1000

// boundless is what a queue follows once its pool has gone.
var boundless = compiled.Capacity{Places: math.MaxInt32}

// A Pool is one of the policy's pools, with its state on this node.
type Pool struct {
	*compiled.Pool

	Queue *fairqueue.Queue
	*Counts
}

// Counts are the totals of every pool that has had one name.
type Counts struct {
	// Asked counts the calls that asked for a place, and Refused those that got none.
	Asked, Refused atomic.Int64
	// RefusedLight counts the refused calls whose tenants were asking for less than their share.
	RefusedLight atomic.Int64
}

// A version has the Pools for one version of the policy. It never changes.
type version struct {
	source  *compiled.Pools
	all     []*Pool
	byName  map[string]*Pool
	byQueue map[*fairqueue.Queue]*Pool
}

// A Set follows the pools of a policy. It is safe for concurrent use.
type Set struct {
	table   *atomic.Pointer[compiled.Table]
	onPanic func(recovered any) error
	latest  atomic.Pointer[version]

	// Queues take mu while they hold their own locks, so nothing may call a queue under it.
	mu     sync.Mutex
	counts map[string]*Counts
	// removed finds the queue of a pool that has gone, for as long as calls keep it alive.
	// If the pool comes back, those calls still count against it.
	removed map[string]weak.Pointer[fairqueue.Queue]
}

// New returns a Set that follows table. onPanic is as for [fairqueue.New].
func New(table *atomic.Pointer[compiled.Table], onPanic func(recovered any) error) *Set {
	s := &Set{
		table:   table,
		onPanic: onPanic,
		// The default pool's count is reported from the start, whether or not there is such a pool.
		counts:  map[string]*Counts{"": new(Counts)},
		removed: map[string]weak.Pointer[fairqueue.Queue]{},
	}
	s.latest.Store(new(version))
	return s
}

// All returns the pools in force, in the policy's order. The caller must not change the list.
func (s *Set) All() []*Pool { return s.current().all }

// For returns the pool in force that has the name of one in a policy, or nil.
func (s *Set) For(wanted *compiled.Pool) *Pool {
	v := s.current()
	if i := wanted.Index; i < len(v.all) && v.all[i].Pool == wanted {
		return v.all[i]
	}
	return v.byName[wanted.Name] // The policy has just changed.
}

// Owner returns the pool in force that has this queue, or nil.
func (s *Set) Owner(queue *fairqueue.Queue) *Pool { return s.current().byQueue[queue] }

// Refusals counts the calls that got no place, by the name of the pool. It includes pools that have gone.
func (s *Set) Refusals() map[string]int64 {
	return s.read(func(c *Counts) int64 { return c.Refused.Load() })
}

// LightRefusals is like Refusals, for [Counts.RefusedLight].
func (s *Set) LightRefusals() map[string]int64 {
	return s.read(func(c *Counts) int64 { return c.RefusedLight.Load() })
}

// Calls is like Refusals, for [Counts.Asked].
func (s *Set) Calls() map[string]int64 {
	return s.read(func(c *Counts) int64 { return c.Asked.Load() })
}

func (s *Set) read(field func(*Counts) int64) map[string]int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.updateLocked()
	counts := make(map[string]int64, len(s.counts))
	for name, count := range s.counts {
		counts[name] = field(count)
	}
	return counts
}

func (s *Set) current() *version {
	if v := s.latest.Load(); v.source == s.table.Load().Pools {
		return v
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.updateLocked()
}

// updateLocked returns the version for the policy in force, and makes it if the policy has changed.
func (s *Set) updateLocked() *version {
	old, source := s.latest.Load(), s.table.Load().Pools
	if old.source == source {
		return old
	}
	next := &version{source: source, byName: map[string]*Pool{}, byQueue: map[*fairqueue.Queue]*Pool{}}
	for _, config := range source.All {
		if s.counts[config.Name] == nil {
			s.counts[config.Name] = new(Counts)
		}
		pool := &Pool{Pool: config, Counts: s.counts[config.Name]}
		next.all = append(next.all, pool)
		next.byName[pool.Name] = pool
	}
	gone := slices.DeleteFunc(slices.Clone(old.all), func(p *Pool) bool { return next.byName[p.Name] != nil })
	for _, pool := range next.all {
		pool.Queue = s.queueForLocked(pool, old, gone)
		next.byQueue[pool.Queue] = pool
		delete(s.removed, pool.Name)
	}
	for _, pool := range gone {
		if next.byQueue[pool.Queue] == nil {
			s.removed[pool.Name] = weak.Make(pool.Queue)
		}
	}
	s.pruneLocked(next)
	s.latest.Store(next)
	return next
}

// queueForLocked finds or makes the queue for a pool of a new version. No two pools of
// a policy have the same patterns, so no queue is given twice.
func (s *Set) queueForLocked(pool *Pool, old *version, gone []*Pool) *fairqueue.Queue {
	if namesake := old.byName[pool.Name]; namesake != nil {
		return namesake.Queue
	}
	for _, renamed := range gone {
		if slices.Equal(renamed.Patterns, pool.Patterns) {
			return renamed.Queue
		}
	}
	if queue := s.removed[pool.Name].Value(); queue != nil {
		return queue
	}
	return s.newQueue()
}

func (s *Set) newQueue() *fairqueue.Queue {
	f := &follower{set: s}
	f.queue = fairqueue.New(f.capacity, s.onPanic)
	return f.queue
}

// A follower finds one queue's capacity. The queue's lock guards it.
type follower struct {
	set   *Set
	queue *fairqueue.Queue
	// found is the capacity among these pools.
	pools *compiled.Pools
	found *compiled.Capacity
}

func (f *follower) capacity() *compiled.Capacity {
	if f.found != nil && f.pools == f.set.table.Load().Pools {
		return f.found
	}
	v := f.set.current()
	f.pools, f.found = v.source, &boundless
	if pool := v.byQueue[f.queue]; pool != nil {
		f.found = &pool.Capacity
	}
	return f.found
}

// pruneLocked bounds what is kept of pools that are not in v.
func (s *Set) pruneLocked(v *version) {
	maps.DeleteFunc(s.removed, func(_ string, queue weak.Pointer[fairqueue.Queue]) bool { return queue.Value() == nil })
	if len(s.counts) > maxCounts {
		maps.DeleteFunc(s.counts, func(name string, _ *Counts) bool { return name != "" && v.byName[name] == nil })
	}
}
