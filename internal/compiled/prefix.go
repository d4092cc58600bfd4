package compiled

import (
	"fmt"
	"sync"

	"github.com/tenantlimit/tenantlimit/internal/keyprefix"
)

// ShareUnderDefaultPrefix records that h's overrides are shared in Redis under a prefix that nobody chose.
// That is an error beside a follower whose store has a prefix of its own, whichever of the two comes first:
// one service's block would reach every other on that Redis.
//
// The overrides cannot just take the store's prefix. Those already stored would stop applying, and
// nothing says which service each was meant for.
func ShareUnderDefaultPrefix(h Holder) (stop func(), err error) {
	c := h.current()
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, f := range c.followers {
		if err := f.checkDefaultPrefix(); err != nil {
			return nil, err
		}
	}
	c.defaultSharers++
	return sync.OnceFunc(func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.defaultSharers--
	}), nil
}

// checkDefaultPrefix returns an error if f's store is in Redis under another prefix than the default.
func (f *Follower) checkDefaultPrefix() error {
	if f.RedisPrefix == "" || f.RedisPrefix == keyprefix.DefaultPrefix {
		return nil
	}
	return fmt.Errorf("the Redis store has the prefix %[1]q and the shared overrides were given none, so they would reach other services on that Redis: "+
		"add redisoverrides.WithPrefix(%[1]q), and set this service's overrides again, since those already stored stay under %[2]q; "+
		"or, to go on using and sharing those, add redisoverrides.WithPrefix(%[2]q)", f.RedisPrefix, keyprefix.DefaultPrefix)
}
