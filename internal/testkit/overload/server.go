package overload

import (
	"container/heap"
	"time"
)

type callState uint8

const (
	queued callState = iota
	running
	over
)

// A server does work on a number of workers. A queued server takes calls in order,
// as a pool of connections does. A shared one runs them all at once, as CPUs do.
// Either drops a call at its deadline.
type server struct {
	world         *World
	workers, load int

	// These are for a queued server.
	busy int
	line []*Call

	// These are for a shared server.
	jobs     jobs
	progress float64 // This much work has been done for each running call.
	at       time.Duration
	version  int
}

func (s *server) start(c *Call) {
	w := s.world
	s.load++
	w.result.full = w.result.full || s.load > s.workers
	c.began = w.now
	s.watchDeadline(c)
	s.change(func() {
		if w.Shared {
			c.finish = s.progress + float64(c.work)
			heap.Push(&s.jobs, c)
		} else {
			s.line = append(s.line, c)
		}
	})
}

// watchDeadline looks at c once it could have ended twice over. Most calls have by then, which keeps the events few.
func (s *server) watchDeadline(c *Call) {
	w := s.world
	w.After(min(2*max(c.work, w.now-c.Arrived)+1, max(c.Deadline-w.now, 0)), func() {
		if w.now >= c.Deadline {
			s.leave(c, false)
		} else if c.state != over {
			s.watchDeadline(c)
		}
	})
}

func (s *server) leave(c *Call, ok bool) {
	if c.state == over {
		return
	}
	s.load--
	s.change(func() {
		if s.world.Shared {
			heap.Remove(&s.jobs, c.index)
		} else if c.state == running {
			s.busy--
		}
		c.state = over
	})
	s.world.reply(c, ok)
}

func (s *server) speed() float64 { return min(1, float64(s.workers)/float64(max(len(s.jobs), 1))) }

// change brings the server up to the present, makes a change, and plans what follows from it.
func (s *server) change(f func()) {
	w := s.world
	s.progress += float64(w.now-s.at) * s.speed()
	s.at = w.now
	f()
	s.version++
	if len(s.jobs) > 0 {
		version, first := s.version, s.jobs[0]
		w.After(time.Duration(max(first.finish-s.progress, 0)/s.speed())+1, func() {
			if version == s.version {
				s.leave(first, true)
			}
		})
	}
	for s.busy < s.workers && len(s.line) > 0 {
		c := s.line[0]
		s.line = s.line[1:]
		if c.state == queued {
			s.busy++
			c.state, c.began = running, w.now
			w.After(c.work, func() { s.leave(c, true) })
		}
	}
}

// jobs is a container/heap with the call that ends soonest first.
type jobs []*Call

func (j jobs) Len() int           { return len(j) }
func (j jobs) Less(a, b int) bool { return j[a].finish < j[b].finish }

func (j jobs) Swap(a, b int) {
	j[a], j[b] = j[b], j[a]
	j[a].index, j[b].index = a, b
}

func (j *jobs) Push(x any) {
	c := x.(*Call)
	c.index, *j = len(*j), append(*j, c)
}

func (j *jobs) Pop() any {
	last := (*j)[len(*j)-1]
	*j = (*j)[:len(*j)-1]
	return last
}
