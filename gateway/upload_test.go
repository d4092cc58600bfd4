package gateway_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tenantlimit/tenantlimit/gateway"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/internal/testkit/slow"
	"github.com/tenantlimit/tenantlimit/internal/testkit/testpb"
	"github.com/tenantlimit/tenantlimit/internal/testkit/uploads"
)

// Each upload is 2 MB, in one note or in a stream of them.
const uploaders, uploadsEach, notesInStream = 8, 3, 64

var (
	streamedText = strings.Repeat("u", 32<<10)
	jsonNote     = `{"text": "` + strings.Repeat(streamedText, notesInStream) + `"}`
	jsonStream   = strings.Repeat(`{"text": "`+streamedText+`"}`, notesInStream)
)

func assertUploadsAreServed(t *testing.T, server *httptest.Server, method, body string) {
	statuses := uploads.Run(uploaders, uploadsEach, http.StatusOK, func(int) int {
		r, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, server.URL+method, strings.NewReader(body))
		got, err := server.Client().Do(r)
		if !assert.NoError(t, err) {
			return 0
		}
		defer got.Body.Close()
		echoed, _ := io.Copy(io.Discard, got.Body)
		assert.Greater(t, echoed, int64(notesInStream*len(streamedText)))
		return got.StatusCode
	})
	assert.Equal(t, map[int]int{http.StatusOK: uploaders * uploadsEach}, statuses)
}

func TestUploadsKeepMovingInProcess(t *testing.T) {
	mux := runtime.NewServeMux(gateway.InProcess(harness.New(t, uploads.FourPlaces).Limiter))
	require.NoError(t, testpb.RegisterEchoHandlerServer(t.Context(), mux, new(harness.Echo)))
	assertUploadsAreServed(t, uploads.Serve(t, mux, false, nil), testpb.Echo_Unary_FullMethodName, jsonNote)
}

func TestUploadsKeepMovingThroughADialledGateway(t *testing.T) {
	slow.Long(t)
	mux := runtime.NewServeMux(gateway.ServeMuxOption())
	backend := harness.Serve(t, harness.New(t, uploads.FourPlaces).Limiter)
	require.NoError(t, testpb.RegisterEchoHandler(t.Context(), mux, backend.Dial(gateway.DialOptions()...)))

	t.Run("unary", func(t *testing.T) {
		assertUploadsAreServed(t, uploads.Serve(t, mux, false, nil), testpb.Echo_Unary_FullMethodName, jsonNote)
	})
	t.Run("client streams, with a window for each", func(t *testing.T) {
		windows := uploads.WindowForEveryStream()
		assertUploadsAreServed(t, uploads.Serve(t, mux, false, windows), testpb.Echo_Upload_FullMethodName, jsonStream)
	})
}

// grpc-go gives a connection's window back as data arrives, whether or not a handler reads it.
func TestGRPCClientStreamsThatWaitDoNotStallTheirConnection(t *testing.T) {
	client := harness.Serve(t, harness.New(t, uploads.FourPlaces).Limiter).Client()
	results := uploads.Run(uploaders, uploadsEach, codes.OK, func(int) codes.Code {
		stream, err := client.Upload(t.Context())
		if err != nil {
			return status.Code(err)
		}
		for range notesInStream {
			_ = stream.Send(&testpb.Note{Text: streamedText}) // CloseAndRecv gives the cause of any failure.
		}
		_, err = stream.CloseAndRecv()
		return status.Code(err)
	})
	assert.Equal(t, map[codes.Code]int{codes.OK: uploaders * uploadsEach}, results)
}
