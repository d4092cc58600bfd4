package filestore_test

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/internal/testkit/ledger"
	"github.com/tenantlimit/tenantlimit/internal/testkit/slow"
	"github.com/tenantlimit/tenantlimit/store"
	"github.com/tenantlimit/tenantlimit/store/filestore"
)

func emptyFile(t *testing.T, _ func() time.Time) ledger.Opener {
	path := filepath.Join(t.TempDir(), "usage")
	return func(t *testing.T) store.Store {
		s, err := filestore.Open(path)
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, s.Close()) })
		return s
	}
}

func TestAgreesWithALedger(t *testing.T) {
	slow.Sequential(t)
	t.Parallel()
	ledger.Check(t, 40, func(t *testing.T) store.Store { return emptyFile(t, time.Now)(t) })
}

func TestTheRecordAddsUpToWhatWasServed(t *testing.T) {
	slow.Sequential(t)
	t.Parallel()
	ledger.CheckRecord(t, 60, emptyFile)
}
