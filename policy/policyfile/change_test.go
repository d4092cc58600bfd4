package policyfile

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A write within a timestamp's granularity shows in no metadata, so only reading finds it.
func TestALargeFileIsReadUntilItSettlesAndThenEachMinute(t *testing.T) {
	path := filepath.Join(t.TempDir(), "limits.yaml")
	require.NoError(t, os.WriteFile(path, make([]byte, smallFile+1), 0o600))
	var detector changeDetector
	var reads []int64
	for second := range int64(130) {
		if detector.mayHaveChanged(path, time.Unix(second, 0)) {
			reads = append(reads, second)
		}
	}
	assert.Equal(t, []int64{0, 1, 2, 3, 63, 123}, reads)
}
