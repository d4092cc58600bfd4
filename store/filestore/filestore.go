// Package filestore is the memory store made durable, for a single node with no Redis.
//
// It keeps the record of usage, calendar periods and their grants, a limiter's overrides, and every window longer
// than a minute. [Store.Close] saves all of these. A crash loses at most the last second, if the disk keeps
// up. Windows and periods go on running while the store is closed. Leases are dropped, since their calls have
// died. Units that those calls had reserved in a rolling window stay charged.
//
// A run with the wrong date erases no usage. If the date is earlier than the last save, windows go on from that
// save. If it is an hour or more later, that looks like a long stop, so windows expire. They are put back if a later
// run's date shows that so much time had not passed. The file keeps them for its longest stop only, and until the
// store has run for their length. They come back as they were, even if they were reset under the wrong date.
// A date that is set back for good cannot be told from a wrong one, so it may lengthen windows once, by as much.
//
// No call waits on the disk. If a write fails, calls go on in memory, [Store.Status] says why, and
// the file keeps what it had. The store then tries every five seconds to write a whole new one.
//
// The store owns PATH, PATH.lock and PATH.new, which must be on a local disk. If PATH is a link, they lie
// where it leads, even if no file is there yet. The file is rewritten once it is over 16 MB and twice
// the size of its contents, so leave disk space for three times the contents. Later releases can open the
// files that this release writes.
//
// To back up an open store, read the file from start to end, as cat does. To restore a backup, close the store first:
// an open store whose file is deleted, cut short or replaced writes it again from memory, at its next save or as it closes.
package filestore

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gofrs/flock"

	"github.com/tenantlimit/tenantlimit/internal/memory"
	"github.com/tenantlimit/tenantlimit/internal/symlink"
	"github.com/tenantlimit/tenantlimit/store"
)

const (
	maxKeys       = 4_000_000
	shortWindow   = time.Minute
	saveInterval  = 500 * time.Millisecond
	retryInterval = 5 * time.Second
)

// Tests lower these.
var (
	slackBytes   int64 = 16 << 20 // A file may grow to this length, however little it holds.
	rewriteBatch       = 2 << 20  // A rewrite stops to save the latest changes after so many bytes.
)

// A Store is a [store.Ledger] and a [store.Reporter]. Its other methods are those of a
// [store.Memory] that holds up to four million counters. It is safe for concurrent use.
type Store struct {
	*inMemory
	handle
	journal *memory.Journal
	close   func() error
	failure atomic.Pointer[error] // From a failed write until a whole new file, this one may lack changes.

	// These belong to the goroutine that saves.
	file     *file
	wholeLen int64 // It is the length of the file's contents when they were last measured, or zero.
	retryAt  time.Time
}

// These names keep the embedded fields unexported.
type (
	inMemory = store.Memory
	handle   = memory.Handle
)

// Open reads the file at path, or makes it. Its directory must exist. It fails, and leaves the
// file alone, if another store has it open, if it is damaged, or if a later release changed its format.
// It brings a file of an earlier format up to date, after which earlier releases cannot open it.
func Open(path string) (*Store, error) { return open(path, store.WithMaxKeys(maxKeys)) }

func open(path string, opts ...store.Option) (_ *Store, err error) {
	// Every name of the file must lead to one lock, and a link must outlast a rewrite.
	target, err := symlink.Resolve(path)
	if err != nil {
		return nil, fmt.Errorf("filestore: %s: %w", path, err)
	}
	path = target
	lock := flock.New(path + ".lock")
	switch locked, err := lock.TryLock(); {
	case err != nil:
		return nil, fmt.Errorf("filestore: %w", err)
	case !locked:
		return nil, fmt.Errorf("filestore: %s is in use by another process, or another store in this one", path)
	}
	m, err := store.NewMemory(opts...)
	if err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	table := memory.Of(m)
	s := &Store{inMemory: m, journal: table.Follow(shortWindow), file: &file{path: path}}
	s.handle = memory.NewHandle(s, table)
	err = s.file.read(s.journal.Restore)
	// A file of an earlier format is replaced in one step, so a crash leaves it either as it was or migrated.
	outdated := err == nil && s.file.Version < emptyHeader.Version
	if outdated || errors.Is(err, fs.ErrNotExist) {
		err = s.rewrite()
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("filestore: %w", err), m.Close(), lock.Close())
	}
	s.compact()

	ctx, stop := context.WithCancel(context.Background())
	var saving sync.WaitGroup
	saving.Go(func() { s.saveUntil(ctx) })
	s.close = sync.OnceValue(func() error {
		stop()
		saving.Wait()
		return errors.Join(s.Status().Err, m.Close(), lock.Close())
	})
	return s, nil
}

// compact rewrites a file that has just been read, if it has grown too long. Runs that
// end before their first save would otherwise never do so.
func (s *Store) compact() {
	if !s.isTooLong() {
		return
	}
	for record := range s.journal.All() {
		s.wholeLen += int64(len(record))
	}
	if s.isTooLong() {
		_ = s.rewrite() // The file is still sound. The next save tries again, and reports a failure.
	}
}

func (s *Store) isTooLong() bool { return s.file.Length > max(2*s.wholeLen, slackBytes) }

// Close saves the usage and lets go of the file, and fails if any usage is unsaved. Call it after the
// last call has ended. Later calls are decided, but not saved. Close may be called more than once.
func (s *Store) Close() error { return s.close() }

// Status implements [store.Reporter]. Its Err is set from a failed write until all usage is saved again.
func (s *Store) Status() store.Status {
	status := s.inMemory.Status()
	status.Bounded = true
	if err := s.failure.Load(); err != nil {
		status.Err = fmt.Errorf("filestore: usage may not be saved: %w", *err)
	}
	return status
}

func (s *Store) saveUntil(ctx context.Context) {
	for closing := false; !closing; {
		s.waitForWork(ctx)
		if ctx.Err() != nil {
			closing, s.retryAt = true, time.Time{}
		}
		s.saveChanges()
		if closing {
			if err := s.file.check(true); err != nil {
				s.failure.Store(&err)
			}
		}
		due := s.failure.Load() != nil || !closing && s.isTooLong()
		if !due || time.Now().Before(s.retryAt) {
			continue
		}
		if err := s.rewrite(); err != nil {
			s.failure.Store(&err)
			s.retryAt = time.Now().Add(retryInterval)
		}
	}
}

// waitForWork returns when it is time to save, or ctx is done. It waits for a change, and then for more to gather.
func (s *Store) waitForWork(ctx context.Context) {
	idle := s.journal.UntilUptimeIsDue()
	if s.failure.Load() != nil {
		idle = time.Until(s.retryAt) - saveInterval
	}
	select {
	case <-s.journal.Changed():
	case <-time.After(idle):
	case <-ctx.Done():
	}
	select {
	case <-time.After(saveInterval):
	case <-ctx.Done():
	}
}

func (s *Store) saveChanges() []byte {
	changes := s.journal.AppendChanges(nil)
	if len(changes) == 0 {
		return nil
	}
	err := s.file.check(false)
	if err == nil {
		err = s.file.append(changes)
	}
	if err != nil {
		s.failure.Store(&err)
	}
	return changes
}

// rewrite replaces the file with one that has no outdated copies. That may take seconds, so
// changes go to both files meanwhile. A batch is at least as long as the changes, or they could swamp it.
func (s *Store) rewrite() error {
	next := &file{path: s.file.path + ".new", header: emptyHeader}
	defer os.Remove(next.path)
	if err := os.WriteFile(next.path, nil, 0o600); err != nil {
		return err
	}
	var batch, changes []byte
	for record := range s.journal.All() {
		batch = append(batch, record...)
		if len(batch) < max(rewriteBatch, len(changes)) {
			continue
		}
		changes = s.saveChanges()
		if err := next.append(append(batch, changes...)); err != nil {
			return err
		}
		batch = batch[:0]
	}
	if err := next.append(batch); err != nil {
		return err
	}
	if err := s.file.replaceWith(next); err != nil {
		return err
	}
	s.wholeLen = next.Length
	s.failure.Store(nil)
	return nil
}
