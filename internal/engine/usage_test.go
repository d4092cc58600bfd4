package engine_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/tenantlimittest"
)

const splitRules = `
default:
  limit: 9
  window: 1h
  rules:
    - {name: method, methods: [/a.B/C, /a.Z/*], per: method, limit: 5, window: 1h}
    - {name: address, per: address, limit: 7, window: 1h}`

func TestUsageMeasuresWhatItCanName(t *testing.T) {
	l, c := harness.New(t, splitRules), from("10.0.0.1", "/a.B/C")
	l.Offer(2, c)
	assert.Equal(t, map[string]int64{"main": 7}, remaining(t, l, anonymous))
	assert.Equal(t, map[string]int64{"main": 7, "method": 3, "address": 5}, remaining(t, l, c))

	require.NoError(t, l.ResetUsage(t.Context(), anonymous))
	assert.Equal(t, map[string]int64{"main": 9, "method": 5, "address": 5}, remaining(t, l, c))
	require.NoError(t, l.ResetUsage(t.Context(), c))
	assert.EqualValues(t, 7, remaining(t, l, c)["address"])
}

func TestLimitsAreKnownWhileTheStoreFails(t *testing.T) {
	l := harness.New(t, oneAnHour, tenantlimit.WithStore(tenantlimittest.FailingStore(assert.AnError)))
	usage, err := l.Usage(t.Context(), acme)
	require.ErrorIs(t, err, assert.AnError)
	assert.False(t, usage.Budgets[0].Measured)
	assert.Equal(t, map[string]int64{"main anonymous": 1}, l.Metric("ratelimit.limit"))
	assert.Empty(t, l.Metric("ratelimit.remaining"))
}
