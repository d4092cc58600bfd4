package duration_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/internal/duration"
)

func TestRoundTrip(t *testing.T) {
	for s, want := range map[string]time.Duration{
		"500ms": 500 * time.Millisecond, "10s": 10 * time.Second, "1m30s": 90 * time.Second, "10m": 10 * time.Minute,
		"1h": time.Hour, "1h30m": 90 * time.Minute, "1d": duration.Day, "1d12h": 36 * time.Hour, "366d": 366 * duration.Day,
	} {
		d, err := duration.Parse(s)
		require.NoError(t, err)
		assert.Equal(t, want, d)
		assert.Equal(t, s, duration.Format(d))
	}
}

func TestParseRefuses(t *testing.T) {
	for _, s := range []string{"", "60", "0", "d", "1 m", "1w", "1M", "1h1d", "1d-1h", "-1d", "1d1", "1d0", "1dd", "999999d", "106751d24h"} {
		_, err := duration.Parse(s)
		assert.Error(t, err, s)
	}
}
