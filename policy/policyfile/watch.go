package policyfile

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/tenantlimit/tenantlimit/policy"
)

const pollInterval = 250 * time.Millisecond

// An Option configures [Watch].
type Option func(*options)

type options struct{ set []policy.Option }

// WithLogger sets where reloads and their failures are logged. The default is
// [slog.Default].
func WithLogger(logger *slog.Logger) Option {
	return func(o *options) { o.set = append(o.set, policy.WithLogger(logger)) }
}

// Watch loads a policy file, and reloads it until ctx ends. The first load must
// succeed. After that, a file that is wrong, empty or missing leaves the last
// good policy in force, and is logged and shown in [policy.Set.Health].
//
// Watch compares contents, so it sees a change however the file was saved,
// within half a second plus the time to load it.
func Watch(ctx context.Context, path string, opts ...Option) (*policy.Set, error) {
	var o options
	for _, opt := range opts {
		opt(&o)
	}
	first := takeSnapshot(path)
	c, err := first.parse(path)
	if err != nil {
		return nil, err
	}
	set, err := policy.NewSet(c, o.set...)
	if err != nil {
		return nil, err
	}
	go poll(ctx, path, set, first)
	return set, nil
}

func poll(ctx context.Context, path string, set *policy.Set, handled snapshot) {
	ticker := time.NewTicker(pollInterval)
	defer ticker.Stop()
	for previous := handled; ; {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		// Half a file can be a valid policy, so contents count only once they
		// have been seen twice.
		current := takeSnapshot(path)
		if current.equal(previous) && !current.equal(handled) {
			handled = current
			if c, err := current.parse(path); err != nil {
				set.ReportFailure(err)
			} else {
				// Replace reports its own failure.
				_ = set.Replace(c)
			}
		}
		previous = current
	}
}

// A snapshot is the result of reading the file once.
type snapshot struct {
	data []byte
	err  error
}

func takeSnapshot(path string) snapshot {
	data, err := read(path)
	return snapshot{data, err}
}

func (s snapshot) equal(other snapshot) bool {
	return bytes.Equal(s.data, other.data) && fmt.Sprint(s.err) == fmt.Sprint(other.err)
}

func (s snapshot) parse(path string) (policy.Config, error) {
	if s.err != nil {
		return policy.Config{}, s.err
	}
	return Parse(path, s.data)
}
