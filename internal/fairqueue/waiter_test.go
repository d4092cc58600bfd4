package fairqueue

import (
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
