package activity

import (
	"strings"
	"sync/atomic"

	"github.com/puzpuzpuz/xsync/v4"

	"github.com/tenantlimit/tenantlimit/internal/decision"
)

// A namedRings counts recent decisions by the name of a quota or a pool, for a bounded number of names.
type namedRings struct {
	maxNames int
	byName   *xsync.Map[string, *ring]
	others   ring         // This has the names that did not fit.
	sweptIn  atomic.Int64 // This is the number of the bucket in which idle names were last dropped.
}

func newNamedRings(maxNames int) *namedRings {
	return &namedRings{maxNames: maxNames, byName: xsync.NewMap[string, *ring]()}
}

func (n *namedRings) count(name string, now int64, d *decision.Decision) {
	r, found := n.byName.Load(name)
	if !found {
		r = n.add(name, now)
	}
	r.count(now, d)
}

// add returns where to count a new name.
func (n *namedRings) add(name string, now int64) *ring {
	n.dropIdle(now)
	if n.byName.Size() >= n.maxNames {
		return &n.others
	}
	r := new(ring)
	r.turnTo(now / bucketLength) // Otherwise it would look idle until its first count.
	r, _ = n.byName.LoadOrStore(strings.Clone(name), r)
	return r
}

// dropIdle forgets the names that have no recent decisions, at most once in each
// bucket. A call that races with the forgetting may go uncounted.
func (n *namedRings) dropIdle(now int64) {
	number, last := now/bucketLength, n.sweptIn.Load()
	if number <= last || !n.sweptIn.CompareAndSwap(last, number) {
		return
	}
	for name, r := range n.byName.All() {
		if r.emptyAt() <= now {
			n.byName.Delete(name)
		}
	}
}

// recent returns the names that have recent decisions.
func (n *namedRings) recent(now int64) map[string]Recent {
	all := map[string]Recent{}
	for name, r := range n.byName.All() {
		if recent := r.recent(now); recent.Calls > 0 {
			all[name] = recent
		}
	}
	return all
}
