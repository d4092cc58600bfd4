package filestore_test

import (
	"encoding/binary"
	"hash/crc32"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/internal/saved"
	"github.com/tenantlimit/tenantlimit/internal/text"
	"github.com/tenantlimit/tenantlimit/store"
	"github.com/tenantlimit/tenantlimit/store/filestore"
)

// holdsTheSample checks the rows of the first format's sample, as of the first of February.
func holdsTheSample(t *testing.T, s *filestore.Store) {
	start := new(clock).now()
	first := store.Span{Start: start, End: start.Add(31 * day), Month: january}
	second := store.Span{Start: first.End, End: start.Add(59 * day), Month: january.Add(1)}
	assert.Equal(t, []store.Row{{Group: "acme", Name: "monthly", Span: first, Used: 700, Final: true}}, rows(t, s, first.Month, store.Month))
	assert.ElementsMatch(t, []store.Row{
		{Group: "acme", Name: "monthly", Span: second, Used: 42},
		{Group: text.Keep(strings.Repeat("long\xff", 500)), Name: "monthly", Span: second, Used: 1},
	}, rows(t, s, second.Month, store.Month))
	assert.EqualValues(t, 42, used(t, s, "acme", monthly))
}

func TestFormatOneIsMigratedOnce(t *testing.T) {
	clock := new(clock)
	clock.advance(31 * day)
	path := fileOf(t, contents(t, sample))
	// A migration that died left this.
	require.NoError(t, os.WriteFile(path+".new", contents(t, "testdata/format2.usage"), 0o600))
	for range 3 {
		s := open(t, path, store.WithClock(clock.now))
		holdsTheSample(t, s)
		holdsTheSample(t, open(t, crashed(t, path), store.WithClock(clock.now)))
		assert.EqualValues(t, 2, contents(t, path)[15], "the version")
		require.NoError(t, s.Close())
	}
}

func TestAMigrationThatFailsLeavesTheFileAlone(t *testing.T) {
	path := fileOf(t, contents(t, sample))
	require.NoError(t, os.Mkdir(path+".new", 0o700))
	_, err := filestore.Open(path)
	require.ErrorContains(t, err, "usage.new")
	assert.Equal(t, contents(t, sample), contents(t, path))
}

func TestAMigrationWithAWrongClockLosesNothing(t *testing.T) {
	clock, path := new(clock), fileOf(t, contents(t, sample))
	clock.advance(31*day + 3650*day)
	require.NoError(t, open(t, path, store.WithClock(clock.now)).Close())
	clock.advance(-3650 * day)
	holdsTheSample(t, open(t, path, store.WithClock(clock.now)))
}

func TestWhichOldPeriodsBecomeRows(t *testing.T) {
	clock := new(clock)
	// This is January in New York, which ends in February by UTC.
	start, end := clock.now().Add(5*time.Hour), clock.now().Add(31*day+5*time.Hour)
	parts := []string{":key", ":shared:key", ":shared", strings.Repeat("p", 2000), strings.Repeat("p", 3000)}
	var log []byte
	for _, part := range parts {
		old := saved.Record{
			ID:      [3]string{"acme", monthly.Name, text.Keep(part)},
			Numbers: []int64{0, int64(store.Month), end.Add(28 * day).UnixMicro(), start.UnixMicro(), end.UnixMicro(), 5, 0, 0, 0},
		}
		log = old.Append(log)
	}
	file := binary.BigEndian.AppendUint32([]byte("tenantlimit\n"), 1)
	file = binary.BigEndian.AppendUint64(file, uint64(len(log)))
	file = binary.BigEndian.AppendUint32(file, crc32.ChecksumIEEE(log))
	clock.advance(day)
	s := open(t, fileOf(t, append(file, log...)), store.WithClock(clock.now))

	for _, part := range parts {
		c := monthly
		c.Part = part
		assert.EqualValues(t, 5, used(t, s, "acme", c), "%.20s", part)
	}
	listed := rows(t, s, january, store.Month)
	assert.Len(t, listed, 3)
	for _, row := range listed {
		assert.NotContains(t, row.Part, ":key")
		assert.LessOrEqual(t, len(row.Part), 128)
	}
}
