package hold

import (
	"sync"
	"sync/atomic"
)

// generationSize is how many other keys may be used before a key can be forgotten.
const generationSize = 16 << 10

// A recent is a map that forgets the keys that have not been used for longest. It has two
// generations: a key that is used moves to the newer, and when that is full the older is dropped.
// The zero value is empty. It is safe for concurrent use, and finds a busy key without a lock.
type recent[V any] struct {
	newer atomic.Pointer[sync.Map]

	mu    sync.Mutex
	older *sync.Map
	size  int // This counts the keys in newer.
}

// get returns the value for key, which create makes if there is none.
func (r *recent[V]) get(key any, create func() *V) *V {
	if v := load[V](r.newer.Load(), key); v != nil {
		return v
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	newer := r.newer.Load()
	if v := load[V](newer, key); v != nil {
		return v
	}
	v := load[V](r.older, key)
	if v == nil {
		v = create()
	}
	if newer == nil || r.size == generationSize {
		r.older = newer
		r.size = 0
		newer = new(sync.Map)
		r.newer.Store(newer)
	}
	newer.Store(key, v)
	r.size++
	return v
}

func load[V any](generation *sync.Map, key any) *V {
	if generation == nil {
		return nil
	}
	found, _ := generation.Load(key)
	v, _ := found.(*V)
	return v
}
