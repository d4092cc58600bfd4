package wire_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/tenantlimit/tenantlimit/internal/decision"
	"github.com/tenantlimit/tenantlimit/internal/text"
	"github.com/tenantlimit/tenantlimit/internal/wire"
)

var names = []string{"", "main", "exports", `a "b" \c{`, "line\nbreak\x00", "<é>\u2028", "\xff\xfe", strings.Repeat("\x01", 128), strings.Repeat("long", 500)}

func pick[T any](random *rand.Rand, values ...T) T { return values[random.IntN(len(values))] }

func someWait(random *rand.Rand) time.Duration {
	unit := pick(random, time.Nanosecond, time.Microsecond, time.Millisecond, time.Second, time.Hour)
	return time.Duration(1+random.IntN(3000)) * unit
}

func someRefusal(random *rand.Rand) decision.Decision {
	d := decision.Decision{
		Outcome:    decision.Denied,
		Reason:     decision.Rate + decision.Reason(random.IntN(5)),
		Rule:       pick(random, names...),
		Pool:       pick(random, names...),
		Limit:      pick[int64](random, 0, 1, 600, 1e12),
		Remaining:  pick[int64](random, 0, 3, 599),
		RetryAfter: someWait(random),
		ResetAfter: someWait(random),
		Window:     pick(random, 0, time.Second, time.Minute),
	}
	if random.IntN(4) == 0 {
		return d.After(someWait(random))
	}
	return d
}

func refusedFor(wait time.Duration) decision.Decision {
	return decision.Decision{Outcome: decision.Denied, Reason: decision.Rate, Rule: "main", Limit: 600, RetryAfter: wait, ResetAfter: wait}
}

// generatedStatus builds d's status from the generated messages.
func generatedStatus(t testing.TB, d *decision.Decision, message string) *status.Status {
	rule := text.Label(d.Rule)
	info := map[string]string{
		"reason":       d.Reason.String(),
		"limit":        fmt.Sprint(d.Limit),
		"remaining":    fmt.Sprint(d.Remaining),
		"resetAfterMs": fmt.Sprint((d.ResetAfter + time.Millisecond - 1).Milliseconds()),
	}
	if rule != "" {
		info["rule"] = rule
	}
	if d.Window > 0 {
		info["windowMs"] = fmt.Sprint(d.Window.Milliseconds())
	}
	if d.Pool != "" {
		info["pool"] = text.Label(d.Pool)
	}
	s, err := status.New(codes.ResourceExhausted, message).WithDetails(
		&errdetails.RetryInfo{RetryDelay: durationpb.New(d.RetryAfter)},
		&errdetails.QuotaFailure{Violations: []*errdetails.QuotaFailure_Violation{{Subject: rule, Description: message, QuotaId: rule, QuotaValue: d.Limit}}},
		&errdetails.ErrorInfo{Reason: "RATE_LIMIT_EXCEEDED", Domain: "tenantlimit", Metadata: info},
	)
	require.NoError(t, err)
	return s
}

func jsonOf(t *testing.T, s *status.Status) string {
	encoded, err := protojson.Marshal(s.Proto())
	require.NoError(t, err)
	return string(encoded)
}

func TestTheStatusAndItsJSONAreWhatTheGeneratedMessagesGive(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		d := someRefusal(random)
		var refusal *wire.Refusal
		require.ErrorAs(t, wire.Err(&d), &refusal)
		want := jsonOf(t, generatedStatus(t, &d, refusal.GRPCStatus().Message()))
		require.JSONEq(t, want, jsonOf(t, refusal.GRPCStatus()))
		require.JSONEq(t, want, refusal.JSON())
	}
}

func TestASharedRefusalIsTrueOfEachCall(t *testing.T) {
	var cache wire.Cache
	var callers sync.WaitGroup
	for caller := range uint64(4) {
		callers.Go(func() {
			random := rand.New(rand.NewPCG(caller%2, 3)) // Callers in pairs meet the same refusals.
			for range 1000 {
				d := someRefusal(random)
				err := cache.Err(&d)
				got, ok := wire.FromError(err)
				assert.True(t, ok)
				assert.Equal(t, []any{d.Reason, text.Label(d.Rule), text.Label(d.Pool), d.Limit, d.Remaining, d.Window}, []any{got.Reason, got.Rule, got.Pool, got.Limit, got.Remaining, got.Window})
				for _, added := range []time.Duration{got.RetryAfter - d.RetryAfter, got.ResetAfter - d.ResetAfter} {
					assert.True(t, 0 <= added && added < 10*time.Millisecond, added)
				}

				header := wire.Metadata(&d, 0, false)[wire.RetryAfter][0]
				seconds, _ := strconv.Atoi(header)
				assert.LessOrEqual(t, got.RetryAfter, max(time.Duration(seconds)*time.Second, time.Nanosecond))
				if _, stated, found := strings.Cut(status.Convert(err).Message(), "retry in "); found {
					assert.Equal(t, header+"s", stated)
				}
			}
		})
	}
	callers.Wait()
}

func TestLikeRefusalsShareAStatus(t *testing.T) {
	var cache wire.Cache
	first, second := refusedFor(1009*time.Millisecond), refusedFor(1001*time.Millisecond)
	shared := status.Convert(cache.Err(&first))
	assert.Same(t, shared, status.Convert(cache.Err(&second)))

	before := jsonOf(t, shared)
	shared.Proto().Details[0].Value[0] = 0
	shared.Details()[2].(*errdetails.ErrorInfo).Metadata["rule"] = "changed"
	_ = status.Convert(fmt.Errorf("wrapped: %w", cache.Err(&first)))
	assert.JSONEq(t, before, jsonOf(t, status.Convert(cache.Err(&second))), "a caller cannot change it")
}

func TestTheLongestWaitDoesNotOverflow(t *testing.T) {
	d := refusedFor(math.MaxInt64)
	got, _ := wire.FromError(new(wire.Cache).Err(&d))
	assert.Equal(t, d.RetryAfter, got.RetryAfter)
	md := wire.Metadata(&d, 2e18, true)
	assert.Equal(t, []string{"9223372037"}, md[wire.RetryAfter])
	assert.Equal(t, []string{"11223372037"}, md[wire.Reset])
}

func TestRetryAfterIsZeroOnlyOnceTheWaitIsOver(t *testing.T) {
	for want, d := range map[string]decision.Decision{
		"0": refusedFor(time.Second).After(time.Second),
		"1": refusedFor(time.Nanosecond),
		"2": refusedFor(time.Second + 1),
	} {
		header := http.Header{}
		wire.SetHeaders(header, &d, 0, false)
		assert.Equal(t, http.Header{"Retry-After": {want}}, header)
	}
}

func TestEachResponseOwnsItsHeaders(t *testing.T) {
	d := refusedFor(1500 * time.Millisecond)
	first, second := http.Header{}, http.Header{}
	wire.SetHeaders(first, &d, 100e9, true)
	first.Add(wire.HTTPLimit, "added")
	first[wire.HTTPReset][0] = "changed"
	wire.SetHeaders(second, &d, 100e9, true)

	assert.Equal(t, "0", first.Get(wire.HTTPRemaining))
	assert.Equal(t, http.Header{wire.HTTPLimit: {"600"}, wire.HTTPRemaining: {"0"}, wire.HTTPReset: {"102"}, "Retry-After": {"2"}}, second)
}

// BenchmarkUnlikeRefusals times refusals that can share nothing, beside the generated messages.
func BenchmarkUnlikeRefusals(b *testing.B) {
	var cache wire.Cache
	const message = "rate limit exceeded under rule main: retry in 1s"
	for name, encode := range map[string]func(d decision.Decision){
		"status":           func(d decision.Decision) { cache.Refusal(&d).GRPCStatus() },
		"status/generated": func(d decision.Decision) { generatedStatus(b, &d, message) },
		"json":             func(d decision.Decision) { cache.Refusal(&d).JSON() },
		"json/generated":   func(d decision.Decision) { _, _ = protojson.Marshal(generatedStatus(b, &d, message).Proto()) },
	} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for wait := time.Second; b.Loop(); wait += 10 * time.Millisecond {
				encode(refusedFor(wait))
			}
		})
	}
}
