package redisstore

import (
	"context"
	"fmt"
	"iter"
	"time"

	"github.com/tenantlimit/tenantlimit/store"
)

var _ store.Ledger = (*Store)(nil)

// Grant implements [store.Ledger]. Other nodes may repeat a refusal for up to a second more.
// After a timeout the grant may still have been made, which a peek shows.
func (s *Store) Grant(ctx context.Context, group string, counter store.Counter) error {
	if counter.Kind != store.Periodic {
		return fmt.Errorf("redisstore: counter %q has no period, so it takes no grant", counter.Name)
	}
	c := newCall(opGrant, group, []store.Counter{counter}, nil)
	if err := c.validate(); err != nil {
		return err
	}
	return s.shardFor(group).do(ctx, &c)
}

// Record implements [store.Ledger]. What was served is sent in the background, and waits out an outage.
func (s *Store) Record(served store.Served) { s.record.Add(served) }

// Rows implements [store.Ledger].
func (s *Store) Rows(ctx context.Context, month store.YearMonth, period store.Period) iter.Seq2[store.Row, error] {
	return s.record.Rows(ctx, month, period)
}

// Now implements [store.Ledger]. It is this node's time, and not Redis's.
func (s *Store) Now() time.Time { return s.wallClock() }
