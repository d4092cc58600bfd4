package overload

import "fmt"

// A Score is a Result, set against the same quiet calls on a server that has no others.
type Score struct {
	Room bool
	// Served and Settled are the shares of quiet calls served, from the onset and after settling.
	Served, Settled float64
	// Slower is their settled p99 over their p99 alone.
	Slower float64
	// These are the Result's, as shares.
	Useful, Needless, Delayed float64
}

// Judge scores the result of playing sc with that seed. Calls that fail even when alone do not count.
func Judge(sc Scenario, seed uint64, r Result) Score {
	s := Score{
		Room: sc.Room, Served: 1, Settled: 1, Slower: 1, Useful: r.Useful,
		Needless: float64(r.Needless) / float64(r.Calls), Delayed: float64(r.Delayed) / float64(r.Calls),
	}
	if sc.Room {
		return s
	}
	if alone := play(sc, seed, NoLimiter, true); alone.Settled > 0 {
		s.Served, s.Settled = float64(r.Served)/float64(alone.Served), float64(r.Settled)/float64(alone.Settled)
		s.Slower = float64(r.P99) / float64(alone.P99)
	}
	return s
}

// A Target is the worst Score under overload that is good enough.
type Target struct{ Served, Settled, Slower, Useful, Needless float64 }

// These are the targets for a stated capacity and for an automatic one.
var (
	Stated = Target{Served: 0.99, Settled: 0.999, Slower: 1.6, Useful: 0.8}
	Auto   = Target{Served: 0.95, Settled: 0.99, Slower: 2, Useful: 0.8, Needless: 0.02}
)

// Meets reports whether s is good enough. On a server with room, that is when nothing was refused.
func (s Score) Meets(t Target) bool {
	if s.Room {
		return s.Needless == 0
	}
	return s.Served >= t.Served && s.Settled >= t.Settled && s.Slower <= t.Slower && s.Useful >= t.Useful && s.Needless <= t.Needless
}

func (s Score) String() string {
	if s.Room {
		return fmt.Sprintf("refused %.2f%%, delayed %.2f%%", 100*s.Needless, 100*s.Delayed)
	}
	return fmt.Sprintf("served %.1f%%, settled %.1f%%, p99 %.2fx, useful %.0f%%, needless %.1f%%", 100*s.Served, 100*s.Settled, s.Slower, 100*s.Useful, 100*s.Needless)
}
