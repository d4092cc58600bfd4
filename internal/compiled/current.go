// Package compiled holds a policy in the form that calls read: resolved, indexed
// and immutable. Package policy writes it and the limiter reads it.
package compiled

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/tenantlimit/tenantlimit/store"
)

// Current is where a policy.Set and its limiters meet. The Set embeds one, which
// lets them reach the table in force without making it public.
type Current struct {
	table atomic.Pointer[Table]

	mu        sync.Mutex
	needs     Needs
	followers []*Follower
	// wasFollowed stays set after the last follower has left.
	wasFollowed bool
	// defaultSharers counts the stores that share the overrides in Redis and were given no prefix.
	defaultSharers int
}

// A Holder is a type that embeds a Current.
type Holder interface{ current() *Current }

func (c *Current) current() *Current { return c }

// Of returns where h keeps its table.
func Of(h Holder) *atomic.Pointer[Table] { return &h.current().table }

// Needs is what a policy asks of a store, beyond rolling windows.
type Needs struct {
	// Adjuster and Ledger each name a key of the policy that needs such a store, if any does.
	Adjuster, Ledger string
	// Periods says which kinds of period the policy has.
	Periods [store.Year + 1]bool
}

// Add makes n include other.
func (n *Needs) Add(other Needs) {
	n.Adjuster = cmp.Or(n.Adjuster, other.Adjuster)
	n.Ledger = cmp.Or(n.Ledger, other.Ledger)
	for period, has := range other.Periods {
		n.Periods[period] = n.Periods[period] || has
	}
}

// A Follower is a limiter that follows a policy. Its functions are called under the policy's locks.
type Follower struct {
	// Serves returns an error if the limiter's store lacks something.
	Serves func(Needs) error
	// OverridesChanged is called as an override is set or ends.
	OverridesChanged func()
	// RedisPrefix is that of the limiter's store, or "" if the store is not in Redis.
	RedisPrefix string
}

// Follow adds f to h's followers, unless it cannot serve the policy in force.
func Follow(h Holder, f *Follower) (stop func(), err error) {
	c := h.current()
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := f.Serves(c.needs); err != nil {
		return nil, err
	}
	if err := f.checkDefaultPrefix(); err != nil && c.defaultSharers > 0 {
		return nil, err
	}
	c.followers = append(c.followers, f)
	c.wasFollowed = true
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.followers = slices.DeleteFunc(c.followers, func(other *Follower) bool { return other == f })
	}, nil
}

// Retired reports whether h has had followers, and all of them have left.
func Retired(h Holder) bool {
	c := h.current()
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.wasFollowed && len(c.followers) == 0
}

// NeedsOf returns what h's policy needs.
func NeedsOf(h Holder) Needs {
	c := h.current()
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.needs
}

// SetNeeds records what h's next policy needs, unless one of its followers cannot serve that.
func SetNeeds(h Holder, needs Needs) error {
	c := h.current()
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, f := range c.followers {
		if err := f.Serves(needs); err != nil {
			return err
		}
	}
	c.needs = needs
	return nil
}

// OverridesChanged tells h's followers that its overrides have changed.
func OverridesChanged(h Holder) {
	c := h.current()
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, f := range c.followers {
		f.OverridesChanged()
	}
}
