package main

import (
	"context"
	"crypto/rand"
	"io"
	"net"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/test/bufconn"
)

const seconds = 2

// inMemory is the demo's scenario, shorter and without sockets, so that it runs
// on synctest's clock. Its latencies then come from the queue alone.
func inMemory() scenario {
	s := newScenario()
	s.duration = seconds * time.Second

	// listeners is keyed by address.
	var listeners sync.Map
	s.listen = func(context.Context) (net.Listener, error) {
		l := namedListener{bufconn.Listen(1 << 20), rand.Text()}
		listeners.Store(l.name, l)
		return l, nil
	}
	s.dialOptions = []grpc.DialOption{grpc.WithContextDialer(func(ctx context.Context, addr string) (net.Conn, error) {
		l, _ := listeners.Load(addr)
		return l.(namedListener).DialContext(ctx)
	})}
	return s
}

// A namedListener has an address of its own, which a bufconn.Listener lacks.
type namedListener struct {
	*bufconn.Listener
	name string
}

func (l namedListener) Addr() net.Addr { return &net.UnixAddr{Name: l.name} }

func TestWithoutTheLimiterEveryoneSuffers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := inMemory()
		got, err := s.play(t.Context(), io.Discard)
		require.NoError(t, err)

		for _, tenant := range s.tenants {
			r := got[tenant.name]
			assert.Equal(t, tenant.rate*seconds, r.sent(), tenant.name)
			assert.Zero(t, r.refused, tenant.name)
			assert.Greater(t, r.failed, r.sent()/10, tenant.name)
			assert.Greater(t, r.percentile(50), 10*s.capacity.serviceTime, tenant.name)
		}
	})
}

func TestWithTheLimiterOnlyTheNoisyTenantIsRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := inMemory()
		got, err := s.playLimited(t.Context(), io.Discard, nil)
		require.NoError(t, err)

		for _, tenant := range s.tenants {
			r := got[tenant.name]
			assert.Equal(t, tenant.rate*seconds, r.sent(), tenant.name)
			assert.Equal(t, min(tenant.rate, s.budget)*seconds, r.served(), tenant.name)
			assert.Zero(t, r.failed, tenant.name)
			assert.Less(t, r.percentile(99), 5*s.capacity.serviceTime, tenant.name)
		}
	})
}

func TestReport(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := inMemory()
		s.duration = time.Second
		var out strings.Builder
		require.NoError(t, run(t.Context(), s, &out))

		assert.Regexp(t, `With the limiter +sent +served +refused +failed +p50 +p99\n`+
			` +noisy +500 +50 +\(10%\) +450 +0 +\d+ms +\d+ms\n`+
			` +acme +25 +25 +\(100%\) +0 +0 `, out.String())
		assert.Regexp(t, `quiet tenants went from \d+% served to 100%, and from a p99 of \d{3}ms to \d+ms`, out.String())
	})
}

func TestOverLoopback(t *testing.T) {
	s := newScenario()
	// This is too short for a quiet tenant to reach its budget, even after a stall.
	s.duration = time.Second
	got, err := s.playLimited(t.Context(), io.Discard, nil)
	require.NoError(t, err)

	for _, tenant := range s.tenants {
		r := got[tenant.name]
		if s.isQuiet(tenant) {
			assert.Equal(t, tenant.rate, r.served(), tenant.name)
		} else {
			assert.Positive(t, r.refused, tenant.name)
		}
	}
}

func TestAnInterruptedRunReportsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
		defer cancel()
		var out strings.Builder
		require.ErrorIs(t, run(ctx, inMemory(), &out), context.DeadlineExceeded)
		assert.NotContains(t, out.String(), "p99")
	})
}

func TestBadFlags(t *testing.T) {
	for want, spoil := range map[string]func(*scenario){
		"-duration must be at least":          func(s *scenario) { s.duration = 0 },
		"-nodes must be from 1 to 64, not 0":  func(s *scenario) { s.nodes = 0 },
		"-nodes must be from 1 to 64, not 65": func(s *scenario) { s.nodes = 65 },
		"-leases needs -redis":                func(s *scenario) { s.redis.Leases = true },
		"-redis must be host:port":            func(s *scenario) { s.redis.Addr = "nonsense" },
	} {
		s := newScenario()
		spoil(&s)
		var out strings.Builder
		assert.ErrorContains(t, run(t.Context(), s, &out), want)
		assert.Empty(t, out.String(), want)
	}
}

func TestPercentile(t *testing.T) {
	r := result{latencies: []time.Duration{40, 10, 30, 20}}
	assert.Equal(t, time.Duration(20), r.percentile(50))
	assert.Equal(t, time.Duration(40), r.percentile(99))
	assert.Zero(t, result{}.percentile(50))
}
