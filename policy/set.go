package policy

import (
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/internal/faultlog"
	"github.com/tenantlimit/tenantlimit/internal/overrideaccess"
)

// A Set holds the policy and the overrides in force. It is safe for concurrent
// use, and a change never holds up a call. Make one with [NewSet].
type Set struct {
	currentTable //nolint:unused // compiled.Of reaches it
	overridesHandle

	options
	health atomic.Pointer[Health]

	// mu orders changes.
	mu sync.Mutex
	// file is the policy with no overrides. Calls read a copy.
	file *compiled.Table
	// overrides and byEnd hold the same overrides, by tenant and by when they end.
	overrides map[string]*tenantOverrides
	byEnd     endHeap
	// expiry fires when the next of them ends.
	expiry *time.Timer
	// now reads the wall clock.
	now func() time.Time

	// compiler made file. It also compiles the entries from SetTenant, of which
	// those in fallbacks do not fit it.
	compiler  *compiler
	entries   map[string]*Policy
	fallbacks map[string]bool
}

type currentTable = compiled.Current //nolint:unused // embedding it by this name keeps it private

// An Option configures [NewSet].
type Option func(*options)

type options struct{ logger *slog.Logger }

// WithLogger sets where changes and failed reloads are logged. The default is
// [slog.Default].
func WithLogger(logger *slog.Logger) Option { return func(o *options) { o.logger = logger } }

// Health says how reloading a [Set] has gone.
type Health struct {
	_ struct{}

	// Reloads and Failures count from when the Set was made.
	Reloads, Failures int64
	// LastSuccess is when the policy in force was loaded.
	LastSuccess time.Time
	// Err is why the latest reload failed, or why reloading has stopped. It is nil if all is well.
	Err error

	// Fallbacks is how many entries from [Set.SetTenant] do not fit the policy in force.
	Fallbacks int
}

// NewSet returns a Set that holds c.
func NewSet(c Config, opts ...Option) (*Set, error) {
	compiler, table, err := compile(c, false)
	if err != nil {
		return nil, err
	}
	s := &Set{compiler: compiler, file: table, entries: map[string]*Policy{}, overrides: map[string]*tenantOverrides{}, now: time.Now}
	s.overridesHandle = overrideaccess.NewHandle(setOverrides{s})
	for _, opt := range opts {
		opt(&s.options)
	}
	if err := compiled.SetNeeds(s, c.needs()); err != nil {
		return nil, err
	}
	s.publishLocked()
	s.health.Store(&Health{LastSuccess: time.Now()})
	return s, nil
}

// Replace puts c in force from the next call, against the usage already
// counted. If a window gets longer, it starts with only the usage that the old window still counts at that
// call. If c has a mistake, or needs more than a limiter's store can do, the policy stays as it was and the
// failure shows in [Set.Health]. The Set keeps no reference to c.
func (s *Set) Replace(c Config) error {
	compiler, table, err := compile(c, false)
	if err == nil {
		err = s.replace(&c, compiler, table)
	}
	if err != nil {
		s.ReportFailure(err)
	}
	return err
}

func (s *Set) replace(c *Config, compiler *compiler, table *compiled.Table) error {
	needs := c.needs()
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, entry := range s.entries {
		needs.Add(entry.needs())
	}
	if err := compiled.SetNeeds(s, needs); err != nil {
		return err
	}
	s.carryEntriesLocked(compiler, table)
	s.compiler, s.file = compiler, table
	s.publishLocked()
	h := s.Health()
	h.Reloads, h.LastSuccess, h.Err, h.Fallbacks = h.Reloads+1, time.Now(), nil, len(s.fallbacks)
	s.health.Store(&h)
	faultlog.OrDefault(s.logger).Info("tenantlimit: policy replaced", "tenants", len(c.Tenants))
	return nil
}

// ReportFailure logs and counts a reload that failed before it had a Config to
// give to [Set.Replace]. It is for code that loads policies from elsewhere.
func (s *Set) ReportFailure(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	h := s.Health()
	h.Failures, h.Err = h.Failures+1, err
	s.health.Store(&h)
	faultlog.OrDefault(s.logger).Error("tenantlimit: policy not reloaded; the last good one stays in force", "error", err)
}

// Health returns the current state of reloading.
func (s *Set) Health() Health { return *s.health.Load() }
