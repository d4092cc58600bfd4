package main

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/tenantlimit/tenantlimit"
)

// A result is what became of some calls.
type result struct {
	// latencies has one entry for each call that was served.
	latencies []time.Duration
	// refused counts the calls that the limiter refused.
	refused int
	// full counts those of them that it refused for capacity.
	full int
	// failed counts all other errors, which here come from overload.
	failed int
}

func (r result) served() int { return len(r.latencies) }

func (r result) sent() int { return r.served() + r.refused + r.failed }

func (r result) plus(other result) result {
	return result{slices.Concat(r.latencies, other.latencies), r.refused + other.refused, r.full + other.full, r.failed + other.failed}
}

// percentile is by nearest rank. It is zero if nothing was served.
func (r result) percentile(p int) time.Duration {
	if r.served() == 0 {
		return 0
	}
	rank := (r.served()*p + 99) / 100
	return slices.Sorted(slices.Values(r.latencies))[rank-1]
}

// results are by tenant name.
type results map[string]result

// of adds up the results of some tenants.
func (all results) of(tenants []tenant) (sum result) {
	for _, t := range tenants {
		sum = sum.plus(all[t.name])
	}
	return sum
}

// A scoreboard gathers results. It is safe for concurrent use.
type scoreboard struct {
	mu sync.Mutex
	// Latencies are only appended to, so snapshots may share them.
	results results
}

func newScoreboard() *scoreboard { return &scoreboard{results: results{}} }

func (b *scoreboard) record(tenant string, latency time.Duration, err error) {
	refusal, refused := tenantlimit.FromError(err)

	b.mu.Lock()
	defer b.mu.Unlock()
	r := b.results[tenant]
	switch {
	case err == nil:
		r.latencies = append(r.latencies, latency)
	case refused:
		r.refused++
		if refusal.Reason == tenantlimit.ReasonCapacity {
			r.full++
		}
	default:
		r.failed++
	}
	b.results[tenant] = r
}

func (b *scoreboard) snapshot() results {
	b.mu.Lock()
	defer b.mu.Unlock()
	return maps.Clone(b.results)
}
