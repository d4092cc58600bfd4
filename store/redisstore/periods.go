package redisstore

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"iter"
	"net/url"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tenantlimit/tenantlimit/internal/text"
	"github.com/tenantlimit/tenantlimit/store"
)

const (
	// periodSuffix ends the key of a counter that has a Period. period.lua has the format of its value.
	periodSuffix = ":period"
	periodSize   = 96
	// scanCount is how many keys Redis looks at in one step, which takes it well under a millisecond.
	scanCount = 500
)

// labelOf names a counter in its own value, since its key may have only digests.
func labelOf(group string, c *store.Counter) string {
	return url.Values{"g": {text.Keep(group)}, "n": {text.Keep(c.Name)}, "p": {text.Keep(c.Part)}}.Encode()
}

// appendPeriod writes what read_period takes: the calendar, as the boundaries from the last period's start on, and the refunds.
func appendPeriod(b []byte, c *store.Counter, label string, refunds []refund, now time.Time) []byte {
	b = append(b, byte(c.Period), oneIf(c.Reserve))
	start, _ := c.Calendar.Bounds(c.Period, now)
	boundary, _ := c.Calendar.Bounds(c.Period, start.Add(-1))
	for range 5 {
		b = appendDoubles(b, boundary.UnixMicro())
		_, boundary = c.Calendar.Bounds(c.Period, boundary)
	}
	b = append(wire.AppendUint32(b, uint32(len(label))), label...)
	for _, f := range refunds {
		b = appendDoubles(b, f.used, f.reserved, f.receipt.Generation, f.receipt.Stamp)
	}
	return b
}

// decodePeriods reads a counter's numbers, which may be from before now. It returns nil if they are too old.
func decodePeriods(b []byte, now time.Time) *store.Periods {
	instant := func(at int) time.Time { return time.UnixMicro(double(b[at:])).UTC() }
	usage := func(at int) store.PeriodUsage {
		if double(b[at+8:]) == 0 {
			return store.PeriodUsage{}
		}
		return store.PeriodUsage{Start: instant(at), End: instant(at + 8), Used: double(b[at+16:]), Reserved: double(b[at+24:])}
	}
	switch current, nextEnd := usage(16), instant(8); {
	case now.Before(current.End):
		return &store.Periods{Current: current, Last: usage(56)}
	case now.Before(nextEnd):
		return &store.Periods{Current: store.PeriodUsage{Start: current.End, End: nextEnd}, Last: current}
	}
	return nil
}

// Totals implements [store.Ledger]. It scans each primary, a few hundred keys at a time.
// It lacks what other nodes served in an outage and have yet to report.
func (s *Store) Totals(ctx context.Context) iter.Seq2[store.Total, error] {
	return func(yield func(store.Total, error) bool) {
		servers, err := s.primaries(ctx)
		for _, server := range servers {
			if err == nil {
				err = s.scan(ctx, server, func(t store.Total) bool { return yield(t, nil) })
			}
		}
		if err != nil && !errors.Is(err, errStopped) {
			yield(store.Total{}, s.explain(err))
		}
	}
}

var errStopped = errors.New("the caller wants no more")

func (s *Store) primaries(ctx context.Context) (servers []redis.Cmdable, err error) {
	var mu sync.Mutex
	add := func(_ context.Context, server *redis.Client) error {
		mu.Lock()
		defer mu.Unlock()
		servers = append(servers, server)
		return nil
	}
	switch {
	case s.cluster != nil:
		err = s.cluster.ForEachMaster(ctx, add)
	case s.ring != nil:
		err = s.ring.ForEachShard(ctx, add)
		if down := len(s.ring.Options().Addrs) - len(servers); down > 0 {
			err = fmt.Errorf("%d of the Ring's shards cannot be reached", down)
		}
	default:
		servers = append(servers, s.client)
	}
	return servers, err
}

var globCharacter = regexp.MustCompile(`[\\*?\[\]]`)

func (s *Store) scan(ctx context.Context, server redis.Cmdable, yield func(store.Total) bool) error {
	pattern := globCharacter.ReplaceAllString(s.prefix, `\$0`) + ":v1:{@*}:*:*" + periodSuffix
	seen := map[uint64]bool{} // A scan may give a key twice.
	for cursor, first := uint64(0), true; first || cursor != 0; first = false {
		keys, next, err := server.Scan(ctx, cursor, pattern, scanCount).Result()
		if err != nil {
			return err
		}
		cursor = next
		pipe, values := server.Pipeline(), map[string]*redis.StringCmd{}
		for _, key := range keys {
			if hash := maphash.String(seed, key); !seen[hash] {
				seen[hash], values[key] = true, pipe.Get(ctx, key)
			}
		}
		_, _ = pipe.Exec(ctx) // Each command has its own error.
		for key, cmd := range values {
			total, live, err := decodeTotal(cmd, s.wallClock())
			if err != nil {
				// The part is left out, since it may hold a key's value.
				key = key[:strings.LastIndexByte(strings.TrimSuffix(key, periodSuffix), ':')]
				return fmt.Errorf("%s: %w", strings.ToValidUTF8(key, "?"), err)
			}
			if live && !yield(total) {
				return errStopped
			}
		}
	}
	return nil
}

func decodeTotal(cmd *redis.StringCmd, now time.Time) (t store.Total, live bool, err error) {
	b, err := cmd.Bytes()
	switch {
	case errors.Is(err, redis.Nil):
		return t, false, nil
	case err != nil:
		return t, false, err
	case len(b) < periodSize:
		return t, false, errors.New("a counter's value is corrupt: its next call replaces it, and so does a reset")
	}
	label, err := url.ParseQuery(string(b[periodSize:]))
	periods := decodePeriods(b, now)
	if err != nil || periods == nil {
		return t, false, err
	}
	return store.Total{Group: label.Get("g"), Name: label.Get("n"), Part: label.Get("p"), Periods: *periods}, true, nil
}
