package filestore_test

import (
	"fmt"
	"os"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/internal/testkit/slow"
	"github.com/tenantlimit/tenantlimit/store/filestore"
)

func TestOpenOnAFullDisk(t *testing.T) {
	path := newPath(t)
	require.NoError(t, os.Symlink("/dev/full", path+".new"))
	_, err := filestore.Open(path)
	require.ErrorIs(t, err, syscall.ENOSPC)
	assert.NoFileExists(t, path)
	open(t, path)
}

// A limit on the size of files stands in for a disk that fills in the middle of a write. It needs a process of its own.
func TestADiskThatFills(t *testing.T) {
	path := os.Getenv(childPath)
	if path == "" {
		output, err := child(t, newPath(t)).CombinedOutput()
		require.NoError(t, err, "%s", output)
		return
	}
	var roomy syscall.Rlimit
	require.NoError(t, syscall.Getrlimit(syscall.RLIMIT_FSIZE, &roomy))
	synctest.Test(t, func(t *testing.T) {
		s := open(t, path)
		fill := func() {
			time.Sleep(time.Second)
			synctest.Wait() // A save falls due at this same instant.
			before := contents(t, path)
			require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: uint64(len(before) + 100), Max: roomy.Max}))
			for tenant := range 100 {
				take(t, s, fmt.Sprint(len(before), tenant), monthly)
			}
			take(t, s, "acme", monthly)
			time.Sleep(time.Minute + time.Millisecond)
			assert.ErrorIs(t, s.Status().Err, syscall.EFBIG)
			assert.Equal(t, before, contents(t, path))
			assert.NoFileExists(t, path+".new")
		}
		free := func() { require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &roomy)) }
		defer free()

		take(t, s, "acme", monthly)
		fill()
		assert.EqualValues(t, 2, used(t, s, "acme", monthly), "calls go on")
		free()
		time.Sleep(6 * time.Second)
		assert.NoError(t, s.Status().Err)
		assert.EqualValues(t, 2, used(t, open(t, fileOf(t, contents(t, path))), "acme", monthly), "nothing is lost")

		fill()
		assert.ErrorIs(t, s.Close(), syscall.EFBIG)
		s = open(t, path)
		assert.EqualValues(t, 2, used(t, s, "acme", monthly))

		fill()
		free()
		assert.NoError(t, s.Close(), "Close tries once more")
		assert.EqualValues(t, 3, used(t, open(t, path), "acme", monthly))
	})
}

// Opening a named pipe waits for its other end, as a write does on a disk that has stalled.
func TestCallsGoOnWhileTheDiskStalls(t *testing.T) {
	slow.Long(t)
	path := newPath(t)
	s := open(t, path)
	require.NoError(t, os.Remove(path))
	require.NoError(t, syscall.Mkfifo(path, 0o600))
	var calls int64
	for start := time.Now(); time.Since(start) < time.Second; calls++ {
		take(t, s, "acme", daily, yearly)
		time.Sleep(time.Millisecond)
	}
	otherEnd, err := os.OpenFile(path, os.O_RDWR, 0)
	require.NoError(t, err)
	defer otherEnd.Close()
	require.NoError(t, s.Close())
	assert.Equal(t, calls, used(t, open(t, path), "acme", yearly))
}

func TestALinkLeadsToTheSameFile(t *testing.T) {
	filestore.RewriteOften(t)
	synctest.Test(t, func(t *testing.T) {
		path, link := newPath(t), newPath(t)
		s := open(t, path)
		require.NoError(t, os.Symlink(path, link))
		_, err := filestore.Open(link)
		require.ErrorContains(t, err, "in use")
		require.NoError(t, s.Close())

		s = open(t, link)
		for range 2 {
			take(t, s, "acme", monthly)
			time.Sleep(time.Second)
		}
		require.NoError(t, s.Close())
		assert.EqualValues(t, 2, used(t, open(t, path), "acme", monthly))
	})
}
