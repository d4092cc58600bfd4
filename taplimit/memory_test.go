package taplimit

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/tap"

	"github.com/tenantlimit/tenantlimit/internal/wire"
)

func TestMemoryIsBoundedAndEmptiesItself(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, conn := newMemory(), new(peer.Peer)
		refusal := wire.Repeatable{For: time.Hour, Repeat: func(context.Context) error { return nil }}
		for i := range 2 * maxConns {
			m.add(conn, &tap.Info{FullMethodName: fmt.Sprint(i)}, refusal)
			m.add(new(peer.Peer), new(tap.Info), refusal)
		}
		m.mu.Lock()
		assert.Len(t, m.conns, maxConns)
		assert.Len(t, m.conns[conn], maxPerConn)
		m.mu.Unlock()

		time.Sleep(lifetime)
		synctest.Wait()
		assert.Empty(t, m.conns)
	})
}

func TestADigestIsKeyedAndUnambiguous(t *testing.T) {
	m, call := newMemory(), &tap.Info{Header: metadata.Pairs("a", "bc")}
	assert.NotEqual(t, m.digest(call), newMemory().digest(call))
	assert.NotEqual(t, m.digest(call), m.digest(&tap.Info{Header: metadata.Pairs("ab", "c")}))
}
