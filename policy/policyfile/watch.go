package policyfile

import (
	"context"
	"crypto/sha256"
	"time"

	"github.com/tenantlimit/tenantlimit/internal/faultlog"
	"github.com/tenantlimit/tenantlimit/policy"
)

const pollInterval = 250 * time.Millisecond

// Watch loads a policy file, and reloads it until ctx ends. The first load must
// succeed. After that, a file that is wrong, empty or missing leaves the last
// good policy in force, and is logged and shown in [policy.Set.Health]. Each load
// logs the warnings that [Check] would return.
//
// Watch sees a change however the file was saved, within half a second plus the
// time to load it. Outside Linux and macOS, it takes up to a minute if a file
// over 64 KB is rewritten in place and given back its size and modification time.
func Watch(ctx context.Context, path string, opts ...Option) (*policy.Set, error) {
	w := &watcher{options: newOptions(opts), path: path}
	first := w.takeSnapshot()
	c, err := w.load(first)
	if err != nil {
		return nil, err
	}
	set, err := policy.NewSet(c, policy.WithLogger(w.logger))
	if err != nil {
		return nil, err
	}
	go w.poll(ctx, set, first.digest)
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
			return
		case <-ticker.C:
		}
		if !detector.mayHaveChanged(w.path, time.Now()) && previous == handled && handled.wasRead() {
			continue
		}
		// Half a file can be a valid policy, so contents count only once they
		// have been seen twice.
		current := w.takeSnapshot()
		if current.digest == previous && current.digest != handled {
			handled = current.digest
			if c, err := w.load(current); err != nil {
				set.ReportFailure(err)
			} else {
				// Replace reports its own failure.
				_ = set.Replace(c)
			}
		}
		previous = current.digest
	}
}

// A snapshot is the result of reading the file once.
type snapshot struct {
	data   []byte
	err    error
	digest digest
}

// A digest tells snapshots apart without keeping their contents.
type digest struct {
	sum     [sha256.Size]byte
	failure string
}

func (d digest) wasRead() bool { return d.failure == "" }

func (w *watcher) takeSnapshot() snapshot {
	data, err := read(w.path, w.maxSize)
	if err != nil {
		return snapshot{err: err, digest: digest{failure: err.Error()}}
	}
	return snapshot{data: data, digest: digest{sum: sha256.Sum256(data)}}
}

func (w *watcher) load(s snapshot) (policy.Config, error) {
	if s.err != nil {
		return policy.Config{}, s.err
	}
	c, warnings, err := parse(w.path, s.data, w.maxSize)
	for _, warning := range warnings {
		faultlog.OrDefault(w.logger).Warn("tenantlimit: the policy may not mean what it says", "warning", warning)
	}
	return c, err
}
