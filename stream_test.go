package tenantlimit_test

import (
	"context"
	"errors"
	"io"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/internal/testkit/testpb"
)

func download(ctx context.Context, client testpb.EchoClient, text string) reply {
	stream, err := client.Download(ctx, &testpb.Note{Text: text})
	if err != nil {
		return reply{err: err}
	}
	return drain(stream)
}

func drain(stream grpc.ClientStream) (r reply) {
	for r.err == nil {
		r.err = stream.RecvMsg(new(testpb.Note))
	}
	if errors.Is(r.err, io.EOF) {
		r.err = nil
	}
	r.header, _ = stream.Header()
	r.trailer = stream.Trailer()
	return r
}

func TestAStreamIsChargedOnceAtOpen(t *testing.T) {
	server := harness.Serve(t, harness.New(t, `default: {limit: 2, window: 1h}`).Limiter)
	ctx, client := harness.As(t, "acme"), server.Client()

	r := download(ctx, client, "one two three")
	require.NoError(t, r.err)
	assert.Equal(t, "1", limiterKeys(r.header)["remaining"], "written once, not for each message")
	assert.Empty(t, limiterKeys(r.trailer))

	r = download(ctx, client, "")
	require.NoError(t, r.err)
	assert.Equal(t, "0", limiterKeys(r.header)["remaining"], "a success with no message has headers too")

	r = download(ctx, client, "hi")
	assert.Equal(t, codes.ResourceExhausted, status.Code(r.err))
	assert.Empty(t, r.header)
	assert.Equal(t, "3600", limiterKeys(r.trailer)["retry-after"])
	assert.EqualValues(t, 2, server.Calls.Load())
}

func TestAStreamsOwnHeadersCarryTheBudget(t *testing.T) {
	server := harness.Serve(t, harness.New(t, `default: {limit: 2, window: 1h}`).Limiter)
	server.OnChat = func(stream testpb.Echo_ChatServer) error {
		if err := stream.SendHeader(metadata.Pairs("early", "yes")); err != nil {
			return err
		}
		return status.Error(codes.Aborted, "late")
	}
	stream, err := server.Client().Chat(t.Context())
	require.NoError(t, err)
	r := drain(stream)
	assert.Equal(t, codes.Aborted, status.Code(r.err))
	assert.Equal(t, "1", limiterKeys(r.header)["remaining"])
	assert.Empty(t, limiterKeys(r.trailer))
}
