package record

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// importEvery is how often one node of a fleet imports the first format, while there is any.
	importEvery = time.Minute
	// pruneEvery is how often each node removes what is too old.
	pruneEvery = time.Hour
	// grace is how long a book stays after its time is up, and a node's report after it has closed.
	grace = 24 * time.Hour
)

// keepHouse imports and prunes until the Record is closed. A step that fails is tried again when it is next
// due.
func (r *Record) keepHouse() {
	var pruned time.Time
	for wait := sendEvery; pause(r.open, wait); wait = importEvery {
		_ = r.importInBackground(r.open)
		if wait == importEvery && time.Since(pruned) > pruneEvery && r.prune(r.open) == nil {
			pruned = time.Now()
		}
	}
}

var readTime = redis.NewScript(`return redis.call('TIME')`)

// prune removes what is too old. So that a wrong clock removes nothing, this node's clock and Redis's must both
// show it as too old, and must also have done so a day before.
func (r *Record) prune(ctx context.Context) error {
	for _, l := range r.lanes {
		words, err := r.run(ctx, readTime, []string{l.key})
		if err != nil {
			return err
		}
		seconds, err := strconv.ParseInt(words[0], 10, 64)
		if err != nil {
			return fmt.Errorf("the server's time: %w", err)
		}
		if err := l.prune(ctx, time.Unix(min(seconds, r.now().Unix()), 0)); err != nil {
			return err
		}
	}
	return nil
}

func (l *lane) prune(ctx context.Context, now time.Time) error {
	s, err := l.readState(ctx)
	if err != nil {
		return err
	}
	for b := range s.losses {
		s.books[b] += 0 // A book may have lost every row.
	}
	for b := range s.books {
		if err := l.pruneBook(ctx, b, s.expired[b], now); err != nil {
			return err
		}
	}

	// The report of a node that has not closed stays while any row that it touched does, since the node may come back.
	// A year's span is kept for 13 months after it ends.
	forgettable := now.AddDate(0, -27, 0).UnixMilli()
	var fields []string
	for name, node := range s.nodes {
		last := max(node.until, time.Unix(node.heard, 0).UnixMilli())
		if last < forgettable || node.closed && last < now.Add(-grace).UnixMilli() {
			fields = append(fields, nodeField+name)
		}
	}
	for field, when := range s.troubles {
		if when.to < forgettable {
			fields = append(fields, field)
		}
	}
	if len(fields) == 0 {
		return nil
	}
	return l.record.client.HDel(ctx, l.key, fields...).Err()
}

// pruneBook takes the next step towards removing a book. since is when the book was first seen to be too old,
// or 0 if it has not been.
func (l *lane) pruneBook(ctx context.Context, b book, since int64, now time.Time) error {
	client, name := l.record.client, b.String()
	switch expired := b.expired(now); {
	case !expired && since != 0:
		return client.HDel(ctx, l.key, expiredField+name).Err()
	case expired && since == 0:
		return client.HSet(ctx, l.key, expiredField+name, now.UnixMilli()).Err()
	case !expired || now.Sub(time.UnixMilli(since)) < grace:
		return nil
	}
	for number := range b.pages() {
		if err := client.Del(ctx, l.pageKey(page{b, number})).Err(); err != nil {
			return err
		}
	}
	if err := client.Del(ctx, l.indexKey(b)).Err(); err != nil {
		return err
	}
	return client.HDel(ctx, l.key, bookField+name, lossField+name, expiredField+name).Err()
}
