package pace_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/pace"
)

func TestARefusalPassedOnWithItsTrailersIsNotSentAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		downstream := harness.ServeInBubble(t, harness.New(t, onePerMinute).Limiter).Client()
		require.NoError(t, harness.Unary(t.Context(), downstream, "").Err)
		refused := harness.Unary(t.Context(), downstream, "")

		front := harness.ServeInBubble(t, harness.New(t, "default: {limit: 100, window: 1s}", tenantlimit.WithoutHeaders()).Limiter)
		front.Before = func(ctx context.Context, _ string) error {
			assert.NoError(t, grpc.SetTrailer(ctx, refused.Trailer))
			return refused.Err
		}
		viaGateway := posters(serveHTTP(t, gatewayTo(t, front), noDelay))(pace.New())
		for name, send := range map[string]func(context.Context) error{
			"unary":   func(ctx context.Context) error { return harness.Unary(ctx, pacedClient(front, pace.New()), "").Err },
			"stream":  func(ctx context.Context) error { return harness.Download(ctx, pacedClient(front, pace.New()), "").Err },
			"gateway": func(ctx context.Context) error { return viaGateway(ctx, "") },
		} {
			front.Calls.Store(0)
			assert.ErrorContains(t, send(within(t, time.Hour)), "rate limit exceeded", name)
			assert.EqualValues(t, 1, front.Calls.Load(), name)
		}
	})
}
