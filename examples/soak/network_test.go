//go:build soak

package soak

import (
	"context"
	"flag"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/internal/testkit/redistest"
)

// The test binary is also its own network. In the flooded process, the network would
// wait in the scheduler behind the flood, and a healthy Redis would look dead.
var relayTo = flag.String("relay-to", "", "be the network in front of the test's Redis at this address")

// relay prints where it listens, and runs until its standard input ends.
func relay(addr string) error {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	fmt.Println(listener.Addr())
	network := new(redistest.Proxy)
	network.SetRoundTrip(roundTrip)
	go network.Serve(ctx, listener, addr)
	_, err = io.Copy(io.Discard, os.Stdin)
	return err
}

// distantClient returns a client that is roundTrip away from server.
func distantClient(t *testing.T, server *redistest.Server) *redis.Client {
	// The test's context would end before the store has closed.
	network := exec.CommandContext(context.Background(), os.Args[0], "-relay-to", server.Addr)
	network.Stderr = os.Stderr
	input, err := network.StdinPipe()
	require.NoError(t, err)
	output, err := network.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, network.Start())
	t.Cleanup(func() {
		assert.NoError(t, input.Close())
		assert.NoError(t, network.Wait())
	})

	var addr string
	_, err = fmt.Fscanln(output, &addr)
	require.NoError(t, err)
	return redistest.Closing(t, redis.NewClient(&redis.Options{Addr: addr}))
}
