package policyfile_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
)

func TestAHoldIsReadAndABadOneNamesItsLine(t *testing.T) {
	assert.Equal(t, time.Second, harness.Parse(t, base+"refusals: {hold: 1s}").Refusals.Hold)
	assert.Zero(t, harness.Parse(t, base+"refusals: {hold: 0s}").Refusals.Hold)
	for entry, want := range map[string]string{
		"hold: -1s":  ":3: refusals.hold: -1s is out of range",
		"hold: 2m":   ":3: refusals.hold: 2m is out of range",
		"hold: 1":    ":3: hold: ",
		"hold: true": ":3: hold: ",
		"delay: 1s":  ":3: delay: unknown key: use hold",
	} {
		found := mistakes(t, base+"refusals:\n  "+entry+"\n")
		require.Len(t, found, 1, entry)
		assert.Contains(t, found[0], want)
	}
}
