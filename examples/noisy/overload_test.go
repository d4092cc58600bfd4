package main

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestOnlyFairShareServesTheQuietTenants(t *testing.T) {
	for _, o := range overloads {
		t.Run(o.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := inMemory()
				s.duration = overloadDuration
				const sent = quietTenants * quietRate * int(overloadDuration/time.Second)

				ofQuiet, ofLoud, err := s.playOverload(t.Context(), o, noLimiter)
				require.NoError(t, err)
				assert.Less(t, ofQuiet.served(), sent*8/10)
				assert.Zero(t, ofLoud.refused)

				ofQuiet, ofLoud, err = s.playOverload(t.Context(), o, budgetsAlone)
				require.NoError(t, err)
				assert.Less(t, ofQuiet.served(), sent*8/10)
				assert.Equal(t, o.name == flood.name, ofLoud.refused > 0, "only the flood is over its budget")
				assert.Zero(t, ofLoud.full)

				ofQuiet, ofLoud, err = s.playOverload(t.Context(), o, fairShare)
				require.NoError(t, err)
				assert.Equal(t, sent, ofQuiet.served())
				assert.Positive(t, ofLoud.served())
				assert.Positive(t, ofLoud.full)
				assert.Zero(t, ofLoud.failed)
			})
		})
	}
}

func TestFairShareOverLoopback(t *testing.T) {
	s := newScenario()
	s.duration = time.Second
	ofQuiet, ofLoud, err := s.playOverload(t.Context(), flood, fairShare)
	require.NoError(t, err)

	// A stall of the machine can cost a few quiet calls their deadline.
	assert.GreaterOrEqual(t, ofQuiet.served(), ofQuiet.sent()/2)
	assert.Positive(t, ofLoud.full)
}

func TestTheOverloadsAreReportedInTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := inMemory()
		s.duration = time.Second
		var out strings.Builder
		began := time.Now()
		require.NoError(t, runOverloads(t.Context(), s, &out))

		assert.Less(t, time.Since(began), 12*s.duration+10*time.Second, "the phases and their last replies, on the virtual clock")
		for _, name := range []string{"Flood", "Backfill", "Blocked", "Oversold"} {
			assert.Regexp(t, name+`: .*\n +quiet served.*\n +no limiter +\d+% .*\n +budgets alone +\d+% .*\n +fair share +100% +\d+ms +\d+ +0 +[1-9]\d* +0\n`, out.String())
		}
	})
}

func TestAnInterruptedOverloadHasNoFigures(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
		defer cancel()
		var out strings.Builder
		require.ErrorIs(t, runOverloads(ctx, inMemory(), &out), context.DeadlineExceeded)
		assert.NotContains(t, out.String(), "%")
	})
}
