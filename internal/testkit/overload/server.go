package overload

import (
	"container/heap"
	"context"
	"slices"
	"sync"
	"time"
)

// A server does work on a number of workers. A pool takes calls in order, as a
// database's connections do. A shared server runs them all at once, as CPUs do.
type server struct {
	mu      sync.Mutex
	workers int
	shared  bool

	// These are for a pool.
	busy int
	line []chan struct{}

	// These are for a shared server.
	progress float64 // This much work has been done for each running call.
	at       time.Time
	jobs     jobs
	timer    *time.Timer
}

type job struct {
	end  float64
	done chan struct{}
}

type jobs []job

func (j jobs) Len() int           { return len(j) }
func (j jobs) Less(a, b int) bool { return j[a].end < j[b].end }
func (j jobs) Swap(a, b int)      { j[a], j[b] = j[b], j[a] }
func (j *jobs) Push(x any)        { *j = append(*j, x.(job)) }

func (j *jobs) Pop() any {
	last := (*j)[len(*j)-1]
	*j = (*j)[:len(*j)-1]
	return last
}

func (s *server) speed() float64 { return min(1, float64(s.workers)/float64(max(len(s.jobs), 1))) }

// update brings the server up to the present, makes a change, and starts or ends the calls that are due.
func (s *server) update(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.progress += float64(time.Since(s.at)) * s.speed()
	s.at = time.Now()
	change()
	for s.busy < s.workers && len(s.line) > 0 {
		s.busy++
		close(s.line[0])
		s.line = s.line[1:]
	}
	for len(s.jobs) > 0 && s.jobs[0].end <= s.progress+1 {
		close(heap.Pop(&s.jobs).(job).done)
	}
	if s.timer != nil {
		s.timer.Stop()
	}
	if len(s.jobs) > 0 {
		s.timer = time.AfterFunc(time.Duration((s.jobs[0].end-s.progress)/s.speed())+1, func() { s.update(func() {}) })
	}
}

// do reports whether the work was done before ctx ended.
func (s *server) do(ctx context.Context, work time.Duration) bool {
	ready := make(chan struct{})
	if !s.shared {
		s.update(func() { s.line = append(s.line, ready) })
		<-ready
		// A call that has expired is dropped when its turn comes.
		if ctx.Err() == nil {
			time.Sleep(work)
		}
		s.update(func() { s.busy-- })
		return ctx.Err() == nil
	}
	s.update(func() { heap.Push(&s.jobs, job{s.progress + float64(work), ready}) })
	select {
	case <-ready:
		return true
	case <-ctx.Done():
		s.update(func() {
			if i := slices.IndexFunc(s.jobs, func(j job) bool { return j.done == ready }); i >= 0 {
				heap.Remove(&s.jobs, i)
			}
		})
		return false
	}
}
