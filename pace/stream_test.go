package pace_test

import (
	"context"
	"io"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/internal/testkit/testpb"
	"github.com/tenantlimit/tenantlimit/pace"
)

// overStreams runs a test with a budget of one stream a minute, which has been spent.
func overStreams(t *testing.T, test func(t *testing.T, server *harness.Server, client testpb.EchoClient)) {
	synctest.Test(t, func(t *testing.T) {
		server := harness.ServeInBubble(t, harness.New(t, onePerMinute).Limiter)
		require.NoError(t, harness.Unary(t.Context(), server.Client(), "").Err)
		server.Calls.Store(0)
		test(t, server, pacedClient(server, pace.New()))
	})
}

func TestARefusedDownloadIsOpenedAgain(t *testing.T) {
	overStreams(t, func(t *testing.T, server *harness.Server, client testpb.EchoClient) {
		stream, err := client.Download(t.Context(), &testpb.Note{Text: strings.Repeat("x", 100<<10)})
		require.NoError(t, err)
		header, err := stream.Header()
		require.NoError(t, err)
		assert.Equal(t, "1", harness.LimiterKeys(header)["limit"])
		assert.NoError(t, harness.Drain(stream).Err)
		assert.EqualValues(t, 1, server.Calls.Load())
	})
}

func TestARefusedUploadIsSentAgainAsItWas(t *testing.T) {
	overStreams(t, func(t *testing.T, _ *harness.Server, client testpb.EchoClient) {
		stream, err := client.Upload(t.Context())
		require.NoError(t, err)
		note := new(testpb.Note)
		for _, note.Text = range []string{"a", "b", "c"} {
			require.NoError(t, stream.Send(note))
			synctest.Wait()
		}
		all, err := stream.CloseAndRecv()
		require.NoError(t, err)
		assert.Equal(t, "abc", all.GetText())
	})
}

func TestAnUploadTooLargeToKeepGetsTheRefusal(t *testing.T) {
	overStreams(t, func(t *testing.T, server *harness.Server, client testpb.EchoClient) {
		assert.Equal(t, codes.ResourceExhausted, status.Code(harness.Upload(t.Context(), client, 20_000).Err))
		assert.Zero(t, server.Calls.Load())
		assert.NoError(t, harness.Upload(t.Context(), client, 20_000).Err, "the next waits before it opens")
	})
}

func TestAChatKeepsItsOrderWhileItIsOpenedAgain(t *testing.T) {
	overStreams(t, func(t *testing.T, _ *harness.Server, client testpb.EchoClient) {
		stream, err := client.Chat(t.Context())
		require.NoError(t, err)
		const letters = "abcdefghijklmnopqrstuvwxyz"
		var sender sync.WaitGroup
		sender.Go(func() {
			for _, letter := range letters {
				assert.NoError(t, stream.Send(&testpb.Note{Text: string(letter)}))
				time.Sleep(ms)
			}
			assert.NoError(t, stream.CloseSend())
		})
		for _, letter := range letters {
			note, err := stream.Recv()
			require.NoError(t, err)
			assert.Equal(t, string(letter), note.GetText())
		}
		_, err = stream.Recv()
		assert.ErrorIs(t, err, io.EOF)
		sender.Wait()
	})
}

func TestAStreamThatIsRefusedMidWayIsNotSentAgain(t *testing.T) {
	const policy = "default: {limit: 100, window: 1s, messages: {limit: 2, window: 1s, refuse: true}}"
	synctest.Test(t, func(t *testing.T) {
		server := harness.ServeInBubble(t, harness.New(t, policy).Limiter)
		reply := harness.Upload(within(t, time.Minute), pacedClient(server, pace.New()), 3)
		assert.Equal(t, codes.ResourceExhausted, status.Code(reply.Err))
		assert.EqualValues(t, 2, server.Calls.Load())

		via := pace.New().Transport(serveHTTP(t, gatewayTo(t, server), noDelay))
		notes := strings.NewReader(strings.Repeat(`{"text":"x"}`, 3))
		assert.ErrorContains(t, post(within(t, time.Minute), via, "/test.v1.Echo/Upload", notes), "429")
		assert.EqualValues(t, 4, server.Calls.Load())
	})
}

func TestAStreamThroughTheGatewayIsSentAgain(t *testing.T) {
	overStreams(t, func(t *testing.T, server *harness.Server, _ testpb.EchoClient) {
		via := pace.New().Transport(serveHTTP(t, gatewayTo(t, server), noDelay))
		for range 2 {
			assert.NoError(t, post(t.Context(), via, "/test.v1.Echo/Download", strings.NewReader(`{"text":"a b"}`)))
		}
		assert.EqualValues(t, 2, server.Calls.Load())
	})
}

func TestACanceledStreamGivesUpItsPlace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := harness.ServeInBubble(t, harness.New(t, "default: {limit: 100, window: 1s, concurrency: 1}").Limiter)
		client := pacedClient(server, pace.New())
		ctx, cancel := context.WithCancel(t.Context())
		_, err := client.Chat(ctx)
		require.NoError(t, err)
		synctest.Wait()
		time.AfterFunc(time.Second, cancel)

		start := time.Now()
		second, err := client.Chat(t.Context())
		require.NoError(t, err)
		require.NoError(t, second.CloseSend())
		assert.NoError(t, harness.Drain(second).Err)
		assert.LessOrEqual(t, time.Since(start), 2*time.Second)
	})
}
