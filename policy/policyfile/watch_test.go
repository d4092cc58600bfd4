package policyfile_test

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/policy"
	"github.com/tenantlimit/tenantlimit/policy/policyfile"
)

func limitOf(n int) string { return fmt.Sprintf("default:\n  window: 1m\n  limit: %d\n", n) }

func write(t *testing.T, path, yaml string) {
	require.NoError(t, os.WriteFile(path, []byte(yaml), 0o600))
}

type watched struct {
	t       *testing.T
	set     *policy.Set
	limiter *tenantlimit.Limiter
	log     harness.Log
	stop    context.CancelFunc
}

func watch(t *testing.T, path string) *watched {
	ctx, stop := context.WithCancel(t.Context())
	w := &watched{t: t, stop: stop}
	var err error
	w.set, err = policyfile.Watch(ctx, path, policyfile.WithLogger(w.log.Logger()))
	require.NoError(t, err)
	w.limiter, err = tenantlimit.New(w.set)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, w.limiter.Close()) })
	return w
}

func (w *watched) limitAfter(d time.Duration) int {
	time.Sleep(d)
	synctest.Wait()
	usage, err := w.limiter.Usage(w.t.Context(), tenantlimit.Call{Tenant: "acme"})
	require.NoError(w.t, err)
	return int(usage.Budgets[0].Limit)
}

func TestAChangeIsLiveHoweverItIsSaved(t *testing.T) {
	for name, save := range map[string]func(t *testing.T, path, yaml string){
		"in place, with the time unchanged": func(t *testing.T, path, yaml string) {
			write(t, path, yaml)
			require.NoError(t, os.Chtimes(path, time.Unix(1, 0), time.Unix(1, 0)))
		},
		"renamed over": func(t *testing.T, path, yaml string) {
			write(t, path+".new", yaml)
			require.NoError(t, os.Rename(path+".new", path))
		},
		"ConfigMap": func(t *testing.T, path, yaml string) {
			dir, name := filepath.Split(path)
			version, err := os.MkdirTemp(dir, "..version") //nolint:usetesting // it must be beside the link
			require.NoError(t, err)
			write(t, filepath.Join(version, name), yaml)
			require.NoError(t, os.Symlink(version, dir+"..data_tmp"))
			require.NoError(t, os.Rename(dir+"..data_tmp", dir+"..data"))
			if err := os.Symlink("..data/"+name, path); err != nil {
				require.ErrorIs(t, err, fs.ErrExist)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				path := filepath.Join(t.TempDir(), "limits.yaml")
				save(t, path, limitOf(1))
				w := watch(t, path)
				for limit := 2; limit <= 4; limit++ {
					save(t, path, limitOf(limit))
					assert.Equal(t, limit, w.limitAfter(500*time.Millisecond))
				}
				time.Sleep(time.Minute)
				assert.EqualValues(t, 3, w.set.Health().Reloads, "an unchanged file is not loaded again")

				w.stop()
				save(t, path, limitOf(9))
				assert.Equal(t, 4, w.limitAfter(time.Minute), "watching ends with the context")
			})
		})
	}
}

func TestAHalfWrittenFileIsNotLoaded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "limits.yaml")
		write(t, path, limitOf(100))
		w := watch(t, path)

		// This pause makes a poll fall between the writes.
		time.Sleep(225 * time.Millisecond)
		whole := limitOf(5000)
		// The truncated file is valid, with a limit of 5.
		write(t, path, whole[:len(whole)-4])
		assert.Equal(t, 100, w.limitAfter(50*time.Millisecond))
		write(t, path, whole)
		assert.Equal(t, 5000, w.limitAfter(time.Second))
		assert.Zero(t, w.set.Health().Failures)
	})
}

func TestTheLastGoodPolicyHolds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "limits.yaml")
		write(t, path, limitOf(100))
		w := watch(t, path)
		for cause, spoil := range map[string]func(){
			"limits.yaml:3: default.limit": func() { write(t, path, limitOf(-1)) },
			"the file is empty":            func() { write(t, path, "") },
			"no such file":                 func() { require.NoError(t, os.Remove(path)) },
		} {
			spoil()
			assert.Equal(t, 100, w.limitAfter(time.Minute))
			require.ErrorContains(t, w.set.Health().Err, cause)
			assert.Len(t, w.log.Lines(cause), 1)
		}
		assert.EqualValues(t, 3, w.set.Health().Failures)

		write(t, path, limitOf(7))
		assert.Equal(t, 7, w.limitAfter(time.Second))
		assert.NoError(t, w.set.Health().Err)
	})
}

func TestTheFirstLoadMustSucceed(t *testing.T) {
	path := filepath.Join(t.TempDir(), "limits.yaml")
	_, err := policyfile.Watch(t.Context(), path)
	require.ErrorIs(t, err, fs.ErrNotExist)
	write(t, path, "")
	_, err = policyfile.Watch(t.Context(), path)
	require.ErrorContains(t, err, "empty")
}

func TestAWatchThatEndsUnderARunningServerIsUnhealthy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "limits.yaml")
		write(t, path, limitOf(100))
		w := watch(t, path)

		w.stop()
		synctest.Wait()
		assert.Len(t, w.log.Lines("reloading has stopped"), 1)

		w.limitAfter(time.Minute)
		require.ErrorContains(t, w.set.Health().Err, "reloading has stopped")
		assert.Len(t, w.log.Lines("a context that lasts as long as the server"), 1)
	})
}

func TestAWatchWhoseDeadlinePassesIsUnhealthyAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "limits.yaml")
		write(t, path, limitOf(100))
		startUp, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		defer cancel()
		var log harness.Log
		set, err := policyfile.Watch(startUp, path, policyfile.WithLogger(log.Logger()))
		require.NoError(t, err)

		<-startUp.Done()
		synctest.Wait()
		require.ErrorIs(t, set.Health().Err, context.DeadlineExceeded)
		assert.Len(t, log.Lines("reloading has stopped"), 1)
	})
}

func TestAnOrderlyShutdownRaisesNoAlarm(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "limits.yaml")
		write(t, path, limitOf(100))
		w := watch(t, path)

		w.stop()
		w.limitAfter(30 * time.Second)
		require.NoError(t, w.set.Health().Err, "while the server drains")

		require.NoError(t, w.limiter.Close())
		time.Sleep(time.Hour)
		require.NoError(t, w.set.Health().Err, "once the limiter is closed")
		assert.Empty(t, w.log.Lines("not reloaded"))
	})
}
