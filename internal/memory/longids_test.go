package memory

import (
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/internal/text"
)

func TestLongIDsAreRememberedWithinABoundUntilASweep(t *testing.T) {
	m, _ := manual(1000)
	prefix := strings.Repeat("x", 200)
	for range 2 {
		for i := range maxLongIDs + 10 {
			id := prefix + strconv.Itoa(i)
			require.Equal(t, text.Bound(id), m.Open(id).id)
		}
	}
	require.Equal(t, maxLongIDs, m.longIDs.known.LenLocked())
	first := prefix + "0"
	require.Zero(t, testing.AllocsPerRun(10, func() { m.Open(first) }))

	m.sweep()
	require.Zero(t, m.longIDs.known.LenLocked())
}
