package engine_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/internal/testkit/ledger"
	"github.com/tenantlimit/tenantlimit/internal/testkit/slow"
	"github.com/tenantlimit/tenantlimit/store"
)

func TestAgreesWithALedger(t *testing.T) {
	t.Parallel()
	sequences := uint64(400)
	if testing.Short() || slow.RaceDetector {
		sequences = 100
	}
	ledger.Check(t, sequences, func(t *testing.T) store.Store {
		memory, err := store.NewMemory()
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, memory.Close()) })
		return memory
	})
}

func TestTheRecordAddsUpToWhatWasServed(t *testing.T) {
	t.Parallel()
	histories := uint64(200)
	if testing.Short() || slow.RaceDetector {
		histories = 30
	}
	ledger.CheckRecord(t, histories, func(t *testing.T, now func() time.Time) ledger.Opener {
		memory := newMemory(t, store.WithClock(now))
		return func(*testing.T) store.Store { return memory }
	})
}
