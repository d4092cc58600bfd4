package taplimit_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/tap"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/internal/testkit/testpb"
	"github.com/tenantlimit/tenantlimit/taplimit"
)

const (
	oneAMinute = "default: {limit: 1, window: 1m}"
	// calls is enough for one to be allowed, ten to be refused freely, and the next to start a flood.
	calls = 12
)

// grpcAtLeast reports whether grpc-go is at least 1.minor.
func grpcAtLeast(t *testing.T, minor int) bool {
	var linked int
	_, err := fmt.Sscanf(grpc.Version, "1.%d", &linked)
	require.NoError(t, err)
	return linked >= minor
}

type fixture struct {
	t *testing.T
	*harness.Limiter
	server *harness.Server
	client testpb.EchoClient
}

func start(t *testing.T, l *harness.Limiter, opts ...taplimit.Option) fixture {
	server := harness.ServeInBubble(t, l.Limiter, grpc.InTapHandle(taplimit.Handle(l.Limiter, "Authorization", opts...)))
	return fixture{t, l, server, server.Client()}
}

func (f fixture) call(ctx context.Context, opts ...grpc.CallOption) error {
	_, err := f.client.Unary(ctx, &testpb.Note{}, opts...)
	return err
}

// flood makes calls until the tap could repeat their refusal, which it returns.
func (f fixture) flood(ctx context.Context) (err error) {
	for range calls {
		err = f.call(ctx)
	}
	return err
}

func (f fixture) early() int64 { return f.Metric("ratelimit.refusals.early")[""] }

// refusesEarly reports whether one more call is refused in the tap.
func (f fixture) refusesEarly(ctx context.Context) bool {
	before := f.early()
	_ = f.call(ctx)
	return f.early() > before
}

func TestAnEarlyRefusalIsLikeTheInterceptors(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, acme := start(t, harness.New(t, oneAMinute)), harness.As(t, "acme")
		var observed atomic.Int64
		f.Observe(func(c tenantlimit.Call, _ tenantlimit.Decision) {
			assert.Equal(t, "acme", c.Tenant)
			observed.Add(1)
		})
		usual := f.flood(acme)
		require.Zero(t, f.early())

		time.Sleep(100 * time.Millisecond)
		var trailer metadata.MD
		early := f.call(acme, grpc.Trailer(&trailer))

		assert.EqualValues(t, 1, f.early())
		assert.Equal(t, codes.ResourceExhausted, status.Code(early))
		assert.Equal(t, status.Convert(usual).Message(), status.Convert(early).Message())
		assert.Equal(t, map[string]int64{"allowed acme named": 1, "denied main acme named": calls}, f.Metric("ratelimit.decisions"))
		assert.EqualValues(t, calls+1, observed.Load())
		assert.Empty(t, f.Log.Lines("acme"))
		assert.Empty(t, trailer["grpc-retry-pushback-ms"], "the docs say that a tap cannot send this")

		got, detailed := tenantlimit.FromError(early)
		require.Equal(t, grpcAtLeast(t, 79), detailed, "the docs say when details are sent")
		if detailed {
			want, _ := tenantlimit.FromError(usual)
			want.RetryAfter -= 100 * time.Millisecond
			want.ResetAfter -= 100 * time.Millisecond
			assert.Equal(t, want, got)
		}
	})
}

func TestAStreamIsRefusedEarly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := start(t, harness.New(t, "default: {limit: 0}"))
		for range calls {
			stream, err := f.client.Chat(harness.As(t, "acme"))
			require.NoError(t, err)
			_, err = stream.Recv()
			assert.Equal(t, codes.ResourceExhausted, status.Code(err))
		}
		assert.EqualValues(t, 1, f.early())
	})
}

func TestOnlyTheVerySameCallIsRefusedEarly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, acme := start(t, harness.New(t, oneAMinute)), harness.As(t, "acme")
		_ = f.flood(acme)
		assert.True(t, f.refusesEarly(acme))
		assert.True(t, f.refusesEarly(metadata.AppendToOutgoingContext(acme, "traceparent", "another trace")))

		assert.NoError(t, f.call(harness.As(t, "globex")), "another credential")
		assert.False(t, f.refusesEarly(metadata.AppendToOutgoingContext(acme, "x-organization", "globex")), "another header")
		stream, err := f.client.Chat(acme)
		require.NoError(t, err)
		_, _ = stream.Recv()
		f.client = f.server.Client()
		_ = f.call(acme)
		assert.EqualValues(t, 2, f.early(), "another method, and another connection")
	})
}

func TestAFloodThatAlsoSendsAVictimsCredentialDoesItNoHarm(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := start(t, harness.New(t, oneAMinute))
		_ = f.flood(metadata.AppendToOutgoingContext(harness.As(t, "acme"), "authorization", "globex"))
		assert.NoError(t, f.call(harness.As(t, "globex")))
	})
}

func TestWhatIsLeftToTheInterceptor(t *testing.T) {
	for name, c := range map[string]struct {
		yaml   string
		header []string
	}{
		"no credential": {oneAMinute, nil},
		"anonymous":     {oneAMinute, []string{"authorization", ""}},
		"a gateway":     {oneAMinute, []string{"authorization", "acme", "x-forwarded-host", "api.test"}},
		"shadow":        {"default: {limit: 0, shadow: true}", []string{"authorization", "acme"}},
		"a cap":         {"default: {limit: 100, window: 1m, concurrency: 1}", []string{"authorization", "acme"}},
		"the capacity":  {"default: {limit: 100, window: 1m}\ncapacity: {concurrency: 1, wait: 0s}", []string{"authorization", "acme"}},
		"a retry loop":  {oneAMinute + "\nrefusals: {hold: 10ms}", []string{"authorization", "acme"}},
	} {
		synctest.Test(t, func(t *testing.T) {
			f, ctx := start(t, harness.New(t, c.yaml)), metadata.AppendToOutgoingContext(t.Context(), c.header...)
			_, release, err := f.Admit(ctx, tenantlimit.Call{Tenant: "acme"})
			require.NoError(t, err)
			defer release()
			_ = f.flood(ctx)
			assert.False(t, f.refusesEarly(ctx), name)
		})
	}
}

func TestATenantFromTheRequestIsNotRefusedForAnother(t *testing.T) {
	fromRequest := tenantlimit.WithCallFunc(func(_ context.Context, req any, c *tenantlimit.Call) {
		c.Tenant += req.(*testpb.Note).GetText()
	})
	synctest.Test(t, func(t *testing.T) {
		f, proxy := start(t, harness.New(t, oneAMinute, fromRequest)), harness.As(t, "proxy")
		_ = f.flood(proxy)
		_, err := f.client.Unary(proxy, &testpb.Note{Text: "/globex"})
		assert.NoError(t, err)

		f = start(t, f.Limiter, taplimit.WithHeadersOnly())
		_ = f.call(proxy)
		assert.True(t, f.refusesEarly(proxy))
	})
}

func TestACertificateCanBeTheCredential(t *testing.T) {
	for _, certificates := range [][]*x509.Certificate{nil, {new(x509.Certificate)}} {
		synctest.Test(t, func(t *testing.T) {
			l := harness.New(t, oneAMinute)
			conn := &peer.Peer{AuthInfo: credentials.TLSInfo{State: tls.ConnectionState{PeerCertificates: certificates}}}
			handle := taplimit.Handle(l.Limiter, "")
			server := harness.ServeInBubble(t, l.Limiter, grpc.InTapHandle(func(ctx context.Context, info *tap.Info) (context.Context, error) {
				return handle(peer.NewContext(ctx, conn), info)
			}))
			f, acme := fixture{t, l, server, server.Client()}, harness.As(t, "acme")
			_ = f.flood(acme)
			assert.Equal(t, certificates != nil, f.refusesEarly(acme))
		})
	}
}

func TestARepeatEndsWithItsReason(t *testing.T) {
	for name, c := range map[string]struct {
		yaml string
		end  func(fixture)
	}{
		"the wait is over": {"default: {limit: 1, window: 100ms}", func(fixture) { time.Sleep(100 * time.Millisecond) }},
		"a raised limit":   {oneAMinute, func(f fixture) { f.Replace("default: {limit: 2, window: 1m}") }},
		"a reset": {oneAMinute, func(f fixture) {
			require.NoError(f.t, f.ResetUsage(f.t.Context(), tenantlimit.Call{Tenant: "acme"}))
			time.Sleep(501 * time.Millisecond)
		}},
	} {
		synctest.Test(t, func(t *testing.T) {
			f, acme := start(t, harness.New(t, c.yaml)), harness.As(t, "acme")
			_ = f.flood(acme)
			require.True(t, f.refusesEarly(acme))
			c.end(f)
			assert.NoError(t, f.call(acme), name)
		})
	}
}

func TestAStockClientsRetryGetsItsPushback(t *testing.T) {
	const retryPolicy = `{"methodConfig": [{"name": [{}], "retryPolicy": {"maxAttempts": 3, "initialBackoff": "0.01s",
		"maxBackoff": "0.01s", "backoffMultiplier": 1, "retryableStatusCodes": ["RESOURCE_EXHAUSTED"]}}]}`
	synctest.Test(t, func(t *testing.T) {
		f, began := start(t, harness.New(t, "default: {limit: 20, window: 10s}")), time.Now()
		f.client = f.server.Client(grpc.WithDefaultServiceConfig(retryPolicy))
		f.Offer(20, tenantlimit.Call{Tenant: "acme"})
		var callers sync.WaitGroup
		for range 20 {
			callers.Go(func() { assert.NoError(t, f.call(harness.As(t, "acme"))) })
			time.Sleep(3 * time.Millisecond)
		}
		callers.Wait()
		assert.Positive(t, f.early())
		assert.InDelta(t, 10, time.Since(began).Seconds(), 0.002)
	})
}

func TestAFloodTooLargeToHoldIsRefusedEarly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, acme := start(t, harness.New(t, oneAMinute+"\nrefusals: {hold: 1s}")), harness.As(t, "acme")
		var callers sync.WaitGroup
		for range 1100 {
			callers.Go(func() { _ = f.call(acme) })
		}
		synctest.Wait()
		assert.True(t, f.refusesEarly(acme))
		callers.Wait()

		time.Sleep(5 * time.Second)
		began := time.Now()
		_ = f.flood(acme)
		assert.Equal(t, time.Second, time.Since(began), "a retry loop is held again")
	})
}

func TestAFarDeadlineIsRefusedEarlyOnlyIfItsContextIsFreed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := start(t, harness.New(t, oneAMinute))
		ctx, cancel := context.WithTimeout(harness.As(t, "acme"), time.Hour)
		defer cancel()
		_ = f.flood(ctx)
		assert.Equal(t, grpcAtLeast(t, 86), f.refusesEarly(ctx))
	})
}

// If a refusal ran out, a busy server would take in a whole backlog before it gave the next.
func TestALongFloodIsRefusedEarlyWithoutAGap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, acme := start(t, harness.New(t, oneAMinute)), harness.As(t, "acme")
		_ = f.flood(acme)
		const rounds, each = 50, 10
		for round := range rounds {
			time.Sleep(70 * time.Millisecond)
			before := f.early()
			var callers sync.WaitGroup
			for range each {
				callers.Go(func() { _ = f.call(acme) })
			}
			callers.Wait()
			require.GreaterOrEqual(t, f.early()-before, int64(each-1), "round %d", round)
		}
	})
}
