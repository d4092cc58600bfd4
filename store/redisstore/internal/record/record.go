// Package record keeps the record of usage in Redis: what was served, as rows that only grow.
//
// A node adds up what it serves, and sends it every second in numbered batches. Redis keeps each node's last
// number and applies only the next, so a batch counts once however often it is sent. If Redis's number has gone
// back, Redis has lost data, which is called a rollback. The node then sends its recent batches again. For any
// that it has already discarded, it records that usage was lost.
//
// The rows are spread over 16 partitions, called lanes. A lane's keys share a hash tag, so one script changes
// its rows and its batch numbers together, and they are lost or kept together. layout.go has the keys and their
// formats.
package record

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tenantlimit/tenantlimit/store"
)

const (
	// sendEvery is how often a node sends what it has served.
	sendEvery = time.Second
	// checkEvery is how often a node with nothing to send reports the time, and checks its number.
	checkEvery = 3 * time.Second
	// sendTimeout bounds one attempt to send, for a client that heeds its context.
	sendTimeout = 5 * time.Second
	// closeTimeout is how long Close waits for Redis to take another batch.
	closeTimeout = 2 * time.Second
	// longestClose bounds Close while Redis is taking batches.
	longestClose = 20 * time.Second
	// retryAfter is the pause between the attempts of Close and of a list.
	retryAfter = 100 * time.Millisecond
)

// A Record is one node's access to the record. It is safe for concurrent use.
// It sends nothing until the first call of Add or Rows.
type Record struct {
	client redis.UniversalClient
	prefix string
	now    func() time.Time
	node   string // It names this process in Redis.
	// keepFor is how long a lane keeps a batch that Redis has acknowledged, in case Redis loses it.
	keepFor time.Duration

	lanes   [laneCount]*lane
	upgrade upgrade
	lost    atomic.Int64

	start   sync.Once
	started atomic.Bool
	open    context.Context
	stop    context.CancelFunc
	running sync.WaitGroup
	close   func() error
}

// New returns a Record under prefix. The node's clock, now, chooses spans.
func New(client redis.UniversalClient, prefix string, now func() time.Time) *Record {
	r := &Record{client: client, prefix: prefix, now: now, node: newNodeName(), keepFor: 30 * time.Second}
	r.open, r.stop = context.WithCancel(context.Background())
	r.close = sync.OnceValue(r.shutDown)
	r.upgrade = upgrade{reuseOf: reuseOfImport, turn: newTurn()}
	for i := range r.lanes {
		r.lanes[i] = newLane(r, i)
	}
	return r
}

// Add adds to the record. It does no I/O. What is added after Close is counted as lost.
func (r *Record) Add(served store.Served) {
	if served.Units <= 0 || served.Period < store.Hour || served.Period > store.Year {
		return
	}
	r.start.Do(r.startSending)

	now := r.now()
	span := served.Calendar.Span(served.Period, now, served.Span)
	var buffer [192]byte
	id := appendRowID(buffer[:0], &store.Row{Group: served.Group, Name: served.Name, Part: served.Part, Unit: served.Unit, Span: *span})
	laneNumber, at := locate(id, book{month: span.Month, period: served.Period, split: served.Part != ""})
	r.lanes[laneNumber].pending.add(at, id, served.Units, now.UnixMilli())
}

func (r *Record) startSending() {
	r.started.Store(true)
	for _, l := range r.lanes {
		r.running.Go(l.keepSending)
	}
	r.running.Go(r.keepHouse)
}

// Status returns how many units this node knows to be missing from the record, and why it cannot send, if it cannot.
func (r *Record) Status() (lost int64, err error) {
	for _, l := range r.lanes {
		err = cmp.Or(err, l.lastFault())
	}
	return r.lost.Load(), err
}

// Close sends what is pending. It returns an error if any usage is unsent. It may be called more than once.
func (r *Record) Close() error { return r.close() }

func (r *Record) shutDown() error {
	r.start.Do(func() {})
	for _, l := range r.lanes {
		l.pending.close()
	}
	defer r.stop()
	if !r.started.Load() {
		return nil
	}

	// A client may ignore its context, so nothing here waits for a command to return.
	done := make(chan struct{})
	go func() {
		defer close(done)
		var closing sync.WaitGroup
		for _, l := range r.lanes {
			closing.Go(l.sendLast)
		}
		closing.Wait()
		// A node that has only just started may not yet have told each lane when the others were first written.
		for _, l := range r.lanes {
			if !l.toldBirths.Load() {
				_ = l.send(r.open, true)
			}
		}
		r.stop()
		r.running.Wait()
	}()
	r.awaitProgress(done)
	r.stop()
	select {
	case <-done:
	case <-time.After(retryAfter):
	}

	unsent := r.unsent()
	if unsent == 0 {
		return nil
	}
	r.lose(unsent)
	_, cause := r.Status()
	return fmt.Errorf("%d units of usage may not have reached the record: %w", unsent, cmp.Or(cause, errNoReply))
}

var errNoReply = errors.New("the server did not reply in time")

// awaitProgress waits until done is closed, or Redis stops taking usage.
func (r *Record) awaitProgress(done <-chan struct{}) {
	for range longestClose / closeTimeout {
		before := r.unsent()
		select {
		case <-done:
			return
		case <-time.After(closeTimeout):
			if r.unsent() == before {
				return
			}
		}
	}
}

func (r *Record) unsent() (units int64) {
	for _, l := range r.lanes {
		units = addCapped(units, int64(l.pending.added.Load()-l.stored.Load())) //nolint:gosec // The counts wrap together.
	}
	return units
}

func (r *Record) lose(units int64) { r.lost.Add(units) }

// A ring is a *redis.Ring, or a wrapper that has its methods.
type ring interface {
	Len() int
	Options() *redis.RingOptions
	ForEachShard(ctx context.Context, f func(context.Context, *redis.Client) error) error
}

// run runs a script. On a Ring, every shard must be up, because a Ring sends the keys of a shard that is down
// to the others, which lack their data.
func (r *Record) run(ctx context.Context, script *redis.Script, keys []string, args ...any) ([]string, error) {
	if err := r.checkRing(); err != nil {
		return nil, err
	}
	return script.Run(ctx, r.client, keys, args...).StringSlice()
}

func (r *Record) checkRing() error {
	if shards, isRing := r.client.(ring); isRing {
		if down := len(shards.Options().Addrs) - shards.Len(); down > 0 {
			return fmt.Errorf("%d of the Ring's shards cannot be reached", down)
		}
	}
	return nil
}

// A turn is a mutex that can be waited for with a context.
type turn chan struct{}

func newTurn() turn { return make(turn, 1) }

func (t turn) take(ctx context.Context) error {
	select {
	case t <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (t turn) release() { <-t }

// pause reports whether d passed before ctx ended.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
