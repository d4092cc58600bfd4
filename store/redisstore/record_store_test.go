package redisstore_test

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/internal/testkit/redistest"
	"github.com/tenantlimit/tenantlimit/store"
	"github.com/tenantlimit/tenantlimit/store/redisstore"
)

func TestRecordedUsageThatIsUnsentFailsTheStoresClose(t *testing.T) {
	t.Parallel()
	s, err := redisstore.New(redistest.New(t).Client())
	require.NoError(t, err)
	s.Record(store.Served{Group: "acme", Name: "monthly", Unit: "tokens", Period: store.Month, Units: 5000})
	require.ErrorContains(t, s.Close(), "5000 units")
	assert.Equal(t, int64(5000), s.Status().Lost)
}

func TestRecordNeedsOnlyTheManualsACLWithoutScan(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile("../../docs/redis.md")
	require.NoError(t, err)
	server := redistest.Start(t)
	server.Do(append(strings.Fields(regexp.MustCompile(`(?m)^ACL SETUSER .*`).FindString(string(page))), "-scan")...)
	node := openRecord(t, redistest.Closing(t, redis.NewClient(&redis.Options{Addr: server.Addr, Username: "tenantlimit", Password: "PASSWORD"})))

	served := fillRecord(node, 100)
	for range 2 {
		totals, err := readRecord(t, node)
		require.NoError(t, err)
		assert.Equal(t, served, totals)
		server.Do("flushall") // Sending batches again takes further commands.
	}
}
