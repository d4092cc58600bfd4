package redisflag_test

import (
	"flag"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/examples/internal/redisflag"
	"github.com/tenantlimit/tenantlimit/internal/testkit/redistest"
)

func TestDescribe(t *testing.T) {
	addr := "127.0.0.1:" + redistest.FreePort(t)
	for want, args := range map[string][]string{
		"memory":                            nil,
		"Redis at " + addr:                  {"-redis", addr},
		"Redis at " + addr + ", database 2": {"-redis", "redis://user:hunter2@" + addr + "/2"},
		"Redis at " + addr + ", with leases for limits of 200 or more": {"-redis", addr, "-leases"},
	} {
		var f redisflag.Flags
		set := flag.NewFlagSet("", flag.ContinueOnError)
		f.Register(set)
		require.NoError(t, set.Parse(args))

		client, err := f.Client()
		require.NoError(t, err, args)
		if client != nil {
			redistest.Closing(t, client)
		}
		assert.Equal(t, want, f.Describe(client))
	}
}

func TestABadAddressIsNotRepeated(t *testing.T) {
	for _, addr := range []string{
		"hunter2",
		"localhost:hunter2",
		"hunter2@localhost:1",
		"http://:hunter2@localhost:1",
		"redis://:hunter2@localhost:port",
		"redis://:hunter2/x@localhost:1",
		"redis://hunter2:2#x@localhost:1",
		"redis://localhost:1?hunter2=x",
	} {
		_, err := redisflag.Flags{Addr: addr}.Client()
		require.ErrorContains(t, err, "-redis must be host:port or redis://", addr)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}
