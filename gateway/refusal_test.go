package gateway_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	spb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/tenantlimit/tenantlimit/gateway"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/internal/testkit/testpb"
)

// spentMux is a mux in process whose one budget is used up for an hour.
type spentMux struct {
	t   *testing.T
	mux *runtime.ServeMux
}

func newSpentMux(t *testing.T, opts ...runtime.ServeMuxOption) spentMux {
	l := harness.New(t, `default: {limit: 1, window: 1h}`)
	m := spentMux{t, runtime.NewServeMux(append(opts, gateway.InProcess(l.Limiter))...)}
	require.NoError(t, testpb.RegisterEchoHandlerServer(t.Context(), m.mux, new(harness.Echo)))
	require.Equal(t, http.StatusOK, m.send(nil).Code)
	return m
}

func (m spentMux) send(header http.Header) *httptest.ResponseRecorder {
	r := httptest.NewRequestWithContext(m.t.Context(), http.MethodPost, testpb.Echo_Unary_FullMethodName, http.NoBody)
	r.Header = header
	w := httptest.NewRecorder()
	m.mux.ServeHTTP(w, r)
	return w
}

func (m spentMux) refusal(header http.Header) string {
	w := m.send(header)
	assert.Equal(m.t, http.StatusTooManyRequests, w.Code)
	return w.Body.String()
}

func TestARefusalsBodyFollowsItsWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newSpentMux(t)
		// There are more waits than the gateway keeps bodies for, so some meet another's.
		for left := 3600; left > 3000; left-- {
			body := m.refusal(nil)
			assert.Contains(t, body, fmt.Sprintf("retry in %ds", left))
			assert.Equal(t, body, m.refusal(nil))
			time.Sleep(time.Second)
		}
	})
}

func TestEachRequestGetsItsOwnMarshalersBody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const snake = "application/x-snake"
		snakeCase := &runtime.JSONPb{MarshalOptions: protojson.MarshalOptions{UseProtoNames: true}}
		m := newSpentMux(t, runtime.WithMarshalerOption(snake, &runtime.HTTPBodyMarshaler{Marshaler: snakeCase}))
		var callers sync.WaitGroup
		for range 4 {
			callers.Go(func() {
				for range 20 {
					assert.Contains(t, m.refusal(nil), `"retryDelay"`)
					assert.Contains(t, m.refusal(http.Header{"Accept": {snake}}), `"retry_delay"`)
				}
			})
		}
		callers.Wait()
	})
}

func TestARewriterEditsEachRefusal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		calls := 0
		m := newSpentMux(t, runtime.WithForwardResponseRewriter(func(_ context.Context, response proto.Message) (any, error) {
			if status, ok := response.(*spb.Status); ok {
				calls++
				status.Message = fmt.Sprint("request ", calls)
			}
			return response, nil
		}))
		assert.Contains(t, m.refusal(nil), "request 1")
		assert.Contains(t, m.refusal(nil), "request 2")
	})
}

// A numberingMarshaler gives each body an id.
type numberingMarshaler struct {
	runtime.JSONPb
	bodies int
}

func (m *numberingMarshaler) Marshal(any) ([]byte, error) {
	m.bodies++
	return fmt.Append(nil, "body ", m.bodies), nil
}

func TestAUsersMarshalerMakesEachBody(t *testing.T) {
	for name, marshaler := range map[string]runtime.Marshaler{
		"alone":   new(numberingMarshaler),
		"wrapped": &runtime.HTTPBodyMarshaler{Marshaler: new(numberingMarshaler)},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				m := newSpentMux(t, runtime.WithMarshalerOption(runtime.MIMEWildcard, marshaler))
				assert.Equal(t, "body 2", m.refusal(nil))
				assert.Equal(t, "body 3", m.refusal(nil))
			})
		})
	}
}

func TestAnErrorHandlerMayReuseWhatItMarshals(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newSpentMux(t, runtime.WithErrorHandler(func(_ context.Context, _ *runtime.ServeMux, m runtime.Marshaler, w http.ResponseWriter, _ *http.Request, _ error) {
			body, err := m.Marshal(&spb.Status{Message: "slow down"})
			assert.NoError(t, err)
			w.WriteHeader(http.StatusTooManyRequests)
			_, _ = w.Write(body)
			clear(body)
		}))
		for range 3 {
			assert.Contains(t, m.refusal(nil), "slow down")
		}
	})
}

func TestAnErrorHandlerGetsTheTypeOfMarshalerThatWasRegistered(t *testing.T) {
	for _, registered := range []runtime.Marshaler{new(runtime.JSONPb), &runtime.HTTPBodyMarshaler{Marshaler: new(runtime.JSONPb)}} {
		handle := func(ctx context.Context, mux *runtime.ServeMux, m runtime.Marshaler, w http.ResponseWriter, r *http.Request, err error) {
			assert.IsType(t, registered, m)
			runtime.DefaultHTTPErrorHandler(ctx, mux, m, w, r, err)
		}
		m := newSpentMux(t, runtime.WithMarshalerOption(runtime.MIMEWildcard, registered), runtime.WithErrorHandler(handle))
		assert.Contains(t, m.refusal(nil), "RATE_LIMIT_EXCEEDED")
	}
}
