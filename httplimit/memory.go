package httplimit

import "sync"

const (
	chunkSize = 16 << 10
	// maxChunks bounds all that the process has read ahead.
	maxChunks = (128 << 20) / chunkSize
)

// A chunkBudget shares out the memory for bodies that are read ahead. A tenant must leave free as much
// as it holds, so one tenant gets at most half, and some is left for the next.
type chunkBudget struct {
	mu       sync.Mutex
	total    int
	byTenant map[string]int
}

var memory = chunkBudget{byTenant: map[string]int{}}

// take reports whether the tenant may have another chunk. A body's first needs only to be free,
// so that a tenant's large uploads do not crowd out its small requests.
func (b *chunkBudget) take(tenant string, first bool) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	free := maxChunks - b.total
	withinShare := b.byTenant[tenant] < free
	if free == 0 || !withinShare && !first {
		return false
	}
	b.total++
	b.byTenant[tenant]++
	return true
}

func (b *chunkBudget) giveBack(tenant string, chunks int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.total -= chunks
	b.byTenant[tenant] -= chunks
	if b.byTenant[tenant] == 0 {
		delete(b.byTenant, tenant)
	}
}
