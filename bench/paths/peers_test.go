package paths

import (
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	golimiter "github.com/sethvargo/go-limiter"
	"github.com/sethvargo/go-limiter/memorystore"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"golang.org/x/time/rate"
)

// A registry keeps some state for each tenant, and counts its decisions.
type registry[T any] struct {
	tenants   sync.Map
	newState  func() T
	decisions metric.Int64Counter
}

type entry[T any] struct {
	state           T
	decisions       metric.Int64Counter
	allowed, denied []metric.AddOption
}

func newRegistry[T any](newState func() T) *registry[T] {
	return &registry[T]{newState: newState, decisions: must(provider().Meter("paths").Int64Counter("decisions"))}
}

func (r *registry[T]) find(tenant string) *entry[T] {
	found, ok := r.tenants.Load(tenant)
	if !ok {
		id := strings.Clone(tenant)
		with := func(outcome string) []metric.AddOption {
			return []metric.AddOption{metric.WithAttributeSet(attribute.NewSet(attribute.String("tenant.id", id), attribute.String("outcome", outcome)))}
		}
		found, _ = r.tenants.LoadOrStore(id, &entry[T]{r.newState(), r.decisions, with("allowed"), with("denied")})
	}
	return found.(*entry[T])
}

func (e *entry[T]) count(allowed bool) bool {
	if allowed {
		e.decisions.Add(bg, 1, e.allowed...)
	} else {
		e.decisions.Add(bg, 1, e.denied...)
	}
	return allowed
}

func bucket(limit int, window time.Duration) *rate.Limiter {
	return rate.NewLimiter(rate.Limit(float64(limit)/window.Seconds()), limit)
}

func buckets(limit int, window time.Duration) *registry[*rate.Limiter] {
	return newRegistry(func() *rate.Limiter { return bucket(limit, window) })
}

// counters is for a peer that keeps its own state.
func counters() *registry[struct{}] { return newRegistry(func() struct{} { return struct{}{} }) }

func viaRate(limit int, window time.Duration) func(testing.TB) allow {
	return func(testing.TB) allow {
		r := buckets(limit, window)
		return func(tenant string) bool {
			e := r.find(tenant)
			return e.count(e.state.Allow())
		}
	}
}

func goLimiter(tb testing.TB, limit int, window time.Duration) golimiter.Store {
	s := must(memorystore.New(&memorystore.Config{Tokens: uint64(limit), Interval: window}))
	tb.Cleanup(func() { check(s.Close(bg)) })
	return s
}

func viaGoLimiter(limit int, window time.Duration) func(testing.TB) allow {
	return func(tb testing.TB) allow {
		s, r := goLimiter(tb, limit, window), counters()
		return func(tenant string) bool {
			_, _, _, ok, _ := s.Take(bg, tenant)
			return r.find(tenant).count(ok)
		}
	}
}

func bareGoLimiter(tb testing.TB) allow {
	s := goLimiter(tb, 100, smallWindow)
	return func(key string) bool {
		_, _, _, ok, _ := s.Take(bg, key)
		return ok
	}
}

// stockTake counts all keys in one series, as Take does.
func stockTake(tb testing.TB) allow {
	s, all := goLimiter(tb, roomy, time.Minute), counters().find("")
	return func(key string) bool {
		_, _, _, ok, _ := s.Take(bg, key)
		return all.count(ok)
	}
}

// floor reads the monotonic clock, finds the tenant and writes one word.
func floor(testing.TB) allow {
	epoch, words := time.Now(), map[string]*[8]atomic.Int64{}
	return func(tenant string) bool {
		word := words[tenant]
		if word == nil { // Only the warm-up comes here, on one goroutine.
			word = new([8]atomic.Int64)
			words[strings.Clone(tenant)] = word
		}
		word[0].Store(int64(time.Since(epoch)))
		return true
	}
}

func roomyBuckets(n int) (all []*rate.Limiter) {
	for range n {
		all = append(all, bucket(roomy, time.Minute))
	}
	return all
}

func stockBudgets(n int) func(testing.TB) allow {
	return func(testing.TB) allow {
		r := newRegistry(func() []*rate.Limiter { return roomyBuckets(n) })
		return func(tenant string) bool {
			e, now, ok := r.find(tenant), time.Now(), true
			for _, l := range e.state {
				ok = ok && l.AllowN(now, 1)
			}
			return e.count(ok)
		}
	}
}

// stockRealistic does less than we do: it gives nothing back when a later budget refuses, and never forgets a user.
var stockRealistic = side{"x/time/rate", func(_ testing.TB, tenants []string) func() job {
	type state struct {
		burst, main, daily, reads *rate.Limiter
		users                     sync.Map
		inFlight                  atomic.Int64
	}
	r := newRegistry(func() *state {
		return &state{
			burst: bucket(roomy/10, 6*time.Second),
			main:  bucket(roomy, time.Minute),
			daily: bucket(100*roomy, 24*time.Hour),
			reads: bucket(roomy, time.Minute),
		}
	})
	return func() job {
		return func(i int) bool {
			e, now, name := r.find(tenants[i%len(tenants)]), time.Now(), userOf(i, len(tenants))
			s := e.state
			user, ok := s.users.Load(name)
			if !ok {
				user, _ = s.users.LoadOrStore(strings.Clone(name), bucket(roomy, time.Minute))
			}
			defer s.inFlight.Add(-1)
			ok = s.inFlight.Add(1) <= 200 && user.(*rate.Limiter).AllowN(now, 1)
			ok = ok && s.burst.AllowN(now, 1) && s.main.AllowN(now, 1) && s.daily.AllowN(now, 1)
			if strings.HasPrefix(method, "/demo.v1.Api/") {
				ok = ok && s.reads.AllowN(now, 1)
			}
			return e.count(ok)
		}
	}
}}

// A monthlyCount starts again with each calendar month.
type monthlyCount struct {
	mu   sync.Mutex
	end  time.Time
	used int64
}

func (m *monthlyCount) add(now time.Time, n, limit int64) bool {
	m.mu.Lock()
	if !now.Before(m.end) {
		year, month, _ := now.UTC().Date()
		m.end = time.Date(year, month+1, 1, 0, 0, 0, 0, time.UTC)
		m.used = 0
	}
	fits := m.used+n <= limit
	if fits {
		m.used += n
	}
	m.mu.Unlock()
	return fits
}

func stockMonthly(testing.TB) allow {
	r := newRegistry(func() *monthlyCount { return new(monthlyCount) })
	return func(tenant string) bool {
		e := r.find(tenant)
		return e.count(e.state.add(time.Now(), 1, roomy))
	}
}

// stockTokens reserves 100, and gives back 60 by asking for a negative number.
func stockTokens(testing.TB) allow {
	r := newRegistry(func() [2]*rate.Limiter {
		return [2]*rate.Limiter{bucket(roomy, time.Minute), bucket(1000*roomy, time.Minute)}
	})
	return func(tenant string) bool {
		e, now := r.find(tenant), time.Now()
		return e.count(e.state[0].AllowN(now, 1) && e.state[1].AllowN(now, 100)) && e.state[1].AllowN(time.Now(), -60)
	}
}
