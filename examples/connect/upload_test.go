package connect_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"connectrpc.com/connect"
	"github.com/stretchr/testify/assert"

	example "github.com/tenantlimit/tenantlimit/examples/connect"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/internal/testkit/testpb"
	"github.com/tenantlimit/tenantlimit/internal/testkit/uploads"
)

func TestClientStreamsThatShareAConnectionKeepMoving(t *testing.T) {
	const procedure, callers, calls, notes = testpb.Echo_Upload_FullMethodName, 8, 3, 64
	sent := &note{Text: strings.Repeat("u", 32<<10)}
	mux := http.NewServeMux()
	mux.Handle(procedure, connect.NewClientStreamHandler(procedure,
		func(_ context.Context, stream *connect.ClientStream[note]) (*connect.Response[note], error) {
			received := 0
			for stream.Receive() {
				received++
			}
			assert.Equal(t, notes, received)
			return connect.NewResponse(new(note)), stream.Err()
		}))
	server := uploads.Serve(t, example.Limit(harness.New(t, uploads.FourPlaces).Limiter, procedure)(mux), true, nil)
	client := connect.NewClient[note, note](server.Client(), server.URL+procedure, connect.WithGRPC())

	served := fmt.Sprint(nil)
	results := uploads.Run(callers, calls, served, func(int) string {
		stream := client.CallClientStream(t.Context())
		for range notes {
			_ = stream.Send(sent) // CloseAndReceive gives the cause of any failure.
		}
		_, err := stream.CloseAndReceive()
		return fmt.Sprint(err)
	})
	assert.Equal(t, map[string]int{served: callers * calls}, results)
}
