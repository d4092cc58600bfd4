package redisstore

import "time"

// A chore is periodic work that has a timer only while there is something to do.
type chore struct{ wanted chan struct{} }

func newChore() chore { return chore{wanted: make(chan struct{}, 1)} }

// wake has the chore run at least once more. Call it after adding to its work.
func (c chore) wake() {
	select {
	case c.wanted <- struct{}{}:
	default:
	}
}

// runChore calls step at intervals, from when c is woken until step reports that no work is left.
// It returns when the Store is closed.
func (s *Store) runChore(c chore, interval time.Duration, step func() (workLeft bool)) {
	for {
		select {
		case <-s.closed.Done():
			return
		case <-c.wanted:
		}
		for s.pause(interval) {
			if !step() {
				break
			}
		}
	}
}

// pause reports whether d passed before the Store was closed.
func (s *Store) pause(d time.Duration) bool {
	select {
	case <-s.closed.Done():
		return false
	case <-time.After(d):
		return true
	}
}
