package tenantlimit

import (
	"slices"
	"sync"
	"sync/atomic"
)

type observer func(Call, Decision)

// observers is a list that calls read without a lock.
type observers struct {
	mu   sync.Mutex
	list atomic.Pointer[[]*observer] // nil while it is empty
}

// Observe has f called with each decision that [Limiter.Admit] counts, until stop
// is called. f runs on the call's goroutine, so it must be quick and safe for
// concurrent use. A panic in it is counted, and goes no further.
func (l *Limiter) Observe(f func(Call, Decision)) (stop func()) {
	added := new(observer(f))
	l.observers.edit(func(list []*observer) []*observer { return append(list, added) })
	return func() {
		l.observers.edit(func(list []*observer) []*observer {
			return slices.DeleteFunc(list, func(o *observer) bool { return o == added })
		})
	}
}

func (os *observers) edit(change func([]*observer) []*observer) {
	os.mu.Lock()
	defer os.mu.Unlock()
	var list []*observer
	if old := os.list.Load(); old != nil {
		list = slices.Clone(*old)
	}
	if list = change(list); len(list) == 0 {
		os.list.Store(nil)
	} else {
		os.list.Store(&list)
	}
}

func (l *Limiter) notify(list []*observer, c *Call, d *Decision) {
	for _, f := range list {
		l.guard(func() { (*f)(*c, *d) })
	}
}
