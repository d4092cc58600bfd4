package policyfile

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"time"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/internal/faultlog"
	"github.com/tenantlimit/tenantlimit/policy"
)

const pollInterval = 250 * time.Millisecond

// shutdownGrace is how long a server may take to drain after its context is canceled.
// It is twice what Kubernetes allows by default.
const shutdownGrace = time.Minute

// Watch loads a policy file, and reloads it until ctx ends. The first load must
// succeed. After that, a file that is wrong, empty or missing leaves the last
// good policy in force, and is logged and shown in [policy.Set.Health]. Each load
// logs the warnings that [Check] would return.
//
// Give Watch a context that lasts as long as the server, and not one for start-up.
// When ctx ends, Watch logs that reloading has stopped. If the context's deadline passed, [policy.Set.Health]
// also reports an error at once. A canceled context may be a shutdown, so it becomes an error after a minute,
// unless the Set's limiters have been closed by then.
//
// Watch sees a change however the file was saved, within half a second plus the
// time to load it. Outside Linux and macOS, it takes up to a minute if a file
// over 64 KB is rewritten in place and given back its size and modification time.
func Watch(ctx context.Context, path string, opts ...Option) (*policy.Set, error) {
	w := &watcher{options: newOptions(opts), path: path}
	data, err := read(path, w.maxSize)
	c, err := w.load(data, err)
	if err != nil {
		return nil, err
	}
	set, err := policy.NewSet(c, policy.WithLogger(w.logger))
	if err != nil {
		return nil, err
	}
	go w.poll(ctx, set, digestOf(data, nil))
	return set, nil
}

type watcher struct {
	options
	path string
}

func (w *watcher) poll(ctx context.Context, set *policy.Set, handled digest) {
	ticker := time.NewTicker(pollInterval)
	defer ticker.Stop()
	var detector changeDetector
	for previous := handled; ; {
		select {
		case <-ctx.Done():
			w.reportStop(ctx, set)
			return
		case <-ticker.C:
		}
		if !detector.mayHaveChanged(w.path, time.Now()) && previous == handled && handled.failure == "" {
			continue
		}
		// Half a file can be a valid policy, so contents count only once they
		// have been seen twice.
		data, err := read(w.path, w.maxSize)
		current := digestOf(data, err)
		if current == previous && current != handled {
			handled = current
			if c, err := w.load(data, err); err != nil {
				set.ReportFailure(err)
			} else {
				// Replace reports its own failure.
				_ = set.Replace(c)
			}
		}
		previous = current
	}
}

// reportStop makes it known that ctx has ended, and raises no alarm for an orderly shutdown.
func (w *watcher) reportStop(ctx context.Context, set *policy.Set) {
	stopped := fmt.Errorf("reloading has stopped, so edits to %s are ignored: "+
		"give policyfile.Watch a context that lasts as long as the server: %w", w.path, context.Cause(ctx))
	report := func() {
		if !compiled.Retired(set) {
			set.ReportFailure(stopped)
		}
	}
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		report()
		return
	}
	faultlog.OrDefault(w.logger).Info("tenantlimit: policy reloading has stopped, because its context was canceled", "path", w.path)
	time.AfterFunc(shutdownGrace, report)
}

// A digest tells readings of the file apart without keeping their contents.
type digest struct {
	sum     [sha256.Size]byte
	failure string
}

func digestOf(data []byte, err error) digest {
	if err != nil {
		return digest{failure: err.Error()}
	}
	return digest{sum: sha256.Sum256(data)}
}

// load parses what read returned, and logs the warnings.
func (w *watcher) load(data []byte, err error) (policy.Config, error) {
	if err != nil {
		return policy.Config{}, err
	}
	c, warnings, err := parse(w.path, data, w.maxSize)
	for _, warning := range warnings {
		faultlog.OrDefault(w.logger).Warn("tenantlimit: the policy may not mean what it says", "warning", warning)
	}
	return c, err
}
