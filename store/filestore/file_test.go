package filestore_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/store"
	"github.com/tenantlimit/tenantlimit/store/filestore"
)

// Every later release must open this file. Never write it again: a new format gets a new sample.
const sample = "testdata/format1.usage"

func fileOf(t *testing.T, data []byte) string {
	path := newPath(t)
	require.NoError(t, os.WriteFile(path, data, 0o600))
	return path
}

// The sample was written in three runs, the last at noon on the first of February.
func TestFormatOne(t *testing.T) {
	clock := new(clock)
	start := clock.now()
	clock.advance(31*day + 12*time.Hour)
	// What follows the sample is from a write that did not finish.
	path := fileOf(t, append(contents(t, sample), "torn"...))
	s := open(t, path, store.WithClock(clock.now), store.WithMaxKeys(5))

	assert.Equal(t, &store.Periods{
		Last:    store.PeriodUsage{Start: start, End: start.Add(31 * day), Used: 700},
		Current: store.PeriodUsage{Start: start.Add(31 * day), End: start.Add(59 * day), Used: 42},
	}, peek(t, s, "acme", monthly).Periods)
	spent := store.Counter{Name: "daily", Part: "user=ann", Limit: 8, Window: day, Cost: 5}
	assert.Equal(t, store.Result{RetryAfter: day, ResetAfter: day}, peek(t, s, "acme", spent))
	spent.Cost = 3
	assert.Equal(t, 12*time.Hour, peek(t, s, "acme", spent).RetryAfter)
	assert.EqualValues(t, 1, used(t, s, strings.Repeat("long\xff", 500), daily))
	assert.EqualValues(t, 1, used(t, s, strings.Repeat("long\xff", 500), monthly))
	assert.Zero(t, used(t, s, "reset", daily))
	assert.Equal(t, 4, s.Status().Keys)

	untrusted := daily
	untrusted.Untrusted = true
	assert.ErrorIs(t, s.Take(t.Context(), "new", []store.Counter{untrusted}, make([]store.Result, 1)), store.ErrFull, "two are untrusted")

	take(t, s, "acme", monthly)
	require.NoError(t, s.Close())
	assert.EqualValues(t, 43, used(t, open(t, path, store.WithClock(clock.now)), "acme", monthly))
}

func TestABadFileIsRefusedAndLeftAlone(t *testing.T) {
	good, path := contents(t, sample), newPath(t)
	refused := func(data []byte, why string, args ...any) {
		require.NoError(t, os.WriteFile(path, data, 0o600))
		_, err := filestore.Open(path)
		require.ErrorContains(t, err, why, args...)
		require.ErrorContains(t, err, filepath.Base(path))
		require.Equal(t, data, contents(t, path))
	}
	refused([]byte(strings.Repeat("default: {limit: 600}\n", 9)), "is damaged: it does not begin like")
	refused(good[:len(good)-1], "is damaged: it has been cut short")
	refused(slices.Concat(good[:15], []byte{3}, good[16:]), "has format 3, and this release reads up to 2")
	for i := 0; i < len(good); i += 1 + i/32 {
		refused(good[:i], "is damaged", fmt.Sprint("cut at ", i))
		flipped, why := slices.Clone(good), "is damaged"
		flipped[i] ^= 0x80
		if 12 <= i && i < 16 {
			why = "has format"
		}
		refused(flipped, why, fmt.Sprint("flipped at ", i))
	}
}

func TestOpenNamesABadPath(t *testing.T) {
	_, err := filestore.Open(filepath.Join(t.TempDir(), "missing", "usage"))
	require.ErrorIs(t, err, os.ErrNotExist)

	dir := newPath(t)
	require.NoError(t, os.Mkdir(dir, 0o700))
	_, err = filestore.Open(dir)
	require.ErrorContains(t, err, dir)

	t.Chdir(dir)
	_, err = filestore.Open("")
	require.Error(t, err)
	assert.NoFileExists(t, dir+".new")
}
