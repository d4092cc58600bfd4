package tenantlimit_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors"
	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/auth"
	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/logging"
	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/recovery"
	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/selector"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/internal/testkit/testpb"
	"github.com/tenantlimit/tenantlimit/policy"
)

func unixIn(d time.Duration) string { return fmt.Sprint(time.Now().Add(d).Unix()) }

var stockRetries = grpc.WithDefaultServiceConfig(`{"methodConfig": [{"name": [{}], "retryPolicy": {
	"maxAttempts": 3, "initialBackoff": "0.01s", "maxBackoff": "0.01s", "backoffMultiplier": 1,
	"retryableStatusCodes": ["RESOURCE_EXHAUSTED", "UNAVAILABLE"]}}]}`)

func TestSuccessHasHeadersAndARefusalHasTrailers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := harness.ServeInBubble(t, harness.New(t, `default: {limit: 2, window: 10s}`).Limiter)
		ctx, client := harness.As(t, "acme"), server.Client()

		r := harness.Unary(ctx, client, "hi")
		require.NoError(t, r.Err)
		assert.Equal(t, map[string]string{"limit": "2", "remaining": "1", "reset": unixIn(10 * time.Second)}, harness.LimiterKeys(r.Header))
		assert.Empty(t, harness.LimiterKeys(r.Trailer))

		time.Sleep(8300 * time.Millisecond)
		harness.Unary(ctx, client, "hi")
		r = harness.Unary(ctx, client, "hi")
		assert.Empty(t, r.Header)
		assert.Equal(t, map[string]string{
			"retry-after": "2", "grpc-retry-pushback-ms": "1700", "limit": "2", "remaining": "0", "reset": unixIn(11 * time.Second),
		}, harness.LimiterKeys(r.Trailer))
		assert.EqualValues(t, 2, server.Calls.Load())

		refusal := status.Convert(r.Err)
		assert.Equal(t, codes.ResourceExhausted, refusal.Code())
		details := refusal.Details()
		require.Len(t, details, 3)
		assert.Equal(t, 1700*time.Millisecond, details[0].(*errdetails.RetryInfo).GetRetryDelay().AsDuration())
		assert.Equal(t, "main", details[1].(*errdetails.QuotaFailure).GetViolations()[0].GetSubject())
		assert.Equal(t, "RATE_LIMIT_EXCEEDED", details[2].(*errdetails.ErrorInfo).GetReason())

		time.Sleep(1300 * time.Millisecond)
		assert.Equal(t, "1", harness.LimiterKeys(harness.Unary(ctx, client, "hi").Trailer)["retry-after"], "0.4 s rounds up")
	})
}

func TestAStockClientRetriesAfterThePushback(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := harness.New(t, `default: {limit: 1, window: 7s}`)
		ctx, client := harness.As(t, "acme"), harness.ServeInBubble(t, l.Limiter).Client(stockRetries)
		start := time.Now()
		require.NoError(t, harness.Unary(ctx, client, "hi").Err)
		require.NoError(t, harness.Unary(ctx, client, "hi").Err)
		require.NoError(t, harness.Download(ctx, client, "hi").Err)
		assert.Equal(t, 14*time.Second, time.Since(start))
	})
}

func TestAStockClientIsToldWhenNotToRetry(t *testing.T) {
	for name, c := range map[string]struct {
		policy     string
		deadline   time.Duration
		retryAfter string
	}{
		"the wait exceeds the deadline": {`default: {limit: 1, window: 7s}`, 5 * time.Second, "7"},
		"the wait exceeds a minute":     {`default: {limit: 1, window: 61s}`, 0, "61"},
		"waiting cannot help":           {`default: {limit: 0, window: 1s}`, time.Hour, "1"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, client := harness.As(t, "acme"), harness.ServeInBubble(t, harness.New(t, c.policy).Limiter).Client(stockRetries)
				if c.deadline > 0 {
					var cancel context.CancelFunc
					ctx, cancel = context.WithTimeout(ctx, c.deadline)
					defer cancel()
				}
				start := time.Now()
				harness.Unary(ctx, client, "hi")
				r := harness.Unary(ctx, client, "hi")
				assert.Len(t, status.Convert(r.Err).Details(), 3)
				assert.Equal(t, "-1", harness.LimiterKeys(r.Trailer)["grpc-retry-pushback-ms"])
				assert.Equal(t, c.retryAfter, harness.LimiterKeys(r.Trailer)["retry-after"])
				assert.Zero(t, time.Since(start))
			})
		})
	}
}

func TestAHandlersErrorStaysRetryable(t *testing.T) {
	for name, call := range rpcs {
		t.Run(name, func(t *testing.T) {
			server := harness.Serve(t, harness.New(t, `default: {limit: 10, window: 1h}`).Limiter)
			r := call(harness.As(t, "acme"), server.Client(stockRetries), "fail")
			assert.Equal(t, codes.Unavailable, status.Code(r.Err))
			assert.EqualValues(t, 3, server.Calls.Load())
			assert.Empty(t, r.Header)
			assert.Equal(t, "7", harness.LimiterKeys(r.Trailer)["remaining"])
		})
	}
}

func TestAHandlerThatSendsItsOwnHeadersGetsTrailers(t *testing.T) {
	server := harness.Serve(t, harness.New(t, `default: {limit: 10, window: 1h}`).Limiter)
	server.Before = func(ctx context.Context, _ string) error { return grpc.SendHeader(ctx, metadata.Pairs("early", "yes")) }
	for _, r := range []harness.Reply{harness.Unary(t.Context(), server.Client(), "hi"), harness.Download(t.Context(), server.Client(), "a b")} {
		require.NoError(t, r.Err)
		assert.Equal(t, []string{"yes"}, r.Header["early"])
		assert.Equal(t, "10", harness.LimiterKeys(r.Trailer)["limit"])
	}
}

func TestWithoutHeadersKeepsRetryAfter(t *testing.T) {
	l := harness.New(t, `default: {limit: 1, window: 1h}`, tenantlimit.WithoutHeaders())
	client := harness.Serve(t, l.Limiter).Client()
	r := harness.Unary(t.Context(), client, "hi")
	assert.Empty(t, harness.LimiterKeys(r.Header, r.Trailer))
	r = harness.Download(t.Context(), client, "hi")
	assert.Equal(t, map[string]string{"retry-after": "3600", "grpc-retry-pushback-ms": "-1"}, harness.LimiterKeys(r.Header, r.Trailer))
}

func TestUnlimitedAndExemptCallsCarryNothing(t *testing.T) {
	server := harness.Serve(t, harness.New(t, "default: {limit: 1, window: 1h}\ntenants: {acme: {unlimited: true}}").Limiter)
	r := harness.Unary(harness.As(t, "acme"), server.Client(), "hi")
	require.NoError(t, r.Err)
	assert.Empty(t, harness.LimiterKeys(r.Header, r.Trailer))

	harness.Unary(t.Context(), server.Client(), "hi")
	require.Error(t, harness.Unary(t.Context(), server.Client(), "hi").Err, "the anonymous budget is spent")
	_, err := grpc_health_v1.NewHealthClient(server.Dial()).Check(t.Context(), nil, grpc.Header(&r.Header), grpc.Trailer(&r.Trailer))
	require.NoError(t, err)
	assert.Empty(t, harness.LimiterKeys(r.Header, r.Trailer))
}

func TestAHandlersPanicIsNotSwallowed(t *testing.T) {
	l := harness.New(t, `default: {limit: 9, window: 1h}`)
	assert.PanicsWithValue(t, "boom", func() {
		_, _ = l.UnaryServerInterceptor()(t.Context(), nil, &grpc.UnaryServerInfo{}, func(context.Context, any) (any, error) { panic("boom") })
	})
}

func TestTwoLimitersWriteOneRefusal(t *testing.T) {
	outer, inner := harness.New(t, `default: {limit: 9, window: 1h}`), harness.New(t, `default: {limit: 0, window: 5s}`)
	server := harness.Serve(t, inner.Limiter, grpc.UnaryInterceptor(outer.UnaryServerInterceptor()))
	keys := harness.LimiterKeys(harness.Unary(t.Context(), server.Client(), "hi").Trailer)
	assert.Equal(t, "5", keys["retry-after"])
	assert.Equal(t, "0", keys["limit"])
}

func TestFromError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := harness.New(t, `default: {limit: 1, window: 90s}`)
		client := harness.ServeInBubble(t, l.Limiter, grpc.MaxRecvMsgSize(100)).Client()
		tooBig := harness.Unary(t.Context(), client, strings.Repeat("x", 200)).Err
		require.Equal(t, codes.ResourceExhausted, status.Code(tooBig))
		for _, err := range []error{nil, errors.New("other"), tooBig, harness.Unary(t.Context(), client, "fail").Err} {
			_, ok := tenantlimit.FromError(err)
			assert.False(t, ok, err)
		}

		d, ok := tenantlimit.FromError(fmt.Errorf("calling echo: %w", harness.Unary(t.Context(), client, "hi").Err))
		assert.True(t, ok)
		assert.Equal(t, l.Decide(tenantlimit.Call{}), d)
		assert.Equal(t, 90*time.Second, d.RetryAfter)
	})
}

var rpcs = map[string]func(context.Context, testpb.EchoClient, string) harness.Reply{"unary": harness.Unary, "stream": harness.Download}

func TestChainedLimitersSendTheTighterBudgetOnce(t *testing.T) {
	const tight, loose, none = `default: {limit: 3, window: 1h}`, `default: {limit: 9, window: 1m}`, "default: {unlimited: true}\nanonymous: {unlimited: true}"
	for name, rpc := range rpcs {
		for _, chain := range [][2]string{{tight, loose}, {loose, tight}, {none, tight}, {tight, none}} {
			synctest.Test(t, func(t *testing.T) {
				outer, inner := harness.New(t, chain[0]), harness.New(t, chain[1])
				client := harness.ServeInBubble(t, inner.Limiter,
					grpc.UnaryInterceptor(outer.UnaryServerInterceptor()), grpc.StreamInterceptor(outer.StreamServerInterceptor())).Client()
				want := map[string]string{"limit": "3", "remaining": "2", "reset": unixIn(time.Hour)}
				r := rpc(t.Context(), client, "a b")
				assert.Equal(t, want, harness.LimiterKeys(r.Header), "%s %q", name, chain)
				assert.Empty(t, harness.LimiterKeys(r.Trailer), "%s %q", name, chain)

				want["remaining"] = "1"
				r = rpc(t.Context(), client, "fail")
				assert.Equal(t, want, harness.LimiterKeys(r.Header, r.Trailer), "%s %q", name, chain)

				rpc(t.Context(), client, "hi")
				want["remaining"], want["retry-after"], want["grpc-retry-pushback-ms"] = "0", "3600", "-1"
				r = rpc(t.Context(), client, "hi")
				assert.Equal(t, want, harness.LimiterKeys(r.Header, r.Trailer), "%s %q", name, chain)
			})
		}
	}
}

func TestAnotherServicesRefusalKeepsTheCallersOwnBudget(t *testing.T) {
	for name, rpc := range rpcs {
		synctest.Test(t, func(t *testing.T) {
			upstream := harness.ServeInBubble(t, harness.New(t, `default: {limit: 0, window: 5s}`).Limiter).Client()
			for _, passedOn := range []error{foreignRefusal(t), harness.Unary(t.Context(), upstream, "hi").Err} {
				server := harness.ServeInBubble(t, harness.New(t, `default: {limit: 9, window: 1h}`).Limiter)
				server.Before = func(context.Context, string) error { return passedOn }
				r := rpc(t.Context(), server.Client(), "hi")
				require.ErrorIs(t, r.Err, passedOn, name)
				assert.Equal(t, map[string]string{"limit": "9", "remaining": "8", "reset": unixIn(time.Hour)}, harness.LimiterKeys(r.Header, r.Trailer), name)
			}
		})
	}
}

func TestAHandlersOwnRefusalGetsItsTrailers(t *testing.T) {
	for name, rpc := range rpcs {
		synctest.Test(t, func(t *testing.T) {
			l := harness.New(t, `default: {limit: 9, window: 1h}`)
			mails := tenantlimit.Quota{Name: "mails", Budget: policy.PerHour(3)}
			_, err := l.Take(t.Context(), "ann", 3, mails)
			require.NoError(t, err)
			server := harness.ServeInBubble(t, l.Limiter)
			server.Before = func(ctx context.Context, _ string) error {
				d, _ := l.Take(ctx, "ann", 1, mails)
				return fmt.Errorf("sending: %w", d.Err())
			}
			keys := harness.LimiterKeys(rpc(t.Context(), server.Client(), "hi").Trailer)
			assert.Equal(t, []string{"3", "3600"}, []string{keys["limit"], keys["retry-after"]}, name)
		})
	}
}

func TestAChainOfGoGRPCMiddleware(t *testing.T) {
	l := harness.New(t, `
default: {limit: 2, window: 1h}
tenants: {trial: {limit: 0, shadow: true}}`)
	logger := logging.LoggerFunc(func(ctx context.Context, level logging.Level, msg string, fields ...any) {
		l.Log.Logger().Log(ctx, slog.Level(level), msg, fields...)
	})
	authenticate := func(ctx context.Context) (context.Context, error) {
		token, err := auth.AuthFromMD(ctx, "bearer")
		return tenantlimit.ContextWithTenant(ctx, token), err
	}
	notHealth := selector.MatchFunc(func(_ context.Context, c interceptors.CallMeta) bool {
		return c.Service != grpc_health_v1.Health_ServiceDesc.ServiceName
	})
	onFinish := logging.WithLogOnEvents(logging.FinishCall)
	server := harness.ServeChain(t,
		grpc.ChainUnaryInterceptor(
			logging.UnaryServerInterceptor(logger, onFinish), recovery.UnaryServerInterceptor(),
			selector.UnaryServerInterceptor(auth.UnaryServerInterceptor(authenticate), notHealth), l.UnaryServerInterceptor()),
		grpc.ChainStreamInterceptor(
			logging.StreamServerInterceptor(logger, onFinish), recovery.StreamServerInterceptor(),
			selector.StreamServerInterceptor(auth.StreamServerInterceptor(authenticate), notHealth), l.StreamServerInterceptor()))
	server.Before = func(_ context.Context, text string) error {
		if text == "panic" {
			panic("boom")
		}
		return nil
	}
	client := server.Client()
	lastLine := func() string {
		lines := l.Log.Lines("finished call")
		return lines[len(lines)-1]
	}

	assert.Equal(t, codes.Unauthenticated, status.Code(harness.Unary(t.Context(), client, "hi").Err))
	_, err := grpc_health_v1.NewHealthClient(server.Dial()).Check(t.Context(), nil)
	require.NoError(t, err)
	require.ErrorContains(t, harness.Unary(harness.As(t, "bearer acme"), client, "panic").Err, "boom")
	require.NoError(t, harness.Unary(harness.As(t, "bearer acme"), client, "hi").Err)
	assert.Empty(t, l.Log.Lines("ratelimit."), "an admission adds nothing")

	for _, rpc := range []func(context.Context, testpb.EchoClient, string) harness.Reply{harness.Unary, harness.Download} {
		assert.Equal(t, codes.ResourceExhausted, status.Code(rpc(harness.As(t, "bearer acme"), client, "hi").Err))
		assert.Contains(t, lastLine(), "tenant.id=acme ratelimit.outcome=denied ratelimit.rule=main ratelimit.reason=rate")
		require.NoError(t, rpc(harness.As(t, "bearer trial"), client, "hi").Err)
		assert.Contains(t, lastLine(), "tenant.id=trial ratelimit.outcome=shadow_denied ratelimit.rule=main ratelimit.reason=blocked")
	}
}
