package redisstore_test

import (
	"crypto/tls"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/internal/testkit/redistest"
	"github.com/tenantlimit/tenantlimit/store"
	"github.com/tenantlimit/tenantlimit/store/redisstore"
)

func TestNewWarnsOfClientOptionsThatItCannotChange(t *testing.T) {
	t.Parallel()
	type options = redis.UniversalOptions
	const idle, contexts = "ConnMaxIdleTime", "ContextTimeoutEnabled"
	secure := new(tls.Config)
	addrs := []string{"127.0.0.1:" + redistest.FreePort(t)}

	for name, c := range map[string]struct {
		options options
		// These are the cures that are logged for each kind of client.
		single, cluster, ring string
	}{
		"the defaults":             {cluster: contexts},
		"contexts":                 {options: options{ContextTimeoutEnabled: true, ReadTimeout: time.Minute, PoolFIFO: true}},
		"a short ReadTimeout":      {options: options{ReadTimeout: time.Second}},
		"a long ReadTimeout":       {options: options{ReadTimeout: time.Minute}, cluster: contexts, ring: contexts},
		"no ReadTimeout":           {options: options{ReadTimeout: -1}, cluster: contexts, ring: contexts},
		"TLS":                      {options{ContextTimeoutEnabled: true, TLSConfig: secure}, idle, idle, idle},
		"TLS that never idles out": {options{ContextTimeoutEnabled: true, TLSConfig: secure, ConnMaxIdleTime: -1}, idle, idle, idle},
		"TLS with an idle time":    {options: options{ContextTimeoutEnabled: true, TLSConfig: secure, ConnMaxIdleTime: time.Minute}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			o := c.options
			o.Addrs, o.DialerRetries = addrs, 1
			expectWarning(t, redis.NewClient(o.Simple()), c.single)
			expectWarning(t, redis.NewClusterClient(o.Cluster()), c.cluster)
			expectWarning(t, redis.NewRing(&redis.RingOptions{
				TLSConfig: o.TLSConfig, ConnMaxIdleTime: o.ConnMaxIdleTime, PoolFIFO: o.PoolFIFO,
				ReadTimeout: o.ReadTimeout, ContextTimeoutEnabled: o.ContextTimeoutEnabled,
			}), c.ring)
		})
	}
}

// expectWarning checks that New logs one warning that names cure, or nothing if cure is empty.
func expectWarning(t *testing.T, client redis.UniversalClient, cure string) {
	t.Helper()
	var log strings.Builder
	newStore(t, redistest.Closing(t, client), redisstore.WithLogger(slog.New(slog.NewTextHandler(&log, nil))))
	if cure == "" {
		assert.Empty(t, log.String(), "%T", client)
		return
	}
	assert.Equal(t, 1, strings.Count(log.String(), "level=WARN"), "%T", client)
	assert.Contains(t, log.String(), cure, "%T", client)
}

// This is a reason for the minimum version of go-redis.
func TestTheClientClosesWhileRedisIsFrozen(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	client := redis.NewClient(&redis.Options{Addr: server.Addr, ReadTimeout: -1})
	reading := make(chan error, 1)
	go func() { reading <- client.BLPop(t.Context(), 0, "nothing").Err() }()
	redistest.Await(t, "a read is waiting", func() bool { return strings.Contains(server.Do("info", "clients"), "blocked_clients:1") })
	server.Freeze()

	closed := make(chan error, 1)
	go func() { closed <- client.Close() }()
	redistest.Await(t, "Close returns, and ends the read", func() bool { return len(closed) > 0 && len(reading) > 0 })
}

func TestTheRecordLeavesADeadConnectionThoughTheClientHasNoTimeout(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	network, proxied := server.Proxy()
	client := redistest.Closing(t, redis.NewClient(&redis.Options{Addr: proxied.Options().Addr, ReadTimeout: -1}))
	s := newStore(t, client, redisstore.WithWallClock(recordClock))
	network.Swallow.Store(true)
	s.Record(store.Served{Group: "acme", Name: "monthly", Unit: "tokens", Period: store.Month, Units: 7})
	list := func() (units int64, err error) {
		for row, err := range s.Rows(t.Context(), store.MonthOf(recordClock()), store.Month) {
			if err != nil {
				return 0, err
			}
			units += row.Used
		}
		return units, nil
	}
	failed := make(chan error, 1)
	go func() {
		_, err := list()
		failed <- err
	}()
	redistest.Await(t, "a list gives up", func() bool { return len(failed) > 0 })
	require.Error(t, <-failed)

	network.Swallow.Store(false)
	redistest.Await(t, "the usage arrives", func() bool {
		units, _ := list()
		return units == 7
	})
}
