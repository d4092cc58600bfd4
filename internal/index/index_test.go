package index

import (
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAgreesWithAMap(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	var x Index[int]
	want := map[uint64]*int{}
	for step := range 50_000 {
		// Few low bits differ, so that probes are long. Stores and deletes take turns to win.
		hash := random.Uint64N(100)<<20 | random.Uint64N(3)
		if growing := step/2000%2 == 0; growing == (random.IntN(20) > 0) {
			want[hash] = new(step)
			x.StoreLocked(hash, want[hash])
		} else {
			delete(want, hash)
			x.DeleteLocked(hash)
		}
		other := random.Uint64N(100) << 20
		require.True(t, want[hash] == x.Load(hash) && want[other] == x.Load(other), "step %d", step)
		require.Equal(t, len(want), x.LenLocked())
	}
	seen := 0
	for hash := range x.All() {
		x.DeleteLocked(hash)
		seen++
	}
	assert.Equal(t, len(want), seen)
	assert.Nil(t, x.slots.Load(), "an empty index keeps no table")
}

func TestAReaderAlwaysFindsWhatStays(t *testing.T) {
	var x Index[uint64]
	const stays = 7
	x.StoreLocked(stays, new(uint64(stays)))
	var done atomic.Bool
	var readers sync.WaitGroup
	readers.Go(func() {
		for hash := uint64(0); !done.Load(); hash = (hash + 1) % 500 {
			value := x.Load(hash)
			if value == nil && hash == stays || value != nil && *value != hash {
				assert.Fail(t, "a wrong value", "under %d", hash)
				return
			}
		}
	})
	for range 100 {
		for hash := uint64(stays + 1); hash < 500; hash++ {
			x.StoreLocked(hash, new(hash))
		}
		for hash := uint64(stays + 1); hash < 500; hash++ {
			x.DeleteLocked(hash)
		}
	}
	done.Store(true)
	readers.Wait()
}
