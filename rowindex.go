package tenantlimit

import (
	"hash/maphash"
	"math/bits"
	"sync/atomic"
)

// A rowIndex finds a tenant's row. Rows are few and never removed, so an open
// hash table of fixed size will do, in half the time of a general map.
type rowIndex struct {
	seed   maphash.Seed
	places []atomic.Pointer[row] // a power of two, and never over half full
}

func newRowIndex(rows int) rowIndex {
	return rowIndex{maphash.MakeSeed(), make([]atomic.Pointer[row], 2<<bits.Len(uint(rows)))}
}

// find returns the tenant's row, or else the place where it would go.
func (x *rowIndex) find(tenant string) (*row, *atomic.Pointer[row]) {
	for i := maphash.String(x.seed, tenant); ; i++ {
		place := &x.places[i&uint64(len(x.places)-1)]
		if r := place.Load(); r == nil || r.tenant == tenant {
			return r, place
		}
	}
}
