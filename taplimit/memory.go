package taplimit

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"maps"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/tap"

	"github.com/tenantlimit/tenantlimit/internal/wire"
)

const (
	// lifetime is how long a refusal is repeated, and so how late a refund or a reset may be noticed.
	lifetime = 250 * time.Millisecond

	maxConns, maxPerConn = 1024, 32
)

// perCallHeaders differ from one call to the next, and name no tenant.
var perCallHeaders = []string{
	"traceparent", "tracestate", "grpc-trace-bin", "b3", "x-b3-traceid", "x-b3-spanid", "x-b3-parentspanid", "x-b3-sampled",
	"x-amzn-trace-id", "x-cloud-trace-context", "x-request-id",
}

type digest [sha256.Size]byte

// A memory holds the latest refusals of each connection. It is safe for concurrent use.
//
// grpc-go makes one Peer for a connection, so the pointer stands for it, and for its
// certificate. An address would not do: all the clients of a Unix socket have the same.
type memory struct {
	secret []byte

	mu    sync.RWMutex
	conns map[*peer.Peer]map[digest]func(context.Context) error
}

func newMemory() *memory {
	return &memory{secret: []byte(rand.Text()), conns: map[*peer.Peer]map[digest]func(context.Context) error{}}
}

// find returns what repeats the refusal of a call like this one, or nil.
func (m *memory) find(conn *peer.Peer, info *tap.Info) func(context.Context) error {
	m.mu.RLock()
	flooded := m.conns[conn] != nil
	m.mu.RUnlock()
	if !flooded {
		return nil
	}
	key := m.digest(info)
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.conns[conn][key]
}

// add keeps a refusal, if there is room and the call has none already.
func (m *memory) add(conn *peer.Peer, info *tap.Info, r wire.Repeatable) {
	key := m.digest(info)
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.conns[conn] == nil && len(m.conns) < maxConns {
		m.conns[conn] = map[digest]func(context.Context) error{}
	}
	if refusals := m.conns[conn]; refusals != nil && refusals[key] == nil && len(refusals) < maxPerConn {
		refusals[key] = r.Repeat
		time.AfterFunc(min(r.For, lifetime), func() { m.forget(conn, key) })
	}
}

func (m *memory) forget(conn *peer.Peer, key digest) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.conns[conn], key)
	if len(m.conns[conn]) == 0 {
		delete(m.conns, conn)
	}
}

// digest covers every header and not only the credential, since any of them may choose the tenant or its plan.
func (m *memory) digest(info *tap.Info) digest {
	text := appendString(make([]byte, 0, 512), info.FullMethodName)
	for _, name := range slices.Sorted(maps.Keys(info.Header)) {
		if slices.Contains(perCallHeaders, name) {
			continue
		}
		for _, value := range info.Header[name] {
			text = appendString(appendString(text, name), value)
		}
	}
	mac := hmac.New(sha256.New, m.secret)
	mac.Write(text)
	return digest(mac.Sum(nil))
}

// appendString puts the length first, so that no two lists of strings have the same text.
func appendString(text []byte, s string) []byte {
	return append(binary.AppendUvarint(text, uint64(len(s))), s...)
}
