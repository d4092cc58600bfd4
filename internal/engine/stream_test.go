package engine_test

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/internal/testkit/testpb"
	"github.com/tenantlimit/tenantlimit/policy"
	"github.com/tenantlimit/tenantlimit/store"
)

func TestAStreamIsChargedOnceAtOpen(t *testing.T) {
	server := harness.Serve(t, harness.New(t, `default: {limit: 2, window: 1h}`).Limiter)
	ctx, client := harness.As(t, "acme"), server.Client()

	r := harness.Download(ctx, client, "one two three")
	require.NoError(t, r.Err)
	assert.Equal(t, "1", harness.LimiterKeys(r.Header)["remaining"], "written once, not for each message")
	assert.Empty(t, harness.LimiterKeys(r.Trailer))

	r = harness.Download(ctx, client, "")
	require.NoError(t, r.Err)
	assert.Equal(t, "0", harness.LimiterKeys(r.Header)["remaining"], "a success with no message has headers too")

	r = harness.Download(ctx, client, "hi")
	assert.Equal(t, codes.ResourceExhausted, status.Code(r.Err))
	assert.Empty(t, r.Header)
	assert.Equal(t, "3600", harness.LimiterKeys(r.Trailer)["retry-after"])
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
	r := harness.Drain(stream)
	assert.Equal(t, codes.Aborted, status.Code(r.Err))
	assert.Equal(t, "1", harness.LimiterKeys(r.Header)["remaining"])
	assert.Empty(t, harness.LimiterKeys(r.Trailer))
}

func messages(budget string) string {
	return "default: {limit: 9, window: 1h, messages: " + budget + "}"
}

func withMessages(t *testing.T, budget string, story func(*testing.T, *harness.Limiter, *harness.Server)) {
	synctest.Test(t, func(t *testing.T) {
		l := harness.New(t, messages(budget))
		story(t, l, harness.ServeInBubble(t, l.Limiter))
	})
}

func TestATenantsStreamsArePacedTogether(t *testing.T) {
	withMessages(t, "{limit: 5, window: 1s}", func(t *testing.T, l *harness.Limiter, server *harness.Server) {
		client, start := server.Client(), time.Now()
		require.NoError(t, harness.Upload(t.Context(), client, 5).Err)
		require.NoError(t, harness.Download(t.Context(), client, "a request and replies cost nothing").Err)
		assert.Zero(t, time.Since(start), "nor does the end of a stream")

		require.NoError(t, harness.Upload(t.Context(), client, 12).Err)
		assert.Equal(t, 3*time.Second, time.Since(start))
		assert.Equal(t, map[string]int64{"": 3}, l.Metric("ratelimit.messages.paced"))
		assert.Equal(t, map[string]int64{"allowed anonymous": 3}, l.Metric("ratelimit.decisions"))
	})
}

func TestPacingSlowsTheSenderAndWakesOnCancellation(t *testing.T) {
	withMessages(t, "{limit: 1, window: 1h}", func(t *testing.T, _ *harness.Limiter, server *harness.Server) {
		ended := make(chan error, 1)
		server.OnChat = func(stream testpb.Echo_ChatServer) (err error) {
			for err == nil {
				_, err = stream.Recv()
			}
			ended <- err
			return err
		}
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Second+time.Millisecond, cancel)
		stream, err := server.Client().Chat(ctx)
		require.NoError(t, err)
		start, sent := time.Now(), 0
		for ; sent < 1000 && stream.Send(&testpb.Note{Text: string(make([]byte, 32<<10))}) == nil; sent++ {
			continue
		}
		assert.Less(t, sent, 50)
		assert.Equal(t, codes.Canceled, status.Code(<-ended))
		assert.Equal(t, time.Second+time.Millisecond, time.Since(start))
	})
}

func TestARefusedMessageEndsTheStreamWhateverTheHandlerDoes(t *testing.T) {
	for name, handle := range map[string]func(error) error{
		"returns it":  func(err error) error { return err },
		"swallows it": func(error) error { return nil },
		"rewraps it":  func(err error) error { return errors.New(err.Error()) },
	} {
		t.Run(name, func(t *testing.T) {
			withMessages(t, "{limit: 2, window: 10s, refuse: true}", func(t *testing.T, l *harness.Limiter, server *harness.Server) {
				server.OnChat = func(stream testpb.Echo_ChatServer) (err error) {
					for err == nil {
						_, err = stream.Recv()
					}
					_, again := stream.Recv()
					assert.Equal(t, codes.ResourceExhausted, status.Code(again))
					return handle(err)
				}
				stream, err := server.Client().Chat(t.Context())
				require.NoError(t, err)
				for range 3 {
					require.NoError(t, stream.Send(new(testpb.Note)))
				}
				r := harness.Drain(stream)
				d, refused := tenantlimit.FromError(r.Err)
				require.True(t, refused, r.Err)
				assert.Equal(t, "messages", d.Rule)
				assert.Equal(t, []string{"10"}, r.Trailer["retry-after"])
				assert.Equal(t, []string{"-1"}, r.Trailer["grpc-retry-pushback-ms"])
				assert.EqualValues(t, 1, l.Metric("ratelimit.decisions")["denied messages anonymous"])
			})
		})
	}
}

func TestAnOpenStreamFollowsThePolicy(t *testing.T) {
	for yaml, want := range map[string]codes.Code{
		messages("{limit: 50, window: 1h}"):              codes.OK,
		messages("{unlimited: true}"):                    codes.OK,
		messages("{limit: 1, window: 1h}, shadow: true"): codes.OK,
		messages("{limit: 1, window: 1h, refuse: true}"): codes.ResourceExhausted,
		messages("{limit: 0}"):                           codes.ResourceExhausted,
		"default: {limit: 0}":                            codes.ResourceExhausted,
	} {
		withMessages(t, "{limit: 1, window: 1h}", func(t *testing.T, l *harness.Limiter, server *harness.Server) {
			start := time.Now()
			time.AfterFunc(time.Minute, func() { l.Replace(yaml) })
			assert.Equal(t, want, status.Code(harness.Upload(t.Context(), server.Client(), 10).Err), yaml)
			assert.InDelta(t, time.Minute, time.Since(start), float64(time.Second/4), yaml)
		})
	}
}

func TestMessagesFailOpen(t *testing.T) {
	l := harness.New(t, messages("{limit: 1, window: 1h}"), withFault(t, func() error { return assert.AnError }))
	require.NoError(t, harness.Upload(t.Context(), harness.Serve(t, l.Limiter).Client(), 3).Err)
	assert.Equal(t, map[string]int64{"failed_open anonymous": 4}, l.Metric("ratelimit.decisions"))
}

// greedyStreams opens n streams that each send their next message as soon as the
// last is answered. It returns a function that says how many each has had answered.
func greedyStreams(t *testing.T, l *harness.Limiter, n int) (answered func() []int64) {
	client, counts := harness.ServeInBubble(t, l.Limiter).Client(), make([]atomic.Int64, n)
	for i := range counts {
		stream, err := client.Chat(t.Context())
		require.NoError(t, err)
		go func() {
			for stream.Send(new(testpb.Note)) == nil && stream.RecvMsg(new(testpb.Note)) == nil {
				counts[i].Add(1)
			}
		}()
	}
	// The store's last answers come after the streams have ended.
	t.Cleanup(func() { time.Sleep(time.Second) })
	return func() (each []int64) {
		synctest.Wait()
		for i := range counts {
			each = append(each, counts[i].Load())
		}
		return each
	}
}

func total(counts []int64) (n int64) {
	for _, count := range counts {
		n += count
	}
	return n
}

func pacedAt(budget string) string {
	return "default: {limit: 10000, window: 1h, messages: " + budget + "}"
}

func TestWaitingStreamsDoNotAskTheStore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		slow := &slowStore{Store: newMemory(t)}
		answered := greedyStreams(t, harness.New(t, pacedAt("{limit: 100, window: 1m}"), tenantlimit.WithStore(slow)), 5000)
		time.Sleep(time.Second)
		before := slow.takes.Load()
		time.Sleep(10 * time.Second)
		assert.LessOrEqual(t, slow.takes.Load()-before, int64(40), "only the first in line asks, four times a second")

		before = slow.takes.Load()
		time.Sleep(time.Minute)
		assert.EqualValues(t, 200, total(answered()))
		assert.LessOrEqual(t, slow.takes.Load()-before, int64(240+3*100), "new room wakes about as many as fit")
	})
}

func TestGreedyStreamsTakeTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		answered := greedyStreams(t, harness.New(t, pacedAt("{limit: 10, window: 1s}")), 20)
		time.Sleep(time.Second / 2)
		before := answered()
		time.Sleep(40 * time.Second)
		after := answered()
		assert.EqualValues(t, 400, total(after)-total(before))
		for i := range after {
			assert.InDelta(t, 20, after[i]-before[i], 5, "stream %d", i)
		}
	})
}

func TestALargeBudgetIsDeliveredInFullByASlowStore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		// One at a time, this store would pass 100 messages a second.
		l := harness.New(t, pacedAt("{limit: 2000, window: 1s}"), tenantlimit.WithStore(&slowStore{Store: newMemory(t)}))
		answered := greedyStreams(t, l, 100)
		time.Sleep(4*time.Second - storeDelay)
		assert.EqualValues(t, 4*2000, total(answered()))
	})
}

func TestALineOfStreamsDoesNotFailOpenInSingleFile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stalling := &stallingStore{Store: newMemory(t)}
		answered := greedyStreams(t, harness.New(t, pacedAt("{limit: 1, window: 1h}"), tenantlimit.WithStore(stalling)), 100)
		time.Sleep(time.Second)
		stalling.stalled.Store(true)
		time.Sleep(time.Second)
		assert.Positive(t, slices.Min(answered()))
	})
}

// A stallingStore stops answering once it is told to.
type stallingStore struct {
	store.Store
	stalled atomic.Bool
}

func (s *stallingStore) Take(ctx context.Context, group string, counters []store.Counter, results []store.Result) error {
	if s.stalled.Load() {
		<-ctx.Done()
		return ctx.Err()
	}
	return s.Store.Take(ctx, group, counters, results)
}

func TestABlockEndsAStreamThatOnlySends(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*harness.Limiter)
		sent   int
	}{
		"an override": {func(l *harness.Limiter) {
			assert.NoError(t, l.Set.SetOverride(policy.Override{Tenant: "acme", Budget: policy.PerHour(0), Reason: "abuse", Until: time.Now().Add(time.Hour)}))
		}, 3},
		"a rule":           {func(l *harness.Limiter) { l.Replace(withRules("{name: closed, limit: 0}")) }, 3},
		"a shadow rule":    {func(l *harness.Limiter) { l.Replace(withRules("{name: closed, limit: 0, shadow: true}")) }, 10},
		"a spent budget":   {func(l *harness.Limiter) { l.Replace(oneAnHour) }, 10},
		"blocked messages": {func(l *harness.Limiter) { l.Replace(messages("{limit: 0}")) }, 10},
	} {
		withMessages(t, "{limit: 1, window: 1h}", func(t *testing.T, l *harness.Limiter, server *harness.Server) {
			sent := 0
			server.OnChat = func(stream testpb.Echo_ChatServer) error {
				for i := range 10 {
					if i == 3 {
						c.change(l)
					}
					if stream.Send(new(testpb.Note)) == nil {
						sent++
					}
				}
				return nil
			}
			stream, err := server.Client().Chat(harness.As(t, "acme"))
			require.NoError(t, err)
			d, refused := tenantlimit.FromError(harness.Drain(stream).Err)
			assert.Equal(t, c.sent, sent, name)
			assert.Equal(t, c.sent < 10, refused, name)
			if refused {
				assert.Equal(t, tenantlimit.ReasonBlocked, d.Reason, name)
				assert.EqualValues(t, 1, l.Metric("ratelimit.decisions")["denied "+d.Rule+" acme named"], "%s: counted once", name)
			}
		})
	}
}
