package main

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAHeldCallerRetriesOnceASecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ofQuiet, ofLoud, err := inMemory().playRetryLoop(t.Context(), time.Second)
		require.NoError(t, err)
		assert.Equal(t, ofQuiet.sent(), ofQuiet.served())
		assert.InDelta(t, retrying.callers*seconds, ofLoud.refused, 10*seconds)
	})
}

// A loop that is not held never lets a virtual clock move, so this is on the real one.
func TestTheRetryLoopIsReported(t *testing.T) {
	s := newScenario()
	s.duration = 200 * time.Millisecond
	var out strings.Builder
	require.NoError(t, runRetryLoop(t.Context(), s, &out))
	assert.Regexp(t, `refusals/s\n +hold: 0s .* \d+\n +hold: 1s .* \d+\n`, out.String())
}
