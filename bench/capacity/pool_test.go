package capacity

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit"
)

const (
	poolSize  = 16
	meanQuery = 10 * time.Millisecond
)

var errRefused = errors.New("refused")

// A pool is a semaphore with a slot for each connection.
type pool chan struct{}

func (p pool) query(ctx context.Context, length time.Duration) error {
	select {
	case p <- struct{}{}:
		defer func() { <-p }()
	case <-ctx.Done():
		return ctx.Err()
	}
	select {
	case <-time.After(length):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// A poolCase is one row of the sweep.
type poolCase struct {
	places int64
	// fanOut is how many connections each call uses at once.
	fanOut   int
	blocked  bool
	duration time.Duration
}

// handle makes a call's queries, and returns their total length.
func (c poolCase) handle(ctx context.Context, connections pool, tenant string, random *rand.Rand) (time.Duration, error) {
	var work time.Duration
	var queries sync.WaitGroup
	errs := make([]error, c.fanOut)
	for i := range errs {
		length := meanQuery/2 + time.Duration(random.Int64N(int64(meanQuery)))
		if c.blocked && tenant == loudTenant {
			length = 2 * c.duration
		}
		work += length
		queries.Go(func() { errs[i] = connections.query(ctx, length) })
	}
	queries.Wait()
	return work, errors.Join(errs...)
}

func (c poolCase) play(t *testing.T) (r result) {
	synctest.Test(t, func(t *testing.T) {
		limiter, err := newLimiter(c.places)
		require.NoError(t, err)
		defer limiter.Close()
		connections := make(pool, poolSize)
		callsPerSecond := poolSize / meanQuery.Seconds() / float64(c.fanOut)

		r = load{
			duration:    c.duration,
			quietRate:   callsPerSecond / 10,
			loudCallers: 200,
			loudStart:   time.Second,
			call: func(ctx context.Context, tenant string, random *rand.Rand) (time.Duration, error) {
				permit, err := limiter.Acquire(ctx, tenantlimit.Call{Tenant: tenant, Method: "/db.v1.Rows/Get"})
				defer permit.Release()
				if err != nil {
					return 0, err
				}
				if !permit.Decision().Allowed {
					return 0, errRefused
				}
				return c.handle(ctx, connections, tenant, random)
			},
		}.play(t.Context())
	})
	return r
}

func TestPoolSweep(t *testing.T) {
	if !*sweep {
		t.Skip("needs -sweep")
	}
	for _, name := range []string{"flood", "blocked"} {
		for _, fanOut := range []int{1, 2, 4, 8} {
			printHeading(fmt.Sprintf("Pool of %d, %s, k=%d", poolSize, name, fanOut))
			for _, places := range []int64{2, 4, 8, 16, 24, noCapacity} {
				c := poolCase{places: places, fanOut: fanOut, blocked: name == "blocked", duration: 20 * time.Second}
				printRow(places, c.play(t), poolSize)
			}
		}
	}
}

func TestThePoolsSizeIsTooManyForHandlersThatFanOut(t *testing.T) {
	c := poolCase{fanOut: 4, blocked: true, duration: 5 * time.Second}

	c.places = poolSize
	assert.Less(t, c.play(t).quietServed(), 0.1)

	c.places = poolSize / int64(c.fanOut)
	assert.Greater(t, c.play(t).quietServed(), 0.95)
}
