package redisstore

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/store"
)

func perMinute(limit, cost int64) []store.Counter {
	return []store.Counter{{Name: "main", Limit: limit, Window: time.Minute, Cost: cost}}
}

func keyFor(group string, counters []store.Counter) *requestKey {
	return newRequestKey("test", identify(group, counters), group, counters)
}

// enqueue adds a job with one call.
func enqueue(q *queue, group string, counters []store.Counter) *job {
	j := newJob(request{op: opTake, key: keyFor(group, counters)})
	j.addLocked(&call{op: j.op, counters: counters})
	q.push(j)
	return j
}

func TestGroupsTakeTurnsInTheQueue(t *testing.T) {
	q := newQueue(1000)
	for range maxGroupWork + 1 {
		enqueue(&q, "noisy", perMinute(10, 1))
	}
	quiet := enqueue(&q, "quiet", perMinute(10, 1))

	sent := q.pop(1000)
	require.Len(t, sent, maxGroupWork+1, "one of the noisy jobs has to wait")
	assert.Same(t, quiet, sent[1])
	assert.Empty(t, q.pop(1000))
	q.done(sent[0])
	assert.Len(t, q.pop(1000), 1)
}

func TestTheWorkInFlightIsBounded(t *testing.T) {
	q := newQueue(100)
	for i := range 101 {
		enqueue(&q, fmt.Sprint(i), perMinute(10, 1))
	}
	sent := q.pop(1000)
	require.Len(t, sent, 100)
	q.done(sent[0])
	assert.Len(t, q.pop(1000), 1)

	q = newQueue(1000)
	exact := []store.Counter{{Limit: store.MaxExactLimit, Algorithm: store.Exact}}
	for range 2 {
		q.push(newJob(request{op: opRefund, key: keyFor("acme", exact)}))
	}
	assert.Len(t, q.pop(1000), 1, "a group's long scripts go one at a time")
}

func TestACallJoinsAWaitingJobWithTheSameKey(t *testing.T) {
	q := newQueue(1000)
	find := func(op op, group string, counters []store.Counter) *job {
		return q.find(op, identify(group, counters))
	}
	waiting := enqueue(&q, "acme", perMinute(10, 1))
	assert.Same(t, waiting, find(opTake, "acme", perMinute(10, 7)), "costs may differ")
	assert.Nil(t, find(opTake, "acme", perMinute(11, 1)))
	assert.Nil(t, find(opTake, "globex", perMinute(10, 1)))
	for _, change := range []func(*store.Counter){
		func(c *store.Counter) { c.Name, c.Part = c.Part, c.Name },
		func(c *store.Counter) { c.Window++ },
		func(c *store.Counter) { c.Algorithm = store.Fixed },
		func(c *store.Counter) { c.Shadow = true },
	} {
		other := perMinute(10, 1)
		change(&other[0])
		assert.Nil(t, find(opTake, "acme", other), "%+v", other)
	}
	assert.Nil(t, find(opPeek, "acme", perMinute(10, 1)))
	q.pop(1)
	assert.Nil(t, find(opTake, "acme", perMinute(10, 1)), "it has been sent")
}

func TestAJobWhoseCallersHaveLeftIsNotSent(t *testing.T) {
	q := newQueue(1000)
	enqueue(&q, "acme", perMinute(10, 1)).leaveLocked(0)
	assert.Empty(t, q.pop(1))
	assert.Empty(t, q.groups)
}
