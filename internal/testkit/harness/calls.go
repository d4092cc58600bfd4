package harness

import (
	"context"
	"errors"
	"io"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/tenantlimit/tenantlimit/internal/testkit/testpb"
)

// A Reply is what a client saw of a call.
type Reply struct {
	Header, Trailer metadata.MD
	Err             error
}

// Unary makes a unary call.
func Unary(ctx context.Context, client testpb.EchoClient, text string) (r Reply) {
	_, r.Err = client.Unary(ctx, &testpb.Note{Text: text}, grpc.Header(&r.Header), grpc.Trailer(&r.Trailer))
	return r
}

// Download reads a server stream to its end.
func Download(ctx context.Context, client testpb.EchoClient, text string) Reply {
	stream, err := client.Download(ctx, &testpb.Note{Text: text})
	if err != nil {
		return Reply{Err: err}
	}
	return Drain(stream)
}

// Upload sends notes on a client stream.
func Upload(ctx context.Context, client testpb.EchoClient, notes int) Reply {
	stream, err := client.Upload(ctx)
	if err != nil {
		return Reply{Err: err}
	}
	for i := 0; i < notes && err == nil; i++ {
		err = stream.Send(&testpb.Note{Text: "x"}) // the status comes with the reply
	}
	_ = stream.CloseSend()
	return Drain(stream)
}

// Drain reads a stream to its end.
func Drain(stream grpc.ClientStream) (r Reply) {
	for r.Err == nil {
		r.Err = stream.RecvMsg(new(testpb.Note))
	}
	if errors.Is(r.Err, io.EOF) {
		r.Err = nil
	}
	r.Header, _ = stream.Header()
	r.Trailer = stream.Trailer()
	return r
}

// LimiterKeys returns the limiter's metadata, without the prefix x-ratelimit-.
func LimiterKeys(mds ...metadata.MD) map[string]string {
	keys := map[string]string{}
	for key, values := range metadata.Join(mds...) {
		if strings.Contains(key, "retry") || strings.Contains(key, "ratelimit") {
			keys[strings.TrimPrefix(key, "x-ratelimit-")] = strings.Join(values, ",")
		}
	}
	return keys
}
