package fairqueue

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
)

// An impatient gives up a second into its wait.
type impatient struct{ waits int }

func (i *impatient) Waiting() <-chan struct{} {
	i.waits++
	giveUp := make(chan struct{})
	time.AfterFunc(time.Second, func() { close(giveUp) })
	return giveUp
}

func TestAWaiterHearsOnlyOfAWaitAndCanEndIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		capacity := &compiled.Capacity{Places: 1, Wait: time.Minute}
		q := New(func() *compiled.Capacity { return capacity }, func(recovered any) error { panic(recovered) })
		var waiter impatient
		first, _, _ := q.Acquire(t.Context(), "acme", "", 1, &waiter)
		require.True(t, first.Held())
		assert.Zero(t, waiter.waits)

		second, waited, err := q.Acquire(t.Context(), "other", "", 1, &waiter)
		require.NoError(t, err)
		assert.False(t, second.Held())
		assert.Equal(t, time.Second, waited)
		assert.Equal(t, 1, waiter.waits)
		_, _, waiting := q.Status()
		assert.Zero(t, waiting)
	})
}

func TestATenantWithAVeryLongIDCanBeLight(t *testing.T) {
	capacity := &compiled.Capacity{Places: 100}
	q := New(func() *compiled.Capacity { return capacity }, func(recovered any) error { panic(recovered) })
	for _, id := range []string{"acme", strings.Repeat("x", 10_000)} {
		place, _, err := q.Acquire(t.Context(), id, "", 1, nil)
		require.NoError(t, err)
		assert.True(t, q.IsLight(id), "an id of %d bytes", len(id))
		q.Release(&place)
	}
}
