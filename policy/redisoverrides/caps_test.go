package redisoverrides_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/internal/testkit/redistest"
	"github.com/tenantlimit/tenantlimit/policy"
)

func TestAStoredCapOpens(t *testing.T) {
	t.Parallel()
	server, until := redistest.Start(t), time.Now().Add(time.Hour).Truncate(time.Millisecond)
	record := fmt.Sprintf(`{"concurrency":4,"reason":"backfill","by":"ops","until_ms":%d}`, until.UnixMilli())
	server.Do("hset", "tenantlimit:v1:cap-overrides:{"+key+"}", "t:key=&rule=&tenant=acme", record, "t:damaged", record)

	n := newNode(t, server.Client())
	n.await(t, policy.Override{Tenant: "acme", Concurrency: 4, Reason: "backfill", By: "ops", Until: until})
	assert.ErrorContains(t, n.Err(), "unreadable")
}

func TestThisNodesOverrideNeedsNoRedisAndNeverReachesIt(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	n, link := newLinkedNode(t, server)
	shared := n.set(t, block("shared"))
	own := block("own")
	own.ThisNode = true

	link.cut.Store(true)
	n.set(t, own)
	found, err := n.ClearOverride(t.Context(), "own", "ops", own.Target())
	require.NoError(t, err)
	assert.True(t, found)
	n.set(t, own)

	server.Do("flushall")
	link.cut.Store(false)
	converge(t, server, nil, shared)
	n.await(t, own, shared)
}
