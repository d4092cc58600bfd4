package earlyrefusal_test

import (
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/metadata"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/examples/earlyrefusal"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/internal/testkit/testpb"
	"github.com/tenantlimit/tenantlimit/policy"
)

// A countingCodec counts the messages that it decodes.
type countingCodec struct {
	encoding.CodecV2
	decoded atomic.Int64
}

func (c *countingCodec) Unmarshal(data mem.BufferSlice, v any) error {
	c.decoded.Add(1)
	return c.CodecV2.Unmarshal(data, v)
}

func TestABlockedTenantsRequestsAreNotDecoded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := harness.New(t, "default: {limit: 999, window: 1h}\nexempt: [/test.v1.Echo/Download]")
		require.NoError(t, l.Set.SetOverride(policy.Override{
			Tenant: "acme", Budget: policy.PerHour(0), Reason: "leaked key", Until: time.Now().Add(time.Hour),
		}))
		option, stop := earlyrefusal.ServerOption(l.Limiter, func(md metadata.MD) string { return strings.Join(md["authorization"], "") })
		defer stop()
		codec := &countingCodec{CodecV2: encoding.GetCodecV2(proto.Name)}
		client := harness.ServeInBubble(t, l.Limiter, option, grpc.ForceServerCodecV2(codec)).Client()
		call := func(tenant string) error {
			_, err := client.Unary(harness.As(t, tenant), &testpb.Note{Text: strings.Repeat("x", 100_000)})
			return err
		}

		for range 20 {
			d, refused := tenantlimit.FromError(call("acme"))
			require.True(t, refused)
			assert.Equal(t, tenantlimit.ReasonBlocked, d.Reason)
		}
		assert.EqualValues(t, 1, codec.decoded.Load())

		require.NoError(t, call("globex"))
		exempt, err := client.Download(harness.As(t, "acme"), &testpb.Note{Text: "hi"})
		require.NoError(t, err)
		_, err = exempt.Recv()
		require.NoError(t, err)

		l.Set.ClearOverride("acme", "ops")
		time.Sleep(time.Second)
		assert.NoError(t, call("acme"))
	})
}
