package taplimit

import (
	"context"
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
	lifetime = 500 * time.Millisecond
	// renewInterval is how often one call is let through, to bring back a newer refusal. If the old
	// one ran out first, a busy server would take in its whole backlog before it gave another.
	renewInterval = 100 * time.Millisecond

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
	secret string

	mu    sync.RWMutex
	conns map[*peer.Peer]map[digest]*refusal
}

type refusal struct {
	repeat  func(context.Context) error
	renewAt time.Time
	expiry  *time.Timer
}

func newMemory() *memory {
	return &memory{secret: rand.Text(), conns: map[*peer.Peer]map[digest]*refusal{}}
}

// find returns what repeats the refusal of a call like this one, or nil if the call is to go on.
func (m *memory) find(conn *peer.Peer, info *tap.Info) func(context.Context) error {
	m.mu.RLock()
	flooded := m.conns[conn] != nil
	m.mu.RUnlock()
	if !flooded {
		return nil
	}
	key, now := m.digest(info), time.Now()
	m.mu.Lock()
	defer m.mu.Unlock()
	switch r := m.conns[conn][key]; {
	case r == nil:
		return nil
	case now.After(r.renewAt):
		r.renewAt = now.Add(renewInterval)
		return nil
	default:
		return r.repeat
	}
}

// add keeps a refusal in place of the call's last, or if there is room.
func (m *memory) add(conn *peer.Peer, info *tap.Info, latest wire.Repeatable) {
	key, keep := m.digest(info), min(latest.For, lifetime)
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.conns[conn] == nil && len(m.conns) < maxConns {
		m.conns[conn] = map[digest]*refusal{}
	}
	refusals := m.conns[conn]
	if refusals != nil && refusals[key] == nil && len(refusals) < maxPerConn {
		refusals[key] = &refusal{expiry: time.AfterFunc(keep, func() { m.forget(conn, key) })}
	}
	if r := refusals[key]; r != nil {
		r.repeat, r.renewAt = latest.Repeat, time.Now().Add(renewInterval)
		r.expiry.Reset(keep)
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
	names := slices.AppendSeq(make([]string, 0, 16), maps.Keys(info.Header))
	slices.Sort(names)
	// A digest never leaves the process, so the secret as a prefix is key enough.
	text := append(make([]byte, 0, 2048), m.secret...)
	text = appendString(text, info.FullMethodName)
	for _, name := range names {
		if slices.Contains(perCallHeaders, name) {
			continue
		}
		for _, value := range info.Header[name] {
			text = appendString(appendString(text, name), value)
		}
	}
	return sha256.Sum256(text)
}

// appendString puts the length first, so that no two lists of strings have the same text.
func appendString(text []byte, s string) []byte {
	return append(binary.AppendUvarint(text, uint64(len(s))), s...)
}
