package pace

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"
)

// A queue has the calls that wait at a gate, oldest first.
type queue []*call

func (q queue) position(c *call) int {
	i, _ := slices.BinarySearchFunc(q, c.number, func(other *call, number uint64) int { return cmp.Compare(other.number, number) })
	return i
}

func (q *queue) add(c *call) { *q = slices.Insert(*q, q.position(c), c) }

func (q *queue) remove(c *call) {
	i := q.position(c)
	*q = slices.Delete(*q, i, i+1)
	q.wakeFirst()
}

func (q queue) wakeFirst() { q[:min(len(q), 1)].wakeAll() }

func (q queue) wakeAll() {
	for _, c := range q {
		select {
		case c.wake <- struct{}{}:
		default:
		}
	}
}

// queueLocked waits until g lets the call through. It releases the lock while it sleeps.
func (c *call) queueLocked(ctx context.Context, g *gate) (pass, error) {
	if len(g.queue) == 0 && g.isForgotten(time.Now()) {
		g.open()
	}
	g.queue.add(c)
	defer g.queue.remove(c)

	for {
		if errors.Is(ctx.Err(), context.Canceled) {
			return pass{}, ctx.Err()
		}
		if g.isOpen {
			return pass{}, nil
		}
		now := time.Now()
		position := g.queue.position(c)
		turn := g.earliestTurn(position, now)
		hasNothingToLose := !c.mayBeLost || c.expiresBy(turn)
		mayProbe := hasNothingToLose || g.isProbePromising(now)
		if position == 0 && ctx.Err() == nil {
			if taken, ok := g.take(now, mayProbe); ok {
				return taken, nil
			}
		}

		g.lastNeeded = now
		if ctx.Err() != nil || c.expiresBy(turn) {
			return pass{}, g.refusalAt(now, turn)
		}
		alarm := c.deadline
		if next := g.nextChance(mayProbe); position == 0 && !c.expiresBy(next) {
			alarm = next
		}
		c.sleepLocked(ctx, alarm)
	}
}

// sleepLocked returns when the call is woken, ctx ends or the alarm comes. A zero alarm is none.
func (c *call) sleepLocked(ctx context.Context, alarm time.Time) {
	c.pacer.mu.Unlock()
	defer c.pacer.mu.Lock()

	var rings <-chan time.Time
	if !alarm.IsZero() {
		rings = time.After(time.Until(alarm))
	}
	select {
	case <-c.wake:
	case <-rings:
	case <-ctx.Done():
	}
}
