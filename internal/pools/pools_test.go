package pools

import (
	"fmt"
	"runtime"
	"sync/atomic"
	"testing"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
)

// newSet returns a Set, and a function that gives it a policy with one place in each of the named pools.
func newSet() (s *Set, replace func(names ...string)) {
	table := new(atomic.Pointer[compiled.Table])
	s = New(table, func(recovered any) error { panic(recovered) })
	return s, func(names ...string) {
		all := new(compiled.Pools)
		for _, name := range names {
			all.All = append(all.All, &compiled.Pool{Name: name, Patterns: []string{"/" + name}, Capacity: compiled.Capacity{Places: 1}})
		}
		table.Store(&compiled.Table{Pools: all})
		s.All()
	}
}

func TestARemovedQueueLastsOnlyAsLongAsItsCalls(t *testing.T) {
	s, replace := newSet()
	replace("db")
	queue := s.For(&compiled.Pool{Name: "db"}).Queue
	watched := weak.Make(queue)
	place, _, err := queue.Acquire(t.Context(), "acme", "/db", 1, nil)
	require.NoError(t, err)

	replace()
	runtime.GC()
	replace("db")
	_, inUse, _ := s.For(&compiled.Pool{Name: "db"}).Queue.Status()
	assert.Equal(t, 1, inUse, "the call still counts when its pool comes back")

	replace()
	queue.Release(&place)
	runtime.GC()
	assert.Nil(t, watched.Value())
	replace()
	assert.Empty(t, s.removed)
}

func TestCountsOfPoolsThatHaveGoneAreBounded(t *testing.T) {
	s, replace := newSet()
	for i := range 3 * maxCounts {
		replace("kept", fmt.Sprint("pool", i))
		s.For(&compiled.Pool{Name: "kept"}).Refused.Add(1)
	}
	counts := s.Refusals()
	assert.LessOrEqual(t, len(counts), maxCounts)
	assert.EqualValues(t, 3*maxCounts, counts["kept"])
	assert.Contains(t, counts, "")
}
