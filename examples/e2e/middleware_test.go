package e2e_test

import (
	"context"
	"testing"

	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors"
	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/auth"
	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/recovery"
	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/selector"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tenantlimit/tenantlimit"
)

// authenticate takes the token for the tenant's name.
func authenticate(ctx context.Context) (context.Context, error) {
	token, err := auth.AuthFromMD(ctx, "bearer")
	if err != nil {
		return nil, err
	}
	return tenantlimit.ContextWithTenant(ctx, token), nil
}

var authentication = middleware{auth.UnaryServerInterceptor(authenticate), auth.StreamServerInterceptor(authenticate)}

// only applies m to one service.
func only(service string, m middleware) middleware {
	match := selector.MatchFunc(func(_ context.Context, call interceptors.CallMeta) bool { return call.Service == service })
	return middleware{selector.UnaryServerInterceptor(m.unary, match), selector.StreamServerInterceptor(m.stream, match)}
}

func TestAuthNamesTheTenant(t *testing.T) {
	forEachRPC(t, func(t *testing.T, r rpc) {
		conn := serve(t, shop{}, authentication, limiting(t, 2))

		assert.Equal(t, []codes.Code{ok, ok, refused}, r.repeat(t, conn, "acme", 3))
		assert.Equal(t, []codes.Code{ok, ok, refused}, r.repeat(t, conn, "globex", 3))
	})
}

func TestACallThatAuthRejectsNeverMeetsTheLimiter(t *testing.T) {
	forEachRPC(t, func(t *testing.T, r rpc) {
		conn := serve(t, shop{}, authentication, limiting(t, 1))

		assert.Equal(t, []codes.Code{codes.Unauthenticated, codes.Unauthenticated}, r.repeat(t, conn, "", 2))
	})
}

func TestSelectorChoosesWhatIsLimited(t *testing.T) {
	forEachRPC(t, func(t *testing.T, r rpc) {
		selected := serve(t, shop{}, authentication, only(r.service, limiting(t, 1)))
		assert.Equal(t, []codes.Code{ok, refused}, r.repeat(t, selected, "acme", 2))

		skipped := serve(t, shop{}, authentication, only("shop.v1.Status", limiting(t, 1)))
		assert.Equal(t, []codes.Code{ok, ok}, r.repeat(t, skipped, "acme", 2))
	})
}

func TestCallsThatSkipAuthShareTheAnonymousBudget(t *testing.T) {
	forEachRPC(t, func(t *testing.T, r rpc) {
		conn := serve(t, shop{}, only("shop.v1.Status", authentication), limiting(t, 1))

		assert.Equal(t, []codes.Code{ok}, r.repeat(t, conn, "acme", 1))
		assert.Equal(t, []codes.Code{refused}, r.repeat(t, conn, "globex", 1))
	})
}

func TestAHandlersPanicReachesRecovery(t *testing.T) {
	report := recovery.WithRecoveryHandler(func(p any) error { return status.Errorf(codes.Internal, "recovered: %v", p) })
	recovering := middleware{recovery.UnaryServerInterceptor(report), recovery.StreamServerInterceptor(report)}
	orders := map[string]func(limiter middleware) []middleware{
		"recovery first": func(limiter middleware) []middleware { return []middleware{recovering, authentication, limiter} },
		"recovery last":  func(limiter middleware) []middleware { return []middleware{authentication, limiter, recovering} },
	}
	for name, order := range orders {
		t.Run(name, func(t *testing.T) {
			forEachRPC(t, func(t *testing.T, r rpc) {
				conn := serve(t, shop{panicWith: "out of anvils"}, order(limiting(t, 1))...)

				err := r.call(as(t, "acme"), conn)
				require.EqualError(t, err, "rpc error: code = Internal desc = recovered: out of anvils")

				d, isRefusal := tenantlimit.FromError(r.call(as(t, "acme"), conn))
				require.True(t, isRefusal, "the call that panicked was charged")
				assert.Positive(t, d.RetryAfter)
			})
		})
	}
}
